import { readdirSync, readFileSync } from "node:fs";
import ts from "typescript";
import { expect, test } from "vitest";
import config from "../tsup.config.ts";

const MAY_IMPORT = {
  core: [],
  manifest: ["core"],
  plugin: ["core"],
  http: ["core", "manifest"],
  sidecar: ["core", "manifest"],
  wire: ["core", "plugin"],
  providers: ["core", "plugin"],
  host: ["core", "plugin"],
  node: ["core", "plugin", "host", "node:"],
  testing: ["core", "manifest", "plugin", "host", "fast-check"],
};

test("imports point one way", () => {
  for (const file of readdirSync("src", { recursive: true }).filter((path) => /\/.*\.ts$/.test(path))) {
    const targets = [
      ...readFileSync(`src/${file}`, "utf8").matchAll(/ from "(?:\.\.\/)?(node:|[\w-]+)/g),
    ].map(([, target]) => target);
    expect(MAY_IMPORT[file.split("/")[0]], file).toEqual(expect.arrayContaining(targets));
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
