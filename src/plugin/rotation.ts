import { isObject } from "../core/checks.js";
import type { JsonObject } from "../core/json.js";
import { cloneJson, own, put } from "../core/json-values.js";
import { isSecretName, isTokenLike } from "../core/secrets.js";

/** A token that a refresh replaced, and the key that held it. */
export interface Rotation {
  readonly key: string;
  readonly last: string;
  readonly next: string;
}

export const isRefreshToken = (key: string): boolean => /^refresh(?:.?token)?$/i.test(key);
const isAccessToken = (key: string) => /^access(?:.?token)?$/i.test(key);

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
  if (isObject(last) && isObject(next)) {
    for (const inner in last) {
      const value = succeed(inner, last[inner], own(next, inner), rotations);
      if (value !== undefined) put(next, inner, value);
    }
  } else if (typeof last === "string" && last !== "" && last !== next) {
    if (!next && isRefreshToken(key)) return last;
    if (typeof next === "string" && (isTokenLike(last) || isSecretName(key)))
      rotations.push({ key, last, next });
  }
  return next;
}

/** The spent tokens, by their last characters: hashing a whole token would take longer than the merge. */
export type Successors = ReadonlyMap<string, readonly Rotation[]>;

const tailOf = (token: string) => token.slice(-12);

export const successorOf = (successors: Successors, token: string): string | undefined =>
  successors.get(tailOf(token))?.find(({ last }) => last === token)?.next;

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
export function followRotation<T>(value: T, successors: Successors): T {
  return cloneJson(value, (text) => {
    const start = text.indexOf(" ") + 1;
    const afterScheme = start > 0 ? successorOf(successors, text.slice(start)) : undefined;
    return afterScheme === undefined
      ? (successorOf(successors, text) ?? text)
      : text.slice(0, start) + afterScheme;
  });
}
