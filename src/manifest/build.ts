import { array, type Cursor, checked, inside, type Key, mismatch, quote, report } from "../core/checks.js";
import {
  type CapabilityTag,
  checkNames,
  type Manifest,
  type ManifestModel,
  type ManifestProvider,
  markChecked,
  originFields,
  type SidecarEligibility,
} from "./manifest.js";
import { readOptions, refuseUnknownOptions, type Settings } from "./options.js";
import { readModel, readProvider } from "./provider.js";
import type {
  EntryOf,
  ExtraOf,
  ManifestOptions,
  ModelOf,
  OwnField,
  Registry,
  RegistryEntry,
  RegistryModel,
} from "./registry-types.js";

/** The registry's keys, in an order that does not depend on how it was written. */
function registryKeys(registry: unknown, at: Cursor): Key[] | undefined {
  if (Array.isArray(registry)) return array(registry, at) && [...registry.keys()];
  // A Map or a promise has no keys, and would pass for an empty registry.
  if (!/Object|Module/.test(Object.prototype.toString.call(registry))) {
    return mismatch(registry, at, undefined, "a plain object or an array");
  }
  const keys = Object.keys(registry as object);
  return array(keys, at) && keys.sort();
}

/** Adds a provider's id to the issues from `first` on, for when their path has only its index. */
export function nameProvider(id: string, { issues }: Cursor, first: number): void {
  for (const issue of issues.splice(first)) {
    issues.push({ ...issue, message: `${issue.message} (provider ${quote(id)})` });
  }
}

/** Makes a registry's manifest, which is whole only if no error was reported. `read` copies one entry. */
export function readRegistry(
  registry: unknown,
  settings: Settings,
  at: Cursor,
  read = readProvider,
): Manifest {
  const providers: ManifestProvider[] = [];
  const keys: Key[] = [];
  for (const key of registryKeys(registry, at) ?? []) {
    const firstIssue = at.issues.length;
    try {
      const provider = read((registry as Record<Key, unknown>)[key], inside(at, key), settings);
      if (!provider) continue;
      if (typeof key === "number" && provider.id) nameProvider(provider.id, at, firstIssue);
      providers.push(provider);
      keys.push(key);
    } catch {
      // What a getter throws may quote the environment, so it goes no further.
      report(at, key, "unreadable", "threw when read");
    }
  }
  checkNames(providers, keys, at);
  providers.sort((a, b) => (a.id < b.id ? -1 : 1));
  const origin = originFields(settings.generatedFrom);
  return Object.freeze(markChecked({ schemaVersion: 1, ...origin, providers: Object.freeze(providers) }));
}

/**
 * Builds the manifest of a registry: deep-frozen, free of secrets, and the same bytes whatever the
 * locale or key order. The registry is only read. `checkRegistry` gives the warnings.
 *
 * @throws `invalid-registry`, with every error in `issues`, or `invalid-argument` for an unknown option.
 * @example
 * ```ts
 * import { buildManifest } from "provider-plugin-kit";
 *
 * const manifest = buildManifest({
 *   swift: {
 *     id: "swift",
 *     format: "openai",
 *     executor: "default",
 *     authType: "apikey",
 *     authHeader: "bearer",
 *     baseUrl: "https://api.swift.example/v1/chat/completions",
 *     models: [{ id: "swift-70b" }],
 *   },
 * });
 * ```
 */
export function buildManifest<
  R extends Registry<R>,
  Field extends OwnField<EntryOf<R>, RegistryEntry> = never,
  ModelField extends OwnField<ModelOf<EntryOf<R>>, RegistryModel> = never,
>(
  registry: R,
  options?: ManifestOptions<EntryOf<R>, Field, ModelField>,
): Manifest<ExtraOf<EntryOf<R>, Field>, ExtraOf<ModelOf<EntryOf<R>>, ModelField>>;
export function buildManifest(registry: unknown, options?: unknown): Manifest<unknown, unknown> {
  refuseUnknownOptions(options);
  return checked("invalid-registry", "registry", (at) =>
    readRegistry(registry, readOptions(options, at), at),
  );
}

function buildProvider(entry: unknown, options: unknown): ManifestProvider {
  refuseUnknownOptions(options);
  return checked("invalid-registry", "registry entry", (at) =>
    readProvider(entry, at, readOptions(options, at)),
  );
}

/**
 * The tags that `buildManifest` gives one entry, sorted and unique.
 *
 * @throws `invalid-registry`
 * @example
 * ```ts
 * import { capabilityTags, type RegistryEntry } from "provider-plugin-kit";
 *
 * declare const entry: RegistryEntry;
 * const isFree = capabilityTags(entry, { freeTier: ["swift"] }).includes("free-tier");
 * ```
 */
export function capabilityTags<E extends RegistryEntry>(
  entry: E,
  options?: ManifestOptions<E>,
): CapabilityTag[] {
  return [...buildProvider(entry, options).capabilities] as CapabilityTag[];
}

/**
 * The verdict that `buildManifest` gives one entry.
 *
 * @throws `invalid-registry`
 * @example
 * ```ts
 * import { type RegistryEntry, sidecarEligibility } from "provider-plugin-kit";
 *
 * declare const entry: RegistryEntry;
 * const { eligible, reasons } = sidecarEligibility(entry);
 * if (!eligible) console.log(`${entry.id} stays on the gateway: ${reasons.join("; ")}`);
 * ```
 */
export function sidecarEligibility<E extends RegistryEntry>(
  entry: E,
  options?: ManifestOptions<E>,
): SidecarEligibility {
  return buildProvider(entry, options).sidecar;
}

/**
 * A frozen copy of a model, with only the fields that are safe to publish.
 *
 * @throws `invalid-registry`
 * @example
 * ```ts
 * import { redactModel } from "provider-plugin-kit";
 *
 * redactModel({ id: "swift-70b", internalNote: "paid until May" }); // { id: "swift-70b", name: "swift-70b" }
 * ```
 */
export function redactModel<M extends RegistryModel>(model: M): ManifestModel {
  return checked("invalid-registry", "model", (at) => readModel(model, at));
}
