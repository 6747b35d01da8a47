import { type Cursor, isObject, type Key, MAX_ITEMS, newCursor, quote, report } from "../core/checks.js";
import type { Issue } from "../core/error.js";
import { readRegistry, registryKeys } from "./build.js";
import { chatUrlFault } from "./chat-url.js";
import type { Values } from "./copy.js";
import { ENTRY, MODEL, type Table } from "./fields.js";
import type { ManifestProvider } from "./manifest-types.js";
import type { EntryOf, ManifestOptions, Registry, RegistryEntry } from "./registry-types.js";

const AUTH_TYPES = ["apikey", "optional", "none", "oauth"];

const loosely = (name: string) => name.toLowerCase().replace(/[\s_-]/g, "");

const warn = (at: Cursor, key: string, code: string, message: string) =>
  report(at, key, code, message, "warning");

/** Makes a check for keys that differ from one of the table's only in letter case or separators. */
function spellingCheck({ byName }: Table): (source: Values, at: Cursor) => void {
  const spellings = new Map(Object.keys(byName).map((name) => [loosely(name), name]));
  return (source, at) => {
    const unknown = Object.keys(source).filter((key) => !byName[key]);
    for (const key of unknown.sort()) {
      const meant = spellings.get(loosely(key));
      if (meant) warn(at, key, "misspelled-field", `is ignored; did you mean ${quote(meant)}?`);
    }
  };
}

function checkAuthType({ authType }: Values, at: Cursor): void {
  const meant = AUTH_TYPES.find((type) => type !== authType && type === loosely(String(authType)));
  if (meant) warn(at, "authType", "misspelled-value", `is not a known type; did you mean "${meant}"?`);
}

function checkChatUrl(provider: ManifestProvider | undefined, at: Cursor): void {
  // A custom executor builds its own URL, and an ineligible provider's URL goes to no sidecar.
  if (!provider?.sidecar.eligible || provider.executor !== "default") return;
  const fault = chatUrlFault(provider);
  if (fault) warn(at, "baseUrl", fault.code, fault.message);
}

/** Finds slips that do not stop a build, but that the author would want to know of. */
function lint(registry: Record<Key, unknown>, providers: readonly ManifestProvider[], issues: Issue[]): void {
  const checkEntrySpelling = spellingCheck(ENTRY);
  const checkModelSpelling = spellingCheck(MODEL);
  const byId = new Map<unknown, ManifestProvider>(providers.map((provider) => [provider.id, provider]));
  for (const key of registryKeys(registry, newCursor()) ?? []) {
    const entry = registry[key];
    if (!isObject(entry)) continue;
    const at = { path: [key], issues };
    if (typeof key === "string" && typeof entry.id === "string" && entry.id !== key) {
      warn(at, "id", "key-mismatch", "differs from the entry's key; the id is what counts");
    }
    checkEntrySpelling(entry, at);
    checkAuthType(entry, at);
    checkChatUrl(byId.get(entry.id), at);
    if (!Array.isArray(entry.models) || entry.models.length > MAX_ITEMS) continue;
    entry.models.forEach((model, index) => {
      if (isObject(model)) checkModelSpelling(model, { path: [key, "models", index], issues });
    });
  }
}

/**
 * Lists the errors that would stop `buildManifest`, and the warnings that would not. It never throws.
 *
 * @example
 * ```ts
 * import { checkRegistry } from "provider-plugin-kit";
 *
 * declare const registry: unknown;
 * for (const { severity, path, message } of checkRegistry(registry)) {
 *   console.log(`${severity}: ${path}: ${message}`);
 * }
 * ```
 */
export function checkRegistry<R>(
  registry: R,
  options?: ManifestOptions<R extends Registry<R> ? EntryOf<R> : RegistryEntry>,
): Issue[] {
  const at = newCursor();
  let providers: readonly ManifestProvider[] = [];
  try {
    providers = readRegistry(registry, options, at).providers;
  } catch {
    report(at, undefined, "unreadable", "threw when read");
  }
  try {
    lint(registry as Record<Key, unknown>, providers, at.issues);
  } catch {
    // The walk above has reported what cannot be read.
  }
  return at.issues;
}
