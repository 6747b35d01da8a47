import { eachString, isSecretName, isTokenLike, REDACTED } from "./secrets.js";

/** Where one call's secrets are. The lists only grow, and cost nothing until something is scrubbed. */
export interface Secrets {
  /** Values in which every string is secret. */
  readonly all: unknown[];
  /** Values in which the strings under a secret's name are, and the passwords of URLs. */
  readonly named: unknown[];
  /** JSON, form or YAML text, whole or cut off, in which named and token-like values are. */
  readonly texts: string[];
}

/** Shorter text would match by chance. */
const MIN_LENGTH = 4;
/** This much of a secret in a row is removed, so that quoting a part of it does not get past. */
const PIECE = 12;

const PAIR = /([\w.-]{1,48})\\?["']?\s{0,4}[:=]\s{0,4}\\?["']?(?:Bearer |Basic )?([^\s"'&,;?{}[\]]+)/gi;
const URL_PARTS = /^[a-z][a-z\d+.-]*:\/\/(?:([^?#]*)@)?[^/?#]*(.*)$/is;
/** Error codes and other plain words. */
const WORDS = /^[A-Za-z][a-z]*(?:_[a-z]+)*\.?$|^\d{1,4}$/;

function decoded(text: string): string {
  try {
    return decodeURIComponent(text.replaceAll("\\", ""));
  } catch {
    return text;
  }
}

function piecesOf(secrets: Secrets): Set<string> {
  const pieces = new Set<string>();
  const add = (secret: string) => {
    if (secret.length < MIN_LENGTH) return;
    const escaped = /^[\w.-]*$/.test(secret)
      ? []
      : [JSON.stringify(secret).slice(1, -1), encodeURIComponent(secret.toWellFormed()), decoded(secret)];
    for (const form of new Set([secret, ...escaped])) {
      if (form.length < MIN_LENGTH) continue;
      for (let at = Math.max(0, form.length - PIECE); at >= 0; at--) pieces.add(form.slice(at, at + PIECE));
    }
  };
  const addValue = (text: string, isSecret: boolean) => {
    const url = URL_PARTS.exec(text);
    if (!url) return isSecret && add(text.replace(/^(?:Bearer|Basic) /i, ""));
    const [, userInfo = "", rest = ""] = url;
    add(userInfo.slice(userInfo.indexOf(":") + 1));
    addPairs(rest, false);
    if (isSecret && rest.length >= PIECE) add(rest);
  };
  const addPairs = (text: string, orTokenLike: boolean) => {
    for (const [, name = "", value = ""] of text.matchAll(PAIR)) {
      const isDescription = /(?:code|type|error)$/i.test(name) && WORDS.test(value);
      if (
        !isDescription &&
        (isSecretName(name) || (orTokenLike && !value.startsWith("//") && isTokenLike(value)))
      )
        add(value);
    }
  };
  for (const value of secrets.all) eachString(value, (text) => addValue(text, true));
  for (const value of secrets.named) eachString(value, addValue);
  for (const text of secrets.texts) addPairs(text, true);
  return pieces;
}

/** What looks like a secret even though the call never held it. */
function scrubByForm(text: string): string {
  return text
    .replace(/Unexpected token .{1,80}? is not valid JSON/gs, "invalid JSON")
    .replace(/(:\/\/)[^\s/@]+@/g, `$1${REDACTED}@`)
    .replace(/\b(Bearer|Basic) ([\w.~+/=-]{8,})/g, (all, scheme, value) =>
      WORDS.test(value) ? all : `${scheme} ${REDACTED}`,
    )
    .replace(PAIR, (pair, name, value) => {
      const lead = pair.slice(0, -value.length);
      // In prose, a word after "token: " is more often the rest of the sentence.
      const isValue = lead.endsWith(": ")
        ? /^(?=.*\d).{7,}[^:]$|^[\w+/=-]{20,}$/.test(value)
        : value.length >= MIN_LENGTH && !WORDS.test(value);
      return isValue && isSecretName(name) ? lead + REDACTED : pair;
    });
}

/** Makes a function that replaces the secrets in a text. Its time is linear in both. */
export function scrubber(secrets: Secrets): (text: string) => string {
  let known = -1;
  let pieces: Set<string>;
  let lengths: number[];
  return (text) => {
    const size = secrets.all.length + secrets.named.length + secrets.texts.length;
    if (known !== size) {
      known = size;
      pieces = piecesOf(secrets);
      lengths = [...new Set(Array.from(pieces, (piece) => piece.length))].sort((a, b) => b - a);
    }
    let result = "";
    let copied = 0;
    for (let at = 0; at < text.length; at++) {
      const length = lengths.find((candidate) => pieces.has(text.slice(at, at + candidate)));
      if (length === undefined) continue;
      if (at > copied || result === "") result += text.slice(copied, at) + REDACTED;
      copied = Math.max(copied, at + length);
    }
    return scrubByForm(result + text.slice(copied));
  };
}

const MAX_LINE = 2000;

/** Scrubs a message, shortens it, and escapes control characters so that it stays one log line. */
export function scrubLine(text: string, scrub: (text: string) => string): string {
  return scrub(text.slice(0, 4 * MAX_LINE))
    .slice(0, MAX_LINE)
    .replace(
      /[\p{Cc}\u2028\u2029]/gu,
      (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
    );
}

/** A JSON copy of any value, with its text scrubbed, and whatever has a secret's name replaced. */
export function scrubValue(value: unknown, scrub: (text: string) => string): unknown {
  let budget = 10_000;
  const walk = (item: unknown, depth: number): unknown => {
    if (typeof item === "string") return scrub(item);
    if (typeof item === "bigint" || item instanceof URL || item instanceof Error) return scrub(String(item));
    if (typeof item !== "object" || item === null)
      return typeof item === "function" || typeof item === "symbol" ? undefined : item;
    if (item instanceof Date) return item.toJSON();
    if (depth > 8 || budget-- < 0 || ArrayBuffer.isView(item)) return "[omitted]";
    if (Array.isArray(item)) return item.map((inner) => walk(inner, depth + 1));
    const entries = Object.entries(item).map(([key, inner]) => {
      const isSecret =
        isSecretName(key) &&
        (typeof inner === "object" || (typeof inner === "string" && !(key === "code" && WORDS.test(inner))));
      return [scrub(key), isSecret && inner !== null ? REDACTED : walk(inner, depth + 1)];
    });
    return Object.fromEntries(entries);
  };
  return walk(value, 0);
}
