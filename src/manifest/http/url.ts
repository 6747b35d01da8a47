import { PluginKitError } from "../../core/error.js";
import { httpUrl, withoutTrailingSlashes } from "../../core/network.js";
import { type Env, knownOptions } from "../../core/options.js";

/** Where OmniRoute's sidecars look for the manifest. */
export const MANIFEST_PATH = "/api/v1/provider-plugin-manifest";

const VARIABLE = "OMNIROUTE_PROVIDER_MANIFEST_URL";

/** Where the manifest is served. One of the two is needed. */
export interface ManifestLocation {
  /** The gateway's address, with any base path. Take it from configuration, never from a `Host` header. */
  readonly origin?: string | URL | undefined;
  /** A non-blank `OMNIROUTE_PROVIDER_MANIFEST_URL` here is the whole URL, and wins over `origin`. */
  readonly env?: Env | undefined;
}

/**
 * The manifest's public URL.
 *
 * @throws `invalid-argument` with neither source, or for a value that is not a plain http(s) URL.
 * @example
 * ```ts
 * import { manifestUrl } from "provider-plugin-kit/http";
 *
 * manifestUrl({ origin: "https://gateway.example" });
 * // "https://gateway.example/api/v1/provider-plugin-manifest"
 * ```
 */
export function manifestUrl(location?: ManifestLocation): string {
  const { origin, env } = knownOptions(location, ["origin", "env"]);
  if (env?.[VARIABLE]?.trim()) return httpUrl(env[VARIABLE], VARIABLE).href;
  if (!String(origin ?? "").trim()) {
    throw new PluginKitError("invalid-argument", `Pass origin, or set ${VARIABLE} in env`);
  }
  const url = httpUrl(origin, "origin");
  if (url.search || url.hash) {
    throw new PluginKitError("invalid-argument", "origin must not hold a query or fragment");
  }
  return url.origin + withoutTrailingSlashes(url.pathname) + MANIFEST_PATH;
}

/**
 * The header that tells a sidecar where the manifest is. It throws as {@link manifestUrl} does.
 *
 * @example
 * ```ts
 * import { manifestUrlHeader } from "provider-plugin-kit/http";
 *
 * const headers = new Headers(manifestUrlHeader({ origin: "https://gateway.example" }));
 * ```
 */
export function manifestUrlHeader(location?: ManifestLocation): {
  "X-OmniRoute-Provider-Manifest-Url": string;
} {
  return { "X-OmniRoute-Provider-Manifest-Url": manifestUrl(location) };
}
