export { type ErrorCode, type Issue, isPluginKitError, PluginKitError } from "./core/error.js";
export type { JsonObject, JsonValue } from "./core/json.js";
export { buildManifest, capabilityTags, redactModel, sidecarEligibility } from "./manifest/build.js";
export { checkRegistry } from "./manifest/check.js";
export { indexManifest, type ManifestIndex, type Resolution } from "./manifest/lookup.js";
export type {
  CapabilityTag,
  Manifest,
  ManifestEndpoints,
  ManifestModel,
  ManifestProvider,
  SidecarEligibility,
} from "./manifest/manifest-types.js";
export { parseManifest } from "./manifest/parse.js";
export type {
  EntryOf,
  ManifestOptions,
  Registry,
  RegistryEntry,
  RegistryModel,
} from "./manifest/registry-types.js";
