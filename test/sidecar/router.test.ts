import { buildManifest } from "provider-plugin-kit";
import { chatUrl, createRouter, toBifrostConfig, toCliProxyConfig } from "provider-plugin-kit/sidecar";
import { expect, test } from "vitest";
import { entry, thrown } from "../support/entries.js";
import { manualClock } from "../support/server.js";

const registry = [
  entry({ id: "a", models: [{ id: "m" }, { id: "both" }, { id: "other", targetFormat: "claude" }] }),
  entry({ id: "b", models: [{ id: "both" }] }),
  entry({ id: "caveat", headers: { x: "y" } }),
  entry({ id: "constructor", authHeader: "x-key" }),
  entry({ id: "kiro-1", executor: "kiro" }),
  entry({ id: "kiro-2", executor: "kiro", baseUrl: "https://kiro.test/generate" }),
  entry({ id: "cursor", executor: "cursor" }),
];
const manifest = buildManifest(registry);
const { routes } = toBifrostConfig(manifest);
const router = (options = {}, source = manifest) =>
  createRouter(source, { routes, mode: "auto", ...options });

test.each([
  ["nope", { reason: "provider-unknown" }],
  ["both", { reason: "ambiguous" }],
  ["cursor/m", { reason: "ineligible", provider: "cursor" }],
  ["constructor/m", { reason: "not-exported", provider: "constructor" }],
  ["other", { reason: "format-mismatch", provider: "a" }],
  ["caveat/m", { reason: "not-promoted", provider: "caveat" }],
])("%s stays on the gateway: %j", (model, decision) => {
  expect(router().route(model)).toEqual({ backend: "ts", ...decision });
});

test("the mode comes from the option, then the environment, and is off by default", () => {
  const withEnv = (value, mode) => router({ mode, env: { OMNIROUTE_RELAY_BACKEND: value } }).route("m");
  const sent = { backend: "sidecar", provider: "a", model: "gw-a/m" };
  for (const off of [withEnv(undefined), withEnv(" "), withEnv("auto", "ts")]) {
    expect(off).toEqual({ backend: "ts", reason: "disabled" });
  }
  expect(withEnv("Auto\r")).toEqual({ ...sent, fallback: true });
  expect(withEnv("bifrost")).toEqual({ ...sent, fallback: false });
  expect(thrown(() => withEnv("on")).message).toContain("OMNIROUTE_RELAY_BACKEND");
});

test("prefer settles a shared name, and share decides the rest", () => {
  expect(router({ prefer: ["b"] }).route("both").model).toBe("gw-b/both");
  const backend = (share, random) =>
    router({ share: () => share, random: () => random }).route("caveat/m").backend;
  expect([backend(0.3, 0.29), backend(0.3, 0.3), backend(0, 0), backend(Number.NaN, 0)]).toEqual([
    "sidecar",
    "ts",
    "ts",
    "ts",
  ]);
});

test("a changed URL, or a model added since the export, is not exported", () => {
  let current = manifest;
  const listed = toCliProxyConfig(manifest, { apiKey: () => "key" });
  const { route } = router({ routes: listed.routes }, () => current);
  expect([route("a/m").backend, route("a/new").reason]).toEqual(["sidecar", "not-exported"]);
  current = buildManifest([
    { ...registry[0], models: [{ id: "new" }] },
    { ...registry[1], baseUrl: "https://moved.test/v1" },
  ]);
  expect([route("a/new").reason, route("b/both").reason]).toEqual(["not-exported", "not-exported"]);
});

test("a failure cools one provider down, or all of them, but not in bifrost mode", () => {
  const clock = manualClock();
  const { route, reportFailure, reportSuccess } = router({ now: clock.now });
  const waits = () => ["a/m", "b/m"].map((model) => route(model).retryAfterMs);
  reportFailure("a");
  clock.advance(1000);
  expect(route("a/m")).toEqual({ backend: "ts", reason: "cooldown", provider: "a", retryAfterMs: 4000 });
  reportFailure();
  expect(waits()).toEqual([5000, 5000]);
  reportSuccess();
  expect(waits()).toEqual([4000, undefined]);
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
  const models = (options, source) =>
    ["kiro-1/m", "kiro-2/m", "cursor/m"].map(router(options, source).route).map((d) => d.model ?? d.reason);
  expect(models({ routes: Object.fromEntries(own) }, native)).toEqual(["kiro-1/m", "kiro-2/m", "ineligible"]);
  expect(models({ routes: toBifrostConfig(native).routes }, native)).toEqual([
    "not-exported",
    "not-exported",
    "ineligible",
  ]);
  expect(models({ routes: Object.fromEntries(own) }, manifest)).toEqual([
    "ineligible",
    "ineligible",
    "ineligible",
  ]);
});

test("a malformed route is named", () => {
  expect(thrown(() => router({ routes: { a: { name: "x" } } })).issues).toMatchObject([
    { path: "routes.a.url" },
  ]);
});
