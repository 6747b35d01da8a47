import {
  array,
  type Cursor,
  count,
  flag,
  isObject,
  mismatch,
  nonBlank,
  optional,
  quote,
  report,
  text,
  texts,
} from "../core/checks.js";
import { rawModel } from "./fields.js";
import type { ManifestModel } from "./manifest-types.js";
import { shapesRequests } from "./rules.js";

/** Copies a model's published fields, and adds the caveats that it has to `caveats`. */
export function readModel(input: unknown, at: Cursor, caveats: string[]): ManifestModel | undefined {
  if (!isObject(input)) return mismatch(input, at, undefined, "an object");
  const raw = rawModel(input);
  const id = nonBlank(raw.id, at, "id");
  // An empty literal has room for four fields, where one with two would spill at the third.
  const model: { -readonly [K in keyof ManifestModel]?: unknown } = {};
  model.id = id;
  model.name = raw.name === null ? id : text(raw.name, at, "name");
  // Written out, since a loop over a table of fields takes three times as long on the hottest path.
  if (raw.contextLength !== null) model.contextLength = count(raw.contextLength, at, "contextLength");
  if (raw.maxInputTokens !== null) model.maxInputTokens = count(raw.maxInputTokens, at, "maxInputTokens");
  if (raw.maxOutputTokens !== null) model.maxOutputTokens = count(raw.maxOutputTokens, at, "maxOutputTokens");
  if (raw.toolCalling !== null) model.toolCalling = flag(raw.toolCalling, at, "toolCalling");
  if (raw.supportsReasoning !== null)
    model.supportsReasoning = flag(raw.supportsReasoning, at, "supportsReasoning");
  if (raw.supportsVision !== null) model.supportsVision = flag(raw.supportsVision, at, "supportsVision");
  if (raw.supportsVideo !== null) model.supportsVideo = flag(raw.supportsVideo, at, "supportsVideo");
  if (raw.unsupportedParams !== null)
    model.unsupportedParams = texts(raw.unsupportedParams, at, "unsupportedParams");
  if (raw.targetFormat !== null) model.targetFormat = text(raw.targetFormat, at, "targetFormat");
  if (raw.aliases !== null) model.aliases = texts(raw.aliases, at, "aliases");

  if (shapesRequests(raw.strip)) caveats.push("strip");
  if (shapesRequests(raw.interleavedField)) caveats.push("interleavedField");
  if (shapesRequests(raw.supportedThinkingEfforts)) caveats.push("supportedThinkingEfforts");
  return id === undefined ? undefined : (Object.freeze(model) as ManifestModel);
}

/** Reads a provider's catalog. A repeated id keeps its first model. */
export function readModels(input: unknown, at: Cursor, caveats: string[]): readonly ManifestModel[] {
  const items = optional(array, input, at, "models") ?? [];
  const models = new Array<ManifestModel>(items.length);
  // A short catalog is quicker to scan than to hash, and leaves less garbage.
  const hashed = items.length > 40 && new Set<string>();
  const ids = new Array<string>(items.length);
  let kept = 0;
  const step = at.path.push("models", 0) - 1;
  for (let index = 0; index < items.length; index++) {
    at.path[step] = index;
    const model = readModel(items[index], at, caveats);
    if (!model) continue;
    ids[kept] = model.id;
    if (hashed ? hashed.add(model.id).size > kept : ids.indexOf(model.id) === kept) models[kept++] = model;
    else report(at, undefined, "duplicate-model", `repeats ${quote(model.id)}, and is dropped`, "warning");
  }
  at.path.pop();
  at.path.pop();
  return Object.freeze(kept < models.length ? models.slice(0, kept) : models);
}
