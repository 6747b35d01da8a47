import { isSecretName } from "./secrets.js";

/** Shorter text turns up in a manifest by chance. */
export const MIN_KEY_LENGTH = 6;

/** This is well past `poolConfig.sessions[0].cookies.id`. */
const MAX_FIELD_DEPTH = 8;

/** A plain word, a small number or one repeated character, such as `anonymous` or `0000000000`. */
const STAND_IN = /^(?:[A-Za-z][a-z]{0,11}|\d{1,7}|(.)\1*)$/;
/** A URL, a path or a host name, such as the value of `cookieDomain`. */
const LOCATION = /^(?:https?:\/\/|\/[a-z/_-]*$|[a-z\d.-]*\.[a-z]+$)/;
/** A parameter's name and value, or the password before a host. */
const URL_SECRET = /[?&#;/]([\w.-]+)=([^?&#;]+)|\/\/[^/:@]*:([^/@]+)@/g;
const WORD_BREAK = /[\s;,=]+/;

/** Whether a credential is really private, and not a stand-in or a place that public text may repeat. */
const isKey = (word: string): boolean =>
  word.length >= MIN_KEY_LENGTH && !STAND_IN.test(word) && !LOCATION.test(word);

/** Whether text holds a long run of both letters and digits, as generated keys do. */
const looksRandom = (text: string): boolean =>
  text.match(/[A-Za-z\d]{16,}/g)?.some((run) => /\d/.test(run) && /\D/.test(run)) ?? false;

/** Splitting a value finds the key in `Bearer <key>`, and each key in a list of cookies. */
export const wordsOf = (value: string): string[] =>
  WORD_BREAK.test(value) ? value.split(WORD_BREAK) : [value];

/** A URL's password, and its parameters that have a secret's name and are not in `keep`. */
export function keysInUrl(url: string, keep: ReadonlySet<string>): string[] {
  const keys: string[] = [];
  if (!url.includes("=") && !url.includes("@")) return keys;
  for (const [, name = "", value = "", password] of url.matchAll(URL_SECRET)) {
    if (password !== undefined) keys.push(password);
    else if (isSecretName(name) && !keep.has(name)) keys.push(value);
  }
  return keys.filter(isKey);
}

/**
 * The keys in a private field: whatever has a secret's name, or looks like a generated key. Judging a
 * word is the slow part, so only the words that pass `isWanted` are judged.
 */
export function keysInField(name: string, value: unknown, isWanted: (word: string) => boolean): string[] {
  const keys: string[] = [];
  const names = [name];
  const seen = new Set<object>();
  function walk(item: unknown): void {
    if (typeof item === "string") {
      for (const word of wordsOf(item)) {
        if (word.length < MIN_KEY_LENGTH || !isWanted(word) || !isKey(word)) continue;
        if (names.some(isSecretName) || looksRandom(word)) keys.push(word);
      }
      return;
    }
    if (typeof item !== "object" || item === null || ArrayBuffer.isView(item)) return;
    if (seen.has(item) || names.length > MAX_FIELD_DEPTH) return;
    seen.add(item);
    // Headers and Map keep their entries out of sight of `for...in`.
    const fields = "get" in item && Symbol.iterator in item ? Object.fromEntries(item as Headers) : item;
    for (const inner in fields) {
      names.push(inner);
      walk((fields as Record<string, unknown>)[inner]);
      names.pop();
    }
  }
  walk(value);
  return keys;
}
