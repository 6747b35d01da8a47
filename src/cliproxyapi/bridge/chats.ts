import { isExpired } from "../../auth/credential/health.js";
import type { Engine } from "../../auth/host/engine.js";
import type { Entry } from "../../auth/host/entry.js";
import { sendWithCredential } from "../../auth/host/send.js";
import { isErrorEvent, readFirstEvents } from "../../auth/pool/replies.js";
import { isObject } from "../../core/checks.js";
import { isPluginKitError, PluginKitError } from "../../core/error.js";
import type { JsonObject } from "../../core/json.js";
import { parseOrUndefined, stringifyExact } from "../../core/json-text.js";
import { failureCode, httpUrl, readBody, withoutTrailingSlashes } from "../../core/network.js";
import { type Scrub, scrubbed } from "../../core/redaction/scrub.js";
import { secretsOf } from "../../core/redaction/sources.js";
import { fromHeaderMap, toHeaderMap } from "../wire/host-calls.js";
import { type Call, invoke, type Message, type Service, StatusError } from "../wire/rpc.js";
import { credentialOfChat, type Folders } from "./credentials.js";
import { eventsIn, type Format, MAX_REPLY_BYTES } from "./formats.js";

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

/** The upstream's reply, and the way to take the credential out of an error in it. */
interface Answer {
  readonly reply: Response;
  readonly scrub: Scrub;
}

/** Node's and Go's words for a connection that could not be made. */
const UNREACHABLE = /REFUSED|NOTFOUND|UNREACH|CONNECT_TIMEOUT|dial tcp/;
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
  const body = parseOrUndefined(payload as string);
  if (isObject(body)) return body as JsonObject;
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
async function refusalIn({ reply, scrub }: Answer): Promise<StatusError> {
  const bytes = await readBody(reply, MAX_REPLY_BYTES).catch(() => undefined);
  const message = scrub(new TextDecoder().decode(bytes).trim());
  // A redirect is not followed, and would mean nothing to the client.
  return new StatusError(
    reply.status < 400 ? 502 : reply.status,
    message || `The upstream answered ${reply.status}`,
  );
}

/** A failure to send a chat or read its reply. With Go's words for a connection that broke, the account gets no rest. */
function chatFailure(error: unknown): Error {
  if (error instanceof StatusError || (isPluginKitError(error) && error.code !== "transient")) return error;
  const cause = failureCode(error);
  if (UNREACHABLE.test(cause)) return new StatusError(502, `The upstream cannot be reached: ${cause}`);
  return new PluginKitError("transient", `The upstream's reply ended in an unexpected EOF: ${cause}`);
}

/**
 * What the server is given of each event: the data for a translator, or else what the client reads.
 *
 * @throws if the stream is cut short, or reports an error that would not reach the client.
 */
async function* chunksIn({ reply, scrub }: Answer, format: Format, translates: boolean) {
  let hasEnded = false;
  for await (const event of eventsIn(reply)) {
    const { name = "", data, text } = event;
    const isError = isErrorEvent(name, data ?? text);
    if (isError && (translates || !data)) throw new StatusError(502, scrub(data ?? text));
    hasEnded ||= isError || format.lastEvent.test(text);
    const chunk = translates ? data : format.untranslated(event);
    if (chunk) yield isError ? scrub(chunk) : chunk;
  }
  if (!hasEnded) throw new PluginKitError("transient", "its last event is missing");
}

/** A plain reply as it came, unless it reports an error. */
async function plainReply({ reply, scrub }: Answer): Promise<Uint8Array | string> {
  const bytes = await readBody(reply, MAX_REPLY_BYTES);
  const text = new TextDecoder().decode(bytes);
  return isErrorEvent("", text) || readFirstEvents(text).error ? scrub(text) : bytes;
}

/** A plain reply for a translator that reads a stream's events. */
async function joinedReply({ reply, scrub }: Answer, format: Format): Promise<string | undefined> {
  const whole = new Response(await readBody(reply, MAX_REPLY_BYTES));
  const data: string[] = [];
  for await (const chunk of chunksIn({ reply: whole, scrub }, format, true)) data.push(chunk);
  return format.joined?.(data);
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
    // This fails only once the server has stopped.
    await invoke(callHost, "host.stream.close", { streamId, error }).catch(() => {});
  }
  return { signal: controller.signal, emit, close };
}

/** The wire's methods for sending chats. */
export function executorService({ provider, format, folders, callHost, send }: ExecutorParts): Service {
  /** @throws with the upstream's status, unless that is a success. */
  async function sendChat(chat: Chat, kind: Kind, isStream: boolean, signal?: AbortSignal): Promise<Answer> {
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
      throw chatFailure(error);
    });
    if (reply instanceof Error) throw reply;
    const { storage } = entry.record;
    const scrub: Scrub = (text) => scrubbed(secretsOf(storage), (hide) => hide(text));
    if (!reply.ok) throw await refusalIn({ reply, scrub });
    return { reply, scrub };
  }

  async function answerWhole(chat: Chat, kind: Kind): Promise<Message<"ExecutorResponse">> {
    const isJoined = format.joined !== undefined && isTranslated(chat, format);
    const answer = await sendChat(chat, kind, isJoined);
    const reading = isJoined ? joinedReply(answer, format) : plainReply(answer);
    const payload = await reading.catch((error) => Promise.reject(chatFailure(error)));
    return { payload, headers: toHeaderMap(answer.reply.headers) };
  }

  async function relay(chat: Chat, answer: Answer, stream: ReturnType<typeof openStream>): Promise<void> {
    const translates = isTranslated(chat, format);
    try {
      for await (const chunk of chunksIn(answer, format, translates)) {
        await stream.emit(translates ? `data: ${chunk}` : chunk);
        stream.signal.throwIfAborted();
      }
      await stream.close();
    } catch (error) {
      await stream.close(chatFailure(error).message);
    }
  }

  return {
    "executor.identifier": () => ({ identifier: provider }),
    "executor.execute": (chat) => answerWhole(chat, chat.alt === "responses/compact" ? "compact" : "chat"),
    "executor.count_tokens": (chat) => answerWhole(chat, "count"),

    async "executor.execute_stream"(chat) {
      const stream = openStream(callHost, chat.streamId);
      try {
        const answer = await sendChat(chat, "chat", true, stream.signal);
        // From its first chunk on, bridge.c ends the stream if this process dies. Nothing here may wait for room,
        // because the server reads no chunk until it has the headers.
        void stream.emit("");
        void relay(chat, answer, stream);
        return { headers: toHeaderMap(answer.reply.headers) };
      } catch (error) {
        void stream.close();
        throw error;
      }
    },
  };
}
