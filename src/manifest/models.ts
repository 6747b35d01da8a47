import { type Cursor, isObject, mismatch, nonBlank, quote, report, text } from "../core/checks.js";
import { findKeyShapes } from "../redaction/find-keys.js";
import { readName, withoutKeys } from "./clean.js";
import { type Clean, copyOptional, type Values } from "./copy.js";
import type { ExtraReader } from "./extra.js";
import { MODEL } from "./fields.js";
import type { ManifestModel } from "./manifest-types.js";

const clean: Clean = (written, field, at) => withoutKeys(written, findKeyShapes, at, field.name);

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
  model.name = name === undefined || name === null ? model.id : readName(name, text, at, "name");
  if (values.length > 0) {
    const caveats = copyOptional(values, MODEL, model, clean, at);
    if (caveats.length > 0) model.caveats = Object.freeze(caveats);
  }
  const extra = extraOf?.(input, at);
  if (extra) model.extra = extra;
  return Object.freeze(model) as unknown as ManifestModel;
}

/** Reads a provider's catalog, and adds its caveats to `withheld`. A repeated id keeps its first model. */
export function readModels(
  items: readonly unknown[],
  at: Cursor,
  withheld: string[],
  extraOf?: ExtraReader,
): readonly ManifestModel[] {
  const models: ManifestModel[] = [];
  const ids = new Set<string>();
  const indexInPath = at.path.push("models", 0) - 1;
  for (let index = 0; index < items.length; index++) {
    at.path[indexInPath] = index;
    const model = readModel(items[index], at, extraOf);
    const id = model?.id;
    if (!id) continue;
    if (ids.add(id).size === models.length) {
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
