import { backoff, withDeadline } from "../core/deadline.js";
import { isPluginKitError, PluginKitError } from "../core/error.js";
import { failureCode, httpUrl } from "../core/network.js";
import { notify, numberOption } from "../core/options.js";
import type { Manifest } from "../manifest/manifest-types.js";
import { download, type ManifestSnapshot, maxAgeMs, toSnapshot } from "./download.js";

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
  /** Told once of each failed attempt. */
  readonly onError?: ((error: PluginKitError) => void) | undefined;
}

/** A caching reader of one manifest. Failures are `fetch-failed` or `invalid-manifest`. */
export interface ManifestClient {
  /** The cached manifest while it is fresh, and the last good one while the host is down. It rejects only with none. */
  get(): Promise<Manifest>;
  /** Asks now, whatever the cache and the backoff say. A failure rejects and keeps the cache. */
  refresh(): Promise<Manifest>;
  /** What to save, and pass as `cached` after a restart. */
  snapshot(): ManifestSnapshot | undefined;
}

const DEFAULT_MAX_AGE_MS = 60_000;
/** With a manifest to serve, `get` waits no longer for a newer one. The request goes on without it. */
const PATIENCE_MS = 1000;

/**
 * Creates a client that keeps its last good manifest through any failure, and waits from 1 s to 60 s
 * between failed attempts. It starts no request or timer until it is called.
 *
 * @throws `invalid-argument`
 */
export function createManifestClient(options: ManifestClientOptions): ManifestClient {
  const url = httpUrl(options?.url, "url");
  const { fetch = globalThis.fetch, now = Date.now, cached, onError } = options;
  const timeoutMs = numberOption("timeoutMs", options.timeoutMs, 10_000, 1);
  const maxBytes = numberOption("maxBytes", options.maxBytes, 32 * 1024 * 1024, 1);

  let held: ManifestSnapshot | undefined;
  let maxAge = DEFAULT_MAX_AGE_MS;
  /** While the clock is in this span, `get` asks nothing. A clock that jumps back falls out of it. */
  let quiet = { from: 0, until: 0 };
  let outage: { error: PluginKitError; failures: number } | undefined;
  let running: Promise<Manifest> | undefined;
  let isSlow = false;

  function tell(cause: unknown): PluginKitError {
    const error =
      isPluginKitError(cause) && cause.code === "invalid-manifest"
        ? cause
        : new PluginKitError(
            "fetch-failed",
            `Could not fetch the manifest from ${url.origin}: ${failureCode(cause)}`,
          );
    notify(() => onError?.(error));
    return error;
  }

  async function attempt(): Promise<Manifest> {
    try {
      const { snapshot, headers } = await withDeadline("the request", timeoutMs, (limit) => {
        const signal = limit();
        const send = (extra: object) =>
          fetch(url.href, { headers: { accept: "application/json", ...extra }, signal });
        return download(send, held, maxBytes, signal);
      });
      maxAge = maxAgeMs(headers) ?? (snapshot === held ? maxAge : DEFAULT_MAX_AGE_MS);
      const age = Math.max(0, Number(headers.get("age")) || 0) * 1000;
      quiet = { from: now(), until: now() + maxAge - age };
      held = snapshot;
      outage = undefined;
      return snapshot.manifest;
    } catch (cause) {
      const failures = (outage?.failures ?? 0) + 1;
      quiet = {
        from: now(),
        until: Math.max(isQuiet() ? quiet.until : 0, now() + backoff(failures, 1000, 60_000, Math.random())),
      };
      outage = { error: tell(cause), failures };
      throw outage.error;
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
    tell(cause);
  }

  return {
    refresh,
    snapshot: () => held,
    async get() {
      if (held && (isQuiet() || (running && (outage || isSlow)))) return held.manifest;
      if (outage && !running && isQuiet()) throw outage.error;
      if (!held) return refresh();
      await withDeadline("get", PATIENCE_MS, refresh).catch(() => {
        isSlow = running !== undefined;
      });
      return held.manifest;
    },
  };
}
