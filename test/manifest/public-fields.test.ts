import { buildManifest, checkRegistry, indexManifest, parseManifest } from "provider-plugin-kit";
import { checkManifest } from "provider-plugin-kit/testing";
import { describe, expect, test } from "vitest";
import { entry, isDeepFrozen, published, thrown } from "../support/entries.js";

const options = { publicFields: { provider: ["status", "name"], model: ["cost", "capabilities"] } };

describe("the fields that a host makes public", () => {
  const cost = { output: 2, input: 0.5, tiers: [{ over: 200_000, input: null }], unused: undefined };
  const registry = [
    entry({
      name: "Acme",
      status: "beta",
      owner: "the platform team",
      models: [
        { id: "m", cost, capabilities: ["audio"], note: "private" },
        { id: "n", cost: null },
      ],
    }),
    entry({ id: "bare" }),
  ];
  const manifest = buildManifest(registry, options);

  test("are published under extra, which is absent where there are none", () => {
    const [acme, bare] = manifest.providers;
    expect(acme.extra).toStrictEqual({ name: "Acme", status: "beta" });
    expect(acme.models[0].extra).toStrictEqual({
      capabilities: ["audio"],
      cost: { input: 0.5, output: 2, tiers: [{ input: null, over: 200_000 }] },
    });
    expect(acme.models[1]).not.toHaveProperty("extra");
    expect(bare).not.toHaveProperty("extra");
    expect(acme.sidecar).toEqual({ eligible: true, reasons: [] });
  });

  test("are a frozen copy, with sorted keys", () => {
    expect(isDeepFrozen(manifest)).toBe(true);
    expect(Object.isFrozen(cost)).toBe(false);
    expect(JSON.stringify(manifest)).toContain(
      '"cost":{"input":0.5,"output":2,"tiers":[{"input":null,"over"',
    );
  });

  test("are parsed, looked up and checked with the rest", () => {
    const parsed = parseManifest(JSON.stringify(manifest));
    expect(parsed).toStrictEqual(manifest);
    expect(indexManifest(parsed).resolve("m").model.extra.cost.input).toBe(0.5);
    expect(checkManifest(parsed, registry, options)).toEqual([]);
  });
});

test.each([
  ["a link with a query and a fragment", "https://acme.test/docs?tab=models#prices"],
  ["prices as text", { perToken: "0.0000025", inputToken: "2.5e-6", output_token: "$0.002" }],
  [
    "settings with a secret's word in their name",
    { apiKeyHeader: "x-acme-key", maxTokens: 4096, requiresApiKey: true },
  ],
  ["a tokenizer", { tokenizer: "meta-llama/Llama-3.1-70B", eosToken: "<|eot_id|>", padToken: "[PAD]" }],
  ["a list of keyed items", [{ key: "pay-as-you-go", id: "550e8400-e29b-41d4-a716-446655440000" }]],
  ["names of environment variables", { env: ["ACME_API_KEY"] }],
  ["a price with its unit", { perToken: "$0.50 / 1M", outputToken: "$1.50/1M" }],
  [
    "prices in other forms",
    ["€0.50/1M", "¥0.002/千tokens", "$0.50-$2.00", "1.5E-07"].map((perToken) => ({ perToken })),
  ],
  ["a link under a key's name", { getApiKey: "https://console.acme.test/keys" }],
  ["limits in words", [{ session: "5 hours" }, { session: "5-hour window" }, { session: "unlimited" }]],
  ["a link with a referral code", "https://acme.test/signup?code=OMNI2026"],
  ["links with an @ in the path", ["https://social.test/@acme", "https://cdn.test:8443/logo@2x.png"]],
  ["a key called __proto__", JSON.parse('{"__proto__":{"a":1}}')],
])("%s can be public", (_, status) => {
  const registry = [entry({ status })];
  const manifest = buildManifest(registry, options);
  expect(JSON.stringify(manifest.providers[0].extra.status).length).toBe(JSON.stringify(status).length);
  expect(published({ status }, options).extra.status).toEqual(status);
  expect(checkManifest(manifest, registry, options)).toEqual([]);
});

