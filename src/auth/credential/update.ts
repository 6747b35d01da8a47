import {
  type Cursor,
  inside,
  isGiven,
  isObject,
  newCursor,
  object,
  optional,
  report,
} from "../../core/checks.js";
import type { Issue } from "../../core/error.js";
import { type JsonObject, type JsonValue, MAX_DEPTH } from "../../core/json.js";
import {
  eachLeaf,
  filterKeys,
  isAlike,
  type JsonDraft,
  mapLeaves,
  own,
  put,
  sameJson,
} from "../../core/json-values.js";
import { isRedacted } from "../../core/redaction/secrets.js";
import { readTime, spelledLike, timeOf } from "../../core/time.js";
import { isHostKey } from "./host-keys.js";
import { isOfKind, isTokenKey, type KeyKind, keyName, kindOf } from "./keys.js";
import { refreshTokenOf, stringsIn } from "./tokens.js";

/** A value that was replaced. */
export interface Rotation {
  /** The nearest key above it. */
  readonly key: string;
  /** The storage's key that holds it, at any depth. */
  readonly topKey: string;
  readonly last: string | number;
  readonly next: string | number;
  /** The storage still has the old value under another key, where it may be the grant. */
  readonly isStillUsed?: boolean;
  /** The file has no `topKey`, so the plugin read the value from somewhere else in it. */
  readonly wasReadElsewhere?: boolean;
}

/**
 * Whether a value under `key` that equals a replaced one is a copy of it. Text is a token if its own key or the
 * copy's is a well-known one, or if the copy comes after a scheme such as `Bearer`.
 */
function isCopy(rotation: Rotation, key: string, hasScheme: boolean): boolean {
  const hasItsName = keyName(key) === keyName(rotation.key);
  if (hasScheme || (hasItsName && rotation.wasReadElsewhere)) return true;
  const isToken = isTokenKey(rotation.key) || isTokenKey(key);
  return isToken && (hasItsName || !rotation.isStillUsed);
}

const isRefreshToken = isOfKind("refreshToken");
const isMoment = isOfKind("expiry", "issued");

/** Times match as moments, however they are spelled. Other values match as they are. */
const comparable = (value: unknown, key: string): unknown =>
  isMoment(key) ? `\0${kindOf(key)} ${readTime(value)}` : value;

/**
 * A copy of `json` in which each copy of a replaced token, or of one of its times, is the new one. No other
 * value changes. `onFollow` is told of each replacement.
 */
export function followRotations<T>(
  json: T,
  rotations: readonly Rotation[],
  onFollow?: (rotation: Rotation) => void,
): T {
  if (rotations.length === 0) return json;
  const byValue = new Map<unknown, Rotation[]>();
  for (const rotation of rotations) {
    const last = comparable(rotation.last, rotation.key);
    const equal = byValue.get(last) ?? [];
    equal.push(rotation);
    byValue.set(last, equal);
  }

  return mapLeaves(json, (leaf, key) => {
    const [scheme = ""] = (typeof leaf === "string" && /^(?:Bearer|Basic|Token|Key) /i.exec(leaf)) || [];
    const value = typeof leaf === "string" ? leaf.slice(scheme.length).trim() : leaf;
    const equal = byValue.get(comparable(value, key));
    if (!equal || isHostKey(key)) return leaf;

    if (isMoment(key)) {
      const [rotation] = equal;
      const time = readTime(leaf) && readTime(rotation?.next);
      if (!rotation || !time) return leaf;
      onFollow?.(rotation);
      return spelledLike(leaf, time);
    }

    const copied = equal.filter((rotation) => isCopy(rotation, key, scheme !== ""));
    // One string may have served as both tokens. A copy then follows the one whose role it has.
    const rotation = copied.find((other) => isRefreshToken(other.key) === isRefreshToken(key)) ?? copied[0];
    if (!rotation) return leaf;
    onFollow?.(rotation);
    return scheme ? scheme + rotation.next : rotation.next;
  });
}

