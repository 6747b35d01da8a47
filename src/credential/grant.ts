import { checksum } from "../core/bytes.js";
import { type Cursor, report } from "../core/checks.js";
import { eachLeaf } from "../core/json-values.js";
import { isHostKey } from "./host-keys.js";
import { isTokenKind, type KeyKind, kindOf } from "./keys.js";

// A grant is what a login earns and a refresh spends. Usually it is a refresh token.

/** The non-blank strings, at any depth, whose key passes `isWanted`. */
export function stringsIn(storage: unknown, isWanted: (key: string) => boolean): string[] {
  const found: string[] = [];
  eachLeaf(storage, (leaf, key) => {
    const text = typeof leaf === "string" && isWanted(key) && leaf.trim();
    if (text) found.push(text);
  });
  return found;
}

/** The tokens under well-known keys: those of one kind, or else all. */
export const tokensIn = (storage: unknown, kind?: KeyKind): string[] =>
  stringsIn(storage, (key) => (kind ? kindOf(key) === kind : isTokenKind(kindOf(key))));

const pluginStrings = (storage: unknown) =>
  stringsIn(storage, (key) => !isHostKey(key) && kindOf(key) !== "setting");

/** A short name for a long random text. It is part of the file format, and too short to give the text away. */
export const digestOf = (text: string): string =>
  [text, `\0${text}`].map((seeded) => checksum(seeded).toString(16).padStart(8, "0")).join("");

export const refreshTokenDigests = (storage: unknown): string[] =>
  tokensIn(storage, "refreshToken").map(digestOf);

/** Whether a storage holds a refresh token, or text under a key of the plugin's own that may serve as one. */
export function mayHoldGrant(storage: unknown): boolean {
  const kinds = [undefined, "refreshToken", "token"];
  return stringsIn(storage, (key) => !isHostKey(key) && kinds.includes(kindOf(key))).length > 0;
}

/** Names a storage's grant: by its refresh tokens or, if the grant may be under another key, by all its text. */
export function grantDigests(storage: unknown): string[] {
  const digests = refreshTokenDigests(storage);
  if (digests.length > 0 || !mayHoldGrant(storage)) return digests;
  return [digestOf(pluginStrings(storage).sort().join("\0"))];
}

/**
 * Whether `next` has other tokens than `last`. An operator's notes do not count. Where the tokens are not
 * all under well-known keys, any changed text may be one, but an added key still does not count.
 */
export function hasNewTokens(last: unknown, next: unknown): boolean {
  const refreshTokens = tokensIn(last, "refreshToken");
  if (tokensIn(next, "refreshToken").length > refreshTokens.length) return true;
  const known = tokensIn(last);
  const areAllKnown = refreshTokens.length > 0 && known.length > refreshTokens.length;
  const remaining = new Set(areAllKnown ? tokensIn(next) : pluginStrings(next));
  return (areAllKnown ? known : pluginStrings(last)).some((token) => !remaining.has(token));
}

/** Reports a key or token that was copied from a page that masks it, or that no HTTP header could carry. */
export function checkUnmasked(storage: unknown, at: Cursor): void {
  eachLeaf(storage, (leaf, key) => {
    const kind = kindOf(key);
    if (typeof leaf !== "string" || !isTokenKind(kind) || !/[^ -~]|\*{3}|\.{3}/.test(leaf.trim())) return;
    report(
      at,
      key,
      "masked",
      "looks masked, or has a character that no header can carry; paste the whole value",
    );
  });
}
