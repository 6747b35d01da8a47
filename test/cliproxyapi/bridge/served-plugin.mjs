// A plugin made of the shipped providers. The query of this module's URL says which one, and for what upstream.
import { servePlugin } from "provider-plugin-kit/bridge";
import { providerOf } from "../../support/provider-kinds.mjs";

const settings = Object.fromEntries(new URL(import.meta.url).searchParams);
const { origin, identifier = "acme", ...switches } = settings;

async function modelsForAuth({ storage }, host) {
  const { ok } = await host.fetch(`${origin}/v1/models`);
  if (!ok) throw new Error("The list of models is unavailable");
  return [{ id: `${identifier}-large` }, { id: `only-${storage.account}` }];
}

function transport(request, { proxyUrl = "no proxy" }) {
  console.log(`sending through ${proxyUrl}`);
  return new URL(request.url).hostname === "127.0.0.1" ? fetch(request) : new Response("", { status: 503 });
}

if (switches.hurried) {
  // The 30 seconds that a call may take pass in a fifth of a second.
  const { setTimeout } = globalThis;
  globalThis.setTimeout = (work, ms, ...rest) => setTimeout(work, ms === 30_000 ? 200 : ms, ...rest);
}

if (switches.looksSoon) {
  // The look for a resting account, 45 seconds after a refresh, comes when a signal says so.
  const { setTimeout } = globalThis;
  globalThis.setTimeout = (work, ms, ...rest) =>
    ms === 45_000 ? process.once("SIGUSR2", work) : setTimeout(work, ms, ...rest);
}

if (switches.skips) {
  // A signal moves the clock on, and the schedule's timers, which wait up to 8 seconds, soon notice.
  const { setTimeout } = globalThis;
  const { now } = Date;
  let skippedMs = 0;
  process.on("SIGUSR2", () => (skippedMs += 50_000));
  Date.now = () => now() + skippedMs;
  globalThis.setTimeout = (work, ms, ...rest) => setTimeout(work, ms > 3000 && ms <= 8000 ? 30 : ms, ...rest);
}

servePlugin(
  {
    metadata: { name: identifier, version: "1", author: "tests", repository: "none" },
    configure: () => console.log(`configured ${identifier}`),
    auth: providerOf(settings),
    models: switches.discovers ? { modelsForAuth } : { staticModels: () => [{ id: `${identifier}-large` }] },
  },
  { format: switches.format, transport: switches.transport ? transport : undefined },
);
