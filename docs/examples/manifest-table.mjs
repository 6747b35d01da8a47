// Prints each provider's tags and eligibility: npm run example [-- registry.json]
// The file may also be models.dev's api.json.
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { buildManifest, checkRegistry } from "provider-plugin-kit";
import { fromModelsDev, isModelsDevCatalog } from "./models-dev.mjs";
import { registry as sample } from "./registry.mjs";

function fail(message) {
  console.error(message);
  process.exit(1);
}

function readJson(file) {
  try {
    // npm runs scripts in the package's folder. TextDecoder drops a byte-order mark.
    const bytes = readFileSync(resolve(process.env.INIT_CWD ?? ".", file));
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  } catch (error) {
    // A syntax error's message quotes the file, which may hold secrets.
    if (!(error instanceof SyntaxError)) fail(`${file}: ${error.message}`);
    const place = / at position \d+/.exec(error.message) ?? "";
    fail(`${file}: not JSON${place}. Is it empty, or is there a comment, trailing comma or unquoted value?`);
  }
}

function readRegistry(file) {
  const json = readJson(file);
  try {
    return isModelsDevCatalog(json) ? fromModelsDev(json) : json;
  } catch (error) {
    fail(`${file}: it looks like models.dev's catalog, but a part has another shape: ${error.message}`);
  }
}

const registry = process.argv[2] ? readRegistry(process.argv[2]) : sample;
const issues = checkRegistry(registry);
for (const { severity, path, message } of issues) {
  console.error(`${severity}: ${path || "registry"}: ${message}`);
}
if (issues.some(({ severity }) => severity === "error")) fail("No manifest was built.");

const { providers } = buildManifest(registry);
const rows = [
  ["PROVIDER", "ELIGIBLE", "TAGS", "REASONS"],
  ...providers.map(({ id, capabilities, sidecar }) => [
    id,
    sidecar.eligible ? "yes" : "no",
    capabilities.join(", "),
    sidecar.eligible && sidecar.caveats
      ? `(caveats: ${sidecar.caveats.join(", ")})`
      : sidecar.reasons.join("; "),
  ]),
];
const widths = rows[0].map((_, column) =>
  rows.reduce((width, row) => Math.max(width, row[column].length), 0),
);
for (const row of rows) {
  const cells = row.map((cell, column) => cell.padEnd(widths[column]));
  console.log(cells.join("  ").trimEnd());
}
const eligible = providers.filter(({ sidecar }) => sidecar.eligible);
console.log(`\n${eligible.length} of ${providers.length} providers are eligible for a sidecar.`);
