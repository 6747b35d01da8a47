import { type Cursor, type Key, object, type Reader, report } from "../../core/checks.js";
import type { JsonObject } from "../../core/json.js";
import { toJson } from "../../core/json-text.js";
import { someLeaf } from "../../core/json-values.js";
import { isRedacted } from "../../core/redaction/secrets.js";

// Checks of values that are about to be stored.

/** Keeps a copy that was made for a log from being stored as the real thing. */
export function isUnredacted(value: unknown, at: Cursor, key: Key | undefined): boolean {
  if (!someLeaf(value, isRedacted)) return true;
  return report(at, key, "redacted", "holds a redacted value in place of the real one") ?? false;
}

const isPlainLeaf = (value: unknown) =>
  typeof value === "string" || typeof value === "boolean" || Number.isFinite(value);

/** A copy of an object as it would be read back from a file. */
export const jsonCopy: Reader<JsonObject> = (value, at, key) => {
  const source = object(value, at, key);
  const copy = source && (Object.values(source).every(isPlainLeaf) ? { ...source } : toJson(source, at, key));
  return copy === undefined ? undefined : (object(copy, at, key) as JsonObject | undefined);
};

/** The same, if it holds no redacted value. */
export const jsonObject: Reader<JsonObject> = (value, at, key) => {
  const copy = jsonCopy(value, at, key);
  return isUnredacted(copy, at, key) ? copy : undefined;
};

export const stringMap: Reader<Record<string, string>> = (value, at, key) => {
  const map = jsonObject(value, at, key);
  const isValid = Object.values(map ?? {}).every((item) => typeof item === "string");
  return isValid
    ? (map as Record<string, string>)
    : report(at, key, "invalid-type", "must hold only strings");
};
