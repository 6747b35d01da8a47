import fc from "fast-check";
import { buildManifest, indexManifest } from "provider-plugin-kit";
import { registryArbitrary } from "provider-plugin-kit/arbitraries";
import { createRouter, toBifrostConfig, toCliProxyConfig } from "provider-plugin-kit/sidecar";
import { describe, expect, test } from "vitest";
import { entry, thrown } from "../support/entries.js";
import { hasShared, sharedJson } from "../support/shared.mjs";
import { viaBifrost, viaCliProxy } from "../support/sidecars.js";

const toCliProxy = (manifest) => toCliProxyConfig(manifest, { apiKey: () => "KEY" });
const one = (fields, options) => buildManifest([entry({ models: [{ id: "m" }], ...fields })], options);

/** What the gateway itself sends, from the registry entry. */
function ownRequest({ baseUrl, chatPath, urlSuffix, format, authType, authHeader, authPrefix }) {
  const operation = { openai: "/chat/completions", claude: "/messages", "openai-responses": "/responses" }[
    format
  ];
  const url = `${baseUrl}${chatPath ?? ""}${urlSuffix ?? ""}`.replace(
    /^(https?:\/\/[^/]+\/v\d+)(?=$|\?)/,
    `$1${operation}`,
  );
  const header = authHeader === "bearer" ? "authorization" : authHeader.toLowerCase();
  const prefix = authPrefix?.trim() ?? (authHeader === "bearer" ? "Bearer" : "");
  return { url, auth: authType === "none" ? undefined : `${header}: ${`${prefix} KEY`.trim()}` };
}

describe.each([
  ["Bifrost", toBifrostConfig, viaBifrost, 160],
  ["CLIProxyAPI", toCliProxy, viaCliProxy, 115],
])("%s", (_, toConfig, via, atLeast) => {
  /** Routes every model, and compares what the sidecar would send with what the gateway would. */
  function checkExport(registry) {
    const manifest = buildManifest(registry);
    const { config, routes, skipped } = JSON.parse(JSON.stringify(toConfig(manifest)));
    const accounted = [...Object.keys(routes), ...skipped.map(({ provider }) => provider)];
    expect(accounted.sort()).toEqual(Object.keys(registry).sort());
    const router = createRouter(manifest, { routes, mode: "auto", share: () => 1 });
    const { resolve } = indexManifest(manifest);
    const reached = new Set();
    for (const { id, models } of manifest.providers) {
      for (const name of [...models.flatMap((model) => [model.id, ...(model.aliases ?? [])]), "unlisted"]) {
        const decision = router.route(`${id}/${name}`);
        if (decision.backend !== "sidecar") continue;
        expect(via(config, decision.model)).toEqual({
          ...ownRequest(registry[id]),
          model: resolve(`${id}/${name}`).upstreamModel,
        });
        reached.add(id);
      }
    }
    return { reached, routes };
  }

  test.skipIf(!hasShared)(
    `at least ${atLeast} real providers are called as the gateway calls them (needs ../shared)`,
    () => {
      const { reached, routes } = checkExport(sharedJson("omniroute-registry.json"));
      expect([...reached].sort()).toEqual(Object.keys(routes).sort());
      expect(reached.size).toBeGreaterThanOrEqual(atLeast);
    },
  );

  test("so are generated ones", () => {
    let reached = 0;
    fc.assert(
      fc.property(registryArbitrary(), (registry) => {
        reached += checkExport(registry).reached.size;
      }),
      { numRuns: 1000 },
    );
    expect(reached).toBeGreaterThan(20);
  });

  test.each([
    [{ authType: "oauth" }, "not eligible"],
    [{ format: "gemini" }, "the format"],
    [{ baseUrl: "https://a.test/api/v1" }, "does not end in /chat/completions"],
    [{ baseUrls: ["https://b.test/v1"] }, "set baseUrl"],
    [{ baseUrl: "https://a.test/v1?version=1", chatPath: "/chat/completions" }, "do not join"],
    [{ baseUrl: "https://a.co", chatPath: "v1/chat/completions" }, "do not join"],
    [{ authHeader: "x-key" }, "change authHeader"],
    [{ authHeader: "Authorization" }, "change authHeader"],
    [{ authPrefix: "Key " }, "change authHeader"],
    [{ executor: "native" }, "add its route"],
  ])("%j is skipped: %s", (fields, reason) => {
    const { routes, skipped } = toConfig(one(fields, { sidecar: { executors: ["native"] } }));
    expect([routes, skipped]).toEqual([{}, [{ provider: "acme", reason: expect.stringContaining(reason) }]]);
  });
});

