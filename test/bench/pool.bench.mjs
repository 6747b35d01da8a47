import { spawn } from "node:child_process";
import { once } from "node:events";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { apiKeyProvider } from "provider-plugin-kit/providers";
import { compare } from "./measure.mjs";

const UPSTREAM = `http.createServer((request, response) => request.resume().on("end", () => response.end("{}")))
  .listen(0, "127.0.0.1", function () { console.log(this.address().port); });
process.stdin.resume().on("end", process.exit);`;

async function poolOf(size, baseUrl, transport, strategy) {
  const file = (n) => [`${n}.json`, JSON.stringify({ type: "acme", api_key: `key-${n}` })];
  const store = memoryStore(Object.fromEntries(Array.from({ length: size }, (_, n) => file(n))));
  const host = createAuthHost({ plugins: [apiKeyProvider({ identifier: "acme" })], store, transport });
  await host.load();
  return host.pool({ provider: "acme", baseUrl, strategy });
}

const chatOf = (bytes) => ({
  method: "POST",
  headers: { authorization: "Bearer key", "content-type": "application/json" },
  body: JSON.stringify({
    model: "m",
    messages: [{ role: "user", content: 'a "line"\n'.repeat(bytes / 12) }],
  }),
});

async function* overLoopback() {
  const upstream = spawn(process.execPath, ["-e", UPSTREAM]);
  const origin = `http://127.0.0.1:${Number(await once(upstream.stdout, "data"))}`;
  const pool = await poolOf(10, origin);
  for (const [input, bytes] of Object.entries({ "a 1 KB body": 1000, "a 1 MB body": 1e6 })) {
    const init = chatOf(bytes);
    const request = (send) => async () => (await send(`${origin}/chat`, init)).text();
    const baseline = request(fetch);
    yield await compare({
      path: "`pool.fetch`",
      input,
      against: "`fetch`, over loopback",
      ours: request(pool.fetch),
      baseline,
      target: 1.2,
    });
  }
  upstream.kill();
}

async function* choosing() {
  const url = "https://acme.test/v1";
  const init = chatOf(1000);
  /** A request to a pool in which all but the last credential by id rest, if `areResting`. */
  async function requestTo(size, areResting) {
    let status = 429;
    const last = `Bearer key-${size - 1}`;
    const transport = ({ headers }) =>
      new Response(null, {
        status: headers.get("authorization") === last ? 200 : status,
        headers: { "retry-after": "3600" },
      });
    const pool = await poolOf(size, url, transport, areResting ? "fill-first" : undefined);
    if (!areResting) status = 200;
    await pool.fetch(url, init);
    return () => pool.fetch(url, init);
  }
  for (const areResting of [false, true]) {
    yield await compare({
      path: "`pool.fetch`, with no network",
      input: `10,000 credentials${areResting ? ", all but one resting" : ""}`,
      against: "the same at 10",
      ours: await requestTo(10_000, areResting),
      baseline: await requestTo(10, areResting),
      target: 1.2,
    });
  }
}

export default async function* () {
  yield* overLoopback();
  yield* choosing();
}
