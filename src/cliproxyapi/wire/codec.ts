import { fromBase64, toBase64, toText } from "../../core/bytes.js";
import {
  array,
  type Cursor,
  flag,
  inside,
  isGiven,
  type Key,
  mismatch,
  object,
  type Reader,
  report,
} from "../../core/checks.js";
import type { JsonObject } from "../../core/json.js";
import { toJson } from "../../core/json-text.js";
import { own, someLeaf } from "../../core/json-values.js";
import { isoTime, timeOf, toIso, ZERO_TIME } from "../../core/time.js";

/**
 * One Go type, in both directions: `T` is its value here, and `W` its JSON. Writing makes the text
 * directly, which spares a large base64 field a second scan.
 */
export interface Codec<T, W> {
  readonly read: Reader<T>;
  write(value: T, at: Cursor, key?: Key): string | undefined;
  /** What `null` means as an item of a list or map. */
  zero(): T;
  /** Carries the type `W`; never set. */
  readonly wire?: W;
}

export type ValueOf<C> = C extends Codec<infer T, infer _> ? T : never;
export type WireOf<C> = C extends Codec<infer _, infer W> ? W : never;

/** A codec of a type that is checked in the same way in both directions. */
const scalar = <T, W = T>(read: Reader<T>, zero: T, write: (value: T) => string): Codec<T, W> => ({
  read,
  zero: () => zero,
  write(value, at, key) {
    const valid = read(value, at, key);
    return valid === undefined ? undefined : write(valid);
  },
});

/** Half of a surrogate pair becomes U+FFFD, as it does in Go. */
export const string = scalar<string>(
  (value, at, key) =>
    typeof value === "string" ? value.toWellFormed() : mismatch(value, at, key, "a string"),
  "",
  JSON.stringify,
);

export const bool = scalar(flag, false, String);

const isIntegerIn = (value: unknown, min: number, max: number): value is number =>
  typeof value === "number" && Number.isInteger(value) && value >= min && value <= max;

const integer = (min: number, max: number, expected: string) =>
  scalar<number>(
    (value, at, key) => (isIntegerIn(value, min, max) ? value : mismatch(value, at, key, expected)),
    0,
    // JavaScript rounds the largest int64 up to 2^63, which Go would refuse.
    (value) => String(value === 2 ** 63 ? BigInt(value) - 1n : BigInt(value)),
  );

export const int64 = integer(-(2 ** 63), 2 ** 63, "a 64-bit integer");
export const uint32 = integer(0, 2 ** 32 - 1, "an unsigned 32-bit integer");

const RFC_3339 = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)$/;

/** Go's zero time is read as no time at all. */
export const time: Codec<Date, string> = {
  zero: () => new Date(ZERO_TIME),
  read(value, at, key) {
    const ms = typeof value === "string" && RFC_3339.test(value) ? isoTime(value) : Number.NaN;
    if (Number.isNaN(ms))
      return report(at, key, "invalid-time", "is not an RFC 3339 time, such as 2030-01-01T00:00:00Z");
    return ms === ZERO_TIME ? undefined : new Date(ms);
  },
  write(value, at, key) {
    const ms = timeOf(value);
    return ms === undefined ? mismatch(value, at, key, "a valid Date") : `"${toIso(ms)}"`;
  },
};

/** Go's `[]byte`: a string here when the bytes are UTF-8, which nearly all are. */
export const bytes: Codec<string | Uint8Array, string> = {
  zero: () => "",
  read(value, at, key) {
    // Go also accepts a list of byte values.
    if (Array.isArray(value) && value.every((byte) => isIntegerIn(byte, 0, 255)))
      return toText(Uint8Array.from(value));
    const decoded = typeof value === "string" ? fromBase64(value) : undefined;
    return decoded ?? report(at, key, "invalid-base64", "is not padded standard base64");
  },
  write: (value, at, key) =>
    typeof value === "string" || value instanceof Uint8Array
      ? `"${toBase64(value)}"`
      : mismatch(value, at, key, "text or bytes"),
};

