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
  ["pool"],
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
