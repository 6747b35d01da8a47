import {
  anyText,
  type Cursor,
  checked,
  flag,
  inside,
  isGiven,
  list,
  mismatch,
  nonBlank,
  object,
  optional,
  type Reader,
  report,
  text,
} from "../../core/checks.js";
import { defined, dropLeaves, someLeaf } from "../../core/json-values.js";
import { httpUrl, isHeaderName, isHeaderValue } from "../../core/network.js";
import { isRedacted } from "../../core/redaction/secrets.js";
import { timeOf } from "../../core/time.js";
import type { ParsedAuth } from "../credential/grant.js";
import { tokensIn } from "../credential/tokens.js";
import { isUnredacted, jsonCopy, jsonObject, stringMap } from "../credential/values.js";
import type { Authorization, PollLoginResult, StartLoginResult } from "../plugin/auth-types.js";
import type { ModelInfo } from "../plugin/models.js";

// A plugin may be plain JavaScript, or another process. These checks give every host the same clean copy.

const date: Reader<Date> = (value, at, key) => {
  const ms = timeOf(value);
  return ms === undefined ? mismatch(value, at, key, "a valid Date") : new Date(ms);
};

const duration: Reader<number> = (value, at, key) =>
  Number.isFinite(value) && (value as number) >= 0
    ? (value as number)
    : mismatch(value, at, key, "milliseconds");

/** A storage. If its well-known tokens are real, a redacted value beside them is dropped, and does not cost them. */
const storage: typeof jsonObject = (value, at, key) => {
  const copy = jsonCopy(value, at, key);
  if (!someLeaf(copy, isRedacted)) return copy;
  const tokens = tokensIn(copy);
  const isReal = tokens.length > 0 && !tokens.some(isRedacted);
  return jsonObject(copy && isReal ? dropLeaves(copy, isRedacted) : copy, at, key);
};

const authData: Reader<ParsedAuth> = (value, outer, key) => {
  const at = inside(outer, key);
  const auth = object(value, at);
  if (!auth) return undefined;
  const field = <T>(read: Reader<T>, name: string) => optional(read, auth[name], at, name);
  const trimmed = (name: string) =>
    (isUnredacted(auth[name], at, name) && field(text, name)?.trim()) || undefined;
  return {
    storage: storage(auth.storage, at, "storage") ?? {},
    metadata: field(jsonObject, "metadata"),
    attributes: field(stringMap, "attributes"),
    nextRefreshAfter: field(date, "nextRefreshAfter"),
    expiresAt: field(date, "expiresAt"),
    account: trimmed("account"),
    id: trimmed("id"),
    fileName: trimmed("fileName"),
    label: trimmed("label"),
    prefix: trimmed("prefix"),
    proxyUrl: trimmed("proxyUrl"),
    disabled: field(flag, "disabled"),
    // A plugin behind the wire cannot be asked synchronously, so its records bring the answer of `grant` with them.
    grant: field(anyText, "grant"),
  };
};

function records(value: unknown, at: Cursor): readonly ParsedAuth[] {
  if (!Array.isArray(value)) return [authData(value, at, "auth") as ParsedAuth];
  if (value.length === 0) report(at, "auth", "missing-field", "is empty");
  return list(authData, value, at, "auth") ?? [];
}

/** The records of a file, or `undefined` if the plugin did not claim it. */
export function readParseResult(value: unknown): readonly ParsedAuth[] | undefined {
  return checked("invalid-credential", "result of parse", (at) => {
    const result = object(value, at);
    return result && flag(result.handled, at, "handled") ? records(result.auth, at) : undefined;
  });
}

const STATE_RULE = 'must be 1 to 128 of A-Z, a-z, 0-9, "-", "_" and ".", with no ".."';

export function readStartResult(value: unknown): StartLoginResult {
  return checked("invalid-message", "result of startLogin", (at) => {
    const result = object(value, at) ?? {};
    const state = nonBlank(result.state, at, "state")?.trim();
    if (state !== undefined && (!/^[\w.-]{1,128}$/.test(state) || state.includes("..")))
      report(at, "state", "invalid-state", STATE_RULE);
    return defined({
      url: nonBlank(result.url, at, "url"),
      state,
      expiresAt: optional(date, result.expiresAt, at, "expiresAt"),
      metadata: optional(jsonObject, result.metadata, at, "metadata"),
      userCode: optional(text, result.userCode, at, "userCode"),
      intervalMs: optional(duration, result.intervalMs, at, "intervalMs"),
    });
  });
}

/** A poll's result, with its records as a list. */
export type Polled =
  | Exclude<PollLoginResult, { status: "success" }>
  | { readonly status: "success"; readonly auth: readonly ParsedAuth[] };

export function readPollResult(value: unknown, scrub: (text: string) => string): Polled {
  return checked("invalid-message", "result of pollLogin", (at): Polled | undefined => {
    const result = object(value, at) ?? {};
    const message = isGiven(result.message) ? scrub(String(result.message)) : undefined;
    if (result.status === "success") return { status: "success", auth: records(result.auth, at) };
    if (result.status === "error") return { status: "error", message: message || "The login failed" };
    if (result.status !== "pending")
      return mismatch(result.status, at, "status", '"pending", "error" or "success"');
    return defined({
      status: "pending" as const,
      message,
      intervalMs: optional(duration, result.intervalMs, at, "intervalMs"),
      metadata: optional(jsonObject, result.metadata, at, "metadata"),
    });
  });
}

/** Header names come back in lower case. A value is never quoted: it is the secret. */
export function readAuthorization(value: unknown): Authorization {
  const { headers, baseUrl } = checked("invalid-credential", "result of authorize", (at) => {
    if (value instanceof Promise) {
      value.catch(() => {});
      return report(at, undefined, "invalid-type", "is a promise, and authorize must be synchronous");
    }
    const result = object(value, at) ?? {};
    const entries = Object.entries(stringMap(result.headers, at, "headers") ?? {});
    for (const [name, content] of entries) {
      if (!isHeaderName(name)) report(at, "headers", "invalid-header", "has a name that is not a header's");
      else if (!isHeaderValue(content))
        report(inside(at, "headers"), name, "invalid-header", "has a character that no header can carry");
    }
    return {
      headers: Object.fromEntries(entries.map(([name, content]) => [name.toLowerCase(), content])),
      baseUrl: optional(text, result.baseUrl, at, "baseUrl")?.trim() || undefined,
    };
  });
  if (baseUrl) httpUrl(baseUrl, "The credential's baseUrl");
  return defined({ headers, baseUrl });
}

/** A list of models, alone or with an update of the credential. */
export function readModelsResult(value: unknown): { models: ModelInfo[]; authUpdate: unknown } {
  const { models, authUpdate } = Object(Array.isArray(value) ? { models: value } : value);
  const all = checked("invalid-message", "model list", (at) => list(object, models, at, "models"));
  const named = all.filter(({ id }) => typeof id === "string" && id.trim() !== "");
  return { models: named as unknown as ModelInfo[], authUpdate };
}
