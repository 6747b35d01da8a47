import { checked, optional, texts } from "../core/checks.js";
import { knownOptions } from "../core/options.js";
import {
  type AnyExtra,
  type Manifest,
  type ManifestModel,
  type ManifestProvider,
  providersOf,
} from "./manifest.js";

/** One provider's models by id and alias. A name that could mean two of them has no model. */
interface Catalog {
  readonly provider: ManifestProvider;
  readonly models: ReadonlyMap<string, ManifestModel | undefined>;
}

/** Every name in a manifest, as `spell` writes it. */
interface Names {
  readonly spell: (name: string) => string;
  /** By provider id and alias. A name that could mean two providers has no catalog. */
  readonly catalogs: ReadonlyMap<string, Catalog | undefined>;
  readonly byProvider: ReadonlyMap<ManifestProvider, Catalog>;
  /** The catalogs that list each model name. */
  readonly owners: ReadonlyMap<string, readonly Catalog[]>;
}

/** The id that the upstream knows a model by. */
export function upstreamModelId(provider: ManifestProvider, id: string): string {
  const { modelIdPrefix: prefix, acceptedModelIdPrefixes: accepted } = provider;
  if (!prefix || id.startsWith(prefix) || accepted?.some((other) => id.startsWith(other))) return id;
  return prefix + id;
}

/** The first model with an id wins it, and any id wins over any alias. */
function modelsByName({ models }: ManifestProvider): Map<string, ManifestModel> {
  const byName = new Map<string, ManifestModel>();
  for (const model of models) if (!byName.has(model.id)) byName.set(model.id, model);
  for (const model of models) {
    for (const alias of model.aliases ?? []) if (!byName.has(alias)) byName.set(alias, model);
  }
  return byName;
}

/** Gives a name to a value, or to none once two different values have claimed it. */
function claim<T>(names: Map<string, T | undefined>, name: string, value: T): void {
  names.set(name, !names.has(name) || names.get(name) === value ? value : undefined);
}

function respell<T>(names: ReadonlyMap<string, T>, spell: Names["spell"]): Map<string, T | undefined> {
  const respelled = new Map<string, T | undefined>();
  for (const [name, value] of names) claim(respelled, spell(name), value);
  return respelled;
}

/** Indexes the providers' names as they are written, or as `spell` writes them. */
function namesOf(providers: readonly ManifestProvider[], spell?: Names["spell"]): Names {
  const catalogs = new Map<string, Catalog>();
  const byProvider = new Map<ManifestProvider, Catalog>();
  const owners = new Map<string, Catalog[]>();
  for (const provider of providers) {
    const models = modelsByName(provider);
    const catalog = { provider, models: spell ? respell(models, spell) : models };
    byProvider.set(provider, catalog);
    catalogs.set(provider.id, catalog);
    if (provider.alias !== undefined) catalogs.set(provider.alias, catalog);
    for (const name of catalog.models.keys()) {
      const others = owners.get(name);
      if (others) others.push(catalog);
      else owners.set(name, [catalog]);
    }
  }
  if (!spell) return { spell: (name) => name, catalogs, byProvider, owners };
  return { spell, catalogs: respell(catalogs, spell), byProvider, owners };
}

/** The catalog of the provider that is named before the first slash. */
function catalogNamedIn(name: string, { catalogs, spell }: Names): Catalog | undefined {
  const slash = name.indexOf("/");
  return slash > 0 ? catalogs.get(spell(name.slice(0, slash))) : undefined;
}

/** The model that `provider/model` means: by the rest, by the whole, or by the id that the upstream knows. */
function modelNamedIn(
  name: string,
  { provider, models }: Catalog,
  { spell }: Names,
): ManifestModel | undefined {
  const rest = spell(name.slice(name.indexOf("/") + 1));
  const model = models.get(rest) ?? models.get(spell(name));
  if (model || !provider.modelIdPrefix) return model;
  const prefix = spell(provider.modelIdPrefix);
  return rest.startsWith(prefix) ? models.get(rest.slice(prefix.length)) : undefined;
}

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
