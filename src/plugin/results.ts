import {
  type Cursor,
  checked,
  flag,
  isGiven,
  type Key,
  list,
  mismatch,
  nonBlank,
  object,
  optional,
  type Reader,
  report,
  text,
} from "../core/checks.js";
import type { JsonObject } from "../core/json.js";
import { toJson } from "../core/json-text.js";
import { cloneJson, defined, someLeaf } from "../core/json-values.js";
import { timeOf } from "../core/time.js";
import { isRedacted } from "../redaction/secrets.js";
import type {
  AuthData,
  AuthProvider,
  PollLoginRequest,
  PollLoginResult,
  StartLoginResult,
} from "./auth-types.js";
import type { Guard } from "./guard.js";

// A plugin may be plain JavaScript, or another process. These checks give every host the same clean copy.

const isPlainLeaf = (value: unknown) =>
  typeof value === "string" || typeof value === "boolean" || Number.isFinite(value);

/** Keeps a copy that was made for a log from being stored as the real thing. */
export function isUnredacted(value: unknown, at: Cursor, key: Key | undefined): boolean {
  if (!someLeaf(value, isRedacted)) return true;
  return report(at, key, "redacted", "holds a redacted value in place of the real one") ?? false;
}

export const jsonObject: Reader<JsonObject> = (value, at, key) => {
  const source = object(value, at, key);
  if (!source) return undefined;
  const copy = Object.values(source).every(isPlainLeaf) ? cloneJson(source) : toJson(source, at, key);
  if (!isUnredacted(copy, at, key)) return undefined;
  return copy === undefined ? undefined : (object(copy, at, key) as JsonObject | undefined);
};

const date: Reader<Date> = (value, at, key) => {
  const ms = timeOf(value);
  return ms === undefined ? mismatch(value, at, key, "a valid Date") : new Date(ms);
};

const duration: Reader<number> = (value, at, key) =>
  Number.isFinite(value) && (value as number) >= 0
    ? (value as number)
    : mismatch(value, at, key, "milliseconds");

export const stringMap: Reader<Record<string, string>> = (value, at, key) => {
  const map = jsonObject(value, at, key);
  const isValid = Object.values(map ?? {}).every((item) => typeof item === "string");
  return isValid
    ? (map as Record<string, string>)
    : report(at, key, "invalid-type", "must hold only strings");
};

const authData: Reader<AuthData> = (value, outer, key) => {
  const at = { path: key === undefined ? outer.path : [...outer.path, key], issues: outer.issues };
  const auth = object(value, at);
  if (!auth) return undefined;
  const field = <T>(read: Reader<T>, name: string) => optional(read, auth[name], at, name);
  const trimmed = (name: string) =>
    (isUnredacted(auth[name], at, name) && field(text, name)?.trim()) || undefined;
  return {
    storage: jsonObject(auth.storage, at, "storage") ?? {},
    metadata: field(jsonObject, "metadata"),
    attributes: field(stringMap, "attributes"),
    nextRefreshAfter: field(date, "nextRefreshAfter"),
    expiresAt: field(date, "expiresAt"),
    id: trimmed("id"),
    fileName: trimmed("fileName"),
    label: trimmed("label"),
    prefix: trimmed("prefix"),
    proxyUrl: trimmed("proxyUrl"),
    disabled: field(flag, "disabled"),
  };
};

function records(value: unknown, at: Cursor): readonly AuthData[] {
  if (!Array.isArray(value)) return [authData(value, at, "auth") as AuthData];
  if (value.length === 0) report(at, "auth", "missing-field", "is empty");
  return list(authData, value, at, "auth") ?? [];
}

/** The records of a file, or `undefined` if the plugin did not claim it. */
export function readParseResult(value: unknown): readonly AuthData[] | undefined {
  return checked("invalid-credential", "result of parse", (at) => {
    const result = object(value, at);
    return result && flag(result.handled, at, "handled") ? records(result.auth, at) : undefined;
  });
}

export function readStartResult(value: unknown): StartLoginResult {
  return checked("invalid-message", "result of startLogin", (at) => {
    const result = object(value, at) ?? {};
    const state = nonBlank(result.state, at, "state")?.trim();
    if (state !== undefined && (!/^[\w.-]{1,128}$/.test(state) || state.includes(".."))) {
      report(
        at,
        "state",
        "invalid-state",
        'must be 1 to 128 of A-Z, a-z, 0-9, "-", "_" and ".", with no ".."',
      );
    }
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
  | { readonly status: "success"; readonly auth: readonly AuthData[] };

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

/** Polls once. A failure that may pass is `pending`, because on any host an error ends the login. */
export async function pollOnce(
  auth: AuthProvider<object>,
  request: PollLoginRequest,
  guard: Guard,
): Promise<Polled> {
  try {
    if (!auth.pollLogin) return { status: "error", message: `${request.provider} has no login` };
    return readPollResult(await auth.pollLogin(request, guard.host), guard.line);
  } catch (thrown) {
    const { code, message, retryAfterMs } = guard.error(thrown);
    return code === "transient"
      ? defined({ status: "pending" as const, message, intervalMs: retryAfterMs })
      : { status: "error", message };
  }
}
