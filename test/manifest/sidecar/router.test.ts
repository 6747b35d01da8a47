import { buildManifest } from "provider-plugin-kit";
import { chatUrl, createRouter, toBifrostConfig, toCliProxyConfig } from "provider-plugin-kit/sidecar";
import { expect, test } from "vitest";
import { chat, entry, thrown } from "../../support/entries.js";
import { manualClock } from "../../support/server.js";

const registry = [
  entry({ id: "a", models: [{ id: "m" }, { id: "both" }, { id: "other", targetFormat: "claude" }] }),
  entry({ id: "b", models: [{ id: "both" }], passthroughModels: true }),
  entry({ id: "caveat", headers: { x: "y" }, passthroughModels: true }),
  entry({ id: "constructor", authHeader: "x-key" }),
  entry({ id: "kiro-1", executor: "kiro" }),
  entry({ id: "kiro-2", executor: "kiro", baseUrl: "https://kiro.test/generate" }),
  entry({ id: "cursor", executor: "cursor" }),
];
const manifest = buildManifest(registry);
const { routes } = toBifrostConfig(manifest);

/** A router whose `route` takes a model's name, and makes a plain chat request of it. */
function router(options = {}, source = manifest) {
  const made = createRouter(source, { routes, mode: "auto", ...options });
  return { ...made, route: (model) => made.route(chat(model)) };
}

test.each([
  ["nope", { reason: "provider-unknown" }],
  ["both", { reason: "ambiguous" }],
  ["cursor/m", { reason: "ineligible", provider: "cursor" }],
  ["constructor/m", { reason: "not-exported", provider: "constructor" }],
  ["a/new", { reason: "model-unlisted", provider: "a" }],
  ["other", { reason: "format-mismatch", provider: "a" }],
  ["caveat/m", { reason: "not-promoted", provider: "caveat" }],
])("%s stays on the gateway: %j", (model, decision) => {
  expect(router().route(model)).toEqual({ backend: "ts", ...decision });
});

test("the mode comes from the option, then the environment, and is off by default", () => {
  const withEnv = (value, mode) => router({ mode, env: { OMNIROUTE_RELAY_BACKEND: value } }).route("m");
  const sent = { backend: "sidecar", provider: "a", model: "gw-a/m", operation: "/chat/completions" };
  for (const off of [withEnv(undefined), withEnv(" "), withEnv("auto", "ts")]) {
    expect(off).toEqual({ backend: "ts", reason: "disabled" });
  }
  expect(withEnv("Auto\r")).toEqual({ ...sent, fallback: true });
  expect(withEnv("bifrost")).toEqual({ ...sent, fallback: false });
  expect(thrown(() => withEnv("on")).message).toContain("OMNIROUTE_RELAY_BACKEND");
});

test("the mode has a second variable, which counts when the first is blank", () => {
  const backend = (env) => router({ mode: undefined, env }).route("m").backend;
  expect(backend({ OMNIROUTE_RELAY_BACKEND: "", RELAY_ROUTING_BACKEND: "auto" })).toBe("sidecar");
  expect(backend({ OMNIROUTE_RELAY_BACKEND: "ts", RELAY_ROUTING_BACKEND: "auto" })).toBe("ts");
  expect(backend({ BIFROST_BASE_URL: "http://localhost:8080", BIFROST_ENABLED: "1" })).toBe("ts");
  expect(thrown(() => backend({ RELAY_ROUTING_BACKEND: "on" })).message).toMatch(/^RELAY_ROUTING_BACKEND/);
});

test.each(["0", "0\r", "False"])(
  "the kill switch, set to %j, stops a running router in any mode",
  (value) => {
    for (const mode of ["auto", "bifrost"]) {
      const env = { BIFROST_ENABLED: "1" };
      const { route } = router({ mode, env });
      expect(route("m").backend).toBe("sidecar");
      env.BIFROST_ENABLED = value;
      expect(route("m")).toEqual({ backend: "ts", reason: "disabled" });
    }
  },
);

