import { type Cursor, type Key, report } from "./checks.js";

/** Anything that JSON can hold. */
export type JsonValue = string | number | boolean | null | readonly JsonValue[] | JsonObject;

/** A JSON object. A key whose value is `undefined` counts as absent. */
export interface JsonObject {
  readonly [key: string]: JsonValue | undefined;
}

/** `T`, with `never` in place of each part that JSON cannot hold, such as a `Date`. */
type AsJson<T> = unknown extends T
  ? T
  : T extends JsonValue | undefined
    ? T
    : T extends bigint | symbol | ((...args: never) => unknown)
      ? never
      : { [K in keyof T]: AsJson<T[K]> };

/** A constraint for an object type that survives JSON. Unlike `JsonObject`, it accepts an interface. */
export type Storable<T> = object & { [K in keyof T]: AsJson<T[K]> };

export const MAX_DEPTH = 64;

/**
 * Parses JSON text, with or without a byte-order mark. Returns `undefined` after reporting a fault.
 * The engine's own message quotes the input, so only the position is taken from it.
 */
export function parseJson(source: string, maxLength: number, at: Cursor, key?: Key): unknown {
  if (source.length > maxLength) return report(at, key, "too-large", `is over ${maxLength} characters`);
  const json = source.charCodeAt(0) === 0xfeff ? source.slice(1) : source;
  try {
    return JSON.parse(json);
  } catch (error) {
    return report(at, key, "invalid-json", `is not valid JSON: ${diagnose(json, String(error))}`);
  }
}

function diagnose(json: string, engineMessage: string): string {
  const first = json.trimStart()[0];
  if (first === undefined) return "it is empty";
  if (first === "<") return "it looks like HTML or XML";
  if (json.slice(0, 8).includes("\0")) return "it looks like UTF-16; save it as UTF-8";
  const position = Number(/JSON at position (\d+)[^"]*$/.exec(engineMessage)?.[1]);
  if (position >= json.length || /end of JSON input$/.test(engineMessage)) return "it is cut off";
  if (Number.isNaN(position)) return "look for a comment, a trailing comma or an unquoted value";
  const lines = json.slice(0, position).split("\n");
  return `syntax error at line ${lines.length}, column ${(lines.at(-1) as string).length + 1}`;
}

/** Freezes parsed JSON in place. Returns false if it nests deeper than {@link MAX_DEPTH}. */
export function deepFreeze(value: object, depth = 1): boolean {
  if (depth > MAX_DEPTH) return false;
  for (const item of Object.values(value)) {
    if (typeof item === "object" && item !== null && !deepFreeze(item, depth + 1)) return false;
  }
  Object.freeze(value);
  return true;
}
