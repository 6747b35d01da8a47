import { type Cursor, inside, type Key, quote, report } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";

/** What a provider can do. `docs/manifest.md` gives the rule for each tag. */
export type CapabilityTag =
  | "apikey"
  | "custom-executor"
  | "free-tier"
  | "oauth"
  | "passthrough-models"
  | "responses"
  | "sidecar-candidate"
  | "usage-fetch"
  | "usage-supported";

/** What `extra` holds where the host's types are not known, as in a parsed manifest. */
export type AnyExtra = Readonly<Record<string, unknown>>;

/** A published model. A count or flag that the registry does not give is absent, not zero or false. */
export interface ManifestModel<Extra = AnyExtra> {
  readonly id: string;
  readonly name: string;
  /** In tokens. */
  readonly contextLength?: number;
  readonly maxInputTokens?: number;
  readonly maxOutputTokens?: number;
  readonly toolCalling?: boolean;
  readonly supportsReasoning?: boolean;
  readonly supportsVision?: boolean;
  readonly supportsVideo?: boolean;
  /** When absent, the provider's list applies. */
  readonly unsupportedParams?: readonly string[];
  /** The API format for this model, where the registry gives one. */
  readonly targetFormat?: string;
  readonly aliases?: readonly string[];
  /** When absent, the provider's applies. */
  readonly timeoutMs?: number;
  /** Those of the provider's `sidecar.caveats` that are this model's own. */
  readonly caveats?: readonly string[];
  /** The fields of `publicFields.model` that this model has. Absent if it has none. */
  readonly extra?: Extra;
}

/** A provider's URLs, with secrets removed. The chat URL is `baseUrl` + `chatPath` + `urlSuffix`. */
export interface ManifestEndpoints {
  readonly baseUrl?: string;
  readonly baseUrls?: readonly string[];
  readonly responsesBaseUrl?: string;
  readonly messagesUrl?: string;
  readonly chatPath?: string;
  readonly urlSuffix?: string;
  readonly modelsUrl?: string;
}

/** Whether a sidecar may serve a provider. */
export interface SidecarEligibility {
  /** True exactly when `reasons` is empty. */
  readonly eligible: boolean;
  /** Stable strings, in a fixed order. */
  readonly reasons: readonly string[];
  /**
   * Registry fields, of the entry or of any of its models, that shape requests on the host and that the
   * manifest cannot carry. One that no model lists in its own `caveats` applies to every model.
   */
  readonly caveats?: readonly string[];
}

/** A published provider. Fields mean what they mean in the registry. */
export interface ManifestProvider<Extra = AnyExtra, ModelExtra = AnyExtra> {
  readonly id: string;
  readonly alias?: string;
  readonly format: string;
  readonly executor: string;
  readonly auth: { readonly type: string; readonly header: string; readonly prefix?: string };
  readonly endpoints: ManifestEndpoints;
  /** Sorted and unique when built here. A parsed manifest may hold tags of a later version. */
  readonly capabilities: readonly (CapabilityTag | (string & {}))[];
  readonly passthroughModels: boolean;
  readonly defaultContextLength?: number;
  readonly timeoutMs?: number;
  readonly modelIdPrefix?: string;
  readonly acceptedModelIdPrefixes?: readonly string[];
  /** Applies to every model with no list of its own, listed or not. */
  readonly unsupportedParams?: readonly string[];
  readonly models: readonly ManifestModel<ModelExtra>[];
  readonly sidecar: SidecarEligibility;
  /** The fields of `publicFields.provider` that this provider has. Absent if it has none. */
  readonly extra?: Extra;
}

/** A JSON-safe, deep-frozen description of a gateway's providers. The parameters type their `extra`. */
export interface Manifest<Extra = AnyExtra, ModelExtra = AnyExtra> {
  readonly schemaVersion: 1;
  readonly generatedFrom: string;
  /** `provider-plugin-kit`, present only when `generatedFrom` is the label that OmniRoute's builder uses. */
  readonly generator?: string;
  /** Sorted by id, in code unit order, when built here. */
  readonly providers: readonly ManifestProvider<Extra, ModelExtra>[];
}

/** The `generatedFrom` of OmniRoute's own builder. A host may give ours the same, for readers that check it. */
const OMNIROUTE_SOURCE = "open-sse/config/providers";
const GENERATOR = "provider-plugin-kit";

const CHECKED = /* @__PURE__ */ Symbol.for("provider-plugin-kit.manifest");

/** Marks a valid manifest that is about to be deeply frozen. No copy of it carries the mark. */
export const markChecked = (manifest: Manifest): Manifest =>
  Object.defineProperty(manifest, CHECKED, { value: true });

/** Whether a value came from `buildManifest` or `parseManifest`, in any copy of the package. */
export const isChecked = (value: unknown): boolean => Object.hasOwn(Object(value), CHECKED);

/** The fields that say where a manifest is from. It names its generator only where that is in doubt. */
export const originFields = (generatedFrom: string): Pick<Manifest, "generatedFrom" | "generator"> =>
  generatedFrom === OMNIROUTE_SOURCE ? { generatedFrom, generator: GENERATOR } : { generatedFrom };

/** Whether OmniRoute's builder made the manifest, and so left out fields that a request needs. */
export function isOmniRoutesOwn({ generatedFrom, generator, providers }: Manifest): boolean {
  if (generatedFrom !== OMNIROUTE_SOURCE || generator === GENERATOR) return false;
  // Version 0.1.0 named no generator, but any of these fields shows that it was the builder.
  return !providers.some(
    ({ modelIdPrefix, endpoints, sidecar }) => modelIdPrefix || endpoints.urlSuffix || sidecar.caveats,
  );
}

/** Reports every id or alias that two providers claim. `keys` gives each provider's place under `at`. */
export function checkNames(providers: readonly ManifestProvider[], keys: readonly Key[], at: Cursor): void {
  const owners = new Map<string, string>();
  // Ids go first, so that a clash between an id and an alias is blamed on the alias.
  for (const field of ["id", "alias"] as const) {
    providers.forEach((provider, index) => {
      const { id } = provider;
      const name = provider[field];
      if (!name || (field === "alias" && name === id)) return;
      const owner = owners.get(name);
      if (owner === undefined) owners.set(name, id);
      else {
        const message = `${quote(name)} names both ${quote(owner)} and ${quote(id)}`;
        report(inside(at, keys[index]), field, `duplicate-${field}`, message);
      }
    });
  }
}

const isProvider = (provider: ManifestProvider) =>
  Array.isArray(provider?.models) && provider.auth && provider.endpoints && provider.sidecar;

/** Tells a caller who passed the registry, or text, what went wrong. */
export function providersOf(manifest: Manifest): readonly ManifestProvider[] {
  if (Array.isArray(manifest?.providers) && manifest.providers.every(isProvider)) return manifest.providers;
  throw new PluginKitError("invalid-argument", "Expected a manifest, from buildManifest or parseManifest");
}
