import { type Cursor, isObject, type Key, MAX_ITEMS, newCursor, quote, report } from "../core/checks.js";
import type { Issue } from "../core/error.js";
import { readRegistry, registryKeys } from "./build.js";
import { blankEntry, blankModel } from "./fields.js";
import type { EntryOf, ManifestOptions, Registry, RegistryEntry } from "./registry-types.js";

const AUTH_TYPES = ["apikey", "optional", "none", "oauth"];

const loosely = (name: string) => name.toLowerCase().replace(/[\s_-]/g, "");

function warnOfMisspellings(source: Record<string, unknown>, known: ReadonlyMap<string, string>, at: Cursor) {
  for (const key of Object.keys(source).sort()) {
    const meant = known.get(loosely(key));
    if (meant !== undefined && meant !== key) {
      report(at, key, "misspelled-field", `is ignored; did you mean ${quote(meant)}?`, "warning");
    }
  }
}

/** Finds slips that do not stop a build, but that the author would want to know of. */
function lint(registry: Record<Key, unknown>, issues: Issue[]): void {
  const spellings = (blank: object) => new Map(Object.keys(blank).map((name) => [loosely(name), name]));
  const [entryKeys, modelKeys] = [spellings(blankEntry()), spellings(blankModel())];
  for (const key of registryKeys(registry, newCursor()) ?? []) {
    const entry = registry[key];
    if (!isObject(entry)) continue;
    const at = { path: [key], issues };
    if (typeof key === "string" && typeof entry.id === "string" && entry.id !== key) {
      report(at, "id", "key-mismatch", "differs from the entry's key; the id is what counts", "warning");
    }
    warnOfMisspellings(entry, entryKeys, at);
    const authType = AUTH_TYPES.find(
      (type) => type !== entry.authType && type === loosely(String(entry.authType)),
    );
    if (authType)
      report(
        at,
        "authType",
        "misspelled-value",
        `is not a known type; did you mean "${authType}"?`,
        "warning",
      );
    if (!Array.isArray(entry.models) || entry.models.length > MAX_ITEMS) continue;
    entry.models.forEach((model, index) => {
      if (isObject(model)) warnOfMisspellings(model, modelKeys, { path: [key, "models", index], issues });
    });
  }
}

/** Lists the errors that would stop `buildManifest`, and the warnings that would not. Never throws. */
export function checkRegistry<R>(
  registry: R,
  options?: ManifestOptions<R extends Registry<R> ? EntryOf<R> : RegistryEntry>,
): Issue[] {
  const at = newCursor();
  try {
    readRegistry(registry, options, at);
  } catch {
    report(at, undefined, "unreadable", "threw when read");
  }
  try {
    lint(registry as Record<Key, unknown>, at.issues);
  } catch {
    // The walk above has reported what cannot be read.
  }
  return at.issues;
}
