import { eachString, isSecretName, REDACTED } from "./secrets.js";

/** Where one call's secrets are. The lists only grow, and cost nothing until something is scrubbed. */
export interface Secrets {
  /** Values in which every string is secret, or functions that give them. */
  readonly all: unknown[];
  /** Values in which the strings under a secret's name are, and the passwords of URLs. */
  readonly named: unknown[];
  /** Text in any format, whole or cut off, in which named values and whatever looks like a token are. */
  readonly texts: string[];
}

/** Shorter text would match by chance. */
const MIN_LENGTH = 4;
/** This much of a secret in a row is removed, so that quoting a part of it does not get past. */
const PIECE = 12;
/** A longer secret is indexed in steps, which finds any 23 characters in a row in a twelfth of the time. */
const LONG = 16_384;

const PAIR = /([\w.-]{1,48})\\?["']?\s{0,4}[:=]\s{0,4}\\?["']?(?:Bearer |Basic )?([^\s"'&,;?{}[\]]+)/gi;
const TOKEN_RUN = /[\w.~+/-]{16,}=*/g;
const URL_PARTS = /^(?:[a-z][a-z\d+.-]*:\/\/|(?=[^\s:@]+:[^\s@]+@))(?:([^?#]*)@)?[^/?#]*(.*)$/is;
const PLAIN_WORDS = /^[A-Za-z][a-z]*(?:_[a-z]+)*\.?$|^\d{1,4}$/;
const ERROR_NAME = /^(?:E[A-Z]{3,14}|[A-Z]+(?:_[A-Z]+)+|(?:[A-Z][a-z]{2,})+)$/;

/** Whether text is spelled as an error code is. Those are what a reader of the log needs most. */
const isErrorCode = (text: string) => text.length <= 48 && (PLAIN_WORDS.test(text) || ERROR_NAME.test(text));

/** Whether a named value is a secret. `code` is both an OAuth secret and the usual name of an error. */
const isSecretPair = (name: string, value: string) =>
  isSecretName(name) && !(/code$/i.test(name) && isErrorCode(value));

/** Hides a proxy's user name and password, however they are spelled. */
export const redactProxy = (url: string): string =>
  url.replace(/^([a-z\d+.-]+:\/\/)?.*@/is, `$1${REDACTED}@`).replace(/[?#].*/s, "");

function decoded(text: string): string {
  try {
    return decodeURIComponent(text.replaceAll("\\", ""));
  } catch {
    return text;
  }
}

/** An index of pieces of secrets, which `update` extends with those that are new. */
function pieceIndex(secrets: Secrets) {
  const pieces = new Set<string>();
  const lengths: number[] = [];
  const read = { all: 0, named: 0, texts: 0 };

  function add(secret: string): void {
    if (secret.length < MIN_LENGTH) return;
    const isPlain = /^[\w.-]*$/.test(secret);
    const escaped = isPlain
      ? []
      : [JSON.stringify(secret).slice(1, -1), encodeURIComponent(secret.toWellFormed()), decoded(secret)];
    for (const form of new Set([secret, ...escaped])) {
      const length = Math.min(form.length, PIECE);
      if (length < MIN_LENGTH) continue;
      if (!lengths.includes(length))
        lengths.splice(lengths.filter((other) => other > length).length, 0, length);
      for (let at = 0; at + length < form.length; at += form.length > LONG ? PIECE : 1)
        pieces.add(form.slice(at, at + length));
      pieces.add(form.slice(-length));
    }
  }
  function addPairs(text: string): void {
    for (const [, name = "", value = ""] of text.matchAll(PAIR)) if (isSecretPair(name, value)) add(value);
  }
  function addValue(text: string, isSecret: boolean): void {
    const [isUrl, userInfo = "", rest = ""] = URL_PARTS.exec(text) ?? [];
    add(userInfo.slice(userInfo.indexOf(":") + 1));
    addPairs(rest);
    if (!isSecret) return;
    if (!isUrl || !text.includes("://")) add(text.replace(/^(?:Bearer|Basic) /i, ""));
    else if (rest.length >= PIECE) add(rest);
  }
  function update(): void {
    while (read.all < secrets.all.length) {
      const value = secrets.all[read.all++];
      eachString(typeof value === "function" ? value() : value, (text) => addValue(text, true));
    }
    while (read.named < secrets.named.length) eachString(secrets.named[read.named++], addValue);
    while (read.texts < secrets.texts.length) {
      const text = secrets.texts[read.texts++] as string;
      addPairs(text);
      for (const [run] of text.matchAll(TOKEN_RUN)) if (!run.startsWith("//") && !isErrorCode(run)) add(run);
    }
  }
  return { pieces, lengths, update };
}

/** What looks like a secret even though the call never held it. */
function scrubByForm(text: string): string {
  return text
    .replace(/Unexpected token .{1,80}? is not valid JSON/gs, "invalid JSON")
    .replace(/(:\/\/)[^\s/@]+@/g, `$1${REDACTED}@`)
    .replace(/\b(Bearer|Basic) ([\w.~+/=-]{8,})/g, (all, scheme, value) =>
      PLAIN_WORDS.test(value) ? all : `${scheme} ${REDACTED}`,
    )
    .replace(PAIR, (pair, name, value) => {
      const lead = pair.slice(0, -value.length);
      // In prose, a word after "token: " is more often the rest of the sentence.
      const isValue = lead.endsWith(": ")
        ? /^(?=.*\d).{7,}[^:]$|^[\w+/=-]{20,}$/.test(value)
        : value.length >= MIN_LENGTH;
      return isValue && !PLAIN_WORDS.test(value) && isSecretPair(name, value) ? lead + REDACTED : pair;
    });
}

/** Makes a function that replaces the secrets in a text. Its time is linear in both. */
export function scrubber(secrets: Secrets): (text: string) => string {
  const { pieces, lengths, update } = pieceIndex(secrets);
  return (text) => {
    update();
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

export const MAX_LINE = 2000;

/** Scrubs a message, shortens it, and escapes control characters so that it stays one log line. */
export function scrubLine(text: string, scrub: (text: string) => string): string {
  return scrub(text.slice(0, 4 * MAX_LINE))
    .slice(0, MAX_LINE)
    .replace(
      /[\p{Cc}\u2028\u2029]/gu,
      (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
    );
}

function isSecretField(name: string, value: unknown): boolean {
  if (typeof value === "number")
    return isSecretName(name) && !/tokens$/i.test(name) && Math.abs(value) >= 1000;
  return typeof value === "string"
    ? isSecretPair(name, value)
    : typeof value === "object" && value !== null && isSecretName(name);
}

/** A JSON copy of any value, with its text scrubbed, and whatever has a secret's name replaced. */
export function scrubValue(value: unknown, scrub: (text: string) => string): unknown {
  let budget = 10_000;
  const walk = (item: unknown, depth: number): unknown => {
    if (typeof item === "string") return scrub(item);
    if (typeof item === "bigint" || item instanceof URL || item instanceof Error) return scrub(String(item));
    if (typeof item === "function" || typeof item === "symbol") return undefined;
    if (typeof item !== "object" || item === null) return item;
    if (item instanceof Date) return item.toJSON();
    if (depth > 8 || budget-- < 0 || ArrayBuffer.isView(item)) return "[omitted]";
    if (Array.isArray(item)) return item.map((inner) => walk(inner, depth + 1));
    const entries = Object.entries(item).map(([key, inner]) => [
      scrub(key),
      isSecretField(key, inner) ? REDACTED : walk(inner, depth + 1),
    ]);
    return Object.fromEntries(entries);
  };
  return walk(value, 0);
}
