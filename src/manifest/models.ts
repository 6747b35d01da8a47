import { type Cursor, isObject, mismatch, quote, report } from "../core/checks.js";
import { copyFields, plainCopy } from "./copy.js";
import { MODEL } from "./fields.js";
import type { ManifestModel } from "./manifest-types.js";

/** Copies a model's published fields, and names its unpublished ones in `caveats`. */
export function readModel(input: unknown, at: Cursor): ManifestModel | undefined {
  if (!isObject(input)) return mismatch(input, at, undefined, "an object");
  const source = input.constructor === Object ? input : plainCopy(input, MODEL);
  const caveats: string[] = [];
  const model = copyFields(source, MODEL, at, caveats);
  if (caveats.length > 0) model.caveats = Object.freeze(caveats);
  return Object.freeze(model) as unknown as ManifestModel;
}

/** Reads a provider's catalog. A repeated id keeps its first model. */
export function readModels(
  items: readonly unknown[],
  at: Cursor,
  withheld: string[],
): readonly ManifestModel[] {
  const models: ManifestModel[] = [];
  const ids = new Set<string>();
  const indexInPath = at.path.push("models", 0) - 1;
  for (let index = 0; index < items.length; index++) {
    at.path[indexInPath] = index;
    const model = readModel(items[index], at);
    const id = model?.id;
    if (!model || id === undefined) continue;
    const isNew = ids.add(id).size > models.length;
    if (isNew && model.caveats) withheld.push(...model.caveats);
    if (isNew) models.push(model);
    else report(at, undefined, "duplicate-model", `repeats ${quote(id)}, and is dropped`, "warning");
  }
  at.path.pop();
  at.path.pop();
  return Object.freeze(models);
}
