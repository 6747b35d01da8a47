import { checked, optional, texts } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import type { Manifest, ManifestModel, ManifestProvider } from "./manifest-types.js";

/** Where a model name leads. */
export type Resolution =
  | {
      readonly status: "found";
      readonly provider: ManifestProvider;
      /** Absent when a prefix named the provider and its catalog does not list the model. */
      readonly model?: ManifestModel;
      /** The id to send upstream: aliases resolved, and `modelIdPrefix` applied once. */
      readonly upstreamModel: string;
      /** What settled the provider: a `provider/` prefix, a single owner, or the `prefer` list. */
      readonly via: "prefix" | "catalog" | "preference";
    }
  | { readonly status: "ambiguous"; readonly candidates: readonly ManifestProvider[] }
  | { readonly status: "unknown" };

/** Look-ups whose cost does not depend on the manifest's size. Names are case-sensitive. */
export interface ManifestIndex {
  /** The provider with this id or alias. */
  provider(idOrAlias: string): ManifestProvider | undefined;
  /** Resolves `provider/model`, or a bare model id or alias. It never guesses between owners. */
  resolve(model: string): Resolution;
}

interface Catalog {
  readonly provider: ManifestProvider;
  readonly models: ReadonlyMap<string, ManifestModel>;
}

/** The id that the upstream knows a model by. */
export function upstreamModelId(provider: ManifestProvider, id: string): string {
  const { modelIdPrefix: prefix, acceptedModelIdPrefixes: accepted } = provider;
  return !prefix || id.startsWith(prefix) || accepted?.some((other) => id.startsWith(other))
    ? id
    : prefix + id;
}

/** The first model with an id wins it, and any id wins over any alias. */
function catalogOf(provider: ManifestProvider): Catalog {
  const models = new Map<string, ManifestModel>();
  for (const model of provider.models) if (!models.has(model.id)) models.set(model.id, model);
  for (const model of provider.models) {
    for (const alias of model.aliases ?? []) if (!models.has(alias)) models.set(alias, model);
  }
  return { provider, models };
}

function byUpstreamId(
  { provider: { modelIdPrefix: prefix }, models }: Catalog,
  id: string,
): ManifestModel | undefined {
  return prefix && id.startsWith(prefix) ? models.get(id.slice(prefix.length)) : undefined;
}

/** Tells a caller who passed the registry, or text, what went wrong. */
export function providersOf(manifest: Manifest): readonly ManifestProvider[] {
  if (Array.isArray(manifest?.providers)) return manifest.providers;
  throw new PluginKitError("invalid-argument", "Expected a manifest, from buildManifest or parseManifest");
}

function found(
  provider: ManifestProvider,
  model: ManifestModel,
  via: "prefix" | "catalog" | "preference",
): Resolution {
  return { status: "found", provider, model, upstreamModel: upstreamModelId(provider, model.id), via };
}

/**
 * Indexes a manifest. When several providers list a bare model name, the first of them in `prefer`
 * (ids or aliases) wins.
 *
 * @throws `invalid-argument` if `prefer` is not a list of strings.
 */
export function indexManifest(
  manifest: Manifest,
  options: { readonly prefer?: readonly string[] | undefined } = {},
): ManifestIndex {
  const prefer = checked(
    "invalid-argument",
    "options",
    (at) => optional(texts, options.prefer, at, "prefer") ?? [],
  );
  const catalogs = new Map<string, Catalog>();
  const owners = new Map<string, Catalog[]>();
  for (const provider of providersOf(manifest)) {
    const catalog = catalogOf(provider);
    catalogs.set(provider.id, catalog);
    if (provider.alias !== undefined) catalogs.set(provider.alias, catalog);
    for (const name of catalog.models.keys()) {
      if (!owners.get(name)?.push(catalog)) owners.set(name, [catalog]);
    }
  }

  const ranks = new Map<Catalog | undefined, number>();
  for (const name of prefer) if (!ranks.has(catalogs.get(name))) ranks.set(catalogs.get(name), ranks.size);
  const rank = (catalog: Catalog) => ranks.get(catalog) ?? Number.POSITIVE_INFINITY;

  const settle = (name: string, all: Catalog[]): Resolution => {
    const best = all.reduce((a, b) => (rank(b) < rank(a) ? b : a));
    if (all.length > 1 && !ranks.has(best)) {
      return { status: "ambiguous", candidates: Object.freeze(all.map((owner) => owner.provider)) };
    }
    return found(
      best.provider,
      best.models.get(name) as ManifestModel,
      all.length > 1 ? "preference" : "catalog",
    );
  };
  const bare = new Map<string, Resolution>();
  for (const [name, all] of owners) bare.set(name, Object.freeze(settle(name, all)));

  return {
    provider: (idOrAlias) => catalogs.get(idOrAlias)?.provider,
    resolve(name) {
      // The name usually comes from a request body, where it can be anything.
      if (typeof name !== "string") return { status: "unknown" };
      const slash = name.indexOf("/");
      const catalog = slash > 0 ? catalogs.get(name.slice(0, slash)) : undefined;
      if (!catalog) return bare.get(name) ?? { status: "unknown" };

      const { provider, models } = catalog;
      const rest = name.slice(slash + 1);
      const model = models.get(rest) ?? models.get(name) ?? byUpstreamId(catalog, rest);
      if (model) return found(provider, model, "prefix");
      if (rest === "") return { status: "unknown" };
      return { status: "found", provider, upstreamModel: upstreamModelId(provider, rest), via: "prefix" };
    },
  };
}
