import { buildManifest } from "provider-plugin-kit";
import { createManifestClient, manifestEndpoint } from "provider-plugin-kit/http";
import {
  createParityTracker,
  createRouter,
  toBifrostConfig,
  toCliProxyConfig,
} from "provider-plugin-kit/sidecar";
import { seededRandom } from "../support/random.mjs";
import { compare } from "./measure.mjs";
import { generatedRegistry, linearScan, modelNames, registries } from "./registries.mjs";

async function* serving(input, manifest, isTargeted) {
  const endpoint = manifestEndpoint(() => manifest);
  const { body, headers } = await endpoint.respond({});
  const usual = { host: "gateway.test", accept: "application/json", "user-agent": "Go-http-client/2.0" };
  for (const [status, extra] of [
    [200, {}],
    [304, { "if-none-match": headers.etag }],
  ]) {
    const request = { method: "GET", headers: { ...usual, ...extra } };
    yield compare({
      path: `\`respond\`, ${status}`,
      input,
      against: "`JSON.stringify` of the manifest",
      ours: () => endpoint.respond(request),
      baseline: () => JSON.stringify(manifest),
      target: isTargeted ? 0.01 : undefined,
    });
  }
  const request = new Request("http://gateway.test", { headers: usual });
  yield compare({
    path: "`fetch`, 200",
    input,
    against: "a bare `Response` of the body",
    ours: () => endpoint.fetch(request),
    baseline: async () => new Response(body),
    target: isTargeted ? 1.2 : undefined,
  });
  const client = createManifestClient({ url: request.url, fetch: async () => new Response(body) });
  yield compare({
    path: "client `refresh`, 200",
    input,
    against: "`Response.json`",
    ours: () => client.refresh(),
    baseline: () => new Response(body).json(),
  });
}

export default async function* () {
  const [small, large] = [259, 2590].map((size) => buildManifest(generatedRegistry(size)));
  const [scanLabel, scanRegistry] = registries.find(([label]) => label.includes("real")) ?? [
    "259 providers",
    generatedRegistry(259),
  ];
  const scanned = buildManifest(scanRegistry);
  const scannedNames = modelNames(scanned);
  const tracker = createParityTracker();
  const random = seededRandom(1);
  const sample = (provider) => ({
    provider,
    backend: random() < 0.5 ? "ts" : "sidecar",
    ok: true,
    latencyMs: 100 + random() * 50,
    streamOk: true,
  });

  for (const [input, registry] of registries) {
    const manifest = buildManifest(registry);
    yield* serving(input, manifest, manifest.providers.length > 100);
    for (const { id } of manifest.providers) tracker.record(sample(id));
    const { route } = createRouter(() => manifest, {
      routes: toBifrostConfig(manifest).routes,
      mode: "auto",
      share: tracker.share,
    });
    const names = modelNames(manifest);
    yield compare({
      path: "`route`, with a tracker",
      input,
      against: `a linear scan of ${scanLabel}`,
      ours: () => names.map((name) => route(name)),
      baseline: () => scannedNames.map((name) => linearScan(scanned, name)),
      per: names.length,
      target: 0.1,
    });
  }
  yield compare({
    path: "`record`",
    input: "full windows",
    against: `a linear scan of ${scanLabel}`,
    ours: () => scannedNames.map(() => tracker.record(sample("busy"))),
    baseline: () => scannedNames.map((name) => linearScan(scanned, name)),
    per: scannedNames.length,
  });
  for (const toConfig of [toBifrostConfig, toCliProxyConfig]) {
    const options = { apiKey: () => "key" };
    yield compare({
      path: `\`${toConfig.name}\``,
      input: "2,590 providers",
      against: "itself on 259",
      ours: () => toConfig(large, options),
      baseline: () => toConfig(small, options),
      target: 15,
    });
  }
}
