import { isObject } from "./checks.js";
import type { JsonObject, JsonValue } from "./json.js";

/** A JSON object that is still being built. */
export type JsonDraft = Record<string, JsonValue | undefined>;

/** Sets an own key, even one called `__proto__`. */
export function put<T>(target: Record<string, T>, key: string, value: T): void {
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

/** A deep copy of JSON, with each string passed through `change`, along with the nearest key above it. */
export function cloneJson<T>(value: T, change?: (text: string, key: string) => string, key = ""): T {
  if (typeof value !== "object" || value === null)
    return change && typeof value === "string" ? (change(value, key) as T) : value;
  if (Array.isArray(value)) return value.map((item) => cloneJson(item, change, key)) as T;
  const copy = { ...value } as Record<string, unknown>;
  for (const name in copy)
    if (change || typeof copy[name] === "object") copy[name] = cloneJson(copy[name], change, name);
  return copy as T;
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