/** The two parts of a credential that a refresh can change. */
export interface Mutable {
  readonly storage: JsonObject;
  readonly metadata: JsonObject;
}

/** What a refresh really changed. A key that the plugin only echoed is not here, so it overwrites no edit. */
export interface Update extends Mutable {
  readonly rotations: readonly Rotation[];
  readonly expiresAt: number | undefined;
  readonly nextRefreshAfter: number | undefined;
  /** What was wrong with the result. The rest of it is kept, because it may hold the only live token. */
  readonly issues: readonly Issue[];
}

/** Keeping a value loses nothing, so this may match more widely than the well-known keys do. */
const mayNameRefreshToken = (key: string) => /(?:^refresh|refreshtoken)$/.test(keyName(key));

/** `next`, with any refresh token that it would blank or leave out, at any depth, put back from `last`. */
export function keepRefreshTokens(last: unknown, next: unknown, key = ""): JsonValue | undefined {
  if (isAlike(last, next)) {
    const kept = (Array.isArray(next) ? [...next] : { ...(next as JsonObject) }) as JsonDraft;
    for (const name in last) {
      const value = keepRefreshTokens(last[name], own(kept, name), name);
      if (value !== undefined) put(kept, name, value);
    }
    return kept;
  }
  const isBlank = !isGiven(next) || (typeof next === "string" && next.trim() === "");
  return (isBlank && stringsIn({ [key]: last }, mayNameRefreshToken).length > 0 ? last : next) as JsonValue;
}

/** A JSON copy of a plugin's value. Each part that cannot be stored is reported, and keeps its `last` value. */
function storable(given: unknown, last: unknown, at: Cursor, parents: readonly unknown[] = []): unknown {
  const refuse = (code: string, message: string) => report(at, undefined, code, message) ?? last;
  const value = typeof Object(given).toJSON === "function" ? Object(given).toJSON() : given;
  if (isRedacted(value)) return refuse("redacted", "holds a redacted value in place of the real one");
  if (typeof value === "bigint" || parents.includes(value))
    return refuse("invalid-json", "cannot be written as JSON: it is circular or holds a bigint");
  if (typeof value === "number") return Number.isFinite(value) ? value : null;
  if (typeof value === "function" || typeof value === "symbol") return undefined;
  if (typeof value !== "object" || value === null) return value;
  if (parents.length >= MAX_DEPTH / 2) return refuse("too-deep", `nests deeper than ${MAX_DEPTH / 2} levels`);

  const path = [...parents, value];
  const part = (item: unknown, key: string | number) =>
    storable(item, own(Object(last), String(key)), inside(at, key), path);
  if (Array.isArray(value)) return Array.from(value, (item, index) => part(item, index) ?? null);
  const entries = Object.entries(value).map(([key, item]) => [key, part(item, key)]);
  return Object.fromEntries(entries.filter(([, item]) => item !== undefined));
}

function changedKeys(before: JsonObject, patch: unknown, at: Cursor): JsonDraft {
  const changed: JsonDraft = {};
  for (const [key, given] of Object.entries(optional(object, patch, at) ?? {})) {
    const last = own(before, key);
    if (given === last || isHostKey(key)) continue;
    const value = storable(given, last, inside(at, key));
    const next = value === undefined ? last : keepRefreshTokens(last, value, key);
    if (!sameJson(last, next)) put(changed, key, next);
  }
  return changed;
}

/** The strings and numbers that `next` replaces, under the storage's `topKey`. */
function replacedValues(last: unknown, next: unknown, topKey: string, key = topKey): Rotation[] {
  if (isAlike(last, next)) {
    return Object.entries(next as JsonObject).flatMap(([name, value]) =>
      replacedValues(own(last, name), value, topKey, Array.isArray(last) ? key : name),
    );
  }
  const isValue = (value: unknown): value is string | number =>
    typeof value === "number" || (typeof value === "string" && value.trim() !== "");
  if (last === next || !isValue(last) || !isValue(next)) return [];
  return [{ key, topKey, last: typeof last === "string" ? last.trim() : last, next }];
}

