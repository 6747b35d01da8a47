import { PluginKitError } from "../core/error.js";
import { readBody } from "../core/network.js";
import { retryAfterMs } from "../core/retry-after.js";
import type { Manifest } from "../manifest/manifest-types.js";
import { parseManifest } from "../manifest/parse.js";

/** A validated manifest and its ETag, which are only ever kept together. It is JSON-safe. */
export interface ManifestSnapshot {
  readonly etag?: string;
  readonly manifest: Manifest;
}

/** Validates a manifest, and keeps the ETag only if it can be sent back in a header. */
export function toSnapshot(manifest: unknown, etag: unknown): ManifestSnapshot {
  const isUsable = typeof etag === "string" && /^[!-~][ -~]{0,1023}$/.test(etag) && etag !== "*";
  return Object.freeze({ ...(isUsable && { etag }), manifest: parseManifest(manifest) });
}

/** A mistaken `Retry-After` must not silence the client for days. */
const MAX_RETRY_AFTER_MS = 3_600_000;

const opaque = (etag: string) => etag.replace(/^W\//, "");

/** Asks for the manifest, conditionally when `held` has an ETag. */
export async function download(
  send: (headers: Record<string, string>) => Promise<Response>,
  held: ManifestSnapshot | undefined,
  maxBytes: number,
  signal: AbortSignal,
  now: () => number,
): Promise<{ snapshot: ManifestSnapshot; headers: Headers }> {
  let response = await send(held?.etag ? { "if-none-match": held.etag } : {});
  if (response.status === 304) {
    const { headers } = response;
    if (held?.etag && opaque(headers.get("etag") ?? held.etag) === opaque(held.etag)) {
      return { snapshot: held, headers };
    }
    // The 304 is about a body that we do not hold, so ask again, past any cache on the way.
    response = await send({ "cache-control": "no-cache" });
  }
  if (response.status !== 200) {
    response.body?.cancel().catch(() => {});
    const asked = retryAfterMs(response.headers, now());
    throw new PluginKitError("fetch-failed", `the reply was HTTP ${response.status}`, {
      retryAfterMs: asked && Math.min(asked, MAX_RETRY_AFTER_MS),
    });
  }
  const text = new TextDecoder().decode(await readBody(response, maxBytes, signal));
  return { snapshot: toSnapshot(text, response.headers.get("etag")), headers: response.headers };
}

/** The lifetime that a reply gives itself (RFC 9111, section 4.2.1), if it gives one. */
export function maxAgeMs(headers: Headers): number | undefined {
  const directives = headers.get("cache-control") ?? "";
  if (/(?:^|,)\s*no-(?:cache|store)\s*(?:,|$)/i.test(directives)) return 0;
  const seconds = /(?:^|,)\s*max-age="?(\d+)/i.exec(directives)?.[1];
  return seconds === undefined ? undefined : Number(seconds) * 1000;
}
