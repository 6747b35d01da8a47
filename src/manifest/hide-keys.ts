import { type Cursor, report } from "../core/checks.js";
import { keysInField } from "../redaction/registry-keys.js";
import { REDACTED } from "../redaction/secrets.js";
import type { Values } from "./copy.js";
import { ENTRY, type Field } from "./fields.js";
import type { ManifestProvider } from "./manifest-types.js";

/** A host's own field counts only by a name this plain, because `apiKeyHeader` or `regionCode` is no secret. */
const HOLDS_A_KEY = /(?:api.?key|secret|token|password|credential)s?$/i;

/** The fields besides the URLs whose text goes into a request. */
const SENT_AS_WRITTEN = ["authHeader", "authPrefix", "modelIdPrefix"];

/** The keys that pass `isWanted`, from those of the entry's named fields that are never published. */
export function keysOf(
  entry: Values,
  names: readonly string[],
  isWanted: (word: string) => boolean,
): string[] {
  return names.flatMap((name) => {
    const field = ENTRY.byName[name];
    const isPrivate = field ? !field.read : HOLDS_A_KEY.test(name);
    try {
      return isPrivate ? keysInField(name, entry[name], isWanted) : [];
    } catch {
      // The host may have written a getter to throw until an environment variable is set.
      return [];
    }
  });
}

/** Those of the entry's keys that the fields which make up its requests may repeat. */
export function repeatedKeys(entry: Values, names: readonly string[], provider: ManifestProvider): string[] {
  const { auth, endpoints, modelIdPrefix = "" } = provider;
  const published = `${Object.values(endpoints)} ${auth.header} ${auth.prefix ?? ""} ${modelIdPrefix}`;
  // A URL with a percent sign may hold a key in its encoded form.
  const isEncoded = published.includes("%");
  return keysOf(entry, names, (word) => isEncoded || published.includes(word));
}

/**
 * Replaces the keys in the fields that a request is made from, with a warning for each field.
 * Returns the fields that changed.
 */
export function hideKeys(provider: Values, keys: readonly string[], at: Cursor): Field[] {
  const spellings = keys
    // A local server's key is often just the provider's name.
    .filter((key) => key !== provider.id && key !== provider.alias)
    .flatMap((key) => [key, encodeURIComponent(key.toWellFormed())])
    // One key may hold another, so the longer ones go first.
    .sort((a, b) => b.length - a.length || (a < b ? -1 : 1));
  const hide = (text: string) => spellings.reduce((rest, key) => rest.replaceAll(key, REDACTED), text);

  const changed: Field[] = [];
  for (const field of ENTRY.fields) {
    if (!field.url && !SENT_AS_WRITTEN.includes(field.name)) continue;
    const parent = field.under ? (provider[field.under] as Values) : provider;
    const value = parent[field.as] as string | string[] | undefined;
    if (value === undefined) continue;
    const hidden = typeof value === "string" ? hide(value) : Object.freeze(value.map(hide));
    if (String(hidden) === String(value)) continue;
    parent[field.as] = hidden;
    changed.push(field);
    report(at, field.name, "redacted-key", "repeats one of the entry's keys, which is removed", "warning");
  }
  return changed;
}
