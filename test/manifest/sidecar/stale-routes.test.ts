import { buildManifest, parseManifest } from "provider-plugin-kit";
import { createRouter, toBifrostConfig, toCliProxyConfig } from "provider-plugin-kit/sidecar";
import { describe, expect, test } from "vitest";
import { chat, entry } from "../../support/entries.js";
import registry from "../released/registry.json";
import saved from "../released/saved.json";
import previous from "./saved-by-83cb17f.json";

const CHANGES = [
  { baseUrl: "https://moved.test/v1" },
  { urlSuffix: "?beta=true" },
  { baseUrls: ["https://other.test/v1"] },
  { authHeader: "x-api-key" },
  { authPrefix: "Key " },
  { authType: "none" },
  { format: "claude" },
  { format: "openai-responses" },
  { executor: "native" },
  { timeoutMs: 1000 },
  { modelIdPrefix: "accounts/" },
  { defaultContextLength: 8 },
  { models: [{ id: "m" }, { id: "added" }] },
  { models: [{ id: "m", name: "Renamed" }] },
  { models: [{ id: "m", toolCalling: true }] },
  { models: [{ id: "m", timeoutMs: 900_000 }] },
  { models: [{ id: "m", timeoutMs: 1000 }] },
  { alias: "a" },
  { authHeader: "Authorization", authPrefix: "Bearer" },
  { modelsUrl: "https://api.acme.test/v1/models" },
];

describe.each([
  ["Bifrost", toBifrostConfig],
  ["CLIProxyAPI", (manifest) => toCliProxyConfig(manifest, { apiKey: () => "key" })],
])("%s", (_, toConfig) => {
  const build = (fields) =>
    buildManifest([entry({ baseUrl: "https://api.acme.test/v1", models: [{ id: "m" }], ...fields })], {
      sidecar: { executors: ["native"] },
    });

  test.each(CHANGES)("%j ends a route exactly if it changes the export", (change) => {
    let manifest = build();
    const before = toConfig(manifest);
    const { route } = createRouter(() => manifest, { routes: before.routes, mode: "auto" });
    expect(route(chat("acme/m")).backend).toBe("sidecar");
    manifest = build(change);
    const isSame = JSON.stringify(toConfig(manifest).config) === JSON.stringify(before.config);
    expect(route(chat("acme/m")).reason).toBe(isSame ? undefined : "not-exported");
  });
});

test("a route holds nothing of the key", () => {
  const routesWith = (key) => toCliProxyConfig(buildManifest(registry), { apiKey: () => key }).routes;
  expect(routesWith("one")).toEqual(routesWith("another"));
});

describe("routes saved by 0.1.0", () => {
  const routerOf = (routes, manifest = parseManifest(saved.manifest)) =>
    createRouter(manifest, { routes, mode: "auto", share: () => 1 });

  test("for Bifrost, they route what it passes on, and nothing else", () => {
    const { route } = routerOf(saved.bifrostRoutes);
    expect(route(chat("pl/m")).model).toBe("gw-plain/accounts/plain/m");
    expect(route({ model: "reply/m", input: "Hi" }).operation).toBe("/responses");
    expect(route(chat("pl/m", { max_tokens: 100 })).reason).toBe("params");
    expect(route(chat("pl/unlisted")).reason).toBe("model-unlisted");
  });

  test("for CLIProxyAPI, they keep back what that version's configuration lets it change", () => {
    const { route } = routerOf(saved.cliProxyRoutes);
    expect(route(chat("pl/m", { max_tokens: 100 })).model).toBe("gw-plain/accounts/plain/m");
    expect(route(chat("pl/m", { reasoning_effort: "xhigh" })).reason).toBe("params");
    expect(Object.keys(saved.cliProxyRoutes)).toEqual(["plain", "quill", "reply"]);
    expect(route(chat("quill/m")).reason).toBe("not-exported");
    expect(route({ model: "reply/m" }).reason).toBe("not-exported");
  });

  test("for Bifrost, they do not serve a model that needs more time than they were given", () => {
    const slow = buildManifest([{ ...registry[0], models: [{ id: "m", timeoutMs: 900_000 }] }]);
    expect(routerOf(saved.bifrostRoutes, slow).route(chat("pl/m")).reason).toBe("not-exported");
    expect(routerOf(saved.cliProxyRoutes, slow).route(chat("pl/m")).backend).toBe("sidecar");
  });

  test("one with a doubled path is not used", () => {
    expect(saved.bifrostRoutes.twice.url).toContain("/v1//chat");
    expect(routerOf(saved.bifrostRoutes).route(chat("twice/m")).reason).toBe("not-exported");
  });

  test.each([
    { baseUrl: "https://moved.example/v1" },
    { authHeader: "x-api-key" },
    { executor: "native" },
    { format: "gemini" },
  ])("%j ends one", (change) => {
    const changed = buildManifest([{ ...registry[0], ...change }], { sidecar: { executors: ["native"] } });
    for (const routes of [saved.bifrostRoutes, saved.cliProxyRoutes]) {
      expect(routerOf(routes, changed).route(chat("pl/m")).reason).toBe("not-exported");
    }
  });
});

describe("what commit 83cb17f saved", () => {
  const { bifrostRoutes, cliProxyRoutes } = previous;
  const rebuilt = buildManifest(previous.registry);
  const decide = (manifest, routes, body) => createRouter(manifest, { routes, mode: "auto" }).route(body);

  describe.each(Object.entries({ bifrostRoutes, cliProxyRoutes }))("%s", (_, routes) => {
    test("with its manifest, which names no model's caveat, that provider stays held back", () => {
      const manifest = parseManifest(previous.manifest);
      expect(decide(manifest, routes, chat("acme/plain")).model).toBe("gw-acme/plain");
      expect(decide(manifest, routes, chat("mixed/plain")).reason).toBe("not-promoted");
      expect(decide(manifest, routes, chat("mixed/odd")).reason).toBe("not-promoted");
    });

    test("with a manifest built today, only the model with the caveat does", () => {
      expect(decide(rebuilt, routes, chat("mixed/plain")).model).toBe("gw-mixed/plain");
      expect(decide(rebuilt, routes, chat("mixed/odd")).reason).toBe("not-promoted");
    });
  });

  test("only a model that Bifrost would cut off waits for a new export", () => {
    expect(decide(rebuilt, bifrostRoutes, chat("acme/plain")).backend).toBe("sidecar");
    expect(decide(rebuilt, bifrostRoutes, chat("acme/quick")).backend).toBe("sidecar");
    expect(decide(rebuilt, bifrostRoutes, chat("acme/slow")).reason).toBe("not-exported");
    expect(decide(rebuilt, toBifrostConfig(rebuilt).routes, chat("acme/slow")).backend).toBe("sidecar");
    expect(decide(rebuilt, cliProxyRoutes, chat("acme/slow")).backend).toBe("sidecar");
  });

  test("its routes keep back the fields that they list", () => {
    expect(decide(rebuilt, bifrostRoutes, chat("quill/plain")).operation).toBe("/messages");
    expect(decide(rebuilt, bifrostRoutes, chat("quill/plain", { top_k: 5 })).param).toBe("top_k");
  });
});
