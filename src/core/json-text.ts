import { type Cursor, type Key, object, report } from "./checks.js";
import { type JsonObject, type JsonValue, MAX_DEPTH, parseJson } from "./json.js";
import { someLeaf } from "./json-values.js";

/** The value of JSON text from a caller or an upstream, or `undefined` if it is not JSON. */
export function parseOrUndefined(text: string): JsonValue | undefined {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function countUpTo(limit: number, text: string, character: string): number {
  let count = 0;
  for (let at = text.indexOf(character); at >= 0 && count <= limit; at = text.indexOf(character, at + 1))
    count++;
  return count;
}

/** Found from the text, because parsing millions of brackets takes seconds. */
function nestsTooDeep(text: string, maxDepth: number): boolean {
  // Most text has too few brackets to be too deep, and counting them is quicker than reading it.
  if (countUpTo(maxDepth, text, "{") + countUpTo(maxDepth, text, "[") <= maxDepth) return false;
  let depth = 0;
  let isQuoted = false;
  for (let at = 0; at < text.length; at++) {
    const character = text[at];
    if (character === '"') isQuoted = !isQuoted;
    else if (isQuoted) at += character === "\\" ? 1 : 0;
    else if (character === "}" || character === "]") depth--;
    else if ((character === "{" || character === "[") && ++depth > maxDepth) return true;
  }
  return false;
}

/** As `parseJson`, and refuses deep nesting, so that the result is safe to walk by recursion. */
export function parseShallowJson(
  text: string,
  maxLength: number,
  at: Cursor,
  key?: Key,
  maxDepth = MAX_DEPTH,
): unknown {
  if (text.length <= maxLength && nestsTooDeep(text, maxDepth)) {
    return report(at, key, "too-deep", `nests deeper than ${maxDepth} levels`);
  }
  return parseJson(text, maxLength, at, key);
}

export const MAX_CREDENTIAL_LENGTH = 8_388_608;

/** Parses a credential file, or a plugin's storage. */
export function parseCredential(text: string, at: Cursor, key?: Key): JsonObject | undefined {
  const value = parseShallowJson(text, MAX_CREDENTIAL_LENGTH, at, key);
  return value === undefined ? undefined : (object(value, at, key) as JsonObject | undefined);
}

/** What is left of a plugin's value after it is saved and read back. */
export function toJson(value: unknown, at: Cursor, key?: Key): unknown {
  let text: string | undefined;
  try {
    text = JSON.stringify(value);
  } catch {
    return report(at, key, "invalid-json", "cannot be written as JSON: it is circular or holds a bigint");
  }
  // Half the depth, so that it still fits when it is set inside a file or a message.
  return text === undefined
    ? undefined
    : parseShallowJson(text, MAX_CREDENTIAL_LENGTH, at, key, MAX_DEPTH / 2);
}

const isRounded = (leaf: unknown) => typeof leaf === "number" && Math.abs(leaf) > Number.MAX_SAFE_INTEGER;

/** Calls `change` on each rounded number, named by its value and the string before it. */
function mapRounded(text: string, change: (name: string, spelling: string) => string): string {
  let label = "";
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g, (token) => {
    if (token[0] === '"') label = token;
    return isRounded(Number(token)) ? change(label + Number(token), token) : token;
  });
}

/** Writes JSON, with the integers that parsing `source` rounded spelled as they were there. */
export function stringifyExact(value: JsonObject, source: string | undefined, indent?: number): string {
  const text = JSON.stringify(value, undefined, indent);
  if (source === undefined || !someLeaf(value, isRounded)) return text;
  const spellings = new Map<string, { all: string[]; used: number }>();
  mapRounded(source, (name, spelling) => {
    const known = spellings.get(name) ?? { all: [], used: 0 };
    known.all.push(spelling);
    spellings.set(name, known);
    return "";
  });
  return mapRounded(text, (name, spelling) => {
    const known = spellings.get(name);
    return known?.all[known.used++] ?? spelling;
  });
}
