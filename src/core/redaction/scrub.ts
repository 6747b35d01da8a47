import { isSecretName, isSecretPair, PAIR, PLAIN_WORDS, REDACTED } from "./secrets.js";
import { listSecrets, type Secrets } from "./sources.js";

export const MAX_LINE = 2000;
/** A shorter secret would match by chance. */
const MIN_LENGTH = 4;
/** This much of a secret in a row counts as the secret, so that quoting a part of it hides that part too. */
const PIECE = 12;

/** One way to read a text. `offsets` gives each character's place in the text as it was written. */
interface Reading {
  readonly text: string;
  readonly offsets?: readonly number[];
}

const ESCAPE_OR_CHARACTER = /%[0-7][\da-f]|%[c-f][\da-f](?:%[89ab][\da-f])+|\\+u[\da-f]{4}|\\+[^\\]|./gis;

function unescaped(written: string): string {
  if (written.length === 1) return written;
  try {
    return written[0] === "%"
      ? decodeURIComponent(written)
      : JSON.parse(`"${written.replace(/^\\+/, "\\")}"`);
  } catch {
    return written;
  }
}

/** The text as it is, and with URL and JSON escapes undone, since a secret may be quoted in either form. */
function readingsOf(text: string): Reading[] {
  if (!/[%\\]/.test(text)) return [{ text }];
  let plain = "";
  const offsets: number[] = [];
  for (const { 0: written, index } of text.matchAll(ESCAPE_OR_CHARACTER)) {
    plain += unescaped(written);
    while (offsets.length < plain.length) offsets.push(index);
  }
  return [{ text }, { text: plain, offsets: [...offsets, text.length] }];
}

function piecesOf(texts: readonly string[], length: number): Set<string> {
  const pieces = new Set<string>();
  for (const text of texts) {
    for (let at = 0; at + length <= text.length; at++) pieces.add(text.slice(at, at + length));
  }
  return pieces;
}

/** The short secrets, and the pieces of long ones, that occur in `texts`. Each secret is read once. */
function sharedPieces(texts: readonly string[], secrets: Iterable<string>): Set<string> {
  const found = new Set<string>();
  const piecesByLength: Set<string>[] = [];
  for (const secret of secrets) {
    const length = Math.min(secret.length, PIECE);
    if (length < MIN_LENGTH) continue;
    piecesByLength[length] ??= piecesOf(texts, length);
    const wanted = piecesByLength[length];
    for (let at = 0; at + length <= secret.length; at++) {
      const piece = secret.slice(at, at + length);
      if (wanted.has(piece)) found.add(piece);
    }
  }
  return found;
}

/** Replaces each run of text that the `pieces` cover. */
function hidePieces(text: string, pieces: ReadonlySet<string>, lengths: readonly number[]): string {
  if (pieces.size === 0) return text;
  const isHidden = new Uint8Array(text.length);
  for (const { text: read, offsets } of readingsOf(text)) {
    for (let at = 0; at < read.length; at++) {
      const length = lengths.find((candidate) => pieces.has(read.slice(at, at + candidate)));
      if (length) isHidden.fill(1, offsets?.[at] ?? at, offsets ? offsets[at + length] : at + length);
    }
  }
  let result = "";
  for (let at = 0; at < text.length; at++) {
    if (!isHidden[at]) result += text[at];
    else if (!isHidden[at - 1]) result += REDACTED;
  }
  return result;
}

/** Replaces what looks like a secret even though the call never held it. */
function hideByForm(text: string): string {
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
        : value.length > 3;
      return isValue && !PLAIN_WORDS.test(value) && isSecretPair(name, value) ? lead + REDACTED : pair;
    });
}

/** Makes text safe to show. */
export type Scrub = (text: string) => string;

/**
 * Returns what `build` makes with a function that replaces the secrets in a text. `build` runs twice:
 * the first run only collects the texts, so that the secrets are searched once for all of them.
 */
export function scrubbed<T>(secrets: Secrets, build: (scrub: Scrub) => T): T {
  const texts = new Set<string>();
  build((text) => {
    texts.add(text);
    return text;
  });
  const all = listSecrets(secrets);
  // A secret that is stored with URL escapes, as a proxy's password is, may be quoted without them.
  for (const secret of [...all]) {
    if (secret.includes("%")) all.add(secret.replace(/(?:%[\da-f]{2})+/gi, unescaped));
  }
  const readings = [...texts].flatMap(readingsOf).map(({ text }) => text);
  const pieces = sharedPieces(readings, all);
  const lengths = [...new Set(Array.from(pieces, ({ length }) => length))].sort((a, b) => b - a);
  // A getter may give the second run a text that was not searched for.
  return build((text) => (texts.has(text) ? hideByForm(hidePieces(text, pieces, lengths)) : REDACTED));
}

/** Scrubs a message, shortens it, and escapes control characters so that it stays one log line. */
export function oneLine(text: string, scrub: Scrub): string {
  return scrub(text.slice(0, 4 * MAX_LINE))
    .slice(0, MAX_LINE)
    .replace(
      /[\p{Cc}\u2028\u2029]/gu,
      (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
    );
}

function isSecretField(name: string, value: unknown): boolean {
  if (typeof value === "string") return isSecretPair(name, value);
  if (typeof value === "number")
    return isSecretName(name) && !/tokens$/i.test(name) && Math.abs(value) >= 1000;
  return typeof value === "object" && value !== null && isSecretName(name);
}

/** A JSON copy of any value, with its text scrubbed, and whatever has a secret's name replaced. */
export function scrubValue(value: unknown, scrub: Scrub): unknown {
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