test("the cooldown comes from the option, then the environment", () => {
  function wait(value, cooldownMs) {
    const env = { OMNIROUTE_BIFROST_FAILURE_COOLDOWN_MS: value };
    const { route, reportFailure } = router({ env, cooldownMs, now: () => 0 });
    reportFailure();
    return route("m").retryAfterMs;
  }
  expect(wait("250")).toBe(250);
  expect(wait("250", 70)).toBe(70);
  expect(wait(" ")).toBe(5000);
  expect(wait("0")).toBeUndefined();
  expect(thrown(() => wait("5s")).message).toContain("OMNIROUTE_BIFROST_FAILURE_COOLDOWN_MS");
});

test("an unlisted model goes to the sidecar only if its provider passes models through", () => {
  expect(router().route("b/new").model).toBe("gw-b/new");
  const listedOnly = router({ routes: toCliProxyConfig(manifest, { apiKey: () => "key" }).routes });
  expect(listedOnly.route("a/new").reason).toBe("model-unlisted");
  expect(listedOnly.route("b/new").reason).toBe("not-exported");
});

test("prefer settles a shared name, and share decides the rest", () => {
  expect(router({ prefer: ["b"] }).route("both").model).toBe("gw-b/both");
  const backend = (share, random) =>
    router({ share: () => share, random: () => random }).route("caveat/m").backend;
  expect(backend(0.3, 0.29)).toBe("sidecar");
  expect(backend(0.3, 0.3)).toBe("ts");
  expect(backend(0, 0)).toBe("ts");
  expect(backend(Number.NaN, 0)).toBe("ts");
});

test("a model's caveat holds back that model, under any name, and an entry's holds back all", () => {
  const models = [{ id: "plain" }, { id: "odd", aliases: ["o"], strip: ["image"] }];
  const mixed = buildManifest([
    entry({ id: "a", models, passthroughModels: true }),
    entry({ id: "b", models, headers: { x: "y" } }),
  ]);
  const options = { routes: toBifrostConfig(mixed).routes };
  const { route } = router(options, mixed);
  for (const model of ["a/plain", "a/unlisted"]) expect(route(model).backend, model).toBe("sidecar");
  for (const model of ["a/odd", "a/o", "b/plain"]) expect(route(model).reason, model).toBe("not-promoted");
  expect(router({ ...options, share: () => 1 }, mixed).route("a/odd").backend).toBe("sidecar");
});

test("a failure cools one provider down, or all of them, but not in bifrost mode", () => {
  const clock = manualClock();
  const { route, reportFailure, reportSuccess } = router({ now: clock.now });
  const waits = () => ({ a: route("a/m").retryAfterMs, b: route("b/m").retryAfterMs });
  reportFailure("a");
  clock.advance(1000);
  expect(route("a/m")).toEqual({ backend: "ts", reason: "cooldown", provider: "a", retryAfterMs: 4000 });
  reportFailure();
  expect(waits()).toEqual({ a: 5000, b: 5000 });
  reportSuccess();
  expect(waits()).toEqual({ a: 4000, b: undefined });
  clock.advance(4000);
  expect(route("a/m").backend).toBe("sidecar");

  const forced = router({ mode: "bifrost" });
  forced.reportFailure();
  expect(forced.route("a/m").backend).toBe("sidecar");
});

test("a native executor moves its family to the sidecar, and no other", () => {
  const native = buildManifest(registry, { sidecar: { executors: ["kiro"] } });
  const own = native.providers
    .filter(({ executor }) => executor !== "default")
    .map((p) => [p.id, { name: p.id, url: chatUrl(p) }]);
  const options = { routes: Object.fromEntries(own) };
  const { route } = router(options, native);
  for (const model of ["kiro-1/m", "kiro-2/m"]) expect(route(model).model).toBe(model);
  expect(route("cursor/m").reason).toBe("ineligible");
  expect(router({ routes: toBifrostConfig(native).routes }, native).route("kiro-1/m").reason).toBe(
    "not-exported",
  );
  expect(router(options, manifest).route("kiro-1/m").reason).toBe("ineligible");
});

test("a malformed route is named", () => {
  expect(thrown(() => router({ routes: { a: { name: "x" } } })).issues).toMatchObject([
    { path: "routes.a.url" },
  ]);
});
