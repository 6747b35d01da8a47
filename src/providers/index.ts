export { type ApiKeyStorage, apiKeyProvider } from "./api-key.js";
export { authorizationCodeProvider } from "./authorization-code.js";
export { deviceCodeProvider } from "./device-code.js";
export type { OAuthOptions, TokenReply } from "./options.js";
export type { OAuthStorage } from "./tokens.js";
