import fc from "fast-check";
import { buildManifest, indexManifest, parseManifest } from "provider-plugin-kit";
import { registryArbitrary } from "provider-plugin-kit/arbitraries";
import { createRouter, toBifrostConfig, toCliProxyConfig } from "provider-plugin-kit/sidecar";
import { describe, expect, test } from "vitest";
import { chat, entry, inOmniRoutesForm, thrown } from "../../support/entries.js";
import { hasShared, sharedJson } from "../../support/shared.mjs";
import { viaBifrost, viaCliProxy } from "../../support/sidecars.js";
import { variedRegistry } from "../../support/varied-registry.mjs";
import saved from "../released/saved.json";

const toCliProxy = (manifest) => toCliProxyConfig(manifest, { apiKey: () => "KEY" });
const toCliProxy8 = (manifest) => toCliProxyConfig(manifest, { apiKey: () => "KEY", configVersion: 8 });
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
  ["CLIProxyAPI 8", toCliProxy8, viaCliProxy, 115],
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
        const decision = router.route({ model: `${id}/${name}` });
        if (decision.backend !== "sidecar") continue;
        expect(via(config, decision.model)).toEqual({
          ...ownRequest(registry[id]),
          model: resolve(`${id}/${name}`).upstreamModel,
        });
        expect(new URL(ownRequest(registry[id]).url).pathname.endsWith(decision.operation)).toBe(true);
        reached.add(id);
      }
    }
    return { reached, routes };
  }

  test.skipIf(!hasShared)(
    `at least ${atLeast} real providers are called as the gateway calls them (needs ../shared)`,
    () => {
      const real = sharedJson("omniroute-registry.json");
      const { reached, routes } = checkExport(real);
      // A provider that lists no models, and passes none through, has nothing to send.
      const unreached = Object.keys(routes).filter((id) => !reached.has(id));
      expect(unreached.filter((id) => real[id].models.length > 0)).toEqual([]);
      expect(reached.size).toBeGreaterThanOrEqual(atLeast);
    },
  );

  test(`so are ${atLeast} of a generated registry of that size`, () => {
    expect(checkExport(variedRegistry(260)).reached.size).toBeGreaterThanOrEqual(atLeast);
  });

  describe("OmniRoute's own manifest", () => {
    const label = { generatedFrom: "open-sse/config/providers" };
    const expectRefused = (manifest) => {
      const { routes, skipped } = toConfig(manifest);
      expect(routes).toEqual({});
      expect(skipped).toHaveLength(manifest.providers.length);
      for (const { reason } of skipped) expect(reason).toContain("OmniRoute's own manifest lacks");
    };

    test.skipIf(!hasShared)("is refused (needs ../shared)", () => {
      expectRefused(parseManifest(sharedJson("omniroute-manifest.json")));
    });

    test("is refused in a generated likeness, and routes from ours are not used with it", () => {
      const ours = one({ modelIdPrefix: "accounts/" });
      const theirs = parseManifest(inOmniRoutesForm(ours));
      expectRefused(theirs);
      const router = createRouter(theirs, { routes: toConfig(ours).routes, mode: "auto" });
      expect(router.route({ model: "acme/m" }).reason).toBe("not-exported");
    });

    test("is not confused with ours under the same label, even after a round trip", () => {
      const received = parseManifest(JSON.stringify(one({}, label)));
      expect(toConfig(received)).toEqual(toConfig(one()));
    });

    test("is not confused with one that 0.1.0 built under that label", () => {
      expect(Object.keys(toConfig(parseManifest({ ...saved.manifest, ...label })).routes)).toContain("plain");
    });
  });

  test("property-test registries are called as the gateway calls them", () => {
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
    [{ baseUrl: "https://a.test/v1/", chatPath: "/chat/completions" }, "doubled path"],
    [{ chatPath: "/chat/completions" }, "doubled path"],
    [{ authHeader: "x-key" }, "change authHeader"],
    [{ authHeader: "Authorization" }, "change authHeader"],
    [{ authPrefix: "Key " }, "change authHeader"],
    [{ executor: "native" }, "add its route"],
  ])("%j is skipped: %s", (fields, reason) => {
    const { routes, skipped } = toConfig(one(fields, { sidecar: { executors: ["native"] } }));
    expect(routes).toEqual({});
    expect(skipped).toEqual([{ provider: "acme", reason: expect.stringContaining(reason) }]);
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
      const texts = Object.entries(providers).flatMap(([name, { keys }]) => [
        `p ${name}`,
        keys[0].name,
        keys[0].value,
      ]);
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
        network_config: {
          base_url: "https://api.z.test",
          default_request_timeout_in_seconds: 2,
          stream_idle_timeout_in_seconds: 5,
        },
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
  [undefined, 600, 600],
  [900_000, 900, 900],
  [7_200_000, 7200, 3600],
])(
  "a timeoutMs of %s gives Bifrost %i s for a request and %i s for an idle stream",
  (timeoutMs, request, idle) => {
    expect(toBifrostConfig(one({ timeoutMs })).config.providers["gw-acme"].network_config).toMatchObject({
      default_request_timeout_in_seconds: request,
      stream_idle_timeout_in_seconds: idle,
    });
  },
);

