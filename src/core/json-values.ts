import { isObject } from "./checks.js";
import type { JsonObject, JsonValue } from "./json.js";

/** A JSON object that is still being built. */
export type JsonDraft = Record<string, JsonValue | undefined>;

/** Sets an own key, even one called `__proto__`. */
export function put<T>(target: Record<string, T>, key: string, value: NoInfer<T>): void {
  if (key !== "__proto__") target[key] = value;
  else Object.defineProperty(target, key, { value, enumerable: true, writable: true, configurable: true });
}

/** Reads an own key, so that `constructor` is an ordinary name. */
export const own = <T>(source: Readonly<Record<string, T>>, key: string): T | undefined =>
  Object.hasOwn(source, key) ? source[key] : undefined;

/** A shallow copy with the keys that pass `keep`. */
export function filterKeys(
  source: JsonObject,
  keep: (key: string, value: JsonValue | undefined) => unknown,
): JsonDraft {
  const copy: JsonDraft = {};
  for (const key in source) if (keep(key, source[key])) put(copy, key, source[key]);
  return copy;
}

/** A copy without the keys whose value is `undefined`. */
export function defined<T extends object>(source: T): { [K in keyof T]: Exclude<T[K], undefined> } {
  return filterKeys(source as JsonObject, (_, value) => value !== undefined) as never;
}

/** A string, number, boolean or null. */
export type JsonLeaf = string | number | boolean | null;

/** A deep copy of JSON, with each leaf replaced by `change`, which also gets the nearest key above it. */
export function mapLeaves<T>(value: T, change: (leaf: JsonLeaf, key: string) => JsonLeaf, key = ""): T {
  if (value === undefined) return value;
  if (typeof value !== "object" || value === null) return change(value as JsonLeaf, key) as T;
  if (Array.isArray(value)) return value.map((item) => mapLeaves(item, change, key)) as T;
  const copy = { ...value } as Record<string, unknown>;
  for (const name in copy) copy[name] = mapLeaves(copy[name], change, name);
  return copy as T;
}

export const cloneJson = <T>(value: T): T => mapLeaves(value, (leaf) => leaf);

/** Calls `visit` with each leaf of the JSON, the nearest key above it, and the number of objects around it. */
export function eachLeaf(
  value: unknown,
  visit: (leaf: JsonLeaf, key: string, depth: number) => void,
  key = "",
  depth = 0,
): void {
  if (Array.isArray(value)) for (const item of value) eachLeaf(item, visit, key, depth);
  else if (isObject(value)) for (const name in value) eachLeaf(value[name], visit, name, depth + 1);
  else if (value !== undefined) visit(value as JsonLeaf, key, depth);
}

/** A copy without the keys whose leaf passes `isUnwanted`, and without the objects that this leaves empty. */
export function dropLeaves(
  json: JsonObject,
  isUnwanted: (leaf: JsonLeaf, key: string) => boolean,
): JsonDraft {
  const copy: JsonDraft = {};
  for (const [key, value] of Object.entries(json)) {
    if (isObject(value) && nonEmpty(value))
      put(copy, key, nonEmpty(dropLeaves(value as JsonObject, isUnwanted)));
    else if (typeof value === "object" || !isUnwanted(value as JsonLeaf, key)) put(copy, key, value);
  }
  return defined(copy);
}

/** Whether any string, number, boolean or null in the JSON passes `test`. */
export function someLeaf(value: unknown, test: (leaf: unknown) => boolean): boolean {
  if (typeof value !== "object" || value === null) return test(value);
  if (Array.isArray(value)) return value.some((item) => someLeaf(item, test));
  for (const key in value) if (someLeaf((value as JsonObject)[key], test)) return true;
  return false;
}

/** Equality of JSON, whatever the order of its keys. */
export function sameJson(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (Array.isArray(a))
    return Array.isArray(b) && a.length === b.length && a.every((item, i) => sameJson(item, b[i]));
  if (!isObject(a) || !isObject(b)) return false;
  return Object.keys({ ...a, ...b }).every((key) => sameJson(own(a, key), own(b, key)));
}

/** The map, unless it has no keys. */
export const nonEmpty = <T extends object>(map: T | undefined): T | undefined =>
  map && Object.keys(map).length > 0 ? map : undefined;

/** Whether two values are both objects, or both arrays of one length, and so can be compared key by key. */
export const isAlike = (a: unknown, b: unknown): a is Record<string, unknown> =>
  Array.isArray(a) ? Array.isArray(b) && a.length === b.length : isObject(a) && isObject(b);
