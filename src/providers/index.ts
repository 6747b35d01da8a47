export { type ApiKeyOptions, type ApiKeyStorage, apiKeyProvider } from "./api-key.js";
export { type AuthorizationCodeOptions, authorizationCodeProvider } from "./authorization-code.js";
export { type DeviceCodeOptions, deviceCodeProvider } from "./device-code.js";
export { type OAuthLoginProvider, type OAuthProvider, oauthProvider } from "./oauth.js";
export type { OAuthOptions, OAuthStep, OAuthStorage, ProviderOptions, TokenReply } from "./options.js";