test("no two providers share a name, key name or variable, and none depends on its neighbours", () => {
  const ids = fc.uniqueArray(
    fc.string({ unit: fc.constantFrom(..."aA2d-_./é"), minLength: 1, maxLength: 5 }),
    { minLength: 1, maxLength: 200, size: "max" },
  );
  fc.assert(
    fc.property(ids, (all) => {
      const providersOf = (some) =>
        toBifrostConfig(buildManifest(some.map((id) => entry({ id })))).config.providers;
      const providers = providersOf(all);
      const texts = Object.entries(providers).flatMap(
        ([
          name,
          {
            keys: [key],
          },
        ]) => [`p ${name}`, key.name, key.value],
      );
      expect(new Set(texts.map((text) => text.toLowerCase())).size).toBe(all.length * 3);
      expect(providers).toMatchObject(providersOf(all.slice(0, 1)));
    }),
    { numRuns: 50 },
  );
});

test("a Bifrost provider, whole", () => {
  const path = "/paas/v4/chat/completions";
  expect(
    toBifrostConfig(one({ id: "z-ai", baseUrl: `https://api.z.test${path}`, timeoutMs: 1001 })).config,
  ).toEqual({
    providers: {
      "gw-z-ai": {
        keys: [{ name: "gw-z-ai-key", value: "env.Z_AI_API_KEY", models: ["*"], weight: 1 }],
        network_config: { base_url: "https://api.z.test", default_request_timeout_in_seconds: 2 },
        custom_provider_config: {
          base_provider_type: "openai",
          allowed_requests: { chat_completion: true, chat_completion_stream: true },
          request_path_overrides: { chat_completion: path, chat_completion_stream: path },
        },
      },
    },
  });
});

test.each([
  ["localhost:11434", true],
  ["192.168.1.2", true],
  ["[fd00::1]:80", true],
  ["ollama.svc", true],
  ["172.32.0.1", undefined],
  ["10.example.com", undefined],
])("Bifrost's private network flag for %s is %s", (host, expected) => {
  const { config } = toBifrostConfig(one({ baseUrl: `http://${host}/v1` }));
  expect(config.providers["gw-acme"].network_config.allow_private_network).toBe(expected);
});

test("a key returned as a variable's name is refused, and not quoted", () => {
  expect(thrown(() => toBifrostConfig(one(), { keyEnv: () => "sk-secret" })).message).not.toContain("secret");
});

test("CLIProxyAPI gets no model that it would change, and no provider without its key", () => {
  const models = ["m", "M", "m(free)"].map((id) => ({ id, contextLength: 8 }));
  expect(toCliProxy(one({ models })).config["openai-compatibility"]).toEqual([
    {
      name: "gw-acme",
      prefix: "gw-acme",
      "base-url": "https://api.acme.test/v1",
      "api-key-entries": [{ "api-key": "KEY" }],
      models: [{ name: "m", alias: "m", "display-name": "m", "max-context-length": 8 }],
    },
  ]);
  const keyless = (fields) => toCliProxyConfig(one(fields), { apiKey: () => undefined }).skipped;
  expect(keyless({})).toMatchObject([{ reason: expect.stringContaining("needs a key") }]);
  expect(keyless({ authType: "optional" })).toEqual([]);
});
