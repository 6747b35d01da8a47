import { quote } from "../core/checks.js";
import type { ManifestProvider } from "../manifest/manifest-types.js";

export const BEARER = "authorization: Bearer";

/** How the key is sent, in one spelling: `authorization: Bearer`, `x-api-key` or `x-key: Prefix`. */
function authScheme({ auth }: ManifestProvider): string {
  const header = auth.header.trim().toLowerCase();
  const prefix = auth.prefix?.trim().replace(/^bearer$/i, "Bearer");
  if (header === "bearer") return `authorization: ${prefix || "Bearer"}`;
  return prefix ? `${header}: ${prefix}` : header;
}

/** The reason to skip a provider whose key the sidecar would send in another way, if it would. */
export function authMismatch(provider: ManifestProvider, sidecar: string, sends: string): string | undefined {
  const own = authScheme(provider);
  if (provider.auth.type === "none" || own === sends) return undefined;
  return `${sidecar} would send the key as "${sends}", not ${quote(own)}; change authHeader if the upstream accepts that`;
}

/**
 * The id in lower-case letters, digits and hyphens. No two ids give the same result, and it does not
 * depend on the other providers, so adding one can never hand it another's key.
 */
export function slug(id: string): string {
  const awkward = /[^a-z\d-]|(?<![a-z\d])-|-(?![a-z\d])/g;
  return id.replace(awkward, (character) => `--${character.charCodeAt(0).toString(16)}-`);
}

/** A provider's name in a sidecar. The prefix keeps it apart from the sidecar's built-in providers. */
export const exportedName = ({ id }: ManifestProvider): string => `gw-${slug(id)}`;