test("Bifrost waits as long as the provider's slowest model needs, and a quick one shortens nothing", () => {
  const network = (timeoutMs) =>
    toBifrostConfig(one({ timeoutMs: 60_000, models: [{ id: "m", timeoutMs }] })).config.providers["gw-acme"]
      .network_config;
  expect(network(900_000)).toMatchObject({
    default_request_timeout_in_seconds: 900,
    stream_idle_timeout_in_seconds: 900,
  });
  expect(network(5000).default_request_timeout_in_seconds).toBe(60);
});

test("Bifrost calls a provider whose key is optional without one, if keyEnv gives none", () => {
  const { config } = toBifrostConfig(one({ authType: "optional" }), { keyEnv: () => undefined });
  expect(viaBifrost(config, "gw-acme/m").auth).toBeUndefined();
  expect(toBifrostConfig(one(), { keyEnv: () => undefined }).skipped[0].reason).toContain("needs a key");
});

test.each([
  ["claude", "https://a.test/v1/messages?beta=true"],
  ["openai-responses", "https://a.test/v1/responses"],
])("CLIProxyAPI gets no %s provider, because it always rewrites the request", (format, baseUrl) => {
  const { config, skipped } = toCliProxy(one({ format, baseUrl }));
  expect(Object.values(config).flat()).toEqual([]);
  expect(skipped[0].reason).toContain(`always rewrites ${format} requests`);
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

test("CLIProxyAPI is not told that a provider is OpenRouter, whose requests it would add to", () => {
  expect(toCliProxy(one({ id: "openrouter" })).config["openai-compatibility"]).toMatchObject([
    { name: "gw-open_router", prefix: "gw-openrouter" },
  ]);
});

test("CLIProxyAPI gets no model that it would change, and no provider without its key", () => {
  const models = ["m", "M", "m(free)", "openai/gpt-image-2"].map((id) => ({ id, contextLength: 8 }));
  expect(toCliProxy(one({ models })).config["openai-compatibility"]).toEqual([
    {
      name: "gw-acme",
      prefix: "gw-acme",
      "base-url": "https://api.acme.test/v1",
      "api-key-entries": [{ "api-key": "KEY" }],
      "disable-cooling": true,
      "request-retry": 0,
      models: [
        {
          name: "m",
          alias: "m",
          "display-name": "m",
          "max-context-length": 8,
          thinking: { levels: ["none", "auto", "minimal", "low", "medium", "high", "xhigh", "max"] },
        },
      ],
    },
  ]);
  const keyless = (fields) => toCliProxyConfig(one(fields), { apiKey: () => undefined }).skipped;
  expect(keyless({})).toMatchObject([{ reason: expect.stringContaining("needs a key") }]);
  expect(keyless({ authType: "optional" })).toEqual([]);
});

describe("for version 8 of CLIProxyAPI", () => {
  test("the entries move under api-keys, and no other section is written", () => {
    const [{ "api-key-entries": keys, ...rest }] = toCliProxy(one()).config["openai-compatibility"];
    expect(toCliProxy8(one()).config).toEqual({
      "api-keys": { "openai-compatibility": [{ ...rest, keys }] },
    });
  });

  test("a provider with no key has an empty list of them, since the server requires one", () => {
    const { config } = toCliProxy8(one({ authType: "none" }));
    expect(config["api-keys"]["openai-compatibility"][0].keys).toEqual([]);
  });

  test("max_completion_tokens, which it renames, stays on the gateway unless it is cleared", () => {
    const routes = JSON.parse(JSON.stringify(toCliProxy8(one()).routes));
    const route = (fields, clearedParams) =>
      createRouter(one(), { routes, mode: "auto", clearedParams }).route(chat("acme/m", fields));
    const limit = { max_completion_tokens: 100 };
    expect(route(limit)).toMatchObject({ reason: "params", param: "max_completion_tokens" });
    expect(route(limit, { "*": ["max_completion_tokens"] }).backend).toBe("sidecar");
    expect(route({ max_tokens: 100 }).backend).toBe("sidecar");
  });

  test.each([9, "8"])("a configVersion of %j is refused", (configVersion) => {
    const error = thrown(() => toCliProxyConfig(one(), { apiKey: () => "KEY", configVersion }));
    expect(error.message).toContain("configVersion must be 8");
  });
});
