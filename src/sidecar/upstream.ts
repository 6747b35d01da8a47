import type { ManifestProvider } from "../manifest/manifest-types.js";

/** The path that each format's chat URL ends in. */
const OPERATIONS: ReadonlyMap<string, string> = new Map([
  ["openai", "/chat/completions"],
  ["claude", "/messages"],
  ["openai-responses", "/responses"],
]);

export const operationOf = (format: string): string | undefined => OPERATIONS.get(format);

/** A URL's text in three parts that join to the original. */
export function splitUrl(url: string): { origin: string; path: string; query: string } {
  const [, origin = "", path = "", query = ""] = /^([^/?]*\/\/[^/?]*)?([^?]*)(.*)$/s.exec(url) ?? [];
  return { origin, path, query };
}

/** The chat URL exactly as the registry spells it. */
export function writtenUrl({ endpoints }: ManifestProvider): string {
  const base = endpoints.baseUrl ?? endpoints.baseUrls?.[0] ?? endpoints.responsesBaseUrl ?? "";
  return base + (endpoints.chatPath ?? "") + (endpoints.urlSuffix ?? "");
}

/**
 * A provider's chat URL: `baseUrl` + `chatPath` + `urlSuffix`, with the format's operation added to a
 * path of exactly `/v<n>`. It is the `url` of the provider's route.
 */
export function chatUrl(provider: ManifestProvider): string {
  const url = writtenUrl(provider);
  const { origin, path, query } = splitUrl(url);
  const version = /^(\/v\d+)\/?$/.exec(path)?.[1];
  const operation = operationOf(provider.format);
  return version && operation ? origin + version + operation + query : url;
}

/** How the key is sent, in one spelling: `authorization: Bearer`, `x-api-key` or `x-key: Prefix`. */
export function authScheme({ auth }: ManifestProvider): string {
  const header = auth.header.trim().toLowerCase();
  const prefix = auth.prefix?.trim().replace(/^bearer$/i, "Bearer");
  if (header === "bearer") return `authorization: ${prefix || "Bearer"}`;
  return prefix ? `${header}: ${prefix}` : header;
}

export const BEARER = "authorization: Bearer";

/**
 * The id in lower-case letters, digits and hyphens. No two ids give the same result, and it does not
 * depend on the other providers, so adding one can never hand it another's key.
 */
export function slug(id: string): string {
  const awkward = /[^a-z\d-]|(?<![a-z\d])-|-(?![a-z\d])/g;
  return id.replace(awkward, (character) => `--${character.charCodeAt(0).toString(16)}-`);
}
