import { type Cursor, isGiven, isObject, newCursor, object, optional, report } from "../core/checks.js";
import type { Issue } from "../core/error.js";
import type { JsonObject, JsonValue } from "../core/json.js";
import { toJson } from "../core/json-text.js";
import { type JsonDraft, own, put, sameJson } from "../core/json-values.js";
import { timeOf } from "../core/time.js";
import { isSecretName, isTokenLike } from "../redaction/secrets.js";
import { isHostKey } from "./file.js";
import type { HostContext } from "./host-context.js";
import { isUnredacted } from "./results.js";
import { followRotation, type Rotation, type Successors, succeed, successorsOf } from "./rotation.js";

/** The two parts of a credential that a refresh can change. */
export interface Mutable {
  readonly storage: JsonObject;
  readonly metadata: JsonObject;
}

/** What a refresh really changed. A key that the plugin only echoed is not here, so it overwrites no edit. */
export interface Delta extends Mutable {
  readonly successors: Successors;
  readonly expiresAt: number | undefined;
  readonly nextRefreshAfter: number | undefined;
  /** What was wrong with the result. The rest of it is kept, because it may hold the only live token. */
  readonly issues: readonly Issue[];
}

function changes(
  before: JsonObject,
  patch: unknown,
  at: Cursor,
  part: string,
  rotations: Rotation[],
): JsonDraft {
  const changed: JsonDraft = {};
  const source = optional(object, patch, at, part);
  at.path.push(part);
  for (const key in source) {
    const last = own(before, key);
    if (source[key] === last || isHostKey(key)) continue;
    const given = typeof source[key] === "string" ? source[key] : toJson(source[key], at, key);
    if (given === undefined || !isUnredacted(given, at, key)) continue;
    const next = succeed(key, last, given, rotations);
    if (!sameJson(last, next)) put(changed, key, next as JsonValue | undefined);
  }
  at.path.pop();
  return changed;
}

/** The result's storage, with any of its keys that the plugin put beside it by mistake. */
function storageIn(result: Record<string, unknown>, before: JsonObject, at: Cursor): unknown {
  let { storage } = result;
  for (const key in result) {
    if (typeof result[key] !== "string" || !Object.hasOwn(before, key) || !isSecretName(key)) continue;
    report(at, key, "misplaced", "belongs under storage, and was stored there", "warning");
    storage = { [key]: result[key], ...Object(storage) };
  }
  return storage;
}

/** Works out what a refresh's result, or an `authUpdate`, changes in the credential that it was given. */
export function deltaOf(before: Mutable, value: unknown): Delta {
  const at = newCursor();
  let result = optional(object, value, at) ?? {};
  if (isObject(result.auth)) {
    report(at, "auth", "misplaced", "is not part of a refresh's result; what it holds was used", "warning");
    result = { ...result.auth, ...result };
  }
  const rotations: Rotation[] = [];
  const storage = changes(before.storage, storageIn(result, before.storage, at), at, "storage", rotations);
  const metadata = changes(before.metadata, result.metadata, at, "metadata", []);
  // Plugins written for Go's host, where metadata wins, may return a new token only there.
  for (const key in metadata) {
    const last = own(before.storage, key);
    if (last !== undefined && !Object.hasOwn(storage, key) && sameJson(last, own(before.metadata, key)))
      put(storage, key, metadata[key]);
  }

  const successors = successorsOf(rotations, { ...before.storage, ...storage });
  // The storage may hold a second copy of a token, as it does when Go's host has merged the metadata in.
  for (const key in successors.size > 0 ? before.storage : undefined) {
    const last = before.storage[key];
    if (Object.hasOwn(storage, key)) continue;
    const next = followRotation(last, successors, key);
    if (!sameJson(last, next) && (typeof last !== "string" || isSecretName(key) || isTokenLike(last)))
      put(storage, key, next);
  }

  const time = (name: string) =>
    timeOf(result[name]) ??
    (isGiven(result[name]) ? report(at, name, "invalid-type", "is not a valid Date") : undefined);
  return {
    storage,
    metadata,
    successors,
    expiresAt: time("expiresAt"),
    nextRefreshAfter: time("nextRefreshAfter"),
    issues: at.issues,
  };
}

/** The credential after a delta. No copy of a replaced token stays in its metadata, under any name. */
export function applyDelta(before: Mutable, delta: Delta): { storage: JsonDraft; metadata: JsonDraft } {
  const storage = { ...before.storage, ...delta.storage };
  const metadata: JsonDraft = followRotation({ ...before.metadata, ...delta.metadata }, delta.successors);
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
    log.warn(`In the plugin's result, ${path || "the whole"} ${message}`);
  return delta;
}
