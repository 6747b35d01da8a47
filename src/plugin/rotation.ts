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

/** Each spent token's successor. One string may serve as both tokens, and is not spent while it still does as either. */
export function successorsOf(rotations: readonly Rotation[], storage: JsonObject): Map<string, string> {
  const successors = new Map<string, string>();
  if (rotations.length === 0) return successors;
  const roles = [isRefreshToken, isAccessToken].map((is) => ({ is, held: tokensIn(storage, is) }));
  for (const { key, last, next } of rotations) {
    if (!roles.some(({ is, held }) => held.includes(last) && !is(key))) successors.set(last, next);
  }
  return successors;
}

/** A copy of `value` in which each spent token, alone or after a scheme such as `Bearer`, is its successor. */
export function followRotation<T>(value: T, successors: ReadonlyMap<string, string>): T {
  return cloneJson(value, (text) => {
    const start = text.indexOf(" ") + 1;
    const next = successors.get(text) ?? (start > 0 ? successors.get(text.slice(start)) : undefined);
    return next === undefined ? text : successors.has(text) ? next : text.slice(0, start) + next;
  });
}
