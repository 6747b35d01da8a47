import * as root from "provider-plugin-kit";
import * as http from "provider-plugin-kit/http";
import * as sidecar from "provider-plugin-kit/sidecar";
import { checkManifest } from "provider-plugin-kit/testing";
import { expect, test } from "vitest";
import { entry } from "../support/entries.js";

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
