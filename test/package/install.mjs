// Installs the package outside the checkout, from its tarball and from its last commit, and uses it there.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import {
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { hasCompiler } from "../cliproxyapi/bridge/support.mjs";

const scratch = mkdtempSync(join(tmpdir(), "plugin-kit-install-"));
const run = (cwd, program, ...args) =>
  execFileSync(program, args, { cwd, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] });
const { name, exports } = JSON.parse(readFileSync("package.json", "utf8"));
const entries = Object.keys(exports)
  .filter((path) => !/\.(?:json|c)$/.test(path))
  .map((path) => name + path.slice(1));

const usage = (names) => `
  const require = (await import("node:module")).createRequire(process.cwd() + "/");
  const assert = require("node:assert/strict");
  for (const entry of ${JSON.stringify(names)}) {
    assert.deepEqual(Object.keys(require(entry)).sort(), Object.keys(await import(entry)));
    assert.ok(Object.keys(require(entry)).length > 0);
  }
  const [esm, cjs] = [await import("${name}"), require("${name}")];
  for (const kit of [esm, cjs]) {
    const entry = { id: "a", format: "openai", executor: "default", authType: "none", authHeader: "none", baseUrl: "https://a.test" };
    assert.equal(kit.buildManifest([entry]).providers[0].sidecar.eligible, true);
    assert.throws(() => kit.buildManifest(1), (error) => esm.isPluginKitError(error) && cjs.isPluginKitError(error));
  }
  assert.ok(require.resolve("${name}/bridge.c").endsWith("bridge.c"));
  assert.equal(require("${name}/manifest.schema.json").type, "object");`;

/** Compiles the bridge with the line that the installed manual gives. */
function compileBridge(app) {
  const manual = readFileSync(join(app, "node_modules", name, "docs/cliproxyapi.md"), "utf8");
  const [line] = /^cc .*$/m.exec(manual);
  mkdirSync(join(app, "plugins"));
  run(app, "sh", "-c", line);
  assert.deepEqual(readdirSync(join(app, "plugins")), ["acme.so"]);
}

function check(label, source) {
  const app = join(scratch, label);
  mkdirSync(app);
  writeFileSync(join(app, "package.json"), "{}");
  run(app, "npm", "install", "--silent", source);
  assert.deepEqual(
    readdirSync(join(app, "node_modules")).filter((item) => !item.startsWith(".")),
    [name],
  );
  for (const file of readdirSync(join(app, "node_modules", name), { recursive: true })) {
    assert.match(
      file,
      /^(?:dist(?:\/[\w.-]+\.(?:c?js|d\.c?ts|json|c))?|docs(?:\/[\w-]+)*(?:\.(?:md|mjs|ts|d\.mts|sh|override\.yml))?|package\.json|README\.md|CHANGELOG\.md|LICENSE)$/,
    );
  }
  run(
    app,
    "node",
    "--input-type=module",
    "-e",
    usage(entries.filter((entry) => !entry.endsWith("/arbitraries"))),
  );
  symlinkSync(resolve("node_modules/fast-check"), join(app, "node_modules/fast-check"));
  run(app, "node", "--input-type=module", "-e", usage(entries));

  if (hasCompiler) compileBridge(app);
  else console.log("skipped: compiling the bridge, which needs cc on Linux");

  const everyEntry = entries.map((entry, index) => `export * as entry${index} from "${entry}";`).join("\n");
  for (const [extension, module, resolution] of [
    ["mts", "nodenext", "nodenext"],
    ["cts", "nodenext", "nodenext"],
    ["ts", "preserve", "bundler"],
  ]) {
    copyFileSync("docs/examples/acme-plugin.ts", join(app, `plugin.${extension}`));
    writeFileSync(join(app, `entries.${extension}`), everyEntry);
    const options = ["--noEmit", "--strict", "--module", module, "--moduleResolution", resolution];
    execFileSync(
      resolve("node_modules/.bin/tsc"),
      [...options, `plugin.${extension}`, `entries.${extension}`],
      { cwd: app, stdio: "inherit" },
    );
  }
  console.log(`passed: installed from ${label}`);
}

check(
  "tarball",
  join(scratch, run(".", "npm", "pack", "--silent", "--pack-destination", scratch).trim().split("\n").at(-1)),
);
check("git", `git+${pathToFileURL(".")}`);
rmSync(scratch, { recursive: true });
