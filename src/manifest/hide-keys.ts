import { type Cursor, report } from "../core/checks.js";
import { keysInField, wordsOf } from "../redaction/registry-keys.js";
import { eachString, isTokenLike, REDACTED } from "../redaction/secrets.js";
import type { Values } from "./copy.js";
import { ENTRY, type Field } from "./fields.js";
import type { ManifestProvider } from "./manifest-types.js";

/** A host's own field with a name this plain is private. `apiKeyHeader` or `regionCode` is not. */
const HOLDS_A_KEY = /(?:api.?key|secret|token|password|credential)s?$/i;

/** The fields besides the URLs that a request is made from. */
const REQUEST_FIELDS = ["authHeader", "authPrefix", "modelIdPrefix", "acceptedModelIdPrefixes"];

/** These stand before a key in a header's value, and are rightly repeated in `authPrefix` or `authHeader`. */
const SCHEME = /^(?:bearer|(?:x-)?api-?key)$/i;

/**
 * The keys in any other field of the host's own. A generated id there may belong in a URL, so a word
 * must both look like a token and lie under a secret's name, as in `auth.apiKey`.
 */
export function keysInOwnField(name: string, value: unknown, isWanted: (word: string) => boolean): string[] {
  const candidates = keysInField(name, value, (word) => isWanted(word) && isTokenLike(word));
  if (candidates.length === 0) return candidates;
  const named = new Set<string>();
  eachString({ [name]: value }, (text, isNamed) => {
    if (isNamed) for (const word of wordsOf(text)) named.add(word);
  });
  return candidates.filter((word) => named.has(word));
}

/** The keys that pass `isWanted`, from those of the entry's named fields that are never published. */
export function keysOf(
  entry: Values,
  names: readonly string[],
  isWanted: (word: string) => boolean,
): string[] {
  let keys: string[] = [];
  for (const name of names) {
    const field = ENTRY.byName[name];
    if (field?.read) continue;
    const search = field || HOLDS_A_KEY.test(name) ? keysInField : keysInOwnField;
    try {
      keys = keys.concat(search(name, entry[name], isWanted));
    } catch {
      // The host may have written a getter to throw until an environment variable is set.
    }
  }
  return keys.filter((key) => !SCHEME.test(key));
}

/** Those of the entry's keys that the fields which make up its requests may repeat. */
export function repeatedKeys(entry: Values, names: readonly string[], provider: ManifestProvider): string[] {
  const { auth, endpoints, modelIdPrefix = "", acceptedModelIdPrefixes = "" } = provider;
  const prefixes = `${auth.prefix ?? ""} ${modelIdPrefix} ${acceptedModelIdPrefixes}`;
  const published = `${Object.values(endpoints)} ${auth.header} ${prefixes}`;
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
    if (!field.url && !REQUEST_FIELDS.includes(field.name)) continue;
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
