import { checksum, fromBase64 } from "../../core/bytes.js";
import { type Cursor, isObject, newCursor, report } from "../../core/checks.js";
import type { JsonObject } from "../../core/json.js";
import { parseShallowJson } from "../../core/json-text.js";
import { eachLeaf, filterKeys } from "../../core/json-values.js";
import { isHostKey } from "./host-keys.js";
import { isOfKind, isTimeKey, isTokenKey, type KeyKind, kindOf } from "./keys.js";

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
  stringsIn(storage, kind ? isOfKind(kind) : isTokenKey);

/** Whether a storage's key is a well-known time, or has a well-known token at any depth. */
export const isTokenOrTime = (key: string, value: unknown): boolean =>
  isTimeKey(key) || tokensIn({ [key]: value }).length > 0;

/** Whether a key is the plugin's, and not the host's or one of the operator's well-known ones. */
export const isPluginKey = (key: string): boolean =>
  !isHostKey(key) && key !== "label" && kindOf(key) !== "setting";

/** Whether a key is the plugin's, and holds no time. */
export const isLastingKey = (key: string): boolean => isPluginKey(key) && !isTimeKey(key);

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

/** With a refresh token and another under well-known keys, no other text is a token. Otherwise any may be. */
function areTokensNamed(storage: unknown): boolean {
  const refreshTokens = tokensIn(storage, "refreshToken").length;
  return refreshTokens > 0 && tokensIn(storage).length > refreshTokens;
}

/** Whether `next` has lost or replaced a token of `last`, or has gained a refresh token. An added note is no change. */
export function hasNewTokens(last: unknown, next: unknown): boolean {
  if (tokensIn(next, "refreshToken").length > tokensIn(last, "refreshToken").length) return true;
  const isNamed = areTokensNamed(last);
  const tokensOf = (storage: unknown) => (isNamed ? tokensIn(storage) : stringsIn(storage, isPluginKey));
  const remaining = new Set(tokensOf(next));
  return tokensOf(last).some((token) => !remaining.has(token));
}

/** The text of a storage that a request may carry as its token, or that may be its grant. */
export function possibleTokensIn(storage: unknown): string[] {
  if (areTokensNamed(storage)) return tokensIn(storage);
  return stringsIn(storage, isLastingKey);
}

/** The claims of a token that is a JWT, or else none. No signature is checked. */
export function claimsIn(token: unknown): JsonObject {
  const payload = String(token).split(".", 3)[1]?.replaceAll("-", "+").replaceAll("_", "/");
  if (!payload) return {};
  const json = fromBase64(payload.padEnd(Math.ceil(payload.length / 4) * 4, "="));
  const claims = typeof json === "string" && json[0] === "{" && parseShallowJson(json, 65_536, newCursor());
  return isObject(claims) ? (claims as JsonObject) : {};
}

/** Reports a key or token that was copied from a page that masks it, or that no HTTP header could carry. */
export function checkUnmasked(storage: unknown, at: Cursor): void {
  eachLeaf(storage, (leaf, key) => {
    if (typeof leaf !== "string" || !isPluginKey(key)) return;
    // Under any name, a run of bullets is a mask.
    const mask = isTokenKey(key) ? /[^ -~]|\*{3}|\.{3}/ : /[•●]{3}/;
    if (!mask.test(leaf.trim())) return;
    const cause = "looks masked, or has a character that no header can carry; paste the whole value";
    report(at, key, "masked", cause);
  });
}

// CLIProxyAPI needs to see tokens that some credentials lack, and saves what it sees in their files. Go counts
// U+FEFF as text and JavaScript trims it away, so these stand-ins are tokens only to Go.

const MARK = "\ufeff";

export const REFRESH_TOKEN_STAND_IN = MARK;

/** A stand-in that changes whenever `token` does. It is a checksum, written in spaces and marks. */
export function standInFor(token: string): string {
  const bits = checksum(token).toString(2);
  return MARK + bits.replaceAll("0", " ").replaceAll("1", MARK) + MARK;
}

const isStandIn = (value: unknown) => typeof value === "string" && value[0] === MARK && value.trim() === "";

/** A file or a storage as a plugin is shown it. */
export const withoutStandIns = (json: JsonObject): JsonObject =>
  filterKeys(json, (_, value) => !isStandIn(value));
