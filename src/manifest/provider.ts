import {
  array,
  type Cursor,
  flag,
  isBlank,
  nonBlank,
  object,
  optional,
  report,
  text,
} from "../core/checks.js";
import { type Finder, keyFinder } from "../redaction/find-keys.js";
import { addKeysInField, isPartOfName, keysInUrls } from "../redaction/registry-keys.js";
import { cleanField, readName, withoutKeys } from "./clean.js";
import { type Clean, copyOptional, namesIn, type Values } from "./copy.js";
import { extraReader } from "./extra.js";
import { ENTRY, type Field, MODEL } from "./fields.js";
import type { ManifestProvider } from "./manifest-types.js";
import { readModels } from "./models.js";
import type { Settings } from "./options.js";
import { eligibilityOf, tagsOf } from "./rules.js";

/** The fields that every provider starts with, in their published order. The tags come later. */
function startDraft(entry: Values, clean: Clean, at: Cursor): Values {
  const id = readName(entry.id, nonBlank, at, "id");
  const alias = readName(entry.alias ?? "", text, at, "alias");
  const format = readName(entry.format, nonBlank, at, "format");
  const executor = readName(entry.executor, nonBlank, at, "executor");
  const auth = {
    type: readName(entry.authType, nonBlank, at, "authType"),
    header: clean(nonBlank(entry.authHeader, at, "authHeader") ?? "", ENTRY.byName.authHeader as Field, at),
  };
  const passthroughModels = optional(flag, entry.passthroughModels, at, "passthroughModels") ?? false;
  const endpoints = {};
  if (isBlank(alias)) return { id, format, executor, auth, endpoints, capabilities: null, passthroughModels };
  return { id, alias, format, executor, auth, endpoints, capabilities: null, passthroughModels };
}

/** The value of each optional field at its rank, and the keys in the entry's URLs and unpublished fields. */
function survey(entry: Values, keep: ReadonlySet<string>): { values: unknown[]; keys: string[] } {
  const values: unknown[] = [];
  const keys: string[] = [];
  for (const name of namesIn(entry, ENTRY)) {
    const field = ENTRY.byName[name];
    if (field?.rank !== undefined) values[field.rank] = entry[name];
    if (!field?.read) addKeysInField(keys, entry, name, field !== undefined);
    else if (field.url) keys.push(...keysInUrls(entry[name], keep));
  }
  return { values, keys: keys.filter((key) => !isPartOfName(key, entry)) };
}

function hostReasons(entry: object, rules: Settings["rules"], findKeys: Finder, at: Cursor): string[] {
  return rules.flatMap((rule, index) => {
    try {
      const reason = rule(entry);
      if (!reason) return [];
      if (typeof reason === "string") return withoutKeys(reason, findKeys, at);
    } catch {
      // The failure is reported below without its message, which may quote the entry.
    }
    report(at, undefined, "rule-failed", `options.sidecar.rules[${index}] gave no string, or threw`);
    return [];
  });
}

/** Copies one registry entry. The result is whole only if no error was reported. */
export function readProvider(input: unknown, at: Cursor, settings: Settings): ManifestProvider | undefined {
  const entry = object(input, at);
  if (!entry) return undefined;
  const { providerFields, modelFields, publicQueryParams: keep, rules } = settings;
  const firstIssue = at.issues.length;
  const { values, keys } = survey(entry, keep);
  const findKeys = keyFinder(keys);
  const found = { template: false, nonHttpUrl: false, redactedUrl: false, redactedField: false };
  const cleaning = { findKeys, keep, baseUrl: entry.baseUrl, found };
  const clean: Clean = (written, field) => cleanField(written, field, cleaning, at);

  const draft = startDraft(entry, clean, at);
  const withheld = copyOptional(values, ENTRY, draft, clean, at);
  const models = optional(array, entry.models, at, "models") ?? [];
  draft.models = readModels(models, at, withheld, extraReader(MODEL, modelFields, findKeys, keep));

  // The host's rules are typed against a valid entry, so they never see a broken one.
  const asksHost =
    rules.length > 0 && at.issues.slice(firstIssue).every((issue) => issue.severity === "warning");
  const provider = draft as unknown as ManifestProvider;
  const facts = { provider, withheld, found, settings };
  const sidecar = eligibilityOf(facts, asksHost ? hostReasons(entry, rules, findKeys, at) : []);
  draft.capabilities = tagsOf(facts, sidecar.eligible);
  draft.sidecar = sidecar;
  const extra = extraReader(ENTRY, providerFields, findKeys, keep)?.(entry, at);
  if (extra) draft.extra = extra;
  Object.freeze(provider.auth);
  Object.freeze(provider.endpoints);
  return Object.freeze(provider);
}
