import { checked, optional, texts } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { knownOptions } from "../core/options.js";
import {
  type Catalog,
  catalogNamedIn,
  modelNamedIn,
  type Names,
  namesOf,
  upstreamModelId,
} from "./catalog.js";
import type { AnyExtra, Manifest, ManifestModel, ManifestProvider } from "./manifest-types.js";

/** Where a model name leads. */
export type Resolution<Extra = AnyExtra, ModelExtra = AnyExtra> =
  | {
      readonly status: "found";
      readonly provider: ManifestProvider<Extra, ModelExtra>;
      /** Absent when a prefix named the provider and its catalog does not list the model. */
      readonly model?: ManifestModel<ModelExtra>;
      /** The id to send upstream: aliases resolved, and `modelIdPrefix` applied once. */
      readonly upstreamModel: string;
      /** What settled the provider: a `provider/` prefix, a single owner, or the `prefer` list. */
      readonly via: "prefix" | "catalog" | "preference";
    }
  | { readonly status: "ambiguous"; readonly candidates: readonly ManifestProvider<Extra, ModelExtra>[] }
  | { readonly status: "unknown" };

/** Look-ups whose cost does not depend on the manifest's size. */
export interface ManifestIndex<Extra = AnyExtra, ModelExtra = AnyExtra> {
  /** The provider with exactly this id or alias. */
  provider(idOrAlias: string): ManifestProvider<Extra, ModelExtra> | undefined;
  /**
   * Resolves `provider/model`, or a bare model id or alias. An exact match comes first, and then the only
   * match in any letter case. It never guesses between owners.
   */
  resolve(model: string): Resolution<Extra, ModelExtra>;
}

type IndexOptions = { readonly prefer?: readonly string[] | undefined };

type Via = "prefix" | "catalog" | "preference";

const UNKNOWN: Resolution = /* @__PURE__ */ Object.freeze({ status: "unknown" });

const lowerCase = (name: string) => name.toLowerCase();

const isProvider = (provider: ManifestProvider) =>
  Array.isArray(provider?.models) && provider.auth && provider.endpoints && provider.sidecar;

/** Tells a caller who passed the registry, or text, what went wrong. */
export function providersOf(manifest: Manifest): readonly ManifestProvider[] {
  if (Array.isArray(manifest?.providers) && manifest.providers.every(isProvider)) return manifest.providers;
  throw new PluginKitError("invalid-argument", "Expected a manifest, from buildManifest or parseManifest");
}

function found(
  provider: ManifestProvider,
  model: ManifestModel | undefined,
  via: Via,
): Resolution | undefined {
  if (!model) return undefined;
  return { status: "found", provider, model, upstreamModel: upstreamModelId(provider, model.id), via };
}

/** The position of each provider in `prefer`. */
function ranksOf(options: IndexOptions | undefined, { catalogs }: Names): Map<ManifestProvider, number> {
  const given = knownOptions(options, ["prefer"]);
  const prefer = checked("invalid-argument", "options", (at) => optional(texts, given.prefer, at, "prefer"));
  const ranks = new Map<ManifestProvider, number>();
  for (const name of prefer ?? []) {
    const provider = catalogs.get(name)?.provider;
    if (provider && !ranks.has(provider)) ranks.set(provider, ranks.size);
  }
  return ranks;
}

/** Who serves a model name that one or more providers list. */
interface Ownership {
  readonly resolution: Resolution | undefined;
  /** The same, but only where one of the owners is in `prefer`. */
  readonly preferred: Resolution | undefined;
}

function ownership(
  name: string,
  owners: readonly Catalog[],
  ranks: Map<ManifestProvider, number>,
): Ownership {
  const rank = ({ provider }: Catalog) => ranks.get(provider) ?? Number.POSITIVE_INFINITY;
  const { provider, models } = owners.reduce((best, owner) => (rank(owner) < rank(best) ? owner : best));
  const model = models.get(name);
  const preferred = ranks.has(provider) ? Object.freeze(found(provider, model, "preference")) : undefined;
  if (owners.length === 1) return { resolution: Object.freeze(found(provider, model, "catalog")), preferred };
  const candidates = Object.freeze(owners.map((owner) => owner.provider));
  return { resolution: preferred ?? Object.freeze({ status: "ambiguous", candidates }), preferred };
}

/**
 * Makes a function that finds the listed model which a name means, in one spelling of the names. It is
 * also given the provider that the name starts with exactly, if there is one.
 */
function finderOf(names: Names, ranks: Map<ManifestProvider, number>) {
  const owned = new Map<string, Ownership>();
  for (const [name, owners] of names.owners) owned.set(name, ownership(name, owners, ranks));

  return (name: string, named: ManifestProvider | undefined): Resolution | undefined => {
    const bare = named ? undefined : owned.get(names.spell(name))?.resolution;
    if (bare) return bare;
    const catalog = named ? names.byProvider.get(named) : catalogNamedIn(name, names);
    if (!catalog) return undefined;
    const listed = found(catalog.provider, modelNamedIn(name, catalog, names), "prefix");
    if (listed || catalog.provider.passthroughModels) return listed;
    // The named provider cannot serve it, so the text before the slash may be part of the model's id.
    return owned.get(names.spell(name))?.preferred;
  };
}

/**
 * Indexes a manifest. When several providers list a bare model name, the first of them in `prefer`
 * (ids or aliases) wins.
 *
 * @throws `invalid-argument` if `prefer` is not a list of strings.
 * @example
 * ```ts
 * import { indexManifest, type Manifest } from "provider-plugin-kit";
 *
 * declare const manifest: Manifest;
 * const result = indexManifest(manifest, { prefer: ["groq"] }).resolve("openai/gpt-oss-120b");
 * if (result.status === "found") console.log(result.provider.id, result.upstreamModel);
 * ```
 */
export function indexManifest<Extra = AnyExtra, ModelExtra = AnyExtra>(
  manifest: Manifest<Extra, ModelExtra>,
  options?: IndexOptions,
): ManifestIndex<Extra, ModelExtra>;
export function indexManifest(manifest: Manifest, options?: IndexOptions): ManifestIndex {
  const providers = providersOf(manifest);
  const exact = namesOf(providers);
  const ranks = ranksOf(options, exact);
  const findExact = finderOf(exact, ranks);
  // The second index is built when a name first needs it, because many hosts never do.
  let inAnyCase: typeof findExact | undefined;

  return {
    provider: (idOrAlias) => exact.catalogs.get(idOrAlias)?.provider,
    resolve(name) {
      // The name usually comes from a request body, where it can be anything.
      if (typeof name !== "string") return UNKNOWN;
      const provider = catalogNamedIn(name, exact)?.provider;
      const exactly = findExact(name, provider);
      if (exactly) return exactly;
      inAnyCase ??= finderOf(namesOf(providers, lowerCase), ranks);
      const loosely = inAnyCase(name, provider);
      if (loosely) return loosely;
      const rest = name.slice(name.indexOf("/") + 1);
      if (!provider || rest === "") return UNKNOWN;
      return { status: "found", provider, upstreamModel: upstreamModelId(provider, rest), via: "prefix" };
    },
  };
}
