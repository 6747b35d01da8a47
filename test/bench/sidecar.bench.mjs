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
import {
  generatedRegistry,
  linearScan,
  modelNames,
  realSizeLabel,
  realSizeRegistry,
  registries,
} from "./registries.mjs";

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

/** A chat request for each model name. One in four has a field that Bifrost would alter. */
function chatBodies(names, bytes, count) {
  const content = "x".repeat(bytes / count - 28);
  const messages = Array.from({ length: count }, () => ({ role: "user", content }));
  return names.map((model, index) => ({
    model,
    messages,
    stream: true,
    temperature: 0.2,
    [index % 4 === 0 ? "max_tokens" : "max_completion_tokens"]: 1024,
  }));
}

export default async function* () {
  const small = buildManifest(generatedRegistry(259));
  const large = buildManifest(generatedRegistry(2590));
  const scanned = buildManifest(realSizeRegistry);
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
      env: process.env,
      share: tracker.share,
    });
    for (const [size, bytes, count] of [
      ["1 KB", 1000, 2],
      ["1 MB", 1_000_000, 2],
      ["1 MB", 1_000_000, 2000],
    ]) {
      const bodies = chatBodies(modelNames(manifest), bytes, count);
      yield compare({
        path: `\`route\` of a ${size} body of ${count} messages, with a tracker`,
        input,
        against: `a linear scan of ${realSizeLabel}`,
        ours: () => bodies.map((body) => route(body)),
        baseline: () => scannedNames.map((name) => linearScan(scanned, name)),
        per: bodies.length,
        target: 0.1,
      });
    }
  }
  // The row above averages over requests that stay on the gateway early. This one reads every message.
  const { routes } = toBifrostConfig(small);
  const router = createRouter(small, { routes, mode: "auto" });
  const sentBody = chatBodies(modelNames(small), 1_000_000, 2000).find(
    (body) => router.route(body).backend === "sidecar",
  );
  const sentText = JSON.stringify(sentBody);
  yield compare({
    path: "`route` to Bifrost",
    input: "1 MB, 2000 messages",
    against: "`JSON.parse` of the body",
    ours: () => router.route(sentBody),
    baseline: () => JSON.parse(sentText),
  });
  yield compare({
    path: "`record`",
    input: "full windows",
    against: `a linear scan of ${realSizeLabel}`,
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
