import {
  array,
  type Cursor,
  flag,
  isBlank,
  isObject,
  mismatch,
  nonBlank,
  object,
  optional,
  quote,
  report,
  text,
} from "../core/checks.js";
import { cleanField, type ExtraReader, extraReader, readName, withoutKeys } from "./clean.js";
import { ENTRY, type Field, isPrivateName, MODEL, namesIn, type Table, type Values } from "./fields.js";
import type { ManifestModel, ManifestProvider } from "./manifest.js";
import type { Settings } from "./options.js";
import {
  addKeysInField,
  type Finder,
  findKeyShapes,
  isPartOfName,
  keyFinder,
  keysInUrls,
} from "./registry-keys.js";
import { eligibilityOf, tagsOf } from "./rules.js";

/** Gives what may be published of a field's text, or nothing to leave it out. */
type Clean = (text: string, field: Field, at: Cursor) => string | undefined;

/** A list of URLs with none left is absent. */
function cleanList(texts: string[], field: Field, clean: Clean, at: Cursor): readonly string[] | undefined {
  const cleaned = texts.map((text) => clean(text, field, at)).filter((text) => text !== undefined);
  return field.url && cleaned.length === 0 ? undefined : Object.freeze(cleaned);
}

/**
 * Checks and cleans the optional fields, given as `values` at their ranks, and adds the published ones to
 * `copy` in the table's order. Returns the names of the others that are in use.
 *
 * A registry's objects come in hundreds of shapes, so callers walk the few keys that one has. That is twice
 * as fast as asking it for every field.
 */
function copyOptional(values: unknown[], table: Table, copy: Values, clean: Clean, at: Cursor): string[] {
  const withheld: string[] = [];
  for (let rank = 0; rank < values.length; rank++) {
    const value = values[rank];
    if (value === undefined || value === null) continue;
    const field = table.optional[rank] as Field;
    if (field.isAbsent?.(value)) continue;
    if (!field.read) {
      if (value) withheld.push(field.name);
      continue;
    }
    let published = field.read(value, at, field.name);
    if (typeof published === "string") published = clean(published, field, at);
    else if (Array.isArray(published)) published = cleanList(published, field, clean, at);
    const holder = field.under ? (copy[field.under] as Values) : copy;
    if (published !== undefined) holder[field.as] = published;
  }
  return withheld;
}

const cleanModelField: Clean = (written, field, at) => withoutKeys(written, findKeyShapes, at, field.name);

/** A class's getters hide from `for...in`, and a plain copy shows them. */
const plainCopy = (model: Values): Values =>
  Object.fromEntries(Object.keys(MODEL.byName).map((name) => [name, model[name]]));

/** Copies a model's published fields, and names its unpublished ones in `caveats`. */
export function readModel(input: unknown, at: Cursor, extraOf?: ExtraReader): ManifestModel | undefined {
  if (!isObject(input)) return mismatch(input, at, undefined, "an object");
  const source = input.constructor === Object ? input : plainCopy(input);
  let id: unknown;
  let name: unknown;
  const values: unknown[] = [];
  for (const key in source) {
    if (key === "id") id = source[key];
    else if (key === "name") name = source[key];
    else {
      const rank = MODEL.byName[key]?.rank;
      if (rank !== undefined) values[rank] = source[key];
    }
  }

  // An empty object has room for four fields, where a literal with two must grow for a third.
  const model: Values = {};
  model.id = readName(id, nonBlank, at, "id");
  model.name =
    name === undefined || name === null || name === id ? model.id : readName(name, text, at, "name");
  if (values.length > 0) {
    const caveats = copyOptional(values, MODEL, model, cleanModelField, at);
    if (caveats.length > 0) model.caveats = Object.freeze(caveats);
  }
  const extra = extraOf?.(input, at);
  if (extra) model.extra = extra;
  return Object.freeze(model) as unknown as ManifestModel;
}

/** Reads a provider's catalog, and adds its caveats to `withheld`. A repeated id keeps its first model. */
function readModels(
  items: readonly unknown[],
  at: Cursor,
  withheld: string[],
  extraOf?: ExtraReader,
): readonly ManifestModel[] {
  const models: ManifestModel[] = [];
  const ids = new Set<string>();
  // All models share one cursor, whose last step is set to each index in turn.
  const indexInPath = at.path.push("models", 0) - 1;
  for (let index = 0; index < items.length; index++) {
    at.path[indexInPath] = index;
    const model = readModel(items[index], at, extraOf);
    const id = model?.id;
    if (!id) continue;
    // The set has one id for each model so far, so it grows unless this one is repeated.
    const isRepeated = ids.add(id).size === models.length;
    if (isRepeated) {
      report(at, undefined, "duplicate-model", `repeats ${quote(id)}, and is dropped`, "warning");
      continue;
    }
    models.push(model);
    if (model.caveats) withheld.push(...model.caveats);
  }
  at.path.pop();
  at.path.pop();
  return Object.freeze(models);
}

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
function scanEntry(entry: Values, publicParams: ReadonlySet<string>): { values: unknown[]; keys: string[] } {
  const values: unknown[] = [];
  const keys: string[] = [];
  for (const name of namesIn(entry, ENTRY)) {
    const field = ENTRY.byName[name];
    if (field?.rank !== undefined) values[field.rank] = entry[name];
    if (!field?.read) addKeysInField(keys, entry, name, isPrivateName);
    else if (field.url) keys.push(...keysInUrls(entry[name], publicParams));
  }
  return { values, keys: keys.filter((key) => !isPartOfName(key, entry)) };
}

const hasErrorFrom = (first: number, { issues }: Cursor): boolean =>
  issues.slice(first).some(({ severity }) => severity === "error");

/** The reasons that the host's own rules give to keep an entry off the sidecar. */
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
  const { providerFields, modelFields, publicParams, rules } = settings;
  const firstIssue = at.issues.length;

  // The entry's keys are found first, so that they can be removed wherever it repeats them.
  const { values, keys } = scanEntry(entry, publicParams);
  const findKeys = keyFinder(keys);
  const found = { template: false, nonHttpUrl: false, redactedUrl: false, redactedField: false };
  const cleaning = { findKeys, publicParams, baseUrl: entry.baseUrl, found };
  const clean: Clean = (written, field) => cleanField(written, field, cleaning, at);

  const draft = startDraft(entry, clean, at);
  const withheld = copyOptional(values, ENTRY, draft, clean, at);
  const models = optional(array, entry.models, at, "models") ?? [];
  draft.models = readModels(models, at, withheld, extraReader(MODEL, modelFields, cleaning));

  // The host's rules are typed against a valid entry, so they never see a broken one.
  const fromHost = hasErrorFrom(firstIssue, at) ? [] : hostReasons(entry, rules, findKeys, at);
  const provider = draft as unknown as ManifestProvider;
  const facts = { provider, withheld, found, settings };
  const sidecar = eligibilityOf(facts, fromHost);
  draft.capabilities = tagsOf(facts, sidecar.eligible);
  draft.sidecar = sidecar;
  const extra = extraReader(ENTRY, providerFields, cleaning)?.(entry, at);
  if (extra) draft.extra = extra;
  Object.freeze(provider.auth);
  Object.freeze(provider.endpoints);
  return Object.freeze(provider);
}
