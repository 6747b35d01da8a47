export { type ApiKeyOptions, type ApiKeyStorage, apiKeyProvider } from "./api-key.js";
export {
  type AuthorizationCodeOptions,
  authorizationCodeProvider,
  type DeviceCodeOptions,
  deviceCodeProvider,
} from "./logins.js";
export { type OAuthLoginProvider, type OAuthProvider, oauthProvider } from "./oauth.js";
export type { OAuthOptions, OAuthStep, OAuthStorage, ProviderOptions, TokenReply } from "./options.js";
