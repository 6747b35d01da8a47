import type { ManifestModel, ManifestProvider } from "./manifest-types.js";

/** One provider's models by id and alias. A name that could mean two of them has no model. */
export interface Catalog {
  readonly provider: ManifestProvider;
  readonly models: ReadonlyMap<string, ManifestModel | undefined>;
}

/** Every name in a manifest, as `spell` writes it. */
export interface Names {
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

/**
 * The caveats that apply to all of a provider's models, listed or not: those that no model claims as its
 * own. In a manifest that does not say which model has a caveat, that is every one.
 */
export function sharedCaveats({ sidecar, models }: ManifestProvider): string[] {
  return (sidecar.caveats ?? []).filter((name) => !models.some((model) => model.caveats?.includes(name)));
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
export function namesOf(providers: readonly ManifestProvider[], spell?: Names["spell"]): Names {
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
export function catalogNamedIn(name: string, { catalogs, spell }: Names): Catalog | undefined {
  const slash = name.indexOf("/");
  return slash > 0 ? catalogs.get(spell(name.slice(0, slash))) : undefined;
}

/** The model that `provider/model` means: by the rest, by the whole, or by the id that the upstream knows. */
export function modelNamedIn(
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
