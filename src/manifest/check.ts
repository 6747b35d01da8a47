import { type Cursor, inside, isObject, MAX_ITEMS, newCursor, quote, report } from "../core/checks.js";
import type { Issue } from "../core/error.js";
import { readRegistry } from "./build.js";
import { chatUrlFault } from "./chat-url.js";
import { ENTRY, MODEL, type Table, type Values } from "./fields.js";
import type { ManifestProvider } from "./manifest.js";
import { checkOptionNames, readOptions, type Settings } from "./options.js";
import { readProvider } from "./provider.js";
import type { EntryOf, ManifestOptions, Registry, RegistryEntry } from "./registry-types.js";

/** The values that mean something here. A host may have others of its own. */
const KNOWN_VALUES = Object.entries({
  authType: ["apikey", "optional", "none", "oauth"],
  executor: ["default"],
  format: ["openai", "claude", "openai-responses"],
});

const loosely = (name: string) => name.toLowerCase().replace(/[\s_-]/g, "");

const warn = (at: Cursor, key: string, code: string, message: string) =>
  report(at, key, code, message, "warning");

/** Makes a check for ignored keys that differ from one of the table's only in letter case or separators. */
function spellingCheck({ byName }: Table, publicFields: readonly string[]) {
  const spellings = new Map(Object.keys(byName).map((name) => [loosely(name), name]));
  return (source: Values, at: Cursor): void => {
    const ignored = Object.keys(source).filter((key) => !byName[key] && !publicFields.includes(key));
    for (const key of ignored.sort()) {
      const meant = spellings.get(loosely(key));
      if (meant) warn(at, key, "misspelled-field", `is ignored; did you mean ${quote(meant)}?`);
    }
  };
}

function checkValues(entry: Values, at: Cursor): void {
  const [key] = at.path;
  if (typeof key === "string" && typeof entry.id === "string" && entry.id !== key) {
    warn(at, "id", "key-mismatch", "differs from the entry's key; the id is what counts");
  }
  for (const [name, known] of KNOWN_VALUES) {
    const value = entry[name];
    if (typeof value !== "string" || known.includes(value)) continue;
    const meant = known.find((candidate) => loosely(candidate) === loosely(value));
    if (meant) warn(at, name, "misspelled-value", `is not a known value; did you mean "${meant}"?`);
  }
}

function checkChatUrl(provider: ManifestProvider, at: Cursor): void {
  // A custom executor builds its own URL, and an ineligible provider's URL goes to no sidecar.
  if (!provider.sidecar.eligible || provider.executor !== "default") return;
  const fault = chatUrlFault(provider);
  if (fault) warn(at, "baseUrl", fault.code, fault.message);
}

/** Makes a reader of entries that also finds slips which do not stop a build. */
function lintingReader(settings: Settings): typeof readProvider {
  const checkEntrySpelling = spellingCheck(ENTRY, settings.providerFields);
  const checkModelSpelling = spellingCheck(MODEL, settings.modelFields);
  return (entry, at) => {
    const provider = readProvider(entry, at, settings);
    if (!provider) return undefined;
    checkEntrySpelling(entry as Values, at);
    checkValues(entry as Values, at);
    checkChatUrl(provider, at);
    const { models } = entry as Values;
    if (!Array.isArray(models) || models.length > MAX_ITEMS) return provider;
    models.forEach((model, index) => {
      if (isObject(model))
        checkModelSpelling(model, { path: [...at.path, "models", index], issues: at.issues });
    });
    return provider;
  };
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
  options?: ManifestOptions<R extends Registry<R> ? EntryOf<R> : RegistryEntry, string, string>,
): Issue[] {
  const at = newCursor();
  try {
    checkOptionNames(options, inside(at, "options"));
    const settings = readOptions(options, at);
    readRegistry(registry, settings, at, lintingReader(settings));
  } catch {
    report(at, undefined, "unreadable", "threw when read");
  }
  return at.issues;
}
