import { type Cursor, isObject, type Key, newCursor, report } from "../core/checks.js";
import { type Issue, isPluginKitError } from "../core/error.js";
import { MAX_DEPTH, parseJson } from "../core/json.js";
import { readRegistry } from "../manifest/build.js";
import type { Manifest } from "../manifest/manifest-types.js";
import { readOptions } from "../manifest/options.js";
import { parseManifest } from "../manifest/parse.js";
import type { ManifestOptions } from "../manifest/registry-types.js";
import { redactUrl } from "../redaction/url.js";
import { finder, keysOfRegistry, privateTextTest } from "./private-text.js";

const LEAK = "holds text from a private part of the registry";

const isJsonObject = (value: unknown): value is Record<string, unknown> =>
  isObject(value) && !value.toJSON && !(Symbol.iterator in value);

/** Reports each value that JSON would change, and each key or string for which `isLeak` is true. */
function walk(value: unknown, at: Cursor, isLeak: (text: string) => boolean): void {
  if (typeof value === "string") {
    if (isLeak(value)) report(at, undefined, "leak", LEAK);
  } else if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) walkInto(index, value[index], at, isLeak);
  } else if (isJsonObject(value)) {
    for (const key in value) {
      // A key that is itself a secret must not become part of a path.
      if (isLeak(key)) report(at, undefined, "leak", LEAK);
      else walkInto(key, value[key], at, isLeak);
    }
  } else if (value !== null && typeof value !== "boolean" && !Number.isFinite(value)) {
    report(at, undefined, "not-json", "does not survive a JSON round trip");
  }
}

function walkInto(key: Key, value: unknown, at: Cursor, isLeak: (text: string) => boolean): void {
  if (at.path.length > MAX_DEPTH) return;
  at.path.push(key);
  walk(value, at, isLeak);
  at.path.pop();
}

/** Adds every key and string in some JSON to `texts`. */
function addTexts(json: unknown, texts: Set<string>): void {
  if (typeof json === "string") texts.add(json);
  else if (Array.isArray(json)) for (const item of json) addTexts(item, texts);
  else if (isObject(json)) {
    for (const key in json) {
      texts.add(key);
      addTexts(json[key], texts);
    }
  }
}

/** Makes a test for text that leaks something from the registry. */
function leakTest(registry: unknown, options: unknown, keep: ReadonlySet<string>): (text: string) => boolean {
  const published = new Set<string>();
  addTexts(readRegistry(registry, options, newCursor()), published);
  const findKeys = finder(keysOfRegistry(registry, keep));
  const withKeys = new Set([...published].filter((text) => findKeys(text).length > 0));
  // A correct manifest has only published text, so the slower search is usually never prepared.
  let holdsPrivateText: ((text: string) => boolean) | undefined;
  return (text) => {
    if (published.has(text)) return withKeys.has(text);
    holdsPrivateText ??= privateTextTest(registry, published);
    return findKeys(text).length > 0 || holdsPrivateText(text);
  };
}

function checkOrder({ providers }: Manifest, keep: ReadonlySet<string>, issues: Issue[]): void {
  const isAscending = (texts: readonly string[]) =>
    texts.every((text, i) => i === 0 || (texts[i - 1] as string) < text);
  if (!isAscending(providers.map(({ id }) => id))) {
    report({ path: [], issues }, "providers", "unsorted", "must be sorted by id, in code unit order");
  }
  providers.forEach(({ capabilities, models, endpoints }, index) => {
    const at = { path: ["providers", index], issues };
    if (!isAscending(capabilities)) report(at, "capabilities", "unsorted", "must be sorted and unique");
    if (new Set(models.map(({ id }) => id)).size < models.length) {
      report(at, "models", "duplicate-model", "repeats a model id");
    }
    const urls = Object.values(endpoints).flat();
    if (urls.some((url) => typeof url === "string" && redactUrl(url, keep) !== url)) {
      report(at, "endpoints", "leak", "a URL has user-info, a fragment or a private parameter");
    }
  });
}

/**
 * Lists the ways in which a manifest breaks the invariants of `buildManifest`: its shape, JSON
 * safety, order, and agreement of tags with eligibility. Given the `registry`, it also searches for
 * that registry's secrets of six characters or more. Pass the `options` that the manifest was built with.
 *
 * @example
 * ```ts
 * import { buildManifest, type RegistryEntry } from "provider-plugin-kit";
 * import { checkManifest } from "provider-plugin-kit/testing";
 *
 * declare const registry: Record<string, RegistryEntry>;
 * const issues = checkManifest(buildManifest(registry), registry); // Empty when all is well
 * ```
 */
export function checkManifest(
  manifest: unknown,
  registry?: unknown,
  options?: ManifestOptions<never>,
): Issue[] {
  const at = newCursor();
  const keep = readOptions(options, at).publicQueryParams;
  try {
    checkOrder(parseManifest(manifest), keep, at.issues);
  } catch (error) {
    if (!isPluginKitError(error)) throw error;
    for (const issue of error.issues) at.issues.push(issue);
    // The value may be circular, so it is not safe to walk.
    if (error.issues.some(({ code }) => code === "invalid-json")) return at.issues;
  }
  // A manifest that is given as text is searched field by field too.
  const value = typeof manifest === "string" ? parseJson(manifest, Number.POSITIVE_INFINITY, at) : manifest;
  walk(value, at, registry === undefined ? () => false : leakTest(registry, options, keep));
  return at.issues;
}
