import { type Cursor, isGiven, isObject, newCursor, object, optional, report } from "../core/checks.js";
import type { Issue } from "../core/error.js";
import type { JsonObject, JsonValue } from "../core/json.js";
import { toJson } from "../core/json-text.js";
import { cloneJson, type JsonDraft, own, put, sameJson, someLeaf } from "../core/json-values.js";
import { isRedacted, isSecretName, isTokenLike } from "../core/secrets.js";
import { timeOf } from "../core/time.js";
import { isHostKey } from "./file.js";
import type { HostContext } from "./host-context.js";

/** The two parts of a credential that a refresh can change. */
export interface Mutable {
  readonly storage: JsonObject;
  readonly metadata: JsonObject;
}

/** What a refresh really changed. A key that the plugin only echoed is not here, so it overwrites no edit. */
export interface Delta extends Mutable {
  /** Each replaced token, with its successor. */
  readonly rotated: readonly (readonly [string, string])[];
  readonly expiresAt: number | undefined;
  readonly nextRefreshAfter: number | undefined;
  /** The parts of the result that were left out. The rest is kept, because it may hold the only live token. */
  readonly issues: readonly Issue[];
}

const isRefreshToken = (key: string) => /^refresh.?token$/i.test(key);

/** `next`, with any refresh token that it would blank, at any depth, put back. Notes the tokens that it replaces. */
function succeed(key: string, last: unknown, next: unknown, rotated: [string, string][]): unknown {
  if (isObject(last) && isObject(next)) {
    for (const inner in last) {
      const value = succeed(inner, last[inner], own(next, inner), rotated);
      if (value !== undefined) put(next, inner, value);
    }
  } else if (typeof last === "string" && last !== "" && last !== next) {
    if (!next && isRefreshToken(key)) return last;
    if (typeof next === "string" && (isTokenLike(last) || isSecretName(key))) rotated.push([last, next]);
  }
  return next;
}

function changes(
  before: JsonObject,
  patch: unknown,
  at: Cursor,
  part: string,
  rotated: [string, string][],
): JsonDraft {
  const changed: JsonDraft = {};
  const source = optional(object, patch, at, part);
  at.path.push(part);
  for (const key in source) {
    const last = own(before, key);
    if (source[key] === last || isHostKey(key)) continue;
    const given = typeof source[key] === "string" ? source[key] : toJson(source[key], at, key);
    if (given === undefined) continue;
    if (someLeaf(given, isRedacted))
      report(at, key, "redacted", "holds a redacted value in place of the real one");
    else {
      const next = succeed(key, last, given, rotated) as JsonValue;
      if (!sameJson(last, next)) put<JsonValue | undefined>(changed, key, next);
    }
  }
  at.path.pop();
  return changed;
}

/** Works out what a refresh's result, or an `authUpdate`, changes in the credential that it was given. */
export function deltaOf(before: Mutable, value: unknown): Delta {
  const at = newCursor();
  const result = optional(object, value, at) ?? {};
  const rotated: [string, string][] = [];
  const storage = changes(before.storage, result.storage, at, "storage", rotated);
  const metadata = changes(before.metadata, result.metadata, at, "metadata", []);
  // Plugins written for Go's host, where metadata wins, may return a new token only there.
  for (const key in metadata) {
    const last = own(before.storage, key);
    if (last !== undefined && !Object.hasOwn(storage, key) && sameJson(last, own(before.metadata, key))) {
      put(storage, key, metadata[key]);
    }
  }
  const time = (name: string) =>
    timeOf(result[name]) ??
    (isGiven(result[name]) ? report(at, name, "invalid-type", "is not a valid Date") : undefined);
  return {
    storage,
    metadata,
    // A token that another key still holds is not spent.
    rotated: rotated.filter(
      ([last]) => !someLeaf({ ...before.storage, ...storage }, (leaf) => leaf === last),
    ),
    expiresAt: time("expiresAt"),
    nextRefreshAfter: time("nextRefreshAfter"),
    issues: at.issues,
  };
}

/** A copy of `value` in which each replaced token, alone or after a scheme such as `Bearer`, is its successor. */
export function followRotation<T>(value: T, { rotated }: Pick<Delta, "rotated">): T {
  return cloneJson(value, (text) => {
    for (const [last, next] of rotated) {
      const start = text.length - last.length;
      if (start === 0 ? text === last : start > 0 && text[start - 1] === " " && text.endsWith(last))
        return text.slice(0, start) + next;
    }
    return text;
  });
}

/** The credential after a delta. No copy of a replaced token stays in its metadata, under any name. */
export function applyDelta(before: Mutable, delta: Delta): { storage: JsonDraft; metadata: JsonDraft } {
  const storage = { ...before.storage, ...delta.storage };
  const metadata: JsonDraft = followRotation({ ...before.metadata, ...delta.metadata }, delta);
  for (const key in metadata) {
    const stored = own(storage, key);
    if (stored === undefined || stored === metadata[key] || isHostKey(key)) continue;
    if (Object.hasOwn(delta.storage, key) || !Object.hasOwn(delta.metadata, key)) metadata[key] = stored;
  }
  return { storage, metadata };
}

export const changesAnything = ({ storage, metadata }: Delta): boolean =>
  Object.keys({ ...storage, ...metadata }).length > 0;

export function warnOfIssues(delta: Delta, { log }: HostContext): Delta {
  for (const { path, message } of delta.issues)
    log.warn(`Ignored part of the plugin's result: ${path || "it"} ${message}`);
  return delta;
}
