import { readdirSync, readFileSync } from "node:fs";
import ts from "typescript";
import { expect, test } from "vitest";
import config from "../tsup.config.ts";

/** Each folder may import only from the rows below its own. */
const LAYERS = [
  ["testing"],
  ["bridge"],
  ["node"],
  ["host"],
  ["wire", "providers", "http", "sidecar"],
  ["invoke"],
  ["credential"],
  ["plugin"],
  ["manifest"],
  ["redaction"],
  ["core"],
];
const OUTSIDE = { testing: ["fast-check"], bridge: ["node:"], node: ["node:"] };

test("imports point down the layers only", () => {
  for (const file of readdirSync("src", { recursive: true }).filter((path) => /\/.*\.ts$/.test(path))) {
    const [folder] = file.split("/");
    const layer = LAYERS.findIndex((folders) => folders.includes(folder));
    const allowed = [...LAYERS.slice(layer + 1).flat(), ...(OUTSIDE[folder] ?? [])];
    const imports = readFileSync(`src/${file}`, "utf8").matchAll(
      /^[^ *].* from "(?:\.\.\/)?(node:|[\w-]+)/gm,
    );
    expect(layer, `${folder} has no layer`).not.toBe(-1);
    expect(allowed, file).toEqual(expect.arrayContaining(Array.from(imports, ([, target]) => target)));
  }
});

test("every export has TSDoc", () => {
  const entries = Object.values(config.entry);
  const program = ts.createProgram(entries, { module: ts.ModuleKind.NodeNext, types: [] });
  const checker = program.getTypeChecker();
  const exported = entries.flatMap((entry) =>
    checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(entry))),
  );
  const bare = exported.filter((symbol) => {
    const declared = symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
    return declared.getDocumentationComment(checker).length === 0;
  });
  expect([exported.length > 90, bare.map(({ name }) => name)]).toEqual([true, []]);
});
