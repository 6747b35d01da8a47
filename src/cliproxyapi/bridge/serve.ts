import { fstatSync } from "node:fs";
import { Socket } from "node:net";
import type { Duplex } from "node:stream";
import type { AuthHostOptions } from "../../auth/host/types.js";
import { type ProviderPlugin, providerId } from "../../auth/plugin/define.js";
import { callable, checked, isGiven, optional } from "../../core/checks.js";
import { waitAtMost, withDeadline } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { own } from "../../core/json-values.js";
import { inTurn, limiter } from "../../core/limiter.js";
import { knownOptions } from "../../core/options.js";
import { TIMEOUT_MS } from "../wire/client.js";
import { type Call, decodeMessage, failure, invoke, serve } from "../wire/rpc.js";
import { type ChatFormat, FORMATS, type Format } from "./formats.js";
import { bridgeService } from "./service.js";

// The plugin's process: first its side of the frames that bridge.c describes, then its life.

const HEADER_BYTES = 12;
const HEARTBEAT_MS = 10_000;
const SHARED_BUFFER_BYTES = 1_048_576;

interface Frame {
  readonly id: number;
  /** Empty in a reply. */
  readonly method: string;
  readonly body: string;
}

/** Returns a function that writes frames. It reuses one buffer, since a new one costs more than the write. */
function frameWriter(socket: Duplex): (frame: Frame) => void {
  const shared = Buffer.allocUnsafe(SHARED_BUFFER_BYTES);
  return ({ id, method, body }) => {
    // One UTF-16 code unit takes at most three bytes. An unfinished write may still be using the shared buffer.
    const mostBytes = HEADER_BYTES + 3 * (method.length + body.length);
    const canShare = mostBytes <= shared.length && socket.writableLength === 0;
    const bytes = canShare ? shared : Buffer.allocUnsafe(mostBytes);
    const methodBytes = bytes.write(method, HEADER_BYTES);
    const bodyBytes = bytes.write(body, HEADER_BYTES + methodBytes);
    bytes.writeUInt32BE(id, 0);
    bytes.writeUInt32BE(methodBytes, 4);
    bytes.writeUInt32BE(bodyBytes, 8);
    socket.write(bytes.subarray(0, HEADER_BYTES + methodBytes + bodyBytes));
  };
}

/** Returns a function that takes a stream's chunks, and calls `onFrame` with each whole frame. */
function frameReader(onFrame: (frame: Frame) => void): (chunk: Buffer) => void {
  let chunks: Buffer[] = [];
  let size = 0;
  /** Chunks are joined only once there are this many bytes, so a large frame is copied once. */
  let needed = HEADER_BYTES;

  return (chunk) => {
    chunks.push(chunk);
    size += chunk.length;
    if (size < needed) return;
    let bytes = chunks.length === 1 ? chunk : Buffer.concat(chunks);
    while (bytes.length >= HEADER_BYTES) {
      const bodyStart = HEADER_BYTES + bytes.readUInt32BE(4);
      needed = bodyStart + bytes.readUInt32BE(8);
      if (bytes.length < needed) break;
      const method = bytes.toString("utf8", HEADER_BYTES, bodyStart);
      onFrame({ id: bytes.readUInt32BE(0), method, body: bytes.toString("utf8", bodyStart, needed) });
      bytes = bytes.subarray(needed);
      needed = HEADER_BYTES;
    }
    chunks = bytes.length > 0 ? [bytes] : [];
    size = bytes.length;
  };
}

/** Answers the calls that come on `socket`. `answer` must never reject. `onEnd` is called when they end. */
function answerCalls(socket: Duplex, answer: Call, onEnd: () => void): void {
  const send = frameWriter(socket);
  let unanswered = 0;
  async function receive({ id, method, body }: Frame): Promise<void> {
    unanswered++;
    send({ id, method: "", body: await answer(method, body) });
    unanswered--;
  }
  // During a long chat, a reply to no call tells bridge.c that this process is not stuck.
  setInterval(() => unanswered > 0 && send({ id: 0, method: "", body: "" }), HEARTBEAT_MS).unref();
  socket.on("data", frameReader(receive)).on("end", onEnd).on("error", onEnd);
}

