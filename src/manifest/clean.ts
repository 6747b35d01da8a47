import { type Cursor, isBlank, type Key, type Reader, report } from "../core/checks.js";
import { type Finder, findKeyShapes, KEY_SHAPE, SHORTEST_SHAPE } from "../redaction/find-keys.js";
import { REDACTED } from "../redaction/secrets.js";
import { redactUrl } from "../redaction/url.js";
import type { Field } from "./fields.js";

/** What was found in the fields that an entry's requests are made from. */
export interface Findings {
  template: boolean;
  nonHttpUrl: boolean;
  redactedUrl: boolean;
  redactedField: boolean;
}

/** What it takes to clean one entry's text. */
export interface Cleaning {
  /** Finds the entry's own keys, and those of a well-known shape. */
  readonly findKeys: Finder;
  /** The public query parameters. */
  readonly keep: ReadonlySet<string>;
  readonly baseUrl: unknown;
  readonly found: Findings;
}

const PLACEHOLDER = /\{[^{}"]*\}|%7B\w+%7D|<[\w -]+>|\$[A-Z_]{2}/;
/** Most URLs are this plain: valid, with no placeholder, user-info or parameter. They need no parsing. */
const PLAIN_URL = /^https?:\/\/[a-z\d.-]+\.[a-z]+(?:\/[\w./-]*)?$/;

/** Text without the keys that are found in it. A change is a warning. */
export function withoutKeys(text: string, findKeys: Finder, at: Cursor, key?: Key): string {
  const keys = findKeys(text);
  if (keys.length === 0) return text;
  report(at, key, "redacted-key", "holds a key, which is removed", "warning");
  // One key may hold another, so the longer ones go first.
  const longestFirst = keys.toSorted((a, b) => b.length - a.length);
  return longestFirst.reduce((rest, found) => rest.replaceAll(found, REDACTED), text);
}

/** Checks an id or another name, and removes the keys of a well-known shape. A faulty one gives "". */
export function readName(value: unknown, read: Reader<string>, at: Cursor, key: string): string {
  // Names are most of a registry, and nearly all are short, start with visible ASCII and hold no key.
  if (typeof value === "string" && value !== "" && value.length < 256) {
    const first = value.charCodeAt(0);
    if (first > 32 && first < 127 && (value.length < SHORTEST_SHAPE || !KEY_SHAPE.test(value))) return value;
  }
  return withoutKeys(read(value, at, key) ?? "", findKeyShapes, at, key);
}

function isHttpUrl(url: string): boolean {
  // The URL parser forgives spaces, control characters and missing slashes. Sidecars do not.
  if (!/^https?:\/\/[^/]/i.test(url) || /[\s\\]|[^ -~\xa0-\uffff]/.test(url)) return false;
  try {
    // URL.canParse misjudges non-ASCII hosts on Node 20 once it is optimised.
    return Boolean(new URL(url));
  } catch {
    return false;
  }
}

/** Takes the secrets out of a URL that is not plain, and notes what else is wrong with it. */
function inspectUrl(written: string, field: Field, { baseUrl, keep, found }: Cleaning, at: Cursor): string {
  // Once baseUrl has begun its parameters, a piece that is not a path is more of them.
  const isParameter = field.url === "piece" && /^[^/?&]/.test(written) && /[?#=]/.test(`${baseUrl}`);
  const url = isParameter ? redactUrl(`&${written}`, keep).slice(1) : redactUrl(written, keep);
  if (url !== written) {
    report(at, field.name, "redacted-url", "lost its user-info, parameters or fragment", "warning");
  }
  if (isBlank(url) || field.url === "unused") return url;
  found.template ||= PLACEHOLDER.test(url);
  found.nonHttpUrl ||= field.url === "whole" && !isHttpUrl(url);
  return url;
}

/** What may be published of an entry's text. A URL that is blank, or is left so, gives nothing. */
export function cleanField(
  written: string,
  field: Field,
  cleaning: Cleaning,
  at: Cursor,
): string | undefined {
  const { findKeys, found } = cleaning;
  if (!field.url) {
    const text = withoutKeys(written, findKeys, at, field.name);
    found.redactedField ||= text !== written;
    return text;
  }
  const located = PLAIN_URL.test(written) ? written : inspectUrl(written, field, cleaning, at);
  const url = withoutKeys(located, findKeys, at, field.name);
  found.redactedUrl ||= url !== written && field.url !== "unused";
  return isBlank(url) ? undefined : url;
}
