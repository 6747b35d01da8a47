import { checked, optional, texts } from "../core/checks.js";
import { knownOptions } from "../core/options.js";
import {
  type AnyExtra,
  type Manifest,
  type ManifestModel,
  type ManifestProvider,
  providersOf,
} from "./manifest.js";

/** Every name in a manifest, as `spell` writes it. A name that could mean two things leads to `undefined`. */
interface Names {
  readonly spell: (name: string) => string;
  /** By id and alias. */
  readonly providers: ReadonlyMap<string, ManifestProvider | undefined>;
  /** Each provider's models, by id and alias. */
  readonly models: ReadonlyMap<ManifestProvider, ReadonlyMap<string, ManifestModel | undefined>>;
  /** The providers that list each model name. */
  readonly owners: ReadonlyMap<string, readonly ManifestProvider[]>;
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

function respell<T>(names: ReadonlyMap<string, T>, spell: Names["spell"]): Map<string, T | undefined> {
  const respelled = new Map<string, T | undefined>();
  for (const [written, value] of names) {
    const name = spell(written);
    const isTaken = respelled.has(name) && respelled.get(name) !== value;
    respelled.set(name, isTaken ? undefined : value);
  }
  return respelled;
}

function namesOf(providers: readonly ManifestProvider[], spell: Names["spell"]): Names {
  const byName = new Map<string, ManifestProvider>();
  const models = new Map<ManifestProvider, Map<string, ManifestModel | undefined>>();
  const owners = new Map<string, ManifestProvider[]>();
  for (const provider of providers) {
    byName.set(provider.id, provider);
    if (provider.alias !== undefined) byName.set(provider.alias, provider);
    const listed = respell(modelsByName(provider), spell);
    models.set(provider, listed);
    for (const name of listed.keys()) {
      const others = owners.get(name);
      if (others) others.push(provider);
      else owners.set(name, [provider]);
    }
  }
  return { spell, providers: respell(byName, spell), models, owners };
}

/** The provider that is named before the first slash. */
function providerNamedIn(name: string, { providers, spell }: Names): ManifestProvider | undefined {
  const slash = name.indexOf("/");
  return slash > 0 ? providers.get(spell(name.slice(0, slash))) : undefined;
}

/** The model that `provider/model` means: by the rest, by the whole, or by the id that the upstream knows. */
function modelNamedIn(name: string, provider: ManifestProvider, names: Names): ManifestModel | undefined {
  const { spell } = names;
  const models = names.models.get(provider);
  const rest = spell(name.slice(name.indexOf("/") + 1));
  const model = models?.get(rest) ?? models?.get(spell(name));
  if (model || !provider.modelIdPrefix) return model;
  const prefix = spell(provider.modelIdPrefix);
  return rest.startsWith(prefix) ? models?.get(rest.slice(prefix.length)) : undefined;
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

function found(
  provider: ManifestProvider,
  model: ManifestModel | undefined,
  via: Via,
): Resolution | undefined {
  if (!model) return undefined;
  return { status: "found", provider, model, upstreamModel: upstreamModelId(provider, model.id), via };
}

/** The model of the first provider in `prefer` that lists a name. */
function findPreferred(name: string, names: Names, prefer: readonly ManifestProvider[]) {
  const spelled = names.spell(name);
  const provider = prefer.find((candidate) => names.models.get(candidate)?.has(spelled));
  return provider && found(provider, names.models.get(provider)?.get(spelled), "preference");
}

/** What a name means as a model's id or alias, with no part of it taken for a provider's name. */
function findBare(name: string, names: Names, prefer: readonly ManifestProvider[]): Resolution | undefined {
  const spelled = names.spell(name);
  const owners = names.owners.get(spelled) ?? [];
  const [first] = owners;
  if (!first) return undefined;
  if (owners.length === 1) return found(first, names.models.get(first)?.get(spelled), "catalog");
  return findPreferred(name, names, prefer) ?? { status: "ambiguous", candidates: Object.freeze(owners) };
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
  const given = knownOptions(options, ["prefer"]).prefer;
  const preferred = checked("invalid-argument", "options", (at) => optional(texts, given, at, "prefer"));
  const exact = namesOf(providers, (name) => name);
  const prefer = (preferred ?? []).flatMap((name) => exact.providers.get(name) ?? []);
  // The second index is built when a name first needs it, because many hosts never do.
  let inAnyCase: Names | undefined;

  /** Finds a listed model in one spelling of the names. `named` is the provider that `name` starts with exactly. */
  function findListed(name: string, named: ManifestProvider | undefined, names: Names) {
    const bare = named ? undefined : findBare(name, names, prefer);
    if (bare) return bare;
    const provider = named ?? providerNamedIn(name, names);
    if (!provider) return undefined;
    const listed = found(provider, modelNamedIn(name, provider, names), "prefix");
    if (listed || provider.passthroughModels) return listed;
    // The named provider cannot serve it, so the text before the slash may be part of the model's id.
    return findPreferred(name, names, prefer);
  }

  return {
    provider: (idOrAlias) => exact.providers.get(idOrAlias),
    resolve(name) {
      // The name usually comes from a request body, where it can be anything.
      if (typeof name !== "string") return UNKNOWN;
      const provider = providerNamedIn(name, exact);
      const exactly = findListed(name, provider, exact);
      if (exactly) return exactly;
      inAnyCase ??= namesOf(providers, (written) => written.toLowerCase());
      const loosely = findListed(name, provider, inAnyCase);
      if (loosely) return loosely;
      const rest = name.slice(name.indexOf("/") + 1);
      if (!provider || rest === "") return UNKNOWN;
      return { status: "found", provider, upstreamModel: upstreamModelId(provider, rest), via: "prefix" };
    },
  };
}
