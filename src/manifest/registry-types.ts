import type { AnyExtra } from "./manifest.js";

/** An optional registry field: `null` and `undefined` both mean absent. */
type Maybe<T> = T | null | undefined;

/** A model in the host's registry. Other fields are allowed, and copied only if `publicFields` names them. */
export interface RegistryModel {
  /** The id that the upstream knows, before any `modelIdPrefix`. */
  readonly id: string;
  /** Defaults to `id`. */
  readonly name?: Maybe<string>;
  /** Other names that clients may use for this model. */
  readonly aliases?: Maybe<readonly string[]>;
  /** In tokens. */
  readonly contextLength?: Maybe<number>;
  readonly maxInputTokens?: Maybe<number>;
  readonly maxOutputTokens?: Maybe<number>;
  readonly toolCalling?: Maybe<boolean>;
  readonly supportsReasoning?: Maybe<boolean>;
  readonly supportsVision?: Maybe<boolean>;
  readonly supportsVideo?: Maybe<boolean>;
  /** Request parameters that the model refuses. Replaces the provider's list. */
  readonly unsupportedParams?: Maybe<readonly string[]>;
  /** The API format for this model, where it is not the provider's. */
  readonly targetFormat?: Maybe<string>;
  /** Replaces the provider's. */
  readonly timeoutMs?: Maybe<number>;

  /** Never copied; this field and those below are named in the model's `caveats`. */
  readonly strip?: unknown;
  readonly interleavedField?: unknown;
  readonly supportedThinkingEfforts?: unknown;
}

/** A provider in the host's registry. Other fields are allowed, and copied only if `publicFields` names them. */
export interface RegistryEntry {
  /** Unique among all providers' ids and aliases. */
  readonly id: string;
  /** A second name, unique in the same way. */
  readonly alias?: Maybe<string>;
  /** The upstream's API format, such as `openai`, `claude` or `gemini`. */
  readonly format: string;
  /** `default`, or the name of the host code that makes this provider's requests. */
  readonly executor: string;
  /** `apikey`, `optional`, `none`, `oauth`, or a kind of the host's own. */
  readonly authType: string;
  /** The header that carries the key. `bearer` means `Authorization: Bearer`. */
  readonly authHeader: string;
  /** Text in front of the key in that header. */
  readonly authPrefix?: Maybe<string>;
  readonly baseUrl?: Maybe<string>;
  /** Endpoints to try in order. */
  readonly baseUrls?: Maybe<readonly string[]>;
  readonly responsesBaseUrl?: Maybe<string>;
  readonly messagesUrl?: Maybe<string>;
  /** Where the model list is. It has no bearing on eligibility. */
  readonly modelsUrl?: Maybe<string>;
  /** Appended to `baseUrl`. */
  readonly chatPath?: Maybe<string>;
  /** Appended after `chatPath`. */
  readonly urlSuffix?: Maybe<string>;
  /** The upstream also serves models that are not listed. */
  readonly passthroughModels?: Maybe<boolean>;
  /** In tokens, for models with no `contextLength`. */
  readonly defaultContextLength?: Maybe<number>;
  readonly timeoutMs?: Maybe<number>;
  /** Put in front of a model id on its way upstream. */
  readonly modelIdPrefix?: Maybe<string>;
  /** An id that starts with one of these does not get `modelIdPrefix`. */
  readonly acceptedModelIdPrefixes?: Maybe<readonly string[]>;
  /** Request parameters refused by every model that has no list of its own. */
  readonly unsupportedParams?: Maybe<readonly string[]>;
  readonly models?: Maybe<readonly RegistryModel[]>;

  /** Never copied; makes the provider ineligible. */
  readonly oauth?: unknown;
  /** Never copied; makes the provider ineligible. */
  readonly urlBuilder?: unknown;
  /** Never copied; makes the provider ineligible. */
  readonly poolConfig?: unknown;

  /** Never copied; this field and those below are named in `caveats`. */
  readonly headers?: unknown;
  readonly extraHeaders?: unknown;
  readonly requestDefaults?: unknown;
  readonly forceStream?: unknown;
  readonly anonymousApiKey?: unknown;
  readonly requiresPlainStringContent?: unknown;
  readonly toolNameMaxLength?: unknown;
}

/** What a registry type `R` must be: entries keyed by id, or a list of entries. */
export type Registry<R = Record<string, RegistryEntry>> =
  { readonly [K in keyof R]: RegistryEntry } | readonly RegistryEntry[];

/** The host's own entry type in the registry type `R`. */
export type EntryOf<R> = R extends readonly (infer E)[] ? E : R[keyof R];

/** The type of a field, in those members of the union `T` that have it. */
type ValueOf<T, Name> = T extends unknown ? NonNullable<T[Name & keyof T]> : never;

/** The host's own model type in its entry type `E`. */
export type ModelOf<E> = ValueOf<ValueOf<E, "models">, number>;

/** The names of the fields that the host has added to `Known`, in any member of the union `T`. */
export type OwnField<T, Known> = T extends unknown ? Exclude<keyof T & string, keyof Known> : never;

/** What `extra` holds when these fields of `T` are public. */
export type ExtraOf<T, Field extends string> = [Field] extends [never]
  ? AnyExtra
  : { readonly [Name in Field]?: ValueOf<T, Name> };

/** What the host knows beside its registry. Names that match no provider are ignored. */
export interface ManifestOptions<
  E = RegistryEntry,
  Field extends string = OwnField<E, RegistryEntry>,
  ModelField extends string = OwnField<ModelOf<E>, RegistryModel>,
> {
  readonly usage?: {
    /** Ids or aliases that get `usage-fetch`. */
    readonly fetchers?: readonly string[];
    /** Ids, never aliases, that get `usage-supported`. */
    readonly supported?: readonly string[];
  };
  /** Ids or aliases that get `free-tier`. */
  readonly freeTier?: readonly string[];
  readonly sidecar?: {
    /** Executors that the sidecar implements, besides `default`. */
    readonly executors?: readonly string[];
    /** Each may return a reason to keep a provider off the sidecar. The reason is published. */
    readonly rules?: readonly ((entry: E) => string | undefined)[];
  };
  /** The host's own fields to publish under `extra`. Their values must be JSON, and hold no secret. */
  readonly publicFields?: {
    readonly provider?: readonly Field[];
    readonly model?: readonly ModelField[];
  };
  /** Query parameters to publish, besides `alt`, `api-version`, `beta`, `filter` and `version`. */
  readonly publicQueryParams?: readonly string[];
  /** A label for the source. Defaults to `registry`. */
  readonly generatedFrom?: string;
}
