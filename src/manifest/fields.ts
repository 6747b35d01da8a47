import { array, count, flag, nonBlank, type Reader, text, texts } from "../core/checks.js";
import type { RegistryEntry, RegistryModel } from "./registry-types.js";

/** One row of a table of fields. The builder, the parser and the checkers all read the same rows. */
interface Row {
  /** Checks the value. A registry field with no reader is never published. */
  readonly read?: Reader<unknown> | undefined;
  /** Every manifest has the field. */
  readonly required?: boolean | undefined;
  /** The builder reads the field by name, as it does every required one. The others are optional. */
  readonly fixed?: boolean | undefined;
  /** Tells which values count as absent in a registry, besides `null` and `undefined`. */
  readonly isAbsent?: ((value: unknown) => boolean) | undefined;
  /** The object inside the provider that the field is published in. */
  readonly under?: "auth" | "endpoints" | undefined;
  /** The published name, where it is not the registry's. */
  readonly as?: string;
  /** What a URL field is to a chat request: its whole URL, a piece of that URL, or nothing. */
  readonly url?: "whole" | "piece" | "unused" | undefined;
  /** The field shapes requests but is never published, so `caveats` names it. */
  readonly caveat?: boolean | undefined;
}

/** A row with its names. */
export interface Field extends Row {
  readonly name: string;
  readonly as: string;
  /** Its index among the optional fields, if it is one. */
  readonly rank: number | undefined;
}

/** The fields that a registry may give for one kind of object. */
export interface Table {
  readonly byName: Readonly<Record<string, Field>>;
  /** In the order in which they are published. */
  readonly optional: readonly Field[];
}

function table<Name extends string>(rows: Record<Name, Row>): Table {
  const byName: Record<string, Field> = Object.create(null);
  const optional: Field[] = [];
  for (const [name, row] of Object.entries<Row>(rows)) {
    // Giving every field the same keys lets the engine read them several times as fast.
    const { read, required, fixed = required, isAbsent, under, as = name, url, caveat } = row;
    const rank = fixed ? undefined : optional.length;
    byName[name] = { name, rank, read, required, isAbsent, under, as, url, caveat };
    if (!fixed) optional.push(byName[name]);
  }
  return { byName, optional };
}

/** An empty list or object changes no request, so it is no caveat. */
const isEmpty = (value: unknown): boolean =>
  (Array.isArray(value) || Object(value).constructor === Object) && Object.keys(value as object).length === 0;

export const ENTRY = /* @__PURE__ */ table<keyof RegistryEntry>({
  id: { read: nonBlank, required: true },
  alias: { read: nonBlank, fixed: true },
  format: { read: nonBlank, required: true },
  executor: { read: nonBlank, required: true },
  authType: { read: nonBlank, under: "auth", as: "type", required: true },
  authHeader: { read: nonBlank, under: "auth", as: "header", required: true },
  authPrefix: { read: text, under: "auth", as: "prefix", isAbsent: (prefix) => prefix === "" },
  baseUrl: { read: text, under: "endpoints", url: "whole" },
  baseUrls: { read: texts, under: "endpoints", url: "whole" },
  responsesBaseUrl: { read: text, under: "endpoints", url: "whole" },
  messagesUrl: { read: text, under: "endpoints", url: "whole" },
  chatPath: { read: text, under: "endpoints", url: "piece" },
  urlSuffix: { read: text, under: "endpoints", url: "piece" },
  modelsUrl: { read: text, under: "endpoints", url: "unused" },
  passthroughModels: { read: flag, required: true },
  defaultContextLength: { read: count },
  timeoutMs: { read: count },
  modelIdPrefix: { read: text },
  acceptedModelIdPrefixes: { read: texts },
  unsupportedParams: { read: texts },
  models: { read: array, required: true },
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

export const MODEL = /* @__PURE__ */ table<keyof RegistryModel>({
  id: { read: nonBlank, required: true },
  name: { read: text, required: true },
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
  strip: { caveat: true, isAbsent: isEmpty },
  interleavedField: { caveat: true, isAbsent: isEmpty },
  supportedThinkingEfforts: { caveat: true, isAbsent: isEmpty },
});

/** Whether a name is that of a field which is never published, such as `headers`. */
export const isPrivateName = (name: string): boolean =>
  [ENTRY, MODEL].some(({ byName }) => byName[name] && !byName[name].read);

/** Fields by name, before their types are known. */
export type Values = Record<string, unknown>;

/** Every name that an object may have a value for. A class's getters and inherited fields are not its own. */
export function namesIn(source: Values, table: Table): string[] {
  const names = Object.getOwnPropertyNames(source);
  if (Object.getPrototypeOf(source) === Object.prototype) return names;
  for (const name in source) names.push(name);
  return [...new Set([...names, ...Object.keys(table.byName)])];
}
