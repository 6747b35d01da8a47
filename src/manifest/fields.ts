import type { RegistryEntry, RegistryModel } from "./registry-types.js";

// A registry's objects come in hundreds of shapes, and asking each for every field that it might have
// overflows the engine's caches. Walking the keys that it does have avoids that.

/** The known fields of `T`, not yet checked. An absent one is `null`. */
export type Raw<T> = Record<keyof T, unknown>;

function byName(raw: Record<string, unknown>, source: Record<string, unknown>): Record<string, unknown> {
  for (const key in raw) raw[key] ??= source[key] ?? null;
  return raw;
}

// biome-ignore format: a list of names
export const blankEntry = (): Raw<RegistryEntry> => ({
  id: null, alias: null, format: null, executor: null, authType: null, authHeader: null, authPrefix: null,
  baseUrl: null, baseUrls: null, responsesBaseUrl: null, messagesUrl: null, modelsUrl: null, chatPath: null,
  urlSuffix: null, passthroughModels: null, defaultContextLength: null, timeoutMs: null, modelIdPrefix: null,
  acceptedModelIdPrefixes: null, unsupportedParams: null, models: null, oauth: null, urlBuilder: null,
  poolConfig: null, headers: null, extraHeaders: null, requestDefaults: null, forceStream: null,
  anonymousApiKey: null, requiresPlainStringContent: null, toolNameMaxLength: null,
});

// biome-ignore format: a list of names
export const blankModel = (): Raw<RegistryModel> => ({
  id: null, name: null, aliases: null, contextLength: null, maxInputTokens: null, maxOutputTokens: null,
  toolCalling: null, supportsReasoning: null, supportsVision: null, supportsVideo: null,
  unsupportedParams: null, targetFormat: null, strip: null, interleavedField: null,
  supportedThinkingEfforts: null,
});

export function rawEntry(source: Record<string, unknown>): Raw<RegistryEntry> {
  const raw: Record<string, unknown> = blankEntry();
  let seen = 0;
  for (const key in source) {
    seen++;
    const value = source[key] ?? null;
    // Every entry has these, and a store by name is the quicker.
    if (key === "id") raw.id = value;
    else if (key === "format") raw.format = value;
    else if (key === "executor") raw.executor = value;
    else if (key === "authType") raw.authType = value;
    else if (key === "authHeader") raw.authHeader = value;
    else if (key === "baseUrl") raw.baseUrl = value;
    else if (key === "models") raw.models = value;
    else if (raw[key] === null) raw[key] = value;
  }
  // A field can hide from that loop as a class's getter, or on purpose, to keep a secret out of logs.
  if (source.constructor !== Object || seen !== Object.getOwnPropertyNames(source).length)
    byName(raw, source);
  return raw as Raw<RegistryEntry>;
}

/** Models are most of a build, so each store is by name: a computed key is slower. */
export function rawModel(input: Record<string, unknown>): Raw<RegistryModel> {
  const source = input.constructor === Object ? input : byName(blankModel(), input);
  const raw = blankModel();
  for (const key in source) {
    const value = source[key] ?? null;
    if (key === "id") raw.id = value;
    else if (key === "name") raw.name = value;
    else if (key === "contextLength") raw.contextLength = value;
    else if (key === "maxOutputTokens") raw.maxOutputTokens = value;
    else if (key === "toolCalling") raw.toolCalling = value;
    else if (key === "supportsReasoning") raw.supportsReasoning = value;
    else if (key === "supportsVision") raw.supportsVision = value;
    else if (key === "targetFormat") raw.targetFormat = value;
    else if (key === "maxInputTokens") raw.maxInputTokens = value;
    else if (key === "supportsVideo") raw.supportsVideo = value;
    else if (key === "unsupportedParams") raw.unsupportedParams = value;
    else if (key === "aliases") raw.aliases = value;
    else if (key === "strip") raw.strip = value;
    else if (key === "interleavedField") raw.interleavedField = value;
    else if (key === "supportedThinkingEfforts") raw.supportedThinkingEfforts = value;
  }
  return raw;
}
