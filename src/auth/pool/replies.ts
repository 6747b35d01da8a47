import { isObject } from "../../core/checks.js";
import { waitAtMost } from "../../core/deadline.js";
import { parseOrUndefined } from "../../core/json-text.js";
import { retryAfterMs } from "../../core/network.js";
import { notify } from "../../core/options.js";
import { oneLine, scrubbed } from "../../core/redaction/scrub.js";
import { secretsOf } from "../../core/redaction/sources.js";
import type { AuthProvider, Classification } from "../plugin/auth-types.js";
import type { Account } from "./port.js";

// What an upstream's reply says. Only statuses and the shapes of protocols are read, and never an error's wording.

/** What a reply with a status of 400 or more means. */
export interface Verdict {
  /** `unknown` is settled by asking another account. After `upstream`, the work may have been done. */
  readonly cause: Classification["cause"] | "upstream" | "unknown";
  /** How long the upstream said that the account must wait, or 0. */
  readonly waitMs: number;
}

/** An error after this many of a stream's events is not held against the account. */
const FIRST_EVENTS = 8;
const MAX_MESSAGE_LENGTH = 200;

/** The `error` object of a JSON body. Google's streaming calls wrap it in a list. */
function errorIn(text: string): Record<string, unknown> {
  const parsed = parseOrUndefined(text);
  const body: unknown = Array.isArray(parsed) ? parsed[0] : parsed;
  if (!isObject(body)) return {};
  return isObject(body.error) ? body.error : { message: body.error, ...body };
}

/** The wait that a reply states, in any of the forms that upstreams use. */
function statedWaitMs(headers: Headers, text: string, now: number): number {
  const { resets_in_seconds, resets_at, details } = errorIn(text);
  const retryInfo = Array.isArray(details) ? details.find((detail) => detail?.retryDelay) : undefined;
  const isRejected = headers.get("anthropic-ratelimit-unified-status") === "rejected";
  const forms = [
    retryAfterMs(headers, now) ?? 0,
    Number(resets_in_seconds) * 1000,
    Number(resets_at) * 1000 - now,
    Number.parseFloat(retryInfo?.retryDelay) * 1000,
    isRejected ? Number(headers.get("anthropic-ratelimit-unified-reset")) * 1000 - now : 0,
  ];
  return forms.find((ms) => ms > 0) ?? 0;
}

function defaultCause(status: number): Verdict["cause"] {
  if (status === 401) return "token";
  if (status === 413 || status === 415 || status === 422) return "request";
  return status >= 500 ? "upstream" : "unknown";
}

/** A plugin's answer. One that throws, or names no cause, leaves the reply to the defaults. */
function classified(auth: AuthProvider<object>, { status, headers }: Response, text: string) {
  let answer: Classification | undefined;
  notify(() => {
    answer = auth.classify?.({ status, headers, text });
    return answer;
  });
  return ["token", "account", "request"].includes(answer?.cause as string) ? answer : undefined;
}

export function verdictOn(auth: AuthProvider<object>, reply: Response, text: string, now: number): Verdict {
  const answer = classified(auth, reply, text);
  return {
    cause: answer?.cause ?? defaultCause(reply.status),
    waitMs: Math.max(0, answer?.retryAfterMs ?? statedWaitMs(reply.headers, text, now)) || 0,
  };
}

/** What happened, and then the message of the error in `text`, less the account's secrets. */
export function reasonFor({ record, snapshot }: Account, what: string, text: string): string {
  const { message } = errorIn(text);
  if (typeof message !== "string") return what;
  const secrets = secretsOf([record.storage, snapshot.document.json], record.metadata, record.attributes);
  return `${what}: ${scrubbed(secrets, (scrub) => oneLine(message, scrub)).slice(0, MAX_MESSAGE_LENGTH)}`;
}

export const isEventStream = ({ headers }: Response): boolean =>
  /^text\/event-stream/i.test(headers.get("content-type") ?? "");

/** `data` may be cut off, so it is parsed only if neither the name nor its first key settles it. */
export function isErrorEvent(name: string, data: string): boolean {
  const [, type] = /^\s*\{\s*"type"\s*:\s*"([^"]*)"/.exec(data) ?? [];
  if ([name, type].some((kind) => kind === "error" || kind === "response.failed")) return true;
  const event = data.includes('"error"') && parseOrUndefined(data);
  return isObject(event) && (Boolean(event.error) || event.type === "error");
}