/** Returns the way to make calls on `socket`. They fail once the other side has gone. */
function makeCalls(socket: Duplex): Call {
  const send = frameWriter(socket);
  const waiting = new Map<number, { resolve(reply: string): void; reject(error: Error): void }>();
  let lastId = 0;
  let ended: PluginKitError | undefined;

  function end(): void {
    ended = new PluginKitError("closed", "The server has stopped");
    for (const { reject } of waiting.values()) reject(ended);
    waiting.clear();
  }

  function receive({ id, body }: Frame): void {
    waiting.get(id)?.resolve(body);
    waiting.delete(id);
  }

  socket.on("data", frameReader(receive)).on("end", end).on("error", end);

  return (method, body) =>
    new Promise((resolve, reject) => {
      if (ended) throw ended;
      lastId = (lastId + 1) % 2 ** 32;
      waiting.set(lastId, { resolve, reject });
      send({ id: lastId, method, body });
    });
}

/** What {@link servePlugin} takes. */
export interface ServeOptions {
  /**
   * What the upstream speaks. With it, this process sends the chats, as a pool would, and the server translates.
   * Without it, the server sends OpenAI's chat completions itself, unless the plugin has `prepare`.
   */
  readonly format?: ChatFormat | undefined;
  /**
   * Sends the plugin's requests, and is needed for a credential that has its own proxy. It must
   * use `via.proxyUrl` when there is one, and obey the request's `redirect` and `signal`.
   */
  readonly transport?: AuthHostOptions["transport"];
}

const SERVER_CALLS_FD = 3;
const CHILD_CALLS_FD = 4;
/** How long the plugin's `shutdown` may take once the server has gone. */
const LAST_WAIT_MS = 5000;
/** The server makes these calls most often. They need no network, and making a signal costs more than they do. */
const LOCAL_METHODS = ["auth.identifier", "auth.parse"];
/** Each blocks one of the bridge's threads for as long as a chat's client or upstream takes. */
const STREAM_METHODS = ["host.stream.emit", "host.http.do_stream", "host.http.stream_read"];
/** Fewer than the bridge has threads, so that a refresh or a close never waits for a stream. */
const MAX_STREAM_CALLS = 4096;
const PENDING = '{"ok":true,"result":{"Status":"pending"}}';

/** The providers for which the server has a login or an executor of its own, which would take the credentials. */
const SERVER_PROVIDERS = [
  "aistudio",
  "anthropic",
  "antigravity",
  "claude",
  "codex",
  "gemini",
  "gemini-interactions",
  "kimi",
  "openai-compatibility",
  "vertex",
  "xai",
];

/** @throws `invalid-argument` */
function checkIdentifier({ auth }: ProviderPlugin): void {
  const provider = auth && providerId(auth.identifier);
  if (!provider || !SERVER_PROVIDERS.includes(provider)) return;
  throw new PluginKitError(
    "invalid-argument",
    `CLIProxyAPI has a provider of its own called "${provider}", which would take this plugin's credentials; choose another identifier, such as "my-${provider}"`,
  );
}

/** @throws `unsupported` in a process that bridge.c did not start. */
function bridgeSocket(fd: number): Socket {
  try {
    // It stays half open, because the bridge kills a child whose socket has closed.
    if (fstatSync(fd).isSocket()) return new Socket({ fd, allowHalfOpen: true });
  } catch {
    // The descriptor is not open, or is already in use.
  }
  throw new PluginKitError(
    "unsupported",
    "servePlugin works once, in a script that CLIProxyAPI starts through bridge.c; see docs/cliproxyapi.md",
  );
}

/**
 * The format in which this process sends chats, if it does. Only here can `prepare` be applied.
 *
 * @throws `invalid-argument`
 */
function formatFor(plugin: ProviderPlugin, given: ChatFormat | undefined): Format | undefined {
  if (!isGiven(given)) return plugin?.auth?.prepare && FORMATS.openai;
  const format = own(FORMATS, String(given));
  if (!format)
    throw new PluginKitError("invalid-argument", `format must be one of ${Object.keys(FORMATS).join(", ")}`);
  if (!plugin?.auth?.authorize)
    throw new PluginKitError("invalid-argument", "format needs a plugin with auth.authorize");
  return format;
}

/** Why the server could send no chat request for a plugin's credentials, if that is known from its shape. */
function missingForChats({ auth, models }: ProviderPlugin): string | undefined {
  if (auth && !auth.authorize) return "has no auth.authorize";
  return auth && !models ? "has no models" : undefined;
}

