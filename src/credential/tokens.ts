import { checksum } from "../core/bytes.js";
import { type Cursor, report } from "../core/checks.js";
import { eachLeaf } from "../core/json-values.js";
import { isHostKey } from "./host-keys.js";
import { isAccountKind, isTimeKind, isTokenKind, type KeyKind, kindOf } from "./keys.js";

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

/** Every non-blank string in some JSON, for looking values up. */
export const textsIn = (json: unknown): ReadonlySet<unknown> => new Set(stringsIn(json, () => true));

/** The tokens under well-known keys: those of one kind, or else all. */
export const tokensIn = (storage: unknown, kind?: KeyKind): string[] =>
  stringsIn(storage, (key) => (kind ? kindOf(key) === kind : isTokenKind(kindOf(key))));

/** Whether a storage's key is a well-known time, or has a well-known token at any depth. */
export const isTokenOrTime = (key: string, value: unknown): boolean =>
  isTimeKind(kindOf(key)) || tokensIn({ [key]: value }).length > 0;

/** Whether a key is the plugin's, and not the host's or one of the operator's well-known ones. */
const isPluginKey = (key: string) => !isHostKey(key) && key !== "label" && kindOf(key) !== "setting";

/** A short name for a long random text. It is part of the file format, and too short to give the text away. */
export const digestOf = (text: string): string =>
  [text, `\0${text}`].map((seeded) => checksum(seeded).toString(16).padStart(8, "0")).join("");

/** A storage's refresh token. One that is nested more deeply is another service's, or an old one. */
export function refreshTokenOf(storage: unknown): string | undefined {
  let shallowest = Number.POSITIVE_INFINITY;
  let tokens: string[] = [];
  eachLeaf(storage, (leaf, key, depth) => {
    const token =
      depth <= shallowest && typeof leaf === "string" && kindOf(key) === "refreshToken" && leaf.trim();
    if (!token) return;
    if (depth < shallowest) tokens = [];
    tokens.push(token);
    shallowest = depth;
  });
  return tokens.length > 1 ? [...new Set(tokens)].sort().join("\0") : tokens[0];
}

/**
 * A digest that names a storage's grant. That is its refresh token. If it has none, the grant may be under a key
 * of the plugin's own, so all its text but the times stands for it, with any numbers that name its account.
 * A plain access token or API key has no grant.
 */
export function grantOf(storage: unknown): string | undefined {
  const refreshToken = refreshTokenOf(storage);
  if (refreshToken) return digestOf(refreshToken);
  const unnamed = stringsIn(storage, (key) => isPluginKey(key) && (kindOf(key) ?? "token") === "token");
  if (unnamed.length === 0) return undefined;
  const values = stringsIn(storage, (key) => isPluginKey(key) && !isTimeKind(kindOf(key)));
  eachLeaf(storage, (leaf, key) => {
    if (typeof leaf === "number" && (/id$/i.test(key) || isAccountKind(kindOf(key))))
      values.push(String(leaf));
  });
  return digestOf(values.sort().join("\0"));
}

/** Whether `next` has lost or replaced a token of `last`, or has gained a refresh token. An added note is no change. */
export function hasNewTokens(last: unknown, next: unknown): boolean {
  const refreshTokens = tokensIn(last, "refreshToken");
  if (tokensIn(next, "refreshToken").length > refreshTokens.length) return true;
  // With a refresh token and another under well-known keys, no other text is a token. Otherwise any may be.
  const areAllKnown = refreshTokens.length > 0 && tokensIn(last).length > refreshTokens.length;
  const tokensOf = (storage: unknown) => (areAllKnown ? tokensIn(storage) : stringsIn(storage, isPluginKey));
  const remaining = new Set(tokensOf(next));
  return tokensOf(last).some((token) => !remaining.has(token));
}

/** Reports a key or token that was copied from a page that masks it, or that no HTTP header could carry. */
export function checkUnmasked(storage: unknown, at: Cursor): void {
  eachLeaf(storage, (leaf, key) => {
    if (typeof leaf !== "string" || !isPluginKey(key)) return;
    // Under any name, a run of bullets is a mask.
    const mask = isTokenKind(kindOf(key)) ? /[^ -~]|\*{3}|\.{3}/ : /[•●]{3}/;
    if (!mask.test(leaf.trim())) return;
    report(
      at,
      key,
      "masked",
      "looks masked, or has a character that no header can carry; paste the whole value",
    );
  });
}