describe("errors", () => {
  const errorsOf = (fields, settings = options) =>
    thrown(() => buildManifest({ acme: entry(fields) }, settings)).issues;

  test.each([
    [{ provider: ["oauth"] }, "private-field", "options.publicFields.provider"],
    [{ provider: ["headers"] }, "private-field", "options.publicFields.provider"],
    [{ model: ["strip"] }, "private-field", "options.publicFields.model"],
    [{ provider: ["baseUrl"] }, "known-field", "options.publicFields.provider"],
    [{ model: "cost" }, "invalid-type", "options.publicFields.model"],
    [["cost"], "invalid-type", "options.publicFields"],
  ])("publicFields %j is refused", (publicFields, code, path) => {
    expect(errorsOf({}, { publicFields })).toMatchObject([{ code, path }]);
  });

  test("a field with a secret's name is refused, however plain its value", () => {
    expect(errorsOf({ apiKey: "hunter" }, { publicFields: { provider: ["apiKey"] } })).toMatchObject([
      { code: "secret-value", path: "acme.apiKey" },
    ]);
  });

  const SHAPED = `sk-proj-${"HIDDEN".repeat(4)}`;
  test.each([
    ["a key of a well-known shape", { status: `see ${SHAPED}` }, "acme.status"],
    ["such a key as a property's name", { status: { [SHAPED]: 1 } }, "acme.status"],
    [
      "a password, deep inside",
      { status: { admins: [{ password: "HIDDEN" }] } },
      "acme.status.admins[0].password",
    ],
    ["a password in a URL", { status: "https://ops:HIDDEN-1@status.acme.test" }, "acme.status"],
    ["a signature in a URL", { status: "https://status.acme.test/?sig=HIDDEN-1" }, "acme.status"],
    ["the entry's key", { name: "Acme HIDDEN-1", headers: { "x-api-key": "HIDDEN-1" } }, "acme.name"],
    [
      "the entry's key, in a model",
      { anonymousApiKey: "HIDDEN-1", models: [{ id: "m", cost: ["HIDDEN-1"] }] },
      "acme.models[0].cost[0]",
    ],
    [
      "the model's key",
      { models: [{ id: "m", apiKey: "HIDDEN-1", cost: "HIDDEN-1" }] },
      "acme.models[0].cost",
    ],
  ])("%s is refused, and not quoted", (_, fields, path) => {
    const errors = errorsOf(fields);
    expect(errors).toMatchObject([{ code: "secret-value", path }]);
    expect(JSON.stringify(errors)).not.toContain("HIDDEN");
  });

  const HEX = "9f8e7d6c5b4a39281706f5e4d3c2b1a0";
  test.each([
    [`https://${HEX}@status.test/x`, "status"],
    ["https://admin:changeme@status.test", "status"],
    ["See https://u:p@a.test", "status"],
    [`https://status.test/x?k=${HEX}`, "status"],
    [{ headers: { "x-partner": HEX } }, "status.headers.x-partner"],
    [{ password: "482913" }, "status.password"],
    [{ password: "correct horse battery" }, "status.password"],
  ])("%j is refused, and the checker finds it without the registry", (status, path) => {
    expect(errorsOf({ status })).toMatchObject([{ code: "secret-value", path: `acme.${path}` }]);
    const manifest = structuredClone(buildManifest([entry()]));
    manifest.providers[0].extra = { status };
    expect(checkManifest(manifest)).toMatchObject([{ code: "leak", path: `providers[0].extra.${path}` }]);
  });

  test("a URL's password is refused even if it holds a slash", () => {
    expect(errorsOf({ status: "https://admin:pa/ss@status.test" })).toMatchObject([{ code: "secret-value" }]);
  });

  test.each([[new Date(0)], [new Map()], [() => 1], [Number.NaN], [1n], [undefined]])(
    "%s in a list is not JSON",
    (value) => {
      expect(errorsOf({ status: [value] })).toMatchObject([{ path: "acme.status[0]" }]);
    },
  );

  test("a cycle, and nesting past the limit, are refused", () => {
    const cycle = {};
    Object.assign(cycle, { left: cycle, right: cycle });
    expect(errorsOf({ status: cycle }).map(({ path }) => path)).toEqual([
      "acme.status.left",
      "acme.status.right",
    ]);
    const nested = (depth) => JSON.parse("[".repeat(depth) + "]".repeat(depth));
    expect(errorsOf({ status: nested(33) })).toMatchObject([{ code: "too-deep" }]);
    const deepest = buildManifest([entry({ models: [{ id: "m", cost: nested(32) }] })], options);
    expect(parseManifest(deepest)).toStrictEqual(deepest);
  });
});

test("a public field is not taken for a misspelling", () => {
  const registry = [entry({ models: [{ id: "m", context_length: "8k" }] })];
  expect(checkRegistry(registry, { publicFields: { model: ["context_length"] } })).toEqual([]);
});
