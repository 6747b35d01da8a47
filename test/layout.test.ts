import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import ts from "typescript";
import { expect, test } from "vitest";
import config from "../tsup.config.ts";

/** Each folder may import only from the rows below its own. */
const LAYERS = [
  ["testing"],
  ["cliproxyapi/bridge"],
  ["cliproxyapi/wire"],
  ["auth/node", "auth/providers"],
  ["auth/host"],
  ["auth/pool"],
  ["auth/invoke"],
  ["auth/credential"],
  ["auth/plugin"],
  ["manifest/http", "manifest/sidecar"],
  ["manifest"],
  ["core/redaction"],
  ["core"],
];
const OUTSIDE = { testing: "fast-check", "cliproxyapi/bridge": "node:", "auth/node": "node:" };

const layerOf = (folder) => LAYERS.findIndex((folders) => folders.includes(folder));

test("imports point down the layers only", () => {
  const files = readdirSync("src", { recursive: true }).filter((path) => /\/.*\.ts$/.test(path));
  expect(files.length).toBeGreaterThan(100);
  for (const file of files) {
    const folder = dirname(file);
    expect(layerOf(folder), `${folder} has no layer`).not.toBe(-1);
    for (const { fileName } of ts.preProcessFile(readFileSync(`src/${file}`, "utf8")).importedFiles) {
      const target = dirname(join(folder, fileName));
      const isAllowed = fileName.startsWith(".")
        ? target === folder || layerOf(target) > layerOf(folder)
        : fileName.startsWith(OUTSIDE[folder]);
      expect(isAllowed, `${file} imports ${fileName}`).toBe(true);
    }
  }
});

test("every export has TSDoc, and every function an example", () => {
  const entries = Object.values(config.entry);
  const program = ts.createProgram(entries, { module: ts.ModuleKind.NodeNext, types: [] });
  const checker = program.getTypeChecker();
  const exported = entries
    .flatMap((entry) => checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(entry))))
    .map((symbol) => (symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol));
  const isFunction = (symbol) =>
    symbol.valueDeclaration && checker.getTypeOfSymbol(symbol).getCallSignatures().length > 0;
  const hasExample = (symbol) => symbol.getJsDocTags(checker).some(({ name }) => name === "example");
  const bare = exported.filter(
    (symbol) =>
      symbol.getDocumentationComment(checker).length === 0 || (isFunction(symbol) && !hasExample(symbol)),
  );
  expect(exported.filter(isFunction).length).toBeGreaterThan(30);
  expect(bare.map(({ name }) => name)).toEqual([]);
});
