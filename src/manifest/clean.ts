import {
  type Cursor,
  inside,
  isBlank,
  isGiven,
  type Key,
  list,
  mismatch,
  type Reader,
  report,
  text,
} from "../core/checks.js";
import { MAX_DEPTH } from "../core/json.js";
import { REDACTED } from "../core/redaction/secrets.js";
import { type Field, isPrivateName, namesIn, type Table, type Values } from "./fields.js";
import { redactUrl } from "./redact-url.js";
import {
  addKeysInField,
  type Finder,
  findKeyShapes,
  isPartOfName,
  isPassword,
  keyFinder,
  keysInUrls,
  SHORTEST_SHAPE,
} from "./registry-keys.js";

/** What was found in the fields that an entry's requests are made from. */
export interface Findings {
  template: boolean;
  nonHttpUrl: boolean;
  redactedUrl: boolean;
  redactedField: boolean;
}

/** What it takes to clean one entry's text. */
interface Cleaning {
  /** Finds the entry's own keys, and those of a well-known shape. */
  readonly findKeys: Finder;
  readonly publicParams: ReadonlySet<string>;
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
    const isClean = value.length < SHORTEST_SHAPE || findKeyShapes(value).length === 0;
    if (first > 32 && first < 127 && isClean) return value;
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
function inspectUrl(written: string, field: Field, cleaning: Cleaning, at: Cursor): string {
  const { baseUrl, publicParams, found } = cleaning;
  const redact = (text: string) => redactUrl(text, publicParams);
  // Once baseUrl has begun its parameters, a piece that is not a path is more of them.
  const isParameter = field.url === "piece" && /^[^/?&]/.test(written) && /[?#=]/.test(`${baseUrl}`);
  const url = isParameter ? redact(`&${written}`).slice(1) : redact(written);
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

/** Gives a frozen copy of the public fields of an entry or a model, or nothing if it has none of them. */
export type ExtraReader = (source: Values, at: Cursor) => Values | undefined;

/** Half of what the parser reads, so that a value still fits inside its manifest. */
const MAX_EXTRA_DEPTH = MAX_DEPTH / 2;
const SECRET =
  "holds what looks like a secret; move that out of publicFields, or list a link's parameter in publicQueryParams";

/** Whether JSON would keep an object as it is, unlike a `Date`, a `Map` or a promise. */
const isRecord = (value: unknown): value is Values =>
  Object.prototype.toString.call(value) === "[object Object]";

/** A deep-frozen copy, with sorted keys. A part that is not JSON, or that holds a secret, is an error. */
function copyJson(fields: Values, holdsKey: (part: string) => boolean, start: Cursor): Values {
  const parents: unknown[] = [];

  function copyRecord(record: Values, at: Cursor): Values {
    const keys = Object.keys(record).filter((key) => record[key] !== undefined);
    const entries = keys.sort().map((key) => {
      // A key that is itself a secret must not become part of a path.
      if (holdsKey(key)) return [key, report(at, undefined, "secret-value", SECRET)];
      return [key, copy(record[key], key, inside(at, key))];
    });
    return Object.freeze(Object.fromEntries(entries));
  }

  function copyText(value: string, name: string, at: Cursor): string | undefined {
    if (text(value, at) === undefined) return undefined;
    if (isPassword(name, value) || holdsKey(value)) return report(at, undefined, "secret-value", SECRET);
    return value;
  }

  function copyNested(value: Values | unknown[], name: string, at: Cursor): unknown {
    if (parents.includes(value) || parents.length === MAX_EXTRA_DEPTH) {
      return report(at, undefined, "too-deep", `is circular, or nests deeper than ${MAX_EXTRA_DEPTH} levels`);
    }
    parents.push(value);
    const nested = isRecord(value)
      ? copyRecord(value, at)
      : list((item, _, index) => copy(item, name, inside(at, index)), value, at);
    parents.pop();
    return nested;
  }

  /** `name` is the nearest key that is not a list's index. */
  function copy(value: unknown, name: string, at: Cursor): unknown {
    if (value === null || typeof value === "boolean") return value;
    // Adding zero turns -0, which JSON cannot write, into 0.
    if (Number.isFinite(value)) return (value as number) + 0;
    if (typeof value === "string") return copyText(value, name, at);
    if (Array.isArray(value) || isRecord(value)) return copyNested(value, name, at);
    return mismatch(value, at, undefined, "a value that JSON can hold");
  }

  return copyRecord(fields, start);
}

/** The keys in the fields that the host has added to an entry or a model. */
function keysInOwnFields(source: Values, table: Table): string[] {
  const keys: string[] = [];
  for (const name of namesIn(source, table)) {
    if (!table.byName[name]) addKeysInField(keys, source, name, isPrivateName);
  }
  return keys.filter((key) => !isPartOfName(key, source));
}

/** Makes the reader of one list of `publicFields`, unless it is empty. */
export function extraReader(
  table: Table,
  publicFields: readonly string[],
  { findKeys, publicParams }: Cleaning,
): ExtraReader | undefined {
  if (publicFields.length === 0) return undefined;
  return (source, at) => {
    const given = publicFields.map((name) => [name, source[name]]).filter(([, value]) => isGiven(value));
    if (given.length === 0) return undefined;
    const findOwnKeys = keyFinder(keysInOwnFields(source, table));
    const holdsKey = (part: string) =>
      [...findKeys(part), ...findOwnKeys(part), ...keysInUrls(part, publicParams)].length > 0;
    return copyJson(Object.fromEntries(given), holdsKey, at);
  };
}