/** The data of an error among a stream's first events, and whether all of those have arrived. */
export function readFirstEvents(text: string): { error?: string; areAllRead: boolean } {
  let name = "";
  let count = 0;
  for (const [, field, value = ""] of text.matchAll(/^(event|data):([^\n]*)\n/gm)) {
    if (field === "data" && isErrorEvent(name, value)) return { error: value, areAllRead: true };
    if (field === "data" && ++count === FIRST_EVENTS) break;
    name = field === "event" ? value.trim() : "";
  }
  return { areAllRead: count === FIRST_EVENTS };
}

/** The id of a response, which is the first in its JSON and in its stream. */
export function responseIdIn(text: string): unknown {
  const [, literal = ""] = /"id"\s*:\s*("[^"\\]+")/.exec(text) ?? [];
  return parseOrUndefined(literal);
}

// A pool reads only the start of a reply. The caller still gets every byte, as soon as it arrives.

const START_BYTES = 65_536;
/** An event may repeat a whole prompt. Its start says what it is. */
const LINE_START_LENGTH = 4096;

type Read = ReadableStreamReadResult<Uint8Array>;

/** The same reply, with a body that is read only when the caller asks. */
function withBody(
  reply: Response,
  read: () => Promise<Read>,
  cancel: (reason: unknown) => unknown,
): Response {
  const body = new ReadableStream<Uint8Array>(
    {
      async pull(controller) {
        const { done, value } = await read();
        if (done) controller.close();
        else controller.enqueue(value);
      },
      cancel: async (reason) => void (await cancel(reason)),
    },
    { highWaterMark: 0 },
  );
  return Object.defineProperty(new Response(body, reply), "url", { value: reply.url });
}

/** The start of each of a body's first lines. */
class LineStarts {
  readonly #decoder = new TextDecoder();
  #lineLength = 0;
  text = "";

  add(chunk: Uint8Array): void {
    const parts = this.#decoder.decode(chunk, { stream: true }).split("\n");
    for (const [index, part] of parts.entries()) {
      if (index > 0) {
        this.text += "\n";
        this.#lineLength = 0;
      }
      this.text += part.slice(0, Math.max(0, LINE_START_LENGTH - this.#lineLength));
      this.#lineLength += part.length;
    }
  }
}

/** Reads what arrives of a body's start within `ms`. Use the reply that it returns in place of the given one. */
export async function readStart(reply: Response, ms: number): Promise<{ text: string; reply: Response }> {
  const reader = reply.body?.getReader();
  if (!reader) return { text: "", reply };
  const decoder = new TextDecoder();
  let text = "";
  let room = START_BYTES;
  const reads: Promise<Read>[] = [];
  let isLate = false;
  const readAhead = async () => {
    while (room > 0 && !isLate) {
      const read = reader.read();
      reads.push(read);
      const { done, value } = await read;
      if (done) return;
      text += decoder.decode(value.subarray(0, room), { stream: true });
      room -= value.byteLength;
    }
  };
  isLate = !(await waitAtMost(ms, readAhead()));
  const readAgain = () => reads.shift() ?? reader.read();
  return { text, reply: withBody(reply, readAgain, (reason) => reader.cancel(reason)) };
}

/** What is told of a body's start while the caller reads it. */
export interface Watcher {
  /** Gets the start of each line so far, and returns whether it has seen enough. `isAll` if there will be no more. */
  look(text: string, isAll: boolean): boolean;
  /** The body broke off before that. */
  fail(error: unknown): void;
}

/** The same reply, whose start `watcher` sees just before the caller does. */
export function watchStart(reply: Response, watcher: Watcher): Response {
  let start: LineStarts | undefined = new LineStarts();
  // The body is locked only once it is read, so that the platform can still free a reply that the caller drops.
  let reader: ReadableStreamDefaultReader<Uint8Array> | undefined;

  function show(chunk: Uint8Array | undefined): void {
    if (!start) return;
    if (chunk) start.add(chunk);
    const isAll = !chunk || start.text.length >= START_BYTES;
    if (watcher.look(start.text, isAll) || isAll) start = undefined;
  }

  async function read(): Promise<Read> {
    reader ??= (reply.body as ReadableStream<Uint8Array>).getReader();
    try {
      const result = await reader.read();
      show(result.value);
      return result;
    } catch (error) {
      if (start) watcher.fail(error);
      throw error;
    }
  }

  return withBody(reply, read, (reason) => {
    show(undefined);
    return (reader ?? reply.body)?.cancel(reason);
  });
}
