import fc from "fast-check";
import { buildManifest } from "provider-plugin-kit";
import { registryArbitrary } from "provider-plugin-kit/arbitraries";
import { checkManifest } from "provider-plugin-kit/testing";
import { describe, expect, test, vi } from "vitest";
import { readRegistry } from "../../src/manifest/build.js";
import { entry } from "../support/entries.js";
import { variedRegistry } from "../support/varied-registry.mjs";

vi.mock("../../src/manifest/build.js", { spy: true });

const found = (issues) => issues.map(({ path, code }) => `${path}: ${code}`);

describe("seeded bugs", () => {
  const registry = [
    entry({
      alias: "ac",
      name: "Acme",
      headers: { "x-partner": "partner-1234" },
      apiKey: "own-key-3456",
      modelsUrl: "https://a.test/m?sig=url-9012",
      timeoutMs: 1000,
      models: [
        { id: "m", contextLength: 8, aliases: ["short"], cost: { input: 1 }, note: "paid until May" },
        { id: "n", interleavedField: "reasoning_content", timeoutMs: 2000 },
      ],
    }),
    entry({ id: "login", authType: "oauth", oauth: { clientSecret: "shh-5678" } }),
    entry({ id: "web", executor: "web" }),
  ];
  const options = { freeTier: ["acme"], publicFields: { provider: ["name"], model: ["cost"] } };
  const correct = JSON.stringify(buildManifest(registry, options));

  function spoiled(spoil) {
    const manifest = JSON.parse(correct);
    const [acme, login, web] = manifest.providers;
    spoil({ manifest, acme, login, web, model: acme.models[0] });
    return manifest;
  }

  function makeEligible(provider) {
    provider.sidecar = { eligible: true, reasons: [] };
    provider.capabilities.push("sidecar-candidate");
  }

  const set = Object.assign;

  /** These make a valid manifest, but not this registry's. */
  const DIFFERENCES = [
    ["no providers", ({ manifest }) => set(manifest, { providers: [] }), "providers: missing"],
    ["a lost provider", ({ manifest }) => manifest.providers.splice(1, 1), "providers: missing"],
    [
      "an invented provider",
      ({ manifest, web }) => manifest.providers.push({ ...web, id: "x" }),
      "providers[3]: unexpected",
    ],
    ["a lost model", ({ acme }) => acme.models.shift(), "providers[0].models: missing"],
    [
      "a model of another provider",
      ({ web, model }) => web.models.push(model),
      "providers[2].models[0]: unexpected",
    ],
    ["reordered models", ({ acme }) => acme.models.reverse(), "providers[0].models: different"],
    [
      "a wrong limit",
      ({ model }) => set(model, { contextLength: 9 }),
      "providers[0].models[0].contextLength: different",
    ],
    [
      "an invented flag",
      ({ model }) => set(model, { toolCalling: false }),
      "providers[0].models[0].toolCalling: unexpected",
    ],
    [
      "a wrong price",
      ({ model }) => set(model.extra.cost, { input: 2 }),
      "providers[0].models[0].extra.cost.input: different",
    ],
    ["a lost alias", ({ acme }) => delete acme.alias, "providers[0].alias: missing"],
    [
      "a lost timeout",
      ({ acme }) => delete acme.models[1].timeoutMs,
      "providers[0].models[1].timeoutMs: missing",
    ],
    [
      "a model's lost caveat",
      ({ acme }) => delete acme.models[1].caveats,
      "providers[0].models[1].caveats: missing",
    ],
    [
      "an entry's lost caveat",
      ({ acme }) => acme.sidecar.caveats.shift(),
      "providers[0].sidecar.caveats: different",
    ],
    ["a lost tag", ({ acme }) => acme.capabilities.splice(1, 1), "providers[0].capabilities: different"],
    [
      "another URL",
      ({ acme }) => set(acme.endpoints, { baseUrl: "https://b.test" }),
      "providers[0].endpoints.baseUrl: different",
    ],
    [
      "another header",
      ({ acme }) => set(acme.auth, { header: "x-api-key" }),
      "providers[0].auth.header: different",
    ],
    [
      "an eligible custom executor",
      ({ web }) => makeEligible(web),
      "providers[2].sidecar.eligible: different",
    ],
    ["another label", ({ manifest }) => set(manifest, { generatedFrom: "x" }), "generatedFrom: different"],
  ];

  /** These are wrong whichever builder made them. */
  const BREACHES = [
    ["an eligible OAuth provider", ({ login }) => makeEligible(login), "providers[1].sidecar: inconsistent"],
    [
      "an eligible provider with no URL",
      ({ acme }) => delete acme.endpoints.baseUrl,
      "providers[0].sidecar: inconsistent",
    ],
    [
      "a verdict against its reasons",
      ({ web }) => set(web.sidecar, { eligible: true }),
      "providers[2].sidecar: inconsistent",
    ],
    [
      "a caveat that only its model has",
      ({ acme }) => acme.sidecar.caveats.pop(),
      "providers[0].sidecar: inconsistent",
    ],
    ["a lost oauth tag", ({ login }) => login.capabilities.pop(), "providers[1].capabilities: inconsistent"],
    [
      "a tag with no field behind it",
      ({ web }) => web.capabilities.push("responses"),
      "providers[2].capabilities: inconsistent",
    ],
    ["unsorted tags", ({ acme }) => acme.capabilities.reverse(), "providers[0].capabilities: unsorted"],
    ["unsorted providers", ({ manifest }) => manifest.providers.reverse(), "providers: unsorted"],
    [
      "a repeated provider",
      ({ manifest, web }) => manifest.providers.push(web),
      "providers[3].id: duplicate-id",
    ],
    [
      "a repeated model",
      ({ acme, model }) => acme.models.push(model),
      "providers[0].models: duplicate-model",
    ],
    [
      "a wrong type",
      ({ model }) => set(model, { contextLength: "8" }),
      "providers[0].models[0].contextLength: invalid-type",
    ],
    ["a function", ({ acme }) => set(acme, { urlBuilder() {} }), "providers[0].urlBuilder: not-json"],
    [
      "an excluded field",
      ({ acme }) => set(acme, { headers: registry[0].headers }),
      "providers[0].headers.x-partner: leak",
    ],
    [
      "a field that was not made public",
      ({ model }) => set(model.extra, { note: "paid until May" }),
      "providers[0].models[0].extra.note: leak",
    ],
    [
      "a secret inside a name",
      ({ model }) => set(model, { name: "M (shh-5678)" }),
      "providers[0].models[0].name: leak",
    ],
    [
      "a secret inside a reason",
      ({ login }) => login.sidecar.reasons.push("shh-5678"),
      "providers[1].sidecar.reasons[2]: leak",
    ],
    [
      "a key in another provider",
      ({ web }) => set(web.auth, { prefix: "own-key-3456" }),
      "providers[2].auth.prefix: leak",
    ],
    ["a secret as a property's name", ({ acme }) => set(acme, { "url-9012": 1 }), "providers[0]: leak"],
    [
      "an unredacted URL",
      ({ acme }) => set(acme.endpoints, { modelsUrl: registry[0].modelsUrl }),
      "providers[0].endpoints.modelsUrl: leak",
    ],
    [
      "a password in a URL",
      ({ acme }) => set(acme.endpoints, { baseUrl: "https://u:p@a.test" }),
      "providers[0].endpoints: leak",
    ],
    [
      "a key of a well-known shape",
      ({ web }) => set(web.auth, { prefix: `gsk_${"a1".repeat(26)}` }),
      "providers[2].auth.prefix: leak",
    ],
  ];

  test("the correct manifest passes, as a value or as text", () => {
    expect(checkManifest(JSON.parse(correct), registry, options)).toEqual([]);
    expect(checkManifest(correct, registry, options)).toEqual([]);
  });

  test.each([...DIFFERENCES, ...BREACHES])("finds %s, and quotes no secret", (_, spoil, expected) => {
    const issues = checkManifest(spoiled(spoil), registry, options);
    expect(found(issues)).toContain(expected);
    expect(JSON.stringify(issues)).not.toMatch(/partner-1234|own-key-3456|url-9012|shh-5678|gsk_/);
  });

  test.each(BREACHES)("finds %s even if the builder has that very bug", (_, spoil, expected) => {
    const manifest = spoiled(spoil);
    vi.mocked(readRegistry).mockClear().mockReturnValueOnce(manifest);
    expect(found(checkManifest(manifest, registry, options))).toContain(expected);
    expect(readRegistry).toHaveLastReturnedWith(manifest);
  });

  test("finds the loss or the change of each single value", () => {
    const slots = (value) =>
      typeof value === "object"
        ? Object.keys(value).flatMap((key) => [[value, key], ...slots(value[key])])
        : [];
    const changed = {
      string: (text) => `${text}x`,
      number: (count) => count + 1,
      boolean: (flag) => !flag,
      object: () => null,
    };
    const manifest = JSON.parse(correct);
    expect(slots(manifest).length).toBeGreaterThan(70);
    for (const [parent, key] of slots(manifest)) {
      const original = parent[key];
      for (const value of [undefined, changed[typeof original](original)]) {
        parent[key] = value;
        expect(checkManifest(JSON.stringify(manifest), registry, options), key).not.toEqual([]);
      }
      parent[key] = original;
    }
  });

  test("a difference says what the registry gives, and for which provider", () => {
    const manifest = spoiled(({ manifest, acme }) => {
      acme.timeoutMs = 5;
      acme.models.shift();
      manifest.providers.splice(1, 1);
    });
    expect(
      checkManifest(manifest, registry, options).map(({ path, message }) => `${path}: ${message}`),
    ).toEqual([
      'providers[0].timeoutMs: differs; the registry gives 1000 (provider "acme")',
      'providers[0].models: lacks "m" (provider "acme")',
      'providers: lacks "login"',
    ]);
  });

  test("a cycle, and a registry that cannot be built, are reported", () => {
    const circular = spoiled(({ acme }) => set(acme, { self: acme }));
    expect(found(checkManifest(circular, registry, options))).toEqual([": invalid-json"]);
    const broken = [entry({ timeoutMs: "5" })];
    expect(found(checkManifest(buildManifest([entry()]), broken))).toEqual([
      "registry[0].timeoutMs: invalid-type",
    ]);
  });
});

