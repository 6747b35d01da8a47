import { type Cursor, inside, isObject, type Key, newCursor, quote, report } from "../core/checks.js";
import { type Issue, isPluginKitError } from "../core/error.js";
import { MAX_DEPTH, parseJson } from "../core/json.js";
import { own, sameJson } from "../core/json-values.js";
import { nameProvider, readRegistry } from "../manifest/build.js";
import type { Values } from "../manifest/fields.js";
import type { Manifest, ManifestProvider } from "../manifest/manifest.js";
import { readOptions, refuseUnknownOptions, type Settings } from "../manifest/options.js";
import { parseManifest } from "../manifest/parse.js";
import type { ManifestOptions } from "../manifest/registry-types.js";
import { publicPartOf, RegistrySecrets } from "./private-text.js";

/** The paths of the lists whose items are matched by id, so that one missing item does not shift the rest. */
const LIST_BY_ID = /^providers(?:,\d+,models)?$/;

/**
 * Lists each place where a manifest is not the expected one. The order of an object's keys does not count.
 * A wrong value is never quoted, because it could be any secret.
 */
function differences(manifest: unknown, expectedManifest: Manifest, secrets: RegistrySecrets): Issue[] {
  const isSecret = (text: string) => secrets.holdsKey(text) || secrets.holdsPrivateText(text);
  const show = (id: unknown) => (typeof id === "string" && !isSecret(id) ? quote(id) : "an id");

  function compareFields(actual: Values, expected: Values, at: Cursor): void {
    for (const key in expected) compare(own(actual, key), expected[key], at, key);
    for (const key in actual) {
      if (Object.hasOwn(expected, key) || actual[key] === undefined) continue;
      report(at, secrets.holdsKey(key) ? undefined : key, "unexpected", "is not what the registry publishes");
    }
  }

  function compareById(actual: unknown[], expected: { id: string }[], at: Cursor): void {
    const unmatched = new Map<unknown, number>(expected.map(({ id }, index) => [id, index]));
    const order: number[] = [];
    actual.forEach((item, index) => {
      const id = isObject(item) ? item.id : undefined;
      const match = unmatched.get(id);
      if (match === undefined) {
        report(at, index, "unexpected", `has ${show(id)}, which is repeated or not in the registry`);
        return;
      }
      unmatched.delete(id);
      order.push(match);
      const firstIssue = at.issues.length;
      compare(item, expected[match], at, index);
      if (at.path.length === 1 && !secrets.holdsKey(id as string)) nameProvider(id as string, at, firstIssue);
    });
    for (const id of unmatched.keys()) report(at, undefined, "missing", `lacks ${show(id)}`);
    if (order.some((match, index) => match < (order[index - 1] ?? 0))) {
      report(at, undefined, "different", "is in another order than the registry gives");
    }
  }

  function compare(actual: unknown, expected: unknown, parent: Cursor, key?: Key): void {
    if (actual === expected) return;
    const at = inside(parent, key);
    if (isObject(actual) && isObject(expected)) compareFields(actual, expected, at);
    else if (Array.isArray(actual) && LIST_BY_ID.test(String(at.path)))
      compareById(actual, expected as [], at);
    else if (!sameJson(actual, expected)) {
      const text = JSON.stringify(expected);
      const wanted = `the registry gives ${secrets.holdsKey(text) ? "a key" : text.slice(0, 200)}`;
      if (actual === undefined) report(at, undefined, "missing", `is missing; ${wanted}`);
      else report(at, undefined, "different", `differs; ${wanted}`);
    }
  }

  const start = newCursor();
  compare(manifest, expectedManifest, start);
  return start.issues;
}

const LEAK = "holds a key, or text from a private part of the registry";

/** The fields whose words are the builder's or the host's own, and may match private text by chance. */
const WORDED_FIELDS: readonly Key[] = ["generatedFrom", "generator", "capabilities", "sidecar", "caveats"];

const isJsonObject = (value: unknown): value is Record<string, unknown> =>
  isObject(value) && !value.toJSON && !(Symbol.iterator in value);

function isLeak(text: string, secrets: RegistrySecrets, { path }: Cursor): boolean {
  if (secrets.holdsKey(text)) return true;
  if (path.includes("extra")) {
    const names = path.slice(path.indexOf("extra") + 1).filter((key) => typeof key === "string");
    if (secrets.isExposed(text, names)) return true;
  }
  return !path.some((key) => WORDED_FIELDS.includes(key)) && secrets.holdsPrivateText(text);
}

/** Reports each value that JSON would change, and each secret. */
function walk(value: unknown, secrets: RegistrySecrets, at: Cursor): void {
  if (at.path.length > MAX_DEPTH) return;
  if (typeof value === "string") {
    if (isLeak(value, secrets, at)) report(at, undefined, "leak", LEAK);
  } else if (Array.isArray(value)) {
    for (const [index, item] of value.entries()) walk(item, secrets, inside(at, index));
  } else if (isJsonObject(value)) {
    for (const key in value) {
      // A key that is itself a secret must not become part of a path.
      if (secrets.holdsKey(key)) report(at, undefined, "leak", LEAK);
      else walk(value[key], secrets, inside(at, key));
    }
  } else if (value !== null && typeof value !== "boolean" && !Number.isFinite(value)) {
    report(at, undefined, "not-json", "does not survive a JSON round trip");
  }
}

