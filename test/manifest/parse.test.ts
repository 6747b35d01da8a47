import Ajv from "ajv/dist/2020.js";
import fc from "fast-check";
import { buildManifest, parseManifest } from "provider-plugin-kit";
import { registryArbitrary } from "provider-plugin-kit/arbitraries";
import { expect, test } from "vitest";
import { ENTRY, MODEL } from "../../src/manifest/fields.js";
import schema from "../../src/manifest/manifest.schema.json";
import { entry, isDeepFrozen, thrown } from "../support/entries.js";

const sample = () => structuredClone(buildManifest([entry({ models: [{ id: "m" }] }), entry({ id: "b" })]));

test("unknown tags, reasons and fields pass through, frozen, and the input is left alone", () => {
  const input = sample();
  input.extra = { nested: [{}] };
  Object.assign(input.providers[0], {
    capabilities: ["quantum"],
    sidecar: { eligible: false, reasons: ["new"] },
  });
  const parsed = parseManifest(input);
  expect(parsed).toStrictEqual(input);
  expect(isDeepFrozen(parsed)).toBe(true);
  expect(Object.isFrozen(input.extra)).toBe(false);
});

test("a byte-order mark and CRLF change nothing", () => {
  expect(parseManifest(`\ufeff${JSON.stringify(sample(), null, 2).replaceAll("\n", "\r\n")}`)).toEqual(
    sample(),
  );
});

test.each([
  ["schemaVersion", (m) => Object.assign(m, { schemaVersion: 2 })],
  ["providers[0].timeoutMs", (m) => Object.assign(m.providers[0], { timeoutMs: Number.NaN })],
  ["providers[0].models[0].name", (m) => delete m.providers[0].models[0].name],
  ["providers[1].id", (m) => Object.assign(m.providers[1], { id: "acme" })],
  ["providers[1].alias", (m) => Object.assign(m.providers[1], { alias: "acme" })],
  [
    "providers[0].sidecar",
    (m) => Object.assign(m.providers[0], { sidecar: { eligible: true, reasons: ["x"] } }),
  ],
  ["providers[0].capabilities", (m) => Object.assign(m.providers[0], { capabilities: [] })],
])("a fault at %s is named", (path, spoil) => {
  const manifest = sample();
  spoil(manifest);
  expect(thrown(() => parseManifest(manifest))).toMatchObject({
    code: "invalid-manifest",
    issues: [{ path }],
  });
});

test.each(
  [
    ["", "it is empty"],
    ["<html>secret", "HTML"],
    ['{"a":"secret', "cut off"],
    ['{\n"a":"secret",}', "line 2, column 14"],
    ['{"a":secret}', "unquoted value"],
    [Buffer.from('{"secret":1}', "utf16le").toString(), "UTF-16"],
    [
      `{"schemaVersion":1,"generatedFrom":"","providers":[],"x":${"[".repeat(1e5)}${"]".repeat(1e5)}}`,
      "deeper",
    ],
    [" ".repeat(2 ** 26 + 1), "is over"],
  ].map(([text, cause]) => ({ text, cause })),
)("bad text is explained without being quoted: $cause", ({ text, cause }) => {
  const { message } = thrown(() => parseManifest(text));
  expect(message).toContain(cause);
  expect(message).not.toContain("secret");
});

test("the JSON Schema and parseManifest agree on shape", () => {
  const validate = new Ajv({ strict: true }).compile(schema);
  const slots = (value) =>
    typeof value === "object"
      ? Object.keys(value).flatMap((key) => [[value, key], ...slots(value[key])])
      : [];
  const INVARIANTS = ["duplicate-id", "duplicate-alias", "inconsistent"];
  const hasShape = (value) => {
    try {
      return Boolean(parseManifest(value));
    } catch (error) {
      return error.issues.every(({ code }) => INVARIANTS.includes(code));
    }
  };
  const verdicts = new Set();
  const options = { publicFields: { provider: ["label"], model: ["price"] } };
  const property = fc.property(registryArbitrary({ extraFields: { label: fc.nat() } }), (registry) => {
    const manifest = JSON.parse(JSON.stringify(buildManifest(Object.values(registry).slice(0, 1), options)));
    expect(validate(manifest)).toBe(true);
    for (const [parent, key] of slots(manifest)) {
      const original = parent[key];
      for (const value of [undefined, null, "", " ", "x", 0, 1, -1, 1.5, 2 ** 53, true, [], ["x"], [1], {}]) {
        parent[key] = value;
        const changed = JSON.parse(JSON.stringify(manifest));
        const isValid = validate(changed);
        verdicts.add(isValid);
        expect(hasShape(changed), `${key}: ${JSON.stringify(value)}`).toBe(isValid);
      }
      parent[key] = original;
    }
  });
  fc.assert(property, { numRuns: 40 });
  expect(verdicts.size).toBe(2);
});

test("the JSON Schema lists the published fields of the tables, and those that the builder adds", () => {
  const { provider, model } = schema.$defs;
  const inSchema = ({ properties }) => new Set(Object.keys(properties));
  function inTable({ byName }, under, ...added) {
    const fields = Object.values(byName).filter((field) => field.read && field.under === under);
    return new Set([...fields.map((field) => field.as), ...added]);
  }
  expect(inSchema(provider)).toEqual(
    inTable(ENTRY, undefined, "auth", "endpoints", "capabilities", "sidecar", "extra"),
  );
  expect(inSchema(provider.properties.auth)).toEqual(inTable(ENTRY, "auth"));
  expect(inSchema(provider.properties.endpoints)).toEqual(inTable(ENTRY, "endpoints"));
  expect(inSchema(model)).toEqual(inTable(MODEL, undefined, "caveats", "extra"));
});