/** Go's `json.RawMessage`, read later by whoever knows its type. */
export const raw: Codec<unknown, unknown> = {
  zero: () => null,
  read: (value) => value,
  write: (value, at, key) => JSON.stringify(toJson(value, at, key)),
};

const isInfinite = (leaf: unknown) => leaf === Number.POSITIVE_INFINITY || leaf === Number.NEGATIVE_INFINITY;

/** Go's `map[string]any`. */
export const anyMap: Codec<JsonObject, JsonObject> = {
  zero: () => ({}),
  read: (value, at, key) =>
    someLeaf(value, isInfinite)
      ? report(at, key, "invalid-number", "holds a number that is out of range")
      : (object(value, at, key) as JsonObject | undefined),
  write(value, at, key) {
    try {
      return object(value, at, key) && JSON.stringify(value);
    } catch {
      // This fails too, and reports why.
      return raw.write(value, at, key);
    }
  },
};

/** A codec of a container, which checks the container's type and moves the cursor into it. */
function nested<T, W, C extends object>(
  container: Reader<C>,
  zero: () => T,
  read: (source: C, at: Cursor) => T,
  write: (source: C, at: Cursor) => string,
): Codec<T, W> {
  return {
    zero,
    read: (value, at, key) => container(value, at, key) && read(value as C, inside(at, key)),
    write: (value, at, key) => container(value, at, key) && write(value as unknown as C, inside(at, key)),
  };
}

export const listOf = <T, W>(item: Codec<T, W>): Codec<readonly T[], (W | null)[]> =>
  nested(
    array,
    (): readonly T[] => [],
    (source, at) =>
      source.map((value, index) => (value === null ? item.zero() : (item.read(value, at, index) as T))),
    (source, at) => `[${Array.from(source, (value, index) => item.write(value as T, at, index)).join()}]`,
  );

export const mapOf = <T, W>(
  item: Codec<T, W>,
): Codec<Readonly<Record<string, T>>, Record<string, W | null>> =>
  nested(
    object,
    () => ({}),
    (source, at) => {
      // A map's keys are the sender's text, and could be secret, so a path does not name them.
      for (const key in source)
        source[key] = source[key] === null ? item.zero() : item.read(source[key], at, "*");
      return source as Record<string, T>;
    },
    (source, at) => {
      const given = Object.entries(source).filter(([, value]) => value !== undefined);
      const members = given.map(
        ([key, value]) => `${JSON.stringify(key)}:${item.write(value as T, at, "*")}`,
      );
      return `{${members.join()}}`;
    },
  );

/** By our name for each field: Go's name, and its type. */
type Fields = Record<string, readonly [string, Codec<unknown, unknown>]>;

/** Go matches names in any letter case. By its rule, the letter "ſ" (U+017F) is a form of "s". */
const fold = (name: string) => name.toLowerCase().replaceAll("ſ", "s");

/** A Go struct. Every field is optional: a missing one and `null` are both read as absent. */
export function struct<const F extends Fields>(
  fields: F,
): Codec<
  { -readonly [K in keyof F]?: ValueOf<F[K][1]> | undefined },
  { -readonly [K in keyof F as F[K][0]]?: WireOf<F[K][1]> | null }
> {
  const byWire = new Map(
    Object.entries(fields).map(([name, [wire, codec]]) => [fold(wire), { name, wire, codec }]),
  );
  return nested(
    object,
    () => ({}),
    (source, at) => {
      const value: Record<string, unknown> = {};
      const seen = new Set<string>();
      for (const key in source) {
        const field = byWire.get(fold(key));
        if (!field) continue;
        const { name, wire, codec } = field;
        if (seen.has(name)) report(at, wire, "duplicate-field", "is given twice, in different letter case");
        seen.add(name);
        const item = source[key] === null ? undefined : codec.read(source[key], at, wire);
        if (item !== undefined) value[name] = item;
      }
      return value;
    },
    (source, at) => {
      const members: string[] = [];
      for (const name in source) {
        const [wire, codec] = own(fields, name) ?? [];
        if (codec && isGiven(source[name])) members.push(`"${wire}":${codec.write(source[name], at, name)}`);
      }
      return `{${members.join()}}`;
    },
  );
}