describe("the search for secrets", () => {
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
    const registry = [entry({ oauth: { clientSecret: "shh-5678" } })];
    const text = JSON.stringify({ ...buildManifest(registry), note: "shh-5678" });
    expect(found(checkManifest(text, registry))).toEqual(["note: leak"]);
  });

  test("private text that matches the manifest's own words is no leak", () => {
    const registry = [
      entry({ executor: "web", sortBy: "endpoints", kind: "registry", tier: "apikey", x: "executor" }),
    ];
    expect(checkManifest(buildManifest(registry), registry)).toEqual([]);
  });

  test("it agrees with the builder on any URL", () => {
    const pieces = ["https://", "h.test", "/", "?", "&", ";", "=", "@", ":", "#", "beta", "key", "abc-123"];
    const urls = fc.array(fc.constantFrom(...pieces), { maxLength: 12 }).map((parts) => parts.join(""));
    const property = fc.property(urls, urls, (path, query) => {
      const registry = [entry({ baseUrl: `https://a.test/${path}`, urlSuffix: `?${query}` })];
      expect(checkManifest(buildManifest(registry), registry)).toEqual([]);
    });
    fc.assert(property, { numRuns: 1000 });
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
    const leaks = manifest.notes.map((_, index) => `notes[${index}]: leak`);
    expect(found(checkManifest(manifest, large))).toEqual([...leaks, "notes: unexpected"]);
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

test.each([
  ["__proto__", "__proto__"],
  ["toStrin", "toString"],
])("a generated key %s and a generated model %s are no leak", (apiKey, id) => {
  const registry = [entry({ apiKey, models: [{ id }] })];
  expect(checkManifest(buildManifest(registry), registry)).toEqual([]);
});
