export { redactAuth } from "./auth/credential/redact.js";
export type {
  AuthData,
  Authorization,
  AuthProvider,
  LoginCallback,
  Metadata,
  ParseRequest,
  ParseResult,
  PollLoginRequest,
  PollLoginResult,
  RefreshRequest,
  RefreshResult,
  StartLoginRequest,
  StartLoginResult,
} from "./auth/plugin/auth-types.js";
export {
  type AuthProviderWith,
  authError,
  defineAuthProvider,
  definePlugin,
  type PluginMetadata,
  type ProviderPlugin,
} from "./auth/plugin/define.js";
export type { HostConfig, HostContext, Logger } from "./auth/plugin/host-context.js";
export {
  type DiscoveredModel,
  type ModelInfo,
  type ModelProvider,
  type ModelsResult,
  toRegistryModels,
} from "./auth/plugin/models.js";
export { type ErrorCode, type Issue, isPluginKitError, PluginKitError } from "./core/error.js";
export type { JsonObject, JsonValue, Storable } from "./core/json.js";
export { buildManifest, capabilityTags, redactModel, sidecarEligibility } from "./manifest/build.js";
export { chatUrl } from "./manifest/chat-url.js";
export { checkRegistry } from "./manifest/check.js";
export { indexManifest, type ManifestIndex, type Resolution } from "./manifest/lookup.js";
export type {
  CapabilityTag,
  Manifest,
  ManifestEndpoints,
  ManifestModel,
  ManifestProvider,
  SidecarEligibility,
} from "./manifest/manifest.js";
export { parseManifest } from "./manifest/parse.js";
export type {
  EntryOf,
  ManifestOptions,
  Registry,
  RegistryEntry,
  RegistryModel,
} from "./manifest/registry-types.js";
