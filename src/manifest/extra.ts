import { type Cursor, inside, isGiven, list, mismatch, report, text } from "../core/checks.js";
import { MAX_DEPTH } from "../core/json.js";
import { type Finder, keyFinder } from "../redaction/find-keys.js";
import { addKeysInField, isNamedKey, keysInUrls } from "../redaction/registry-keys.js";
import { namesIn, type Values } from "./copy.js";
import type { Table } from "./fields.js";

/** Gives a frozen copy of the public fields of an entry or a model, or nothing if it has none of them. */
export type ExtraReader = (source: Values, at: Cursor) => Values | undefined;

/** Half of what the parser reads, so that a value still fits inside its manifest. */
const MAX_EXTRA_DEPTH = MAX_DEPTH / 2;
const SECRET = "holds what looks like a secret; move that to a field which is not in publicFields";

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

  /** `name` is the nearest key that is not a list's index. */
  function copy(value: unknown, name: string, at: Cursor): unknown {
    if (value === null || typeof value === "boolean") return value;
    // Adding zero turns -0, which JSON cannot write, into 0.
    if (Number.isFinite(value)) return (value as number) + 0;
    if (typeof value === "string") {
      if (text(value, at) === undefined) return undefined;
      return isNamedKey(name, value) || holdsKey(value)
        ? report(at, undefined, "secret-value", SECRET)
        : value;
    }
    if (!Array.isArray(value) && !isRecord(value))
      return mismatch(value, at, undefined, "a value that JSON can hold");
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

  return copyRecord(fields, start);
}

/** Makes the reader of one list of `publicFields`, unless it is empty. `keep` has the public query parameters. */
export function extraReader(
  table: Table,
  publicFields: readonly string[],
  findEntryKeys: Finder,
  keep: ReadonlySet<string>,
): ExtraReader | undefined {
  if (publicFields.length === 0) return undefined;
  return (source, at) => {
    const given = publicFields.map((name) => [name, source[name]]).filter(([, value]) => isGiven(value));
    if (given.length === 0) return undefined;
    const ownKeys: string[] = [];
    for (const name of namesIn(source, table))
      if (!table.byName[name]) addKeysInField(ownKeys, source, name, false);
    const searches = [findEntryKeys, keyFinder(ownKeys), (part: string) => keysInUrls(part, keep)];
    return copyJson(Object.fromEntries(given), (part) => searches.some((find) => find(part).length > 0), at);
  };
}
