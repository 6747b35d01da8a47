import { checksum } from "../core/bytes.js";
import { isObject } from "../core/checks.js";
import type { JsonObject } from "../core/json.js";
import { filterKeys } from "../core/json-values.js";
import type { AuthData } from "../plugin/auth-types.js";
import { isHostKey } from "../plugin/file.js";
import { eachString, isAccountName, isSecretName } from "../redaction/secrets.js";

/** Long, unbroken text that is not a URL, an address or a time. */
const isOpaque = (text: string) =>
  text.length >= 12 && !/\s|:\/\/|@|^\d{4}-\d\d-\d\d/.test(text.slice(0, 64));

export function stringsIn(
  value: unknown,
  isWanted: (text: string, isNamedSecret: boolean) => boolean = () => true,
): Set<string> {
  const strings = new Set<string>();
  eachString(value, (text, isNamed) => text && isWanted(text, isNamed) && strings.add(text.trim()));
  return strings;
}

const pluginPart = (storage: JsonObject) =>
  filterKeys(storage, (key) => !isHostKey(key) && !isAccountName(key));

/** The strings in a storage that are, or look like, its tokens. */
export const secretsIn = (storage: JsonObject): Set<string> =>
  stringsIn(pluginPart(storage), (text, isNamed) => isNamed || isOpaque(text));

/** Equal for two storages exactly when they hold the same tokens, whatever notes an operator has added. */
export function secretOf(storage: JsonObject): string {
  const secrets = secretsIn(storage);
  return [...(secrets.size > 0 ? secrets : stringsIn(pluginPart(storage)))].sort().join("\0");
}

/** A short checksum of the plugin's part of a file, whatever the order of its top-level keys. It is part of the file format. */
export function stampOf(json: JsonObject): string {
  let sum = 0;
  for (const key in json) {
    const value = json[key];
    if (value === undefined || isHostKey(key)) continue;
    sum = (sum + checksum(key + (typeof value === "string" ? value : JSON.stringify(value)))) >>> 0;
  }
  return sum.toString(16);
}

/** What can tell one account from another. */
export type Identity = Pick<AuthData, "id" | "label" | "storage" | "metadata" | "attributes">;

/**
 * A plugin claims one account by giving one file name, and this looks for evidence against it. A wrong
 * "no" costs a second file, but a wrong "yes" costs a credential.
 */
export function couldBeSameAccount(old: Identity, next: Identity): boolean {
  if (old.id && next.id && old.id !== next.id) return false;
  const [a, b] = [factsOf(old), factsOf(next)];
  const shared = [...a.keys()].filter((key) => b.has(key));
  const isRouted = (key: string) =>
    old.attributes?.[key] !== undefined && !isSecretName(key) && !isOpaque(old.attributes[key]);
  if (shared.some((key) => a.get(key) !== b.get(key))) return false;
  if (shared.some((key) => /^account(?:_?(?:id|uuid))?$/i.test(key)) || (old.id && old.id === next.id))
    return true;
  if (
    Object.entries(next.attributes ?? {}).some(
      ([key, value]) => isRouted(key) && old.attributes?.[key] !== value,
    )
  )
    return false;
  if (old.label && next.label && old.label !== next.label) return false;
  // Each names its account, in different words.
  return a.size === 0 || b.size === 0 || [...a.values()].some((value) => [...b.values()].includes(value));
}

/** What a credential says of its account, at any depth, by key. */
function factsOf({ storage, metadata, attributes }: Identity): Map<string, string> {
  const facts = new Map<string, string>();
  const walk = (value: unknown, name: string): void => {
    if (Array.isArray(value)) for (const item of value) walk(item, name.replace(/s$/, ""));
    else if (isObject(value))
      for (const key in value) walk(value[key], isAccountName(name) ? `${name}_${key}` : key);
    else if (value && isAccountName(name))
      facts.set(
        name,
        facts.has(name) && facts.get(name) !== String(value) ? `${facts.get(name)},${value}` : String(value),
      );
  };
  walk({ ...metadata, ...attributes, ...storage }, "");
  return facts;
}
