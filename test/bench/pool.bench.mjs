import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { fileStore } from "provider-plugin-kit/node";
import { apiKeyProvider } from "provider-plugin-kit/providers";
import { compare } from "./measure.mjs";

const UPSTREAM = `http.createServer((request, response) => request.resume().on("end", () => response.end("{}")))
  .listen(0, "127.0.0.1", function () { console.log(this.address().port); });
process.stdin.resume().on("end", process.exit);`;

async function poolOf(size, baseUrl, store) {
  for (let n = 0; n < size; n++)
    await store.write(`${n}.json`, JSON.stringify({ type: "acme", api_key: `key-${n}` }));
  const host = createAuthHost({ plugins: [apiKeyProvider({ identifier: "acme" })], store });
  await host.load();
  return host.pool({ provider: "acme", baseUrl });
}

const chatOf = (bytes) => ({
  method: "POST",
  headers: { authorization: "Bearer key", "content-type": "application/json" },
  body: JSON.stringify({
    model: "m",
    messages: [{ role: "user", content: 'a "line"\n'.repeat(bytes / 12) }],
  }),
});

export default async function* () {
  const upstream = spawn(process.execPath, ["-e", UPSTREAM]);
  const origin = `http://127.0.0.1:${Number(await once(upstream.stdout, "data"))}`;
  const folder = mkdtempSync(join(tmpdir(), "pool-bench-"));
  // Among many accounts each is seldom used, so a request first reads its file again.
  for (const [input, bytes, size, store] of [
    ["1 KB, 10 files", 1000, 10, fileStore(folder)],
    ["1 MB, 10 files", 1e6, 10, fileStore(folder)],
    ["1 KB, 1,000 accounts in memory", 1000, 1000, memoryStore()],
    ["1 KB, 1,000 files", 1000, 1000, fileStore(folder)],
  ]) {
    const pool = await poolOf(size, origin, store);
    const init = chatOf(bytes);
    const request = (send) => async () => (await send(`${origin}/chat`, init)).text();
    const row = { path: "`pool.fetch`", input, against: "`fetch`, over loopback", target: 1.2 };
    yield await compare({ ...row, ours: request(pool.fetch), baseline: request(fetch), rounds: 101 });
  }
  upstream.kill();
  rmSync(folder, { recursive: true });
}
