import { type ErrorCode, type Issue, PluginKitError } from "./error.js";

/** A property name or list index. */
export type Key = string | number;

/** A walk through untrusted input. The path becomes text only when there is something to report. */
export interface Cursor {
  readonly path: Key[];
  readonly issues: Issue[];
}

/** Returns the checked value, or reports why not at `key` and returns `undefined`. */
export type Reader<T> = (value: unknown, at: Cursor, key?: Key) => T | undefined;

export const MAX_ITEMS = 100_000;
const MAX_TEXT = 16_384;

export const newCursor = (): Cursor => ({ path: [], issues: [] });

/** A cursor for the value at `key`, which reports to the same list. */
export const inside = (at: Cursor, key: Key | undefined): Cursor =>
  key === undefined ? at : { path: [...at.path, key], issues: at.issues };

/** Users' text, made safe for one line of a message. */
export const quote = (text: string): string => JSON.stringify(text.slice(0, 200));

export function report(
  at: Cursor,
  key: Key | undefined,
  code: string,
  message: string,
  severity: Issue["severity"] = "error",
): undefined {
  let path = "";
  for (const step of inside(at, key).path) {
    if (typeof step === "number") path += `[${step}]`;
    else path += /^[\w$-]{1,200}$/.test(step) ? (path && ".") + step : `[${quote(step)}]`;
  }
  at.issues.push({ severity, code, path, message });
}

/** Names the type that was found, never the value: it could be a secret in the wrong place. */
export function mismatch(value: unknown, at: Cursor, key: Key | undefined, expected: string): undefined {
  if (!isGiven(value)) return report(at, key, "missing-field", `is missing; expected ${expected}`);
  let found = `${typeof value === "object" ? "an" : "a"} ${typeof value}`;
  if (Array.isArray(value)) found = "an array";
  else if (typeof value === "string" && isBlank(value)) found = "a blank string";
  else if (typeof value === "number" && expected.endsWith("integer")) found = "another number";
  return report(at, key, "invalid-type", `expected ${expected}, got ${found}`);
}

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export const isBlank = (value: string): boolean => value.trim() === "";

export const text: Reader<string> = (value, at, key) => {
  if (typeof value !== "string") return mismatch(value, at, key, "a string");
  return value.length > MAX_TEXT ? report(at, key, "too-large", `is over ${MAX_TEXT} characters`) : value;
};

/** Text of any length. */
export const anyText: Reader<string> = (value, at, key) =>
  typeof value === "string" ? value : text(value, at, key);

export const nonBlank: Reader<string> = (value, at, key) =>
  typeof value === "string" && !isBlank(value)
    ? text(value, at, key)
    : mismatch(value, at, key, "a non-blank string");

// Adding zero turns -0, which JSON cannot write, into 0.
export const count: Reader<number> = (value, at, key) =>
  Number.isSafeInteger(value) && (value as number) >= 0
    ? (value as number) + 0
    : mismatch(value, at, key, "a non-negative integer");

export const flag: Reader<boolean> = (value, at, key) =>
  typeof value === "boolean" ? value : mismatch(value, at, key, "true or false");

export const object: Reader<Record<string, unknown>> = (value, at, key) =>
  isObject(value) ? value : mismatch(value, at, key, "an object");

export const array: Reader<readonly unknown[]> = (value, at, key) => {
  if (!Array.isArray(value)) return mismatch(value, at, key, "an array");
  return value.length > MAX_ITEMS ? report(at, key, "too-large", `is over ${MAX_ITEMS} items`) : value;
};

export const callable: Reader<(argument: unknown) => unknown> = (value, at, key) =>
  typeof value === "function" ? (value as () => unknown) : mismatch(value, at, key, "a function");

/** In an optional field, `null` and `undefined` both mean absent. */
export const isGiven = (value: unknown): boolean => value !== undefined && value !== null;

export const optional = <T>(read: Reader<T>, value: unknown, at: Cursor, key?: Key): T | undefined =>
  isGiven(value) ? read(value, at, key) : undefined;

/** Reads a list into a frozen copy, without the items for which `read` returned nothing. */
export function list<T>(read: Reader<T>, value: unknown, at: Cursor, key?: Key): readonly T[] | undefined {
  const source = array(value, at, key);
  if (!source) return undefined;
  const items: T[] = [];
  if (key !== undefined) at.path.push(key);
  for (let index = 0; index < source.length; index++) {
    const item = read(source[index], at, index);
    if (item !== undefined) items.push(item);
  }
  if (key !== undefined) at.path.pop();
  return Object.freeze(items);
}

export const texts: Reader<readonly string[]> = (value, at, key) => list(text, value, at, key);

/** Runs one walk, and returns its result or throws one error with all the error-level issues that it reported. */
export function checked<T>(code: ErrorCode, subject: string, walk: (at: Cursor) => T | undefined): T {
  const at = newCursor();
  const result = walk(at);
  const issues = at.issues.filter(({ severity }) => severity === "error");
  if (issues.length === 0) return result as T;
  const lines = issues.map(({ path, message }) => (path ? `${path}: ${message}` : message));
  const gap = lines.length > 1 ? "\n  " : " ";
  throw new PluginKitError(code, `Invalid ${subject}:${gap}${lines.join(gap)}`, { issues });
}