/**
 * What `changed` replaces in a storage. One string may serve as two tokens, and is not spent while it still serves
 * as the other: as the refresh token, as the access token or, with no refresh token, under any key.
 */
function rotationsOf(before: Mutable, changed: JsonObject): Rotation[] {
  const rotations = Object.keys(changed).flatMap((key) =>
    replacedValues(own(before.storage, key), changed[key], key),
  );
  const replaced = new Set<unknown>(rotations.map(({ last }) => last));
  // What the metadata repeats is a copy. Go's host merges those into the storage.
  const isOwn = (key: string) => !Object.hasOwn(before.metadata, key) || isRefreshToken(key);
  /** The kinds of key under which each replaced value is still found. */
  const remaining = new Map<unknown, Set<KeyKind | undefined>>();
  eachLeaf(filterKeys({ ...before.storage, ...changed }, isOwn), (leaf, key) => {
    if (replaced.has(leaf)) remaining.set(leaf, (remaining.get(leaf) ?? new Set()).add(kindOf(key)));
  });
  if (remaining.size === 0) return rotations;

  const hadRefreshToken = refreshTokenOf(before.storage) !== undefined;
  return rotations.map((rotation) => {
    const kinds = remaining.get(rotation.last);
    const otherRole = isRefreshToken(rotation.key) ? "accessToken" : "refreshToken";
    const isStillUsed = kinds && (kinds.has(otherRole) || !hadRefreshToken);
    return isStillUsed ? { ...rotation, isStillUsed } : rotation;
  });
}

const NOT_STORAGE = /^(?:storage|metadata|expiresAt|nextRefreshAfter|id|provider|fileName|label|account)$/;

/** A result in its right shape. A plugin in plain JavaScript may wrap it, or put a token beside the storage. */
function unwrapped(value: unknown, before: JsonObject, at: Cursor): Record<string, unknown> {
  let result = optional(object, value, at) ?? {};
  if (isObject(result.auth)) {
    report(at, "auth", "misplaced", "is not part of a refresh's result; what it holds was used", "warning");
    result = { ...result.auth, ...result };
  }
  let { storage } = result;
  for (const [key, text] of Object.entries(result)) {
    if (typeof text !== "string" || !Object.hasOwn(before, key) || NOT_STORAGE.test(key)) continue;
    report(at, key, "misplaced", "belongs under storage, and was stored there", "warning");
    storage = { [key]: text, ...Object(storage) };
  }
  return { ...result, storage };
}

/** Works out what a refresh's result, or an `authUpdate`, changes in the credential that it was given. */
export function readUpdate(before: Mutable, value: unknown): Update {
  const at = newCursor();
  const result = unwrapped(value, before.storage, at);
  const storage = changedKeys(before.storage, result.storage, inside(at, "storage"));
  const metadata = changedKeys(before.metadata, result.metadata, inside(at, "metadata"));
  // Plugins written for Go's host, where metadata wins, may return a new token only there.
  for (const key in metadata) {
    const last = own(before.storage, key);
    const isMirror = last !== undefined && sameJson(last, own(before.metadata, key));
    if (isMirror && !Object.hasOwn(storage, key)) put(storage, key, metadata[key]);
  }

  const time = (name: string) => {
    if (!isGiven(result[name])) return undefined;
    return timeOf(result[name]) ?? report(at, name, "invalid-type", "is not a valid Date");
  };
  return {
    storage,
    metadata,
    rotations: rotationsOf(before, storage),
    expiresAt: time("expiresAt"),
    nextRefreshAfter: time("nextRefreshAfter"),
    issues: at.issues,
  };
}

export const changesAnything = ({ storage, metadata }: Update): boolean =>
  Object.keys({ ...storage, ...metadata }).length > 0;
