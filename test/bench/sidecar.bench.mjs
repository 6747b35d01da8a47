import { buildManifest } from "provider-plugin-kit";
import { manifestEndpoint } from "provider-plugin-kit/http";
import { createParityTracker, createRouter, toBifrostConfig } from "provider-plugin-kit/sidecar";
import { compare } from "./measure.mjs";
import { linearScan, modelNames, realSizeLabel, realSizeRegistry } from "./registries.mjs";

/** A chat request of about this many bytes, whose replies are echoed as an SDK echoes them. */
function chatBody(bytes, count) {
  const content = "x".repeat(bytes / count);
  const messages = Array.from({ length: count }, (_, index) =>
    index % 2 ? { role: "assistant", content, refusal: null, annotations: [] } : { role: "user", content },
  );
  return { messages, stream: true, temperature: 0.2, max_completion_tokens: 1024 };
}

export default async function* () {
  const manifest = buildManifest(realSizeRegistry);
  const endpoint = manifestEndpoint(() => manifest);
  const request = { method: "GET", headers: { host: "gateway.test", accept: "application/json" } };
  yield compare({
    path: "`respond`, 200",
    input: realSizeLabel,
    against: "`JSON.stringify` of the manifest",
    ours: () => endpoint.respond(request),
    baseline: () => JSON.stringify(manifest),
    target: 0.01,
  });

  const options = { routes: toBifrostConfig(manifest).routes, mode: "auto", env: process.env };
  const tracked = createRouter(() => manifest, { ...options, share: createParityTracker().share });
  const names = modelNames(manifest);
  const short = chatBody(1000, 2);
  const bodies = names.map((model) => ({ model, ...short }));
  yield compare({
    path: "`route`, with a tracker",
    input: `1 KB in 2 messages, ${realSizeLabel}`,
    against: "a linear scan",
    ours: () => bodies.map((body) => tracked.route(body)),
    baseline: () => names.map((name) => linearScan(manifest, name)),
    per: names.length,
    target: 0.1,
  });

  // The row above averages over requests that stay on the gateway early. This one reads every message.
  const { route } = createRouter(manifest, options);
  const { model } = bodies.find((body) => route(body).backend === "sidecar");
  const text = JSON.stringify({ model, ...chatBody(1_000_000, 2000) });
  const long = JSON.parse(text);
  yield compare({
    path: "`route` to Bifrost",
    input: "1 MB in 2,000 messages",
    against: "`JSON.parse` of the body",
    ours: () => route(long),
    baseline: () => JSON.parse(text),
  });
}
