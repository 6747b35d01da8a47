import { type JsonLeaf, mapLeaves } from "../core/json-values.js";
import { readTime, spelledLike } from "../core/time.js";
import { isHostKey } from "./host-keys.js";
import { isTokenKind, type KeyKind, kindOf } from "./keys.js";

/** A value that was replaced, and the kind of key that held it. */
export interface Rotation {
  readonly kind: KeyKind | undefined;
  readonly last: string | number;
  readonly next: string | number;
}

/** Gives what should stand in place of a leaf: its successor if it is a copy of a replaced value, or else itself. */
export type Follow = (leaf: JsonLeaf, key: string) => JsonLeaf;

/** How well a replaced text fits a place that holds the same text. 0 means that the two are equal by chance. */
function fitOf({ kind }: Rotation, place: KeyKind | undefined, hasScheme: boolean): number {
  if (!isTokenKind(place)) {
    // One string may serve as both tokens. A copy with no name is then more likely the access token.
    if (kind === "refreshToken") return 1;
    return isTokenKind(kind) || hasScheme ? 2 : 0;
  }
  if (kind === undefined) return 1;
  return isTokenKind(kind) && (kind === "refreshToken") === (place === "refreshToken") ? 2 : 0;
}

/**
 * Only copies of a token, and of a token's times, follow it. Text is a token if its own key or the copy's
 * is a well-known one, or if the copy follows a scheme such as `Bearer`.
 */
export function followerOf(rotations: readonly Rotation[]): Follow {
  const byText = new Map<string | number, Rotation[]>();
  const times = new Map<string, number | undefined>();
  for (const rotation of rotations) {
    const { kind, last, next } = rotation;
    if (kind === "expiry" || kind === "issued") times.set(`${kind} ${readTime(last)}`, readTime(next));
    else if (!byText.get(last)?.push(rotation)) byText.set(last, [rotation]);
  }

  return (leaf, key) => {
    const place = kindOf(key);
    if (place === "expiry" || place === "issued") {
      const last = readTime(leaf);
      const next = last === undefined || Number.isNaN(last) ? undefined : times.get(`${place} ${last}`);
      return next ? spelledLike(leaf, next) : leaf;
    }
    if (typeof leaf !== "string" || isHostKey(key)) return leaf;
    const scheme = /^(?:Bearer|Basic|Token|Key) /i.exec(leaf)?.[0] ?? "";
    const candidates = byText.get(leaf.slice(scheme.length).trim()) ?? [];
    const withFit = (fit: number) =>
      candidates.find((rotation) => fitOf(rotation, place, scheme !== "") === fit);
    const best = withFit(2) ?? withFit(1);
    return best ? scheme + best.next : leaf;
  };
}

/** A copy of `value` in which no copy of a replaced token is left. */
export const followRotations = <T>(value: T, rotations: readonly Rotation[]): T =>
  rotations.length > 0 ? mapLeaves(value, followerOf(rotations)) : value;
