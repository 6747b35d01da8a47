import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { answerChat, FORMATS } from "../cliproxyapi/bridge/chat-formats.mjs";
import { BINARY, installServer } from "../cliproxyapi/bridge/real-server.mjs";
import {
  compile,
  compileBridge,
  hasCompiler,
  here,
  speakFrames,
  writeScript,
} from "../cliproxyapi/bridge/support.mjs";
import { median } from "./measure.mjs";

const base64 = (json) => Buffer.from(JSON.stringify(json)).toString("base64");
const credential = (bytes) => ({ type: "acme", access_token: "a".repeat(bytes), refresh_token: "first" });

/** The time of a call through the C interface, less the handler's, beside a bare round trip of its bytes. */
function roundTrip(folder, input, method, request) {
  const timer = join(folder, "timer");
  const args = [join(folder, "acme.so"), here("bare-child.mjs"), method, JSON.stringify(request)];
  const lines = execFileSync(timer, args, { encoding: "utf8" }).trim().split("\n");
  const rounds = lines.map((line) => {
    const [bridged, bare, bareWithHandler] = line.split(" ").map(Number);
    // The handler's own time is what it adds to a bare round trip, which includes collecting its garbage.
    return { carrying: bridged - (bareWithHandler - bare), bare };
  });
  return {
    path: `\`${method}\`, bridge less handler`,
    input,
    ms: median(rounds.map(({ carrying }) => carrying)) / 1000,
    ratio: median(rounds.map(({ carrying, bare }) => carrying / bare)),
    against: "a bare round trip to Node",
    target: 1.5,
  };
}

/** Refreshes 40 files as the server does, and compares the child's memory after 10,000 more with that before. */
async function memory(folder) {
  const child = spawn(process.execPath, ["--expose-gc", join(folder, "acme.mjs")], {
    stdio: ["ignore", "inherit", "inherit", "pipe", "pipe"],
  });
  let refreshes = 0;
  const call = speakFrames(child.stdio[3]);
  speakFrames(child.stdio[4], () => {
    const tokens = {
      access_token: `${++refreshes}`.repeat(200),
      refresh_token: `rt-${refreshes}`,
      expires_in: 3600,
    };
    return { StatusCode: 200, Body: base64(tokens) };
  });
  const paths = Array.from({ length: 40 }, (_, index) => join(folder, `${index}.json`));
  // Files with one refresh token would be copies, which share their refreshes.
  for (const path of paths) writeFileSync(path, JSON.stringify({ ...credential(1000), refresh_token: path }));

  async function refresh(path) {
    const StorageJSON = readFileSync(path).toString("base64");
    const { ok } = await call("auth.refresh", { AuthID: path, StorageJSON, Attributes: { path } });
    if (!ok) throw new Error("The refresh failed");
  }
  async function usageAfter(count) {
    for (const end = refreshes + count; refreshes < end; ) await Promise.all(paths.map(refresh));
    const { result } = await call("auth.login.start");
    return result.Metadata;
  }
  const before = await usageAfter(2000);
  const after = await usageAfter(10_000);
  child.stdio[3].end();
  await once(child, "exit");
  const row = (name, bytesIn, target) => ({
    path: `The child's ${name}`,
    input: "10,000 more refreshes",
    value: `${(bytesIn(after) / 2 ** 20).toFixed(1)} MiB`,
    ratio: bytesIn(after) / bytesIn(before),
    against: "itself after 2,000",
    target,
  });
  return [
    row("live memory", ({ heapUsed, external }) => heapUsed + external, 1.1),
    // This swings by a third with the timing of garbage collection, so it has no target.
    row("resident memory", ({ rss }) => rss),
  ];
}

const CLIENTS = 16;

/** Plain chats through the real server: those that the plugin's process sends, beside those that the server sends. */
async function chats(folder) {
  const api = createServer((request, response) => {
    request.resume().on("end", () => answerChat(response, FORMATS.openai, false, "Hello"));
  }).listen(0, "127.0.0.1");
  await once(api, "listening");
  const upstream = `http://127.0.0.1:${api.address().port}`;
  const plugins = { builtin: { kind: "key" }, executor: { kind: "key", format: "openai" } };
  const server = await installServer({ folder, upstream, plugins });
  for (const type of Object.keys(plugins)) server.add(`${type}.json`, { type, api_key: "key" });

  async function perSecond(model) {
    const start = performance.now();
    let count = 0;
    async function keepChatting() {
      for (; performance.now() < start + 1500; count++) {
        if ((await server.chat(model)) !== "Hello") throw new Error("A chat failed");
      }
    }
    await Promise.all(Array.from({ length: CLIENTS }, keepChatting));
    return count / ((performance.now() - start) / 1000);
  }

  try {
    await server.start("builtin-large", "executor-large");
    const all = [];
    for (let round = 0; round < 9; round++)
      all.push({ ours: await perSecond("executor-large"), builtIn: await perSecond("builtin-large") });
    // The first two rounds only warm up.
    const rounds = all.slice(2);
    const rate = (name) => `${Math.round(median(rounds.map((round) => round[name])))} a second`;
    return {
      path: "A chat sent with `format`",
      input: `${CLIENTS} clients, in CLIProxyAPI`,
      value: rate("ours"),
      ratio: median(rounds.map(({ ours, builtIn }) => builtIn / ours)),
      against: `its own executor, ${rate("builtIn")}`,
    };
  } finally {
    await server.stop();
    api.close();
  }
}

export default async function* () {
  if (!hasCompiler) return console.log("| Skipped: the bridge's rows need cc on Linux | | | | | |");
  const folder = mkdtempSync(join(tmpdir(), "plugin-kit-bench-"));
  try {
    compile(here("timer.c"), join(folder, "timer"));
    compileBridge(join(folder, "acme.so"));
    writeScript(join(folder, "acme.mjs"), "timed-child.mjs");
    const parse = (bytes) => ({ FileName: "a.json", RawJSON: base64(credential(bytes)) });
    yield roundTrip(folder, "an empty request", "auth.identifier", {});
    yield roundTrip(folder, "a 2 KB credential", "auth.parse", parse(2000));
    yield roundTrip(folder, "a 30 KB credential", "auth.parse", parse(30_000));
    yield* await memory(folder);
    if (BINARY) yield await chats(mkdtempSync(join(folder, "server-")));
    else console.log("| Skipped: the row of chats needs TEST_CLIPROXYAPI | | | | | |");
  } finally {
    rmSync(folder, { recursive: true });
  }
}