const isAscending = (texts: readonly string[]) =>
  texts.every((text, index) => index === 0 || (texts[index - 1] as string) < text);

/** Checks that a provider's tags and verdict follow from its published fields. */
function checkAgreement(provider: ManifestProvider, at: Cursor): void {
  const { auth, capabilities, endpoints, sidecar } = provider;
  const usesApiKey = auth.type === "apikey" || auth.type === "optional";
  const usesOauth = auth.type === "oauth" || sidecar.reasons.includes("oauth metadata");
  const tags = {
    apikey: usesApiKey,
    "custom-executor": provider.executor !== "default",
    oauth: usesOauth,
    "passthrough-models": provider.passthroughModels,
    responses: endpoints.responsesBaseUrl !== undefined,
  };
  for (const [tag, applies] of Object.entries(tags)) {
    if (capabilities.includes(tag) === applies) continue;
    report(at, "capabilities", "inconsistent", `must ${applies ? "" : "not "}hold ${tag}`);
  }
  const hasUrl = endpoints.baseUrl || endpoints.baseUrls?.length || endpoints.responsesBaseUrl;
  if (sidecar.eligible && !(hasUrl && (usesApiKey || auth.type === "none"))) {
    report(at, "sidecar", "inconsistent", "an eligible provider needs a URL, and a plain key or none");
  }
  if (provider.models.some(({ caveats }) => caveats?.some((name) => !sidecar.caveats?.includes(name)))) {
    report(at, "sidecar", "inconsistent", "caveats must hold those of every model");
  }
}

/** The invariants that `parseManifest` does not ask of a manifest from another builder. */
function checkInvariants({ providers }: Manifest, publicParams: ReadonlySet<string>, issues: Issue[]): void {
  if (!isAscending(providers.map(({ id }) => id))) {
    report({ path: [], issues }, "providers", "unsorted", "must be sorted by id, in code unit order");
  }
  providers.forEach((provider, index) => {
    const { capabilities, models, endpoints } = provider;
    const at = { path: ["providers", index], issues };
    checkAgreement(provider, at);
    if (!isAscending(capabilities)) report(at, "capabilities", "unsorted", "must be sorted and unique");
    if (new Set(models.map(({ id }) => id)).size < models.length) {
      report(at, "models", "duplicate-model", "repeats a model id");
    }
    const urls = Object.values(endpoints).flat();
    if (urls.some((url) => typeof url === "string" && publicPartOf(url, publicParams) !== url)) {
      report(at, "endpoints", "leak", "a URL has user-info, a fragment or a private parameter");
    }
  });
}

/** The manifest that the builder makes of a registry, or nothing if that has errors, which are reported. */
function manifestOf(registry: unknown, settings: Settings, { issues }: Cursor): Manifest | undefined {
  const at: Cursor = { path: ["registry"], issues: [] };
  const manifest = readRegistry(registry, settings, at);
  const errors = at.issues.filter(({ severity }) => severity === "error");
  for (const error of errors) issues.push(error);
  return errors.length === 0 ? manifest : undefined;
}

/**
 * Lists the ways in which a manifest breaks the invariants of `buildManifest`: its shape, JSON safety, order,
 * agreement of tags with fields, and absence of keys. Given the `registry`, it also lists that registry's
 * secrets in it, and every difference from that registry's manifest. Pass the `options` that it was built with.
 *
 * @throws `invalid-argument` for an unknown option.
 * @example
 * ```ts
 * import type { RegistryEntry } from "provider-plugin-kit";
 * import { checkManifest } from "provider-plugin-kit/testing";
 *
 * declare const registry: Record<string, RegistryEntry>;
 * const reply = await fetch("https://gateway.example/api/v1/provider-plugin-manifest");
 * const issues = checkManifest(await reply.text(), registry); // Empty when all is well
 * ```
 */
export function checkManifest(
  manifest: unknown,
  registry?: unknown,
  options?: ManifestOptions<never, string, string>,
): Issue[] {
  refuseUnknownOptions(options);
  const at = newCursor();
  const settings = readOptions(options, at);
  try {
    checkInvariants(parseManifest(manifest), settings.publicParams, at.issues);
  } catch (error) {
    if (!isPluginKitError(error)) throw error;
    for (const issue of error.issues) at.issues.push(issue);
    // The value may be circular, so it is not safe to walk.
    if (error.issues.some(({ code }) => code === "invalid-json")) return at.issues;
  }
  // A manifest that is given as text is searched field by field too.
  const value = typeof manifest === "string" ? parseJson(manifest, Number.POSITIVE_INFINITY, at) : manifest;
  const secrets = new RegistrySecrets(registry, settings);
  walk(value, secrets, at);

  // Only this last step trusts the builder.
  const expected = registry !== undefined && manifestOf(registry, settings, at);
  if (!expected) return at.issues;
  // A wrong value needs only one issue, but a list may also lack items.
  const reported = new Set(at.issues.map(({ path }) => path));
  const isNew = ({ code, path }: Issue) => code === "missing" || !reported.has(path);
  return at.issues.concat(differences(value, expected, secrets).filter(isNew));
}
