import { array, count, flag, isBlank, nonBlank, type Reader, text, texts } from "../core/checks.js";
import type { RegistryEntry, RegistryModel } from "./registry-types.js";

/** One row of a table of fields. The builder, the parser and the spelling check all read the same rows. */
interface Row {
  /** Checks the value. A registry field with no reader is never published. */
  readonly read?: Reader<unknown> | undefined;
  /** Every manifest has the field, so the registry must give it unless there is a `fallback`. */
  readonly required?: boolean | undefined;
  /** Gives the value of a required field that is absent, from the fields above it. */
  readonly fallback?: ((above: Readonly<Record<string, unknown>>) => unknown) | undefined;
  /** Tells which values count as absent in a registry, besides `null` and `undefined`. */
  readonly isAbsent?: ((value: unknown) => boolean) | undefined;
  /** The object inside the provider that the field is published in. */
  readonly under?: "auth" | "endpoints" | undefined;
  /** The published name, where it is not the registry's. */
  readonly as?: string;
  /** What a URL field is to a chat request: its whole URL, a piece of that URL, or nothing. */
  readonly url?: "whole" | "piece" | "unused" | undefined;
  /** The field shapes requests but is never published, so `sidecar.caveats` names it. */
  readonly caveat?: boolean | undefined;
  /** The builder makes the field itself. Its row only gives it a place in the order. */
  readonly computed?: boolean | undefined;
}

/** A row with its names, and its position in the table. */
export interface Field extends Row {
  readonly name: string;
  readonly as: string;
  readonly rank: number;
}

/** The fields of one kind of object, in the order in which they are published. */
export interface Table {
  readonly fields: readonly Field[];
  /** The fields that a registry may give. */
  readonly byName: Readonly<Record<string, Field>>;
  /** The rank of the last required field. */
  readonly lastRequired: number;
}

function table<Name extends string>(rows: Record<Name, Row>): Table {
  const byName: Record<string, Field> = Object.create(null);
  const fields = Object.entries<Row>(rows).map(([name, row], rank) => {
    // Giving every field the same keys lets the engine read them several times as fast.
    const { read, required, fallback, isAbsent, under, as = name, url, caveat, computed } = row;
    const field = { name, rank, read, required, fallback, isAbsent, under, as, url, caveat, computed };
    if (!computed) byName[name] = field;
    return field;
  });
  return { fields, byName, lastRequired: fields.findLastIndex((field) => field.required) };
}

/** An empty list or object changes no request, so it is no caveat. */
const isEmpty = (value: unknown): boolean =>
  (Array.isArray(value) || Object(value).constructor === Object) && Object.keys(value as object).length === 0;

export const ENTRY = /* @__PURE__ */ table<
  keyof RegistryEntry | "auth" | "endpoints" | "capabilities" | "sidecar"
>({
  id: { read: nonBlank, required: true },
  alias: { read: nonBlank, isAbsent: (alias) => typeof alias === "string" && isBlank(alias) },
  format: { read: nonBlank, required: true },
  executor: { read: nonBlank, required: true },
  auth: { computed: true, required: true, fallback: () => ({}) },
  authType: { read: nonBlank, under: "auth", as: "type", required: true },
  authHeader: { read: nonBlank, under: "auth", as: "header", required: true },
  authPrefix: { read: text, under: "auth", as: "prefix", isAbsent: (prefix) => prefix === "" },
  endpoints: { computed: true, required: true, fallback: () => ({}) },
  baseUrl: { read: text, under: "endpoints", url: "whole" },
  baseUrls: { read: texts, under: "endpoints", url: "whole" },
  responsesBaseUrl: { read: text, under: "endpoints", url: "whole" },
  messagesUrl: { read: text, under: "endpoints", url: "whole" },
  chatPath: { read: text, under: "endpoints", url: "piece" },
  urlSuffix: { read: text, under: "endpoints", url: "piece" },
  modelsUrl: { read: text, under: "endpoints", url: "unused" },
  capabilities: { computed: true, required: true },
  passthroughModels: { read: flag, required: true, fallback: () => false },
  defaultContextLength: { read: count },
  timeoutMs: { read: count },
  modelIdPrefix: { read: text },
  acceptedModelIdPrefixes: { read: texts },
  unsupportedParams: { read: texts },
  models: { read: array, required: true, fallback: () => [] },
  sidecar: { computed: true, required: true },
  oauth: {},
  urlBuilder: {},
  poolConfig: {},
  headers: { caveat: true, isAbsent: isEmpty },
  extraHeaders: { caveat: true, isAbsent: isEmpty },
  requestDefaults: { caveat: true, isAbsent: isEmpty },
  forceStream: { caveat: true },
  anonymousApiKey: { caveat: true },
  requiresPlainStringContent: { caveat: true },
  toolNameMaxLength: { caveat: true },
});

export const MODEL = /* @__PURE__ */ table<keyof RegistryModel | "caveats">({
  id: { read: nonBlank, required: true },
  name: { read: text, required: true, fallback: (model) => model.id },
  contextLength: { read: count },
  maxInputTokens: { read: count },
  maxOutputTokens: { read: count },
  toolCalling: { read: flag },
  supportsReasoning: { read: flag },
  supportsVision: { read: flag },
  supportsVideo: { read: flag },
  unsupportedParams: { read: texts },
  targetFormat: { read: text },
  aliases: { read: texts },
  timeoutMs: { read: count },
  caveats: { computed: true, read: texts },
  strip: { caveat: true, isAbsent: isEmpty },
  interleavedField: { caveat: true, isAbsent: isEmpty },
  supportedThinkingEfforts: { caveat: true, isAbsent: isEmpty },
});
