import { isObject } from "../core/checks.js";
import { parseOrUndefined } from "../core/json-text.js";
import { notify } from "../core/options.js";
import { retryAfterMs } from "../core/retry-after.js";
import type { AuthProvider, Classification } from "../plugin/auth-types.js";
import { oneLine, scrubbed } from "../redaction/scrub.js";
import { secretsOf } from "../redaction/sources.js";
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
function isErrorEvent(name: string, data: string): boolean {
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
