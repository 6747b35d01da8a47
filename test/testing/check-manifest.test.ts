import fc from "fast-check";
import { buildManifest } from "provider-plugin-kit";
import { registryArbitrary } from "provider-plugin-kit/arbitraries";
import { checkManifest } from "provider-plugin-kit/testing";
import { describe, expect, test } from "vitest";
import { entry } from "../support/entries.js";
import { variedRegistry } from "../support/varied-registry.mjs";

const found = (issues) => issues.map(({ path, code }) => `${path}: ${code}`);

describe("checkManifest", () => {
  const registry = [
    entry({
      headers: { "x-partner": "partner-1234" },
      oauth: { clientSecret: "shh-5678" },
      modelsUrl: "https://a.test/m?sig=url-9012",
      models: [{ id: "m" }],
    }),
    entry({ id: "b" }),
  ];

  test.each([
    ["nothing", () => {}, []],
    [
      "an excluded field",
      (p) => Object.assign(p, { headers: registry[0].headers }),
      ["providers[0].headers.x-partner: leak"],
    ],
    [
      "a secret inside a name",
      (p) => Object.assign(p.models[0], { name: "M (shh-5678)" }),
      ["providers[0].models[0].name: leak"],
    ],
    ["a secret as a key", (p) => Object.assign(p, { "url-9012": 1 }), ["providers[0]: leak"]],
    [
      "a password in a URL",
      (p) => Object.assign(p.endpoints, { baseUrl: "https://u:p@a.test" }),
      ["providers[0].endpoints: leak"],
    ],
    ["unsorted tags", (p) => p.capabilities.reverse(), ["providers[0].capabilities: unsorted"]],
    ["unsorted providers", (p) => Object.assign(p, { id: "z" }), ["providers: unsorted"]],
    ["a repeated model", (p) => p.models.push(p.models[0]), ["providers[0].models: duplicate-model"]],
    [
      "a wrong tag",
      (p) => p.capabilities.push("sidecar-candidate"),
      ["providers[0].capabilities: inconsistent"],
    ],
    ["a function", (p) => Object.assign(p, { urlBuilder() {} }), ["providers[0].urlBuilder: not-json"]],
    ["a cycle", (p) => Object.assign(p, { self: p }), [": invalid-json"]],
  ])("finds %s", (_, spoil, expected) => {
    const manifest = JSON.parse(JSON.stringify(buildManifest(registry)));
    spoil(manifest.providers[0]);
    expect(found(checkManifest(manifest, registry))).toEqual(expected);
  });

  test.each([
    ["a model's name", [entry({ anonymousApiKey: "anon-1234", models: [{ id: "m", name: "M anon-1234" }] })]],
    [
      "another provider's URL",
      [
        entry({ headers: { authorization: "Bearer sk-1234" } }),
        entry({ id: "b", baseUrl: "https://b.test/sk-1234/v1" }),
      ],
    ],
    [
      "a URL, from deep in a field that the host added to a model",
      [
        entry({
          models: [{ id: "m", other: [{ token: "tok-0123456789abcd" }] }],
          baseUrl: "https://a.test/tok-0123456789abcd/v1",
        }),
      ],
    ],
    [
      "a model's name, from a URL's query",
      [entry({ modelsUrl: "https://a.test?key=k-12345", models: [{ id: "k-12345" }] })],
    ],
  ])("finds a key that the registry itself repeats in %s", (_, careless) => {
    expect(checkManifest(buildManifest(careless), careless)).toContainEqual(
      expect.objectContaining({ code: "leak" }),
    );
  });

  test("finds a leak in a manifest that is given as text", () => {
    const text = JSON.stringify({ ...buildManifest(registry), note: "shh-5678" });
    expect(found(checkManifest(text, registry))).toEqual(["note: leak"]);
    expect(checkManifest(JSON.stringify(buildManifest(registry)), registry)).toEqual([]);
  });

  describe("values that only stand in for a key", () => {
    const ordinary = [
      entry({ id: "a", anonymousApiKey: "anonymous", models: [{ id: "anonymous-chat" }] }),
      entry({ id: "b", anonymousApiKey: "0000000000" }),
      entry({ id: "c", baseUrl: "https://adb-0000000000000000.0.c.test/v1" }),
      entry({ id: "lm-studio", headers: { authorization: "Bearer lm-studio" } }),
      entry({ id: "d", authHeader: "x-api-key", apiKeyHeader: "x-api-key", cookieDomain: "api.acme.test" }),
      entry({ id: "e", regionCode: "us-east-1", baseUrl: "https://us-east-1.e.test/v1" }),
    ];

    test("raise no alarm", () => {
      expect(checkManifest(buildManifest(ordinary), ordinary)).toEqual([]);
    });

    test.each(["anonymous", "0000000000"])("but a builder that publishes %s is still caught", (key) => {
      const manifest = structuredClone(buildManifest(ordinary));
      manifest.providers[0].key = key;
      expect(found(checkManifest(manifest, ordinary))).toEqual(["providers[0].key: leak"]);
    });
  });

  test("on a registry of real size, it passes the manifest and finds each private value that is added", () => {
    const large = variedRegistry(260);
    const manifest = structuredClone(buildManifest(large));
    expect(checkManifest(manifest, large)).toEqual([]);
    manifest.notes = JSON.stringify(large)
      .match(/PRIVATE-[\w-]+/g)
      .map((text) => `see ${text}`);
    expect(manifest.notes.length).toBeGreaterThan(200);
    expect(found(checkManifest(manifest, large))).toEqual(
      manifest.notes.map((_, index) => `notes[${index}]: leak`),
    );
  });
});

test("registryArbitrary adds a host's own fields, which its rules see and the manifest leaves out", () => {
  const extraFields = {
    region: fc.constantFrom("eu", "us"),
    billing: fc.constant({ account: "SECRET-billing" }),
  };
  const options = {
    sidecar: { rules: [({ region }) => (region === "eu" ? "pinned to the EU" : undefined)] },
  };
  let pinned = 0;
  const property = fc.property(registryArbitrary({ extraFields }), (registry) => {
    const manifest = buildManifest(registry, options);
    expect(checkManifest(manifest, registry, options)).toEqual([]);
    for (const { id, sidecar } of manifest.providers) {
      expect(registry[id].billing).toEqual({ account: "SECRET-billing" });
      if (sidecar.reasons.includes("pinned to the EU")) pinned++;
    }
  });
  fc.assert(property);
  expect(pinned).toBeGreaterThan(50);
});

test("a generated key and model that are both __proto__ are no leak", () => {
  const registry = [entry({ apiKey: "__proto__", models: [{ id: "__proto__" }] })];
  expect(checkManifest(buildManifest(registry), registry)).toEqual([]);
});
