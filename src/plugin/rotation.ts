import type { JsonObject } from "../core/json.js";
import { cloneJson, isAlike, own, put } from "../core/json-values.js";
import { isSecretName, isTokenLike } from "../redaction/secrets.js";

/** A string that a refresh replaced, and the key that held it. */
export interface Rotation {
  readonly key: string;
  readonly last: string;
  readonly next: string;
}

export const isRefreshToken = (key: string): boolean => /refresh.?token$|^refresh$/i.test(key);
export const isAccessToken = (key: string): boolean => /access.?token$|^access$/i.test(key);

/** The non-blank strings, at any depth, whose key passes `isWanted`. */
export function tokensIn(value: unknown, isWanted: (key: string) => boolean, found: string[] = []): string[] {
  if (typeof value !== "object" || value === null) return found;
  for (const key in value) {
    const inner = (value as JsonObject)[key];
    if (typeof inner !== "string") tokensIn(inner, isWanted, found);
    else if (inner && isWanted(key)) found.push(inner);
  }
  return found;
}

/** `next`, with any refresh token that it would blank, at any depth, put back. Notes the tokens that it replaces. */
export function succeed(key: string, last: unknown, next: unknown, rotations: Rotation[]): unknown {
  if (isAlike(last, next)) {
    const draft = next as Record<string, unknown>;
    for (const inner in last) {
      const value = succeed(inner, last[inner], own(draft, inner), rotations);
      if (value !== undefined) put(draft, inner, value);
    }
  } else if (typeof last === "string" && last !== "" && last !== next) {
    if (!next && isRefreshToken(key)) return last;
    if (typeof next === "string") rotations.push({ key, last, next });
  }
  return next;
}

/** The spent tokens, by their last characters: hashing a whole token would take longer than the merge. */
export type Successors = ReadonlyMap<string, readonly Rotation[]>;

const tailOf = (token: string) => token.slice(-12);

export const isOfToken = ({ key, last }: Rotation): boolean => isSecretName(key) || isTokenLike(last);

/** Text that merely equals a replaced value is a copy of it only if one of the two is plainly a token. */
function isCopyOf(rotation: Rotation, key: string): boolean {
  return (
    isSecretName(key) ||
    (rotation.last.length > 2 && isOfToken(rotation) && !/^(?:id|label|prefix|type)$/i.test(key))
  );
}

/** What replaces `token` where it stands under `key`. */
function successorOf(successors: Successors, token: string, key: string): string | undefined {
  const matches = successors
    .get(tailOf(token))
    ?.filter((rotation) => rotation.last === token && isCopyOf(rotation, key));
  return (matches?.find((rotation) => isRefreshToken(rotation.key) === isRefreshToken(key)) ?? matches?.[0])
    ?.next;
}

/** One string may serve as both tokens, and is not spent while it still does as either. */
export function successorsOf(rotations: readonly Rotation[], storage: JsonObject): Successors {
  const successors = new Map<string, Rotation[]>();
  if (rotations.length === 0) return successors;
  const [refresh, access] = [tokensIn(storage, isRefreshToken), tokensIn(storage, isAccessToken)];
  for (const rotation of rotations) {
    const { key, last } = rotation;
    if ((!isRefreshToken(key) && refresh.includes(last)) || (!isAccessToken(key) && access.includes(last)))
      continue;
    if (!successors.get(tailOf(last))?.push(rotation)) successors.set(tailOf(last), [rotation]);
  }
  return successors;
}

/** A copy of `value` in which each spent token, alone or after a scheme such as `Bearer`, is its successor. */
export function followRotation<T>(value: T, successors: Successors, key?: string): T {
  const follow = (text: string, name: string) => {
    const scheme = /^(?:Bearer|Basic|Token|Key) /i.exec(text)?.[0] ?? "";
    const next = successorOf(successors, text.slice(scheme.length), name);
    return next === undefined ? text : scheme + next;
  };
  return cloneJson(value, follow, key);
}
