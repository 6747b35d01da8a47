// Walks a gateway through the five phases, against stand-in backends in this process.
import { buildManifest } from "provider-plugin-kit";
import { createManifestClient, manifestEndpoint, manifestUrl } from "provider-plugin-kit/http";
import { chatUrl, createParityTracker, createRouter, toBifrostConfig } from "provider-plugin-kit/sidecar";
import { registry } from "./registry.mjs";

const native = { ...registry.swift, id: "nimbus", alias: null, executor: "nimbus", models: [] };
const entries = [...Object.values(registry), native];

console.log("1. Publish and validate");
let manifest = buildManifest(entries);
const endpoint = manifestEndpoint(() => manifest);
const client = createManifestClient({
  url: manifestUrl({ origin: "https://gateway.example" }),
  fetch: (url, init) => endpoint.fetch(new Request(url, init)),
});
console.log(`   the sidecar sees ${(await client.get()).providers.length} providers`);

console.log("2. Import");
const { config, routes, skipped } = toBifrostConfig(await client.get());
console.log(`   exported ${Object.keys(config.providers).join(", ")}`);
for (const { provider, reason } of skipped) console.log(`   skipped ${provider}: ${reason}`);

console.log("3. Route");
const tracker = createParityTracker();
const options = { routes, env: { OMNIROUTE_RELAY_BACKEND: "auto" } };
const chat = (model, fields) => ({ model, messages: [{ role: "user", content: "Hello" }], ...fields });
const { route } = createRouter(manifest, options);
for (const model of ["sw/swift-70b", "sw/unlisted", "swift-70b", "pilot-code", "tiny-8b"]) {
  console.log(`   ${model}: ${JSON.stringify(route(chat(model)))}`);
}
console.log(`   with max_tokens: ${JSON.stringify(route(chat("sw/swift-70b", { max_tokens: 100 })))}`);

console.log("4. Promote");
let clock = 0;
const router = createRouter(() => manifest, { ...options, share: tracker.share, now: () => clock });
// The stand-in sidecar is quicker, but it lacks the header that bazaar needs.
const backends = {
  ts: () => ({ ok: true, latencyMs: 200 + Math.random() * 100 }),
  sidecar: (model) => ({ ok: !model.startsWith("gw-bazaar/"), latencyMs: 170 + Math.random() * 100 }),
};

function handle(body) {
  const decision = router.route(body);
  const { provider } = decision;
  if (decision.backend === "sidecar") {
    const outcome = backends.sidecar(decision.model);
    tracker.record({ provider, backend: "sidecar", ...outcome });
    if (outcome.ok) return router.reportSuccess(provider);
    router.reportFailure(provider);
    if (!decision.fallback) return;
  }
  const outcome = backends.ts(body);
  // The comparison is fair only between requests that either path could have served.
  const isComparable =
    decision.backend === "sidecar" || ["not-promoted", "cooldown"].includes(decision.reason);
  if (isComparable) tracker.record({ provider, backend: "ts", ...outcome });
}

for (; clock < 2_000_000; clock += 100) {
  handle(chat("sw/swift-70b"));
  handle(chat("tiny-8b"));
}
for (const id of ["swift", "bazaar"]) {
  const { status, reasons } = tracker.verdict(id);
  console.log(`   ${id}: ${[status, `share ${tracker.share(id)}`, ...reasons].join(", ")}`);
}

console.log("5. Native executors");
manifest = buildManifest(entries, { sidecar: { executors: ["nimbus"] } });
const nimbus = (await client.refresh()).providers.find(({ id }) => id === "nimbus");
const withNative = { ...options, routes: { ...routes, nimbus: { name: "nimbus", url: chatUrl(nimbus) } } };
const decision = createRouter(manifest, withNative).route(chat("nimbus/large"));
console.log(`   nimbus/large: ${JSON.stringify(decision)}`);
