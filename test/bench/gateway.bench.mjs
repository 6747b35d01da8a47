// The example gateway beside the real CLIProxyAPI, with one mock upstream. Set TEST_CLIPROXYAPI to its binary.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Pool } from "undici";
import { compare } from "./measure.mjs";

const ACCOUNTS = 10;
const CALLERS = 32;
/** The server checks for updates whatever its configuration says. This proxy is a closed port, so nothing leaves. */
const CLOSED_PORT = "http://127.0.0.1:1";

async function startChild(...args) {
  const script = fileURLToPath(new URL("gateway-child.mjs", import.meta.url));
  const child = spawn(process.execPath, [script, ...args], { stdio: ["pipe", "pipe", "inherit"] });
  return { child, origin: String(await once(child.stdout, "data")).trim() };
}

async function startPeer(binary, upstream, folder) {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  const keys = Array.from({ length: ACCOUNTS }, (_, n) => ({ "api-key": `key-${n}` }));
  const config = {
    host: "127.0.0.1",
    port,
    "auth-dir": "./auths",
    "api-keys": ["client"],
    "remote-management": { "disable-control-panel": true, "disable-auto-update-panel": true },
    "openai-compatibility": [
      {
        name: "acme",
        "base-url": `${upstream}/v1`,
        "api-key-entries": keys,
        models: [{ name: "m", alias: "m" }],
      },
    ],
  };
  writeFileSync(join(folder, "config.yaml"), JSON.stringify(config));
  const env = { HOME: folder, HTTPS_PROXY: CLOSED_PORT, HTTP_PROXY: CLOSED_PORT };
  const child = spawn(resolve(binary), ["-config", "config.yaml", "-local-model"], {
    cwd: folder,
    env,
    stdio: "ignore",
  });
  return { child, origin: `http://127.0.0.1:${port}` };
}

/** A function that sends `count` chats from many callers at once, and fails unless each is answered. */
function load(client, body, count) {
  const headers = { authorization: "Bearer client", "content-type": "application/json" };
  return async () => {
    let left = count;
    async function caller() {
      while (left-- > 0) {
        const reply = await client.request({ path: "/v1/chat/completions", method: "POST", headers, body });
        if (!(await reply.body.text()).includes("Hello there"))
          throw new Error(`A chat got ${reply.statusCode}`);
      }
    }
    await Promise.all(Array.from({ length: CALLERS }, caller));
  };
}

const chatOf = (bytes, stream) =>
  Buffer.from(
    JSON.stringify({
      model: "m",
      stream,
      messages: [{ role: "user", content: 'a "line"\n'.repeat(bytes / 12) }],
    }),
  );

async function untilReady(client) {
  const isReady = () =>
    load(client, chatOf(0, false), 1)().then(
      () => true,
      () => false,
    );
  for (let tries = 0; tries < 100 && !(await isReady()); tries++) await sleep(100);
}

export default async function* () {
  const binary = process.env.TEST_CLIPROXYAPI;
  if (!binary) return console.log("| The example gateway | skipped: set TEST_CLIPROXYAPI | | | | |");
  const folder = mkdtempSync(join(tmpdir(), "gateway-bench-"));
  const upstream = await startChild("upstream");
  const servers = [
    await startChild("gateway", upstream.origin, ACCOUNTS),
    await startPeer(binary, upstream.origin, folder),
  ];
  const clients = servers.map(({ origin }) => new Pool(origin, { connections: CALLERS }));
  try {
    await Promise.all(clients.map(untilReady));
    for (const [input, body, count] of [
      ["1 KB chats", chatOf(1000, false), 1000],
      ["1 KB chats, streamed", chatOf(1000, true), 1000],
      ["200 KB chats", chatOf(200_000, false), 100],
    ]) {
      const [ours, baseline] = clients.map((client) => load(client, body, count));
      // Node compiles its hot code over the first few thousand requests.
      for (let round = 0; round < 5; round++) await ours();
      const row = { path: "The example gateway", input, against: "CLIProxyAPI", target: 1 };
      yield await compare({ ...row, ours, baseline, per: count, rounds: 9 });
    }
  } finally {
    await Promise.all(clients.map((client) => client.destroy()));
    for (const { child } of [upstream, ...servers]) child.kill("SIGKILL");
    rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
  }
}
