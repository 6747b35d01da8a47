import { isExpired } from "../../auth/credential/health.js";
import type { Engine } from "../../auth/host/engine.js";
import type { Entry } from "../../auth/host/entry.js";
import { sendWithCredential } from "../../auth/host/send.js";
import { isObject } from "../../core/checks.js";
import { isPluginKitError, PluginKitError } from "../../core/error.js";
import type { JsonObject } from "../../core/json.js";
import { stringifyExact } from "../../core/json-text.js";
import { failureCode, httpUrl, readBody, withoutTrailingSlashes } from "../../core/network.js";
import { scrubbed } from "../../core/redaction/scrub.js";
import { secretsOf } from "../../core/redaction/sources.js";
import { fromHeaderMap, toHeaderMap } from "../wire/host-calls.js";
import { type Call, invoke, type Message, type Service, StatusError } from "../wire/rpc.js";
import { credentialOfChat, type Folders } from "./credentials.js";
import { dataToTranslate, eventsIn, type Format, MAX_REPLY_BYTES } from "./formats.js";

// The executor: the server chooses an account and translates, and this sends the chat.

type Chat = Message<"ExecutorRequest">;
type Kind = keyof Format["paths"];

/** What an executor works with. */
export interface ExecutorParts {
  readonly provider: string;
  readonly format: Format;
  readonly folders: Folders;
  readonly callHost: Call;
  /** Sends a request that already carries its credential. */
  send(request: Request, ownProxy: string | undefined, callbackId: string | undefined): Promise<Response>;
}

/** How often a silent stream checks that its client is still there. */
const PROBE_MS = 1000;
/** The server's notation for an effort of reasoning, as in `acme-large(high)`. */
const EFFORT_SUFFIX = /\([^()]*\)$/;

/** The server does not name its client's format, but the endpoint does. Only another plugin's chat has none. */
function isTranslated({ metadata, payload, original }: Chat, { clientPath }: Format): boolean {
  if (metadata?.requestPath) return !clientPath.test(metadata.requestPath);
  return Boolean(original) && payload !== original;
}

function bodyOf({ payload }: Chat): JsonObject {
  try {
    const body = JSON.parse(payload as string);
    if (isObject(body)) return body as JsonObject;
  } catch {
    // It is refused below.
  }
  throw new StatusError(400, "The request's body is not a JSON object");
}

/** The request for the upstream, but for its credential and address. */
function requestFor(chat: Chat, format: Format, isStream: boolean, signal: AbortSignal | undefined) {
  const model = chat.model?.replace(EFFORT_SUFFIX, "");
  const streaming = isTranslated(chat, format) && { stream: isStream, ...(isStream && format.streamFields) };
  const body = stringifyExact({ ...bodyOf(chat), model, ...streaming }, chat.payload as string);

  const headers = fromHeaderMap(chat.headers);
  for (const [name, value] of Object.entries(format.headers ?? {})) {
    if (!headers.has(name)) headers.set(name, value);
  }
  // The server has decoded the client's body.
  headers.delete("content-encoding");
  headers.set("content-type", "application/json");
  headers.set("accept", isStream ? "text/event-stream" : "application/json");
  return { headers, init: { method: "POST", body, signal: signal ?? null } };
}

function addressFor({ plugins }: Engine, entry: Entry, { version = "" }: Format, path: string) {
  const { baseUrl = entry.record.attributes.base_url } = entry.authorization(plugins.auth(entry.provider));
  if (!baseUrl) throw new PluginKitError("unsupported", "The plugin's authorize gives no baseUrl");
  const base = httpUrl(baseUrl, "The credential's baseUrl");
  const hasVersion = withoutTrailingSlashes(base.pathname).endsWith(version);
  return { base, path: hasVersion ? path : version + path, query: "" };
}

/** The upstream's refusal, in its own words but without the credential. */
async function refusalIn(reply: Response, { record }: Entry): Promise<StatusError> {
  const bytes = await readBody(reply, MAX_REPLY_BYTES).catch(() => undefined);
  const text = new TextDecoder().decode(bytes).trim();
  const message = scrubbed(secretsOf(record.storage), (scrub) => scrub(text));
  // A redirect is not followed, and would mean nothing to the client.
  return new StatusError(
    reply.status < 400 ? 502 : reply.status,
    message || `The upstream answered ${reply.status}`,
  );
}

/** Go's words for a connection that broke, for which the server does not rest the account. */
const brokenOff = (error: unknown): Error =>
  error instanceof StatusError
    ? error
    : new PluginKitError(
        "transient",
        `The upstream's reply ended in an unexpected EOF: ${failureCode(error)}`,
      );

