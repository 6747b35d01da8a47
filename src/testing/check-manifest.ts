import { type Cursor, isObject, type Key, newCursor, report } from "../core/checks.js";
import { type Issue, isPluginKitError } from "../core/error.js";
import { MAX_DEPTH } from "../core/json.js";
import { readRegistry } from "../manifest/build.js";
import type { Manifest } from "../manifest/manifest-types.js";
import { readOptions } from "../manifest/options.js";
import { parseManifest } from "../manifest/parse.js";
import type { ManifestOptions } from "../manifest/registry-types.js";
import { eachString, isSecretName } from "../redaction/secrets.js";
import { redactUrl } from "../redaction/url.js";

/** Shorter text turns up in a manifest by chance. */
const MIN_SECRET = 6;

/** Visits each key and string with `at` set to its place, and reports what JSON would change. */
function walk(value: unknown, at: Cursor, visit: (text: string) => void): void {
  if (typeof value === "string") visit(value);
  else if (at.path.length > MAX_DEPTH) return;
  else if (Array.isArray(value) || (isObject(value) && !value.toJSON && !(Symbol.iterator in value))) {
    const entries: Iterable<[Key, unknown]> = Array.isArray(value) ? value.entries() : Object.entries(value);
    for (const [key, inner] of entries) {
      const before = at.issues.length;
      if (typeof key === "string") visit(key);
      // A key that is itself a secret must not become part of a path.
      if (at.issues.length > before) continue;
      at.path.push(key);
      walk(inner, at, visit);
      at.path.pop();
    }
  } else if (value !== null && typeof value !== "boolean" && !Number.isFinite(value)) {
    report(at, undefined, "not-json", "does not survive a JSON round trip");
  }
}

/** Makes a test for "holds one of these", whose cost does not grow with their number. */
function finder(needles: Iterable<string>): (text: string) => string[] {
  const lengths = new Map<string, Set<number>>();
  const all = new Set(needles);
  for (const needle of all) {
    const start = needle.slice(0, MIN_SECRET);
    if (start.length === MIN_SECRET) lengths.set(start, (lengths.get(start) ?? new Set()).add(needle.length));
  }
  return (text) => {
    const found: string[] = [];
    for (let index = 0; index + MIN_SECRET <= text.length; index++) {
      for (const length of lengths.get(text.slice(index, index + MIN_SECRET)) ?? []) {
        if (all.has(text.slice(index, index + length))) found.push(text.slice(index, index + length));
      }
    }
    return found;
  };
}

/**
 * The registry's text that must not be published: whatever a correct manifest leaves out, and what
 * is named as a credential even if a public field repeats it.
 */
function secretsOf(registry: unknown, options: unknown): Set<string> {
  const named = new Set<string>();
  const unpublished = new Set<string>();
  eachString(Object.values(registry ?? {}), (text, isNamed) => {
    if (isNamed) named.add(text.replace(/^(?:bearer|basic) /i, ""));
    unpublished.add(text);
    if (!/[@?#]/.test(text)) return;
    for (const part of text.split(/[/:@?#&]/)) {
      const [key = "", value = key] = part.split("=");
      (part.includes("=") && isSecretName(key) ? named : unpublished).add(value);
    }
  });
  const find = finder(unpublished);
  walk(readRegistry(registry, options, newCursor()), newCursor(), (text) => {
    for (const published of find(text)) unpublished.delete(published);
  });
  return new Set([...named, ...unpublished]);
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
    if (
      Object.values(endpoints)
        .flat()
        .some((url) => typeof url === "string" && redactUrl(url, keep) !== url)
    ) {
      report(at, "endpoints", "leak", "a URL has user-info, a fragment or a private query parameter");
    }
  });
}

/**
 * Lists the ways in which a manifest breaks the invariants of `buildManifest`: its shape, JSON
 * safety, order, and agreement of tags with eligibility. Given the `registry`, it also searches for
 * that registry's secrets of six characters or more. Pass the `options` that the manifest was built with.
 */
export function checkManifest(
  manifest: unknown,
  registry?: unknown,
  options?: ManifestOptions<never>,
): Issue[] {
  const at = newCursor();
  let isWalkable = true;
  try {
    checkOrder(parseManifest(manifest), readOptions(options, at).publicQueryParams, at.issues);
  } catch (error) {
    if (!isPluginKitError(error)) throw error;
    for (const issue of error.issues) at.issues.push(issue);
    isWalkable = !error.issues.some(({ code }) => code === "invalid-json");
  }
  if (!isWalkable) return at.issues;
  const find = finder(registry === undefined ? [] : secretsOf(registry, options));
  walk(manifest, at, (text) => {
    if (find(text).length > 0)
      report(at, undefined, "leak", "holds text from a private part of the registry");
  });
  return at.issues;
}
