import * as root from "provider-plugin-kit";
import { registryArbitrary } from "provider-plugin-kit/arbitraries";
import * as http from "provider-plugin-kit/http";
import * as sidecar from "provider-plugin-kit/sidecar";
import { checkManifest } from "provider-plugin-kit/testing";
import { describe, expect, test } from "vitest";
import { entry, thrown } from "../support/entries.js";

const manifest = root.buildManifest([entry({ models: [{ id: "m" }] })]);
const routerOptions = { routes: sidecar.toBifrostConfig(manifest).routes, mode: "auto" };
const router = sidecar.createRouter(manifest, routerOptions);
const tracker = sidecar.createParityTracker();
const endpoint = http.manifestEndpoint(manifest);
const WRONG = [undefined, null, 7, "text", [], [null], {}, { providers: [null] }];

/** Each function puts a wrong value in one place. */
const CALLS = [
  root.buildManifest,
  root.capabilityTags,
  root.sidecarEligibility,
  root.checkRegistry,
  root.indexManifest,
  root.parseManifest,
  root.redactModel,
  (wrong) => root.buildManifest([entry()], wrong),
  (wrong) => root.indexManifest(manifest, wrong),
  (wrong) => checkManifest(wrong, wrong, wrong),
  (wrong) => checkManifest(manifest, wrong),
  ...Object.values(sidecar),
  (wrong) => sidecar.toBifrostConfig(manifest, wrong),
  (wrong) => sidecar.toBifrostConfig(manifest, { keyEnv: wrong }),
  (wrong) => sidecar.toCliProxyConfig(manifest, { apiKey: () => wrong }),
  (wrong) => sidecar.createRouter(manifest, wrong),
  (wrong) => sidecar.createRouter(() => wrong, routerOptions).route("m"),
  ...["env", "mode", "prefer", "clearedParams", "share", "cooldownMs", "now", "random"].map(
    (name) => (wrong) =>
      sidecar.createRouter(manifest, { ...routerOptions, [name]: wrong }).route({ model: "m" }),
  ),
  ...Object.values(router),
  ...Object.values(tracker),
  ...Object.values(endpoint),
  (wrong) => endpoint.respond({ method: wrong, headers: wrong }),
  (wrong) => http.manifestEndpoint(wrong).respond({}),
  http.createManifestClient,
  http.manifestUrl,
  http.manifestUrlHeader,
];

test("a wrong argument gives an answer or our own error, never a TypeError", async () => {
  const foreign = [];
  let refused = 0;
  for (const call of CALLS) {
    for (const wrong of WRONG) {
      try {
        await call(wrong);
      } catch (error) {
        if (root.isPluginKitError(error)) refused++;
        else foreign.push(`${call.name || call} with ${JSON.stringify(wrong)}: ${error}`);
      }
    }
  }
  expect(foreign).toEqual([]);
  expect(refused).toBeGreaterThan(100);
});

describe("an unknown option", () => {
  const url = "https://gateway.test/manifest";
  const WITH_OPTIONS = {
    buildManifest: (options) => root.buildManifest([entry()], options),
    capabilityTags: (options) => root.capabilityTags(entry(), options),
    sidecarEligibility: (options) => root.sidecarEligibility(entry(), options),
    indexManifest: (options) => root.indexManifest(manifest, options),
    checkManifest: (options) => checkManifest(manifest, undefined, options),
    registryArbitrary,
    toBifrostConfig: (options) => sidecar.toBifrostConfig(manifest, options),
    toCliProxyConfig: (options) => sidecar.toCliProxyConfig(manifest, { apiKey: () => "key", ...options }),
    createRouter: (options) => sidecar.createRouter(manifest, { ...routerOptions, ...options }),
    "a route": (options) =>
      sidecar.createRouter(manifest, { routes: { acme: { name: "own", url, ...options } } }),
    createParityTracker: sidecar.createParityTracker,
    createManifestClient: (options) => http.createManifestClient({ url, ...options }),
    manifestUrl: (options) => http.manifestUrl({ origin: url, ...options }),
  };

  test.each(Object.entries(WITH_OPTIONS))("is refused by %s, which names it", (_, call) => {
    const error = thrown(() => call({ typo: true }));
    expect(error.code).toBe("invalid-argument");
    expect(error.message).toContain("typo: is not known");
    expect(() => call({})).not.toThrow();
  });

  test("is refused by manifestEndpoint, which has none", () => {
    expect(thrown(() => http.manifestEndpoint(manifest, { maxAge: 5 })).code).toBe("invalid-argument");
  });

  test.each(["usage", "sidecar", "publicFields"])(
    "is refused inside %s, and checkRegistry lists it",
    (group) => {
      const options = { [group]: { typo: [] } };
      expect(thrown(() => root.buildManifest([entry()], options)).code).toBe("invalid-argument");
      expect(root.checkRegistry([entry()], options)).toMatchObject([
        { severity: "error", code: "unknown-field", path: `options.${group}.typo` },
      ]);
    },
  );
});