/**
 * Runs a plugin inside CLIProxyAPI. Call it once, in a script such as `acme.mjs` that lies beside `acme.so`,
 * compiled from `provider-plugin-kit/bridge.c`. It takes over the process, and exits when the server stops.
 *
 * @throws `invalid-argument`, as `definePlugin` does and for the name of one of the server's own providers, or
 * `unsupported` if the bridge did not start the script.
 * @example
 * ```ts
 * import { servePlugin } from "provider-plugin-kit/bridge";
 * import { apiKeyProvider } from "provider-plugin-kit/providers";
 *
 * servePlugin({
 *   metadata: { name: "acme", version: "1.0.0", author: "Acme", repository: "https://git.acme.example/plugin" },
 *   auth: apiKeyProvider({ identifier: "acme", baseUrl: "https://api.acme.example/v1" }),
 *   models: { staticModels: () => [{ id: "acme-large" }] },
 * });
 * ```
 */
export function servePlugin(plugin: ProviderPlugin, options: ServeOptions = {}): void {
  const { transport, format } = knownOptions(options, ["transport", "format"]);
  checked("invalid-argument", "options", (at) => optional(callable, transport, at, "transport"));

  // The bridge gives each call a thread of its own, so log lines go one at a time to stay in order.
  const nextLogTurn = limiter(1);
  const logsSent = () => inTurn(nextLogTurn(), async () => {});
  const nextStreamTurn = limiter(MAX_STREAM_CALLS);
  function callHost(method: string, payload: string): ReturnType<Call> {
    const call = async () => callServer(method, payload);
    if (method === "host.log") return inTurn(nextLogTurn(), call);
    return STREAM_METHODS.includes(method) ? inTurn(nextStreamTurn(), call) : call();
  }
  const { service, resume, finish } = bridgeService(
    plugin,
    callHost,
    transport ?? undefined,
    formatFor(plugin, format),
  );
  checkIdentifier(plugin);
  const handle = serve(service);
  /** While a child that replaces a dead one is taking its configuration. */
  let restoring: Promise<string> | undefined;
  let isExiting = false;

  /** The server never gives up on a call, so each gets an answer in time. A refresh or a poll goes on. */
  function answerInTime(method: string, payload: string): Promise<string> {
    const answering = withDeadline(method, TIMEOUT_MS, async (signal) => {
      if (restoring) await restoring;
      const reply = await handle(method, payload, {
        signal: LOCAL_METHODS.includes(method) ? undefined : signal(),
      });
      if (method === "plugin.shutdown") await logsSent();
      return reply;
    });
    return answering.catch((error) => (method === "auth.login.poll" ? PENDING : failure(error)));
  }

  /** A chat takes as long as its upstream does. */
  async function answerChat(method: string, payload: string): Promise<string> {
    if (restoring) await restoring;
    return handle(method, payload);
  }

  async function restore(payload: string): Promise<string> {
    const reply = await answerInTime("plugin.register", payload);
    const { ok, error } = decodeMessage("Envelope", reply);
    if (!ok) {
      // No call may run without its configuration. The bridge starts another child, which tries again.
      console.error(`${plugin.metadata.name} could not be configured after a restart: ${error?.message}`);
      process.exit(1);
    }
    restoring = undefined;
    void resume();
    return reply;
  }

  const answer: Call = (method, payload) => {
    // This call gets no answer, so the bridge treats it as one that a crashed child has lost.
    if (isExiting) return new Promise(() => {});
    if (method.startsWith("executor.")) return answerChat(method, payload);
    if (method !== "bridge.restore") return answerInTime(method, payload);
    restoring = restore(payload);
    return restoring;
  };

  async function exit(): Promise<void> {
    await finish();
    if (isExiting) return;
    isExiting = true;
    await waitAtMost(LAST_WAIT_MS, handle("plugin.shutdown", "{}").then(logsSent));
    process.exit(0);
  }

  const callServer = makeCalls(bridgeSocket(CHILD_CALLS_FD));
  answerCalls(bridgeSocket(SERVER_CALLS_FD), answer, exit);
  // A service manager signals every process of the server at once, and a refresh may be under way.
  process.on("SIGTERM", exit);

  const missing = missingForChats(plugin);
  if (missing) {
    const message = `The plugin ${plugin.metadata.name} ${missing}, so it may not be able to serve chats`;
    invoke(callHost, "host.log", { level: "warn", message }).catch(() => {});
  }
}
