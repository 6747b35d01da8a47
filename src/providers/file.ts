import { anyText, type Cursor, isBlank, isObject, optional, report } from "../core/checks.js";
import type { JsonObject, JsonValue } from "../core/json.js";
import { type JsonDraft, put } from "../core/json-values.js";
import { isHostKey } from "../credential/host-keys.js";
import { type KeyKind, keyName, kindOf } from "../credential/keys.js";
import type { ParseRequest } from "../plugin/auth-types.js";
import { providerId } from "../plugin/define.js";
import type { ProviderOptions } from "./options.js";

// Reads credential files as other programs and people write them. The host writes each value back where it was.

/**
 * Whether a file is the provider's. An untyped file is claimed only by its name: its keys are the same
 * for every upstream, and a guess would send a secret to the wrong one.
 */
export function isClaimed(
  { json, fileName }: ParseRequest,
  options: Pick<ProviderOptions, "identifier" | "claims">,
): boolean {
  if (typeof json.type !== "string" || json.type.trim() === "") return options.claims?.(fileName) === true;
  return providerId(json.type) === providerId(options.identifier);
}

/** One value in a file. */
export interface Field {
  /** Such as `tokens.access_token`. */
  readonly path: string;
  readonly key: string;
  readonly value: unknown;
}

/** A file's values: those at the top, and then those in an object that holds tokens of one of `kinds`. */
export function fieldsOf(json: JsonObject, kinds: readonly KeyKind[]): Field[] {
  const top: Field[] = [];
  const nested: Field[] = [];
  const isWanted = (key: string) => kinds.includes(kindOf(key) as KeyKind);
  // A blank token must not hide a real one.
  const entries = Object.entries(json).filter(
    ([key, value]) => !(isWanted(key) && typeof value === "string" && isBlank(value)),
  );
  // Beside tokens at the top, an object such as `mcp: { access_token }` is another service's.
  const hasOwnTokens = entries.some(([key, value]) => isWanted(key) && typeof value === "string");
  for (const [key, value] of entries) {
    if (isHostKey(key) || kindOf(key) === "setting") continue;
    const mayBeOurs = !hasOwnTokens || /^(?:tokens?|o?auth|credentials?)$/i.test(key);
    const holdsTokens = mayBeOurs && isObject(value) && Object.keys(value).some(isWanted);
    if (!holdsTokens) top.push({ path: key, key, value });
    else for (const name in value) nested.push({ path: `${key}.${name}`, key: name, value: value[name] });
  }
  return [...top, ...nested];
}

/** The token called `name`, in any spelling. Two different ones are reported, since either may be the stale one. */
export function tokenIn(fields: readonly Field[], name: string, at: Cursor): string | undefined {
  // Several unrelated tokens are of the kind "token", so that one matches by its name alone.
  const ofKind = fields.filter(({ key, value }) =>
    name === "token" ? key === name && typeof value === "string" : kindOf(key) === kindOf(name),
  );
  const named = ofKind.filter(({ key }) => keyName(key) === keyName(name));
  let found: { path: string; token: string } | undefined;
  for (const { path, value } of named.length > 0
    ? named
    : ofKind.filter(({ value }) => typeof value === "string")) {
    const token = optional(anyText, value, at, path)?.trim();
    if (!token) continue;
    if (found && found.token !== token)
      report(
        at,
        name,
        "duplicate-field",
        `is given as ${found.path} and as ${path}, with different values; remove one`,
      );
    found ??= { path, token };
  }
  return found?.token;
}

/** The rest of the file, for `storage`: every value that is not of one of `kinds`. */
export function otherValues(fields: readonly Field[], kinds: readonly KeyKind[]): JsonDraft {
  const values: JsonDraft = {};
  for (const { key, value } of fields) {
    // A value at the top comes before a nested one, and wins.
    const isOther = !kinds.includes(kindOf(key) as KeyKind) && !isHostKey(key) && !Object.hasOwn(values, key);
    if (isOther) put(values, key, value as JsonValue);
  }
  return values;
}

/** The value without the space around it, if it is text that is not blank. */
export const textOf = (value: unknown): string | undefined =>
  (typeof value === "string" && value.trim()) || undefined;

/** What a storage says of its account. */
export const accountIn = (
  storage: JsonObject,
): { account: string | undefined; label: string | undefined } => ({
  account: textOf(storage.account),
  label: textOf(storage.label) ?? textOf(storage.email) ?? textOf(storage.account),
});
