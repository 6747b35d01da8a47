import { callable, checked, optional } from "../../core/checks.js";
import { backoff, waitAtMost, withDeadline } from "../../core/deadline.js";
import { isPluginKitError, PluginKitError } from "../../core/error.js";
import { failureCode, httpUrl, readBody, retryAfterMs } from "../../core/network.js";
import { knownOptions, notify, numberOption } from "../../core/options.js";
import type { Manifest } from "../manifest.js";
import { parseManifest } from "../parse.js";

/** A validated manifest and its ETag, which are only ever kept together. It is JSON-safe. */
export interface ManifestSnapshot {
  readonly etag?: string;
  readonly manifest: Manifest;
}

/** Validates a manifest, and keeps the ETag only if it can be sent back in a header. */
function toSnapshot(manifest: unknown, etag: unknown): ManifestSnapshot {
  const isUsable = typeof etag === "string" && /^[!-~][ -~]{0,1023}$/.test(etag) && etag !== "*";
  return Object.freeze({ ...(isUsable && { etag }), manifest: parseManifest(manifest) });
}

/** A mistaken `Retry-After` must not silence the client for days. */
const MAX_RETRY_AFTER_MS = 3_600_000;

const opaque = (etag: string) => etag.replace(/^W\//, "");

/** The lifetime that a reply gives itself (RFC 9111, section 4.2.1), if it gives one. */
function maxAgeMs(headers: Headers): number | undefined {
  const directives = headers.get("cache-control") ?? "";
  if (/(?:^|,)\s*no-(?:cache|store)\s*(?:,|$)/i.test(directives)) return 0;
  const seconds = /(?:^|,)\s*max-age="?(\d+)/i.exec(directives)?.[1];
  return seconds === undefined ? undefined : Number(seconds) * 1000;
}

/** How to reach a gateway's manifest. */
export interface ManifestClientOptions {
  readonly url: string | URL;
  /** Defaults to the platform's. Wrap it to add a header. */
  readonly fetch?: ((url: string, init: RequestInit) => Promise<Response>) | undefined;
  /** Milliseconds since the epoch. Defaults to `Date.now`. */
  readonly now?: (() => number) | undefined;
  /** For one attempt, body included. Defaults to 10,000. */
  readonly timeoutMs?: number | undefined;
  /** Reading stops here. Defaults to 32 MiB. */
  readonly maxBytes?: number | undefined;
  /** An earlier `snapshot()`. It is checked, and revalidated on first use; a corrupt one is reported and ignored. */
  readonly cached?: { readonly etag?: string | undefined; readonly manifest: unknown } | undefined;
  /**
   * Whether a valid new manifest may replace the current one. A refusal counts as a failed attempt. By
   * default, a manifest with no providers may not replace one that has some.
   */
  readonly accept?:
    | ((next: Manifest, current: Manifest | undefined) => boolean | Promise<boolean>)
    | undefined;
  /** Told once of each failed attempt. */
  readonly onError?: ((error: PluginKitError) => void) | undefined;
}

/** A caching reader of one manifest. Failures are `fetch-failed` or `invalid-manifest`. */
export interface ManifestClient {
  /** The cached manifest while it is fresh, and the last good one while the host is down. It rejects only with none. */
  get(): Promise<Manifest>;
  /** Asks now, whatever the cache, the backoff and `Retry-After` say. A failure rejects and keeps the cache. */
  refresh(): Promise<Manifest>;
  /** What to save, and pass as `cached` after a restart. */
  snapshot(): ManifestSnapshot | undefined;
}

const OPTIONS = ["url", "fetch", "now", "timeoutMs", "maxBytes", "cached", "accept", "onError"] as const;

const DEFAULT_MAX_AGE_MS = 60_000;
/** With a manifest to serve, `get` waits no longer for a newer one. The request goes on without it. */
const PATIENCE_MS = 1000;

/** Throws unless `next` may replace `current`. */
async function checkAccepted(
  next: Manifest,
  current: Manifest | undefined,
  accept: ManifestClientOptions["accept"],
) {
  const refuse = (cause: string) =>
    new PluginKitError("invalid-manifest", `The new manifest was kept out: ${cause}`);
  if (!accept) {
    // A gateway that answers before its registry has loaded serves an empty manifest.
    if (next.providers.length > 0 || !current?.providers.length) return;
    throw refuse(`it has no providers, and the current one has ${current.providers.length}`);
  }
  let isAccepted: boolean;
  try {
    isAccepted = await accept(next, current);
  } catch {
    throw refuse("accept threw an error");
  }
  if (!isAccepted) throw refuse("accept refused it");
}

/**
 * Creates a client that keeps its last good manifest through any failure. It waits from 1 s to 60 s between
 * failed attempts, or as long as `Retry-After` asks. It starts no request or timer until it is called.
 *
 * @throws `invalid-argument`
 * @example
 * ```ts
 * import { createManifestClient } from "provider-plugin-kit/http";
 *
 * const client = createManifestClient({
 *   url: "https://gateway.example/api/v1/provider-plugin-manifest",
 *   onError: (error) => console.warn(error.message),
 * });
 * const { providers } = await client.get();
 * ```
 */
export function createManifestClient(options: ManifestClientOptions): ManifestClient {
  const url = httpUrl(knownOptions(options, OPTIONS).url, "url");
  checked("invalid-argument", "options", (at) => {
    for (const name of ["fetch", "now", "accept", "onError"] as const) {
      optional(callable, options[name], at, name);
    }
  });
  const { cached, accept, onError } = options;
  const fetch = options.fetch ?? globalThis.fetch;
  const now = options.now ?? Date.now;
  const timeoutMs = numberOption("timeoutMs", options.timeoutMs, 10_000, 1);
  const maxBytes = numberOption("maxBytes", options.maxBytes, 32 * 1024 * 1024, 1);

  let held: ManifestSnapshot | undefined;
  let maxAge = DEFAULT_MAX_AGE_MS;
  /** While the clock is in this span, `get` asks nothing. A clock that jumps back falls out of it. */
  let quiet = { from: 0, until: 0 };
  let outage: { error: PluginKitError; failures: number } | undefined;
  let running: Promise<Manifest> | undefined;
  let isSlow = false;

  function reportFailure(cause: unknown): PluginKitError {
    const known = isPluginKitError(cause) ? cause : undefined;
    const message = `Could not fetch the manifest from ${url.origin}: ${failureCode(cause)}`;
    const error =
      known?.code === "invalid-manifest"
        ? known
        : new PluginKitError("fetch-failed", message, { retryAfterMs: known?.retryAfterMs });
    notify(() => onError?.(error));
    return error;
  }

  /** Asks for the manifest, conditionally when one is held with its ETag. */
  async function download(signal: AbortSignal): Promise<{ snapshot: ManifestSnapshot; headers: Headers }> {
    const send = (extra: object) =>
      fetch(url.href, { headers: { accept: "application/json", ...extra }, signal });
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
    const snapshot = toSnapshot(text, response.headers.get("etag"));
    await checkAccepted(snapshot.manifest, held?.manifest, accept);
    return { snapshot, headers: response.headers };
  }

  function noteSuccess(snapshot: ManifestSnapshot, headers: Headers): void {
    // A 304 that gives no lifetime renews the last one.
    if (snapshot !== held) maxAge = DEFAULT_MAX_AGE_MS;
    maxAge = maxAgeMs(headers) ?? maxAge;
    const age = Math.max(0, Number(headers.get("age")) || 0) * 1000;
    quiet = { from: now(), until: now() + maxAge - age };
    held = snapshot;
    outage = undefined;
  }

  function noteFailure(error: PluginKitError): void {
    const failures = (outage?.failures ?? 0) + 1;
    const waitMs = Math.max(backoff(failures, 1000, 60_000, Math.random()), error.retryAfterMs ?? 0);
    // A failed `refresh` does not shorten the life of a manifest that is still fresh.
    const alreadyUntil = isQuiet() ? quiet.until : 0;
    quiet = { from: now(), until: Math.max(alreadyUntil, now() + waitMs) };
    outage = { error, failures };
  }

  async function attempt(): Promise<Manifest> {
    try {
      const { snapshot, headers } = await withDeadline("the request", timeoutMs, (limit) =>
        download(limit()),
      );
      noteSuccess(snapshot, headers);
      return snapshot.manifest;
    } catch (cause) {
      const error = reportFailure(cause);
      noteFailure(error);
      throw error;
    }
  }

  function isQuiet(): boolean {
    const time = now();
    return time >= quiet.from && time < quiet.until;
  }

  function refresh(): Promise<Manifest> {
    running ??= attempt().finally(() => {
      running = undefined;
      isSlow = false;
    });
    return running;
  }

  try {
    if (cached) held = toSnapshot(cached.manifest, cached.etag);
  } catch (cause) {
    reportFailure(cause);
  }

  return {
    refresh,
    snapshot: () => held,
    async get() {
      const isAnotherCallerWaiting = running && (outage || isSlow);
      if (held && (isQuiet() || isAnotherCallerWaiting)) return held.manifest;
      if (outage && !running && isQuiet()) throw outage.error;
      if (!held) return refresh();
      const hasEnded = await waitAtMost(PATIENCE_MS, refresh());
      if (!hasEnded) isSlow = true;
      return held.manifest;
    },
  };
}
