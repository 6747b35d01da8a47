import { array, type Cursor, checked, type Key, mismatch, report } from "../core/checks.js";
import type {
  CapabilityTag,
  Manifest,
  ManifestModel,
  ManifestProvider,
  SidecarEligibility,
} from "./manifest-types.js";
import { readModel } from "./models.js";
import { checkNames } from "./names.js";
import { readOptions } from "./options.js";
import { originFields } from "./origin.js";
import { readProvider } from "./provider.js";
import type { EntryOf, ManifestOptions, Registry, RegistryEntry, RegistryModel } from "./registry-types.js";

/** The registry's keys, in an order that does not depend on how it was written. */
export function registryKeys(registry: unknown, at: Cursor): Key[] | undefined {
  const isList = Array.isArray(registry);
  // A Map or a promise has no keys, and would pass for an empty registry.
  if (!isList && !/Object|Module/.test(Object.prototype.toString.call(registry))) {
    return mismatch(registry, at, undefined, "a plain object or an array");
  }
  const keys = array(isList ? registry : Object.keys(registry as object), at) as string[] | undefined;
  if (!keys) return undefined;
  return isList ? [...keys.keys()] : keys.sort();
}

export function readRegistry(registry: unknown, options: unknown, at: Cursor): Manifest {
  const settings = readOptions(options, at);
  const providers: ManifestProvider[] = [];
  const keys: Key[] = [];
  for (const key of registryKeys(registry, at) ?? []) {
    at.path.push(key);
    try {
      const provider = readProvider((registry as Record<Key, unknown>)[key], at, settings);
      if (provider) {
        providers.push(provider);
        keys.push(key);
      }
    } catch {
      // What a getter throws may quote the environment, so it goes no further.
      report(at, undefined, "unreadable", "threw when read");
      at.path.length = 1;
    }
    at.path.pop();
  }
  checkNames(providers, keys, at);
  providers.sort((a, b) => (a.id < b.id ? -1 : 1));
  return Object.freeze({
    schemaVersion: 1,
    ...originFields(settings.generatedFrom),
    providers: Object.freeze(providers),
  });
}

/**
 * Builds the manifest of a registry: deep-frozen, free of secrets, and the same bytes whatever the
 * locale or key order. The registry is only read. `checkRegistry` gives the warnings.
 *
 * @throws `invalid-registry`, with every error in `issues`.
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
export function buildManifest<R extends Registry<R>>(
  registry: R,
  options?: ManifestOptions<EntryOf<R>>,
): Manifest {
  return checked("invalid-registry", "registry", (at) => readRegistry(registry, options, at));
}

const buildProvider = (entry: unknown, options: unknown): ManifestProvider =>
  checked("invalid-registry", "registry entry", (at) => readProvider(entry, at, readOptions(options, at)));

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