/** A plain reply for a translator that reads a stream's events. */
async function joinedReply(reply: Response, joined: NonNullable<Format["joined"]>): Promise<string> {
  const whole = new Response(await readBody(reply, MAX_REPLY_BYTES));
  const data: string[] = [];
  for await (const event of eventsIn(whole)) {
    const text = dataToTranslate(event);
    if (text) data.push(text);
  }
  const payload = joined(data);
  if (!payload) throw new StatusError(502, "The upstream's stream ended before its last event");
  return payload;
}

/** The server's side of a stream. Its signal aborts when the client has gone. */
function openStream(callHost: Call, streamId: string | undefined) {
  const controller = new AbortController();
  let waiting = 0;

  /** Fulfils when the server has room, so a slow client slows the upstream down. */
  async function emit(payload: string): Promise<void> {
    waiting++;
    await invoke(callHost, "host.stream.emit", { streamId, payload }).catch((error) =>
      controller.abort(error),
    );
    waiting--;
  }

  // The server says that a client has gone only by refusing a chunk, and passes no empty chunk on.
  const probe = setInterval(() => waiting === 0 && emit(""), PROBE_MS);

  async function close(error?: string): Promise<void> {
    clearInterval(probe);
    await invoke(callHost, "host.stream.close", { streamId, error }).catch(() => {});
  }
  return { signal: controller.signal, emit, close };
}

/** The wire's methods for sending chats. */
export function executorService({ provider, format, folders, callHost, send }: ExecutorParts): Service {
  /** @throws with the upstream's status, unless that is a success. */
  async function sendChat(
    chat: Chat,
    kind: Kind,
    isStream: boolean,
    signal?: AbortSignal,
  ): Promise<Response> {
    const path = format.paths[kind];
    if (!path || (kind !== "chat" && isTranslated(chat, format)))
      throw new StatusError(400, `The upstream of ${provider} does not take this kind of request`);
    const { engine, entry } = await credentialOfChat(folders, chat);
    const { snapshot } = entry;
    // The server answers a 401 with a refresh, and then sends the chat again.
    if (snapshot.canRefresh && isExpired(snapshot, engine.settings.now()))
      throw new StatusError(401, "The account's access token has expired");

    const request = {
      ...addressFor(engine, entry, format, path),
      ...requestFor(chat, format, isStream, signal),
    };
    const deliver = (input: string | Request, init: RequestInit | undefined, ownProxy: string | undefined) =>
      send(new Request(input, init), ownProxy, chat.callbackId);
    const reply = await sendWithCredential(engine, entry, request, deliver).catch((error) => {
      if (isPluginKitError(error)) throw error;
      throw new StatusError(502, `The request to the upstream failed: ${failureCode(error)}`);
    });
    if (reply instanceof Error) throw reply;
    if (!reply.ok) throw await refusalIn(reply, entry);
    return reply;
  }

  async function answerWhole(chat: Chat, kind: Kind): Promise<Message<"ExecutorResponse">> {
    const joined = isTranslated(chat, format) ? format.joined : undefined;
    const reply = await sendChat(chat, kind, joined !== undefined);
    const reading = joined ? joinedReply(reply, joined) : readBody(reply, MAX_REPLY_BYTES);
    const payload = await reading.catch((error) => Promise.reject(brokenOff(error)));
    return { payload, headers: toHeaderMap(reply.headers) };
  }

  async function relay(chat: Chat, reply: Response, stream: ReturnType<typeof openStream>): Promise<void> {
    const translates = isTranslated(chat, format);
    try {
      for await (const event of eventsIn(reply)) {
        const text = translates ? dataToTranslate(event) : format.untranslated(event);
        if (text) await stream.emit(translates ? `data: ${text}` : text);
        stream.signal.throwIfAborted();
      }
      await stream.close();
    } catch (error) {
      await stream.close(brokenOff(error).message);
    }
  }

  return {
    "executor.identifier": () => ({ identifier: provider }),
    "executor.execute": (chat) => answerWhole(chat, chat.alt === "responses/compact" ? "compact" : "chat"),
    "executor.count_tokens": (chat) => answerWhole(chat, "count"),

    async "executor.execute_stream"(chat) {
      const stream = openStream(callHost, chat.streamId);
      try {
        const reply = await sendChat(chat, "chat", true, stream.signal);
        // From its first chunk on, bridge.c ends the stream if this process dies. Nothing here may wait for room,
        // because the server reads no chunk until it has the headers.
        void stream.emit("");
        void relay(chat, reply, stream);
        return { headers: toHeaderMap(reply.headers) };
      } catch (error) {
        void stream.close();
        throw error;
      }
    },
  };
}
