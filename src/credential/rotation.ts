import { mapLeaves } from "../core/json-values.js";
import { readTime, spelledLike } from "../core/time.js";
import { isHostKey } from "./host-keys.js";
import { isTokenKind, keyName, kindOf } from "./keys.js";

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
  const isToken = isTokenKind(kindOf(rotation.key)) || isTokenKind(kindOf(key));
  return isToken && (hasItsName || !rotation.isStillUsed);
}

const isRefreshToken = (key: string) => kindOf(key) === "refreshToken";

/** Times match as moments, however they are spelled. Other values match as they are. */
function identityOf(value: unknown, key: string): unknown {
  const kind = kindOf(key);
  return kind === "expiry" || kind === "issued" ? `\0${kind} ${readTime(value)}` : value;
}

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
    const identity = identityOf(rotation.last, rotation.key);
    if (!byValue.get(identity)?.push(rotation)) byValue.set(identity, [rotation]);
  }

  return mapLeaves(json, (leaf, key) => {
    const [scheme = ""] = (typeof leaf === "string" && /^(?:Bearer|Basic|Token|Key) /i.exec(leaf)) || [];
    const value = typeof leaf === "string" ? leaf.slice(scheme.length).trim() : leaf;
    const identity = identityOf(value, key);
    const equal = byValue.get(identity);
    if (!equal || isHostKey(key)) return leaf;

    const isTime = identity !== value;
    const copied = isTime ? equal : equal.filter((rotation) => isCopy(rotation, key, scheme !== ""));
    // One string may have served as both tokens. A copy then follows the one whose role it has.
    const rotation = copied.find((other) => isRefreshToken(other.key) === isRefreshToken(key)) ?? copied[0];
    const time = isTime && readTime(leaf) && readTime(rotation?.next);
    if (!rotation || (isTime && !time)) return leaf;
    onFollow?.(rotation);
    if (time) return spelledLike(leaf, time);
    return scheme ? scheme + rotation.next : rotation.next;
  });
}
