import { anyText, type Cursor, isBlank, isObject, optional, report } from "../../core/checks.js";
import type { JsonObject, JsonValue } from "../../core/json.js";
import { type JsonDraft, put } from "../../core/json-values.js";
import { isHostKey } from "../credential/host-keys.js";
import { isOfKind, type KeyKind, keyName, kindOf } from "../credential/keys.js";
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

/** The names under which a file may nest its own tokens, even beside others at the top. */
const TOKEN_HOLDER = /^(?:tokens?|o?auth|credentials?)$/i;

/** A file's values: those at the top, and then those in an object that holds tokens of one of `kinds`. */
export function fieldsOf(json: JsonObject, kinds: readonly KeyKind[]): Field[] {
  const isWanted = isOfKind(...kinds);
  const isToken = (key: string, value: unknown): value is string =>
    isWanted(key) && typeof value === "string";
  // A blank token must not hide a real one.
  const entries = Object.entries(json).filter(([key, value]) => !(isToken(key, value) && isBlank(value)));
  const hasTokensAtTop = entries.some(([key, value]) => isToken(key, value));

  function holdsOurTokens(key: string, value: unknown): value is JsonObject {
    // Beside tokens at the top, an object such as `mcp: { access_token }` is another service's.
    if (hasTokensAtTop && !TOKEN_HOLDER.test(key)) return false;
    return isObject(value) && Object.keys(value).some(isWanted);
  }

  const top: Field[] = [];
  const nested: Field[] = [];
  for (const [key, value] of entries) {
    if (isHostKey(key) || kindOf(key) === "setting") continue;
    if (holdsOurTokens(key, value)) {
      for (const name in value) nested.push({ path: `${key}.${name}`, key: name, value: value[name] });
    } else {
      top.push({ path: key, key, value });
    }
  }
  return [...top, ...nested];
}

/** The fields that may be the token called `name`: those that spell that name, or else any text of its kind. */
function candidatesFor(name: string, fields: readonly Field[]): Field[] {
  const isText = ({ value }: Field) => typeof value === "string";
  // Several unrelated tokens are of the kind "token", so that one matches by its name alone.
  if (name === "token") return fields.filter(({ key }) => key === name).filter(isText);
  const ofKind = fields.filter(({ key }) => kindOf(key) === kindOf(name));
  const named = ofKind.filter(({ key }) => keyName(key) === keyName(name));
  return named.length > 0 ? named : ofKind.filter(isText);
}

/** The token called `name`, in any spelling. Two different ones are reported, since either may be the stale one. */
export function tokenIn(fields: readonly Field[], name: string, at: Cursor): string | undefined {
  let first: { path: string; token: string } | undefined;
  for (const { path, value } of candidatesFor(name, fields)) {
    const token = optional(anyText, value, at, path)?.trim();
    if (!token) continue;
    first ??= { path, token };
    if (token === first.token) continue;
    const cause = `is given as ${first.path} and as ${path}, with different values; remove one`;
    report(at, name, "duplicate-field", cause);
  }
  return first?.token;
}

/** The rest of the file, for `storage`: every value that is not of one of `kinds`. */
export function otherValues(fields: readonly Field[], kinds: readonly KeyKind[]): JsonDraft {
  const isRead = isOfKind(...kinds);
  const values: JsonDraft = {};
  for (const { key, value } of fields) {
    // A value at the top comes before a nested one, and wins.
    const isOther = !isRead(key) && !isHostKey(key) && !Object.hasOwn(values, key);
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
