import type { JsonObject } from "../core/json.js";
import { filterKeys } from "../core/json-values.js";
import { eachString, isTokenLike } from "../core/secrets.js";
import type { AuthData } from "../plugin/auth-types.js";
import { isHostKey } from "../plugin/file.js";

const pluginKeys = (json: JsonObject) => filterKeys(json, (key) => !isHostKey(key));

function fingerprint(storage: JsonObject, counts: (text: string, isNamedSecret: boolean) => boolean): string {
  const [secrets, others]: [string[], string[]] = [[], []];
  eachString(pluginKeys(storage), (text, isNamed) => (counts(text, isNamed) ? secrets : others).push(text));
  return JSON.stringify((secrets.length > 0 ? secrets : others).sort());
}

/** Equal for two storages exactly when they hold the same tokens, whatever notes an operator has added. */
export const secretOf = (storage: JsonObject): string =>
  fingerprint(storage, (text, isNamed) => isNamed || isTokenLike(text));

/** Equal for records that must be refreshed as one. */
export function grantOf(storage: JsonObject): string {
  const refreshToken = storage.refresh_token ?? storage.refreshToken;
  return refreshToken ? JSON.stringify(refreshToken) : fingerprint(storage, (_, isNamed) => isNamed);
}

/** A short checksum of the plugin's part of a file, whatever the order of its top-level keys. It is part of the file format. */
export function stampOf(json: JsonObject): string {
  let sum = 0;
  for (const key in json) {
    const value = json[key];
    if (value === undefined || isHostKey(key)) continue;
    const text = key + (typeof value === "string" ? value : JSON.stringify(value));
    let hash = 0x811c9dc5;
    for (let index = 0; index < text.length; index++)
      hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
    sum = (sum + hash) >>> 0;
  }
  return sum.toString(16);
}

const NAMES_AN_ACCOUNT =
  /^(?:e-?mail|account|org|organi[sz]ation|tenant|workspace|team|project|user|login|sub|subject)(?:[-_]?(?:id|uuid|name))?$/i;

/** What can tell one account from another. */
export type Identity = Pick<AuthData, "id" | "label" | "storage" | "metadata" | "attributes">;

/**
 * A plugin claims one account by giving one file name, and this looks for evidence against it. A wrong
 * "no" costs a second file, but a wrong "yes" costs a credential.
 */
export function couldBeSameAccount(old: Identity, next: Identity): boolean {
  if (old.id && next.id && old.id !== next.id) return false;
  const facts = ({ storage, metadata, attributes }: Identity) =>
    filterKeys(
      { ...metadata, ...attributes, ...storage },
      (key, value) => value && NAMES_AN_ACCOUNT.test(key),
    );
  const [a, b] = [facts(old), facts(next)];
  const shared = Object.keys(a).filter((key) => key in b);
  if (shared.length > 0) return shared.every((key) => JSON.stringify(a[key]) === JSON.stringify(b[key]));
  return !old.label || !next.label || old.label === next.label || (!!old.id && old.id === next.id);
}
