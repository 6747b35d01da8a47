/** When a sidecar counts as no worse than the gateway. `docs/sidecars.md` gives the tests. */
export interface ParityThresholds {
  /** The requests kept per provider and backend. Defaults to 2,000. */
  readonly window?: number;
  /** The requests that each backend needs before a promotion. Defaults to 500, or `window` if less. */
  readonly minSamples?: number;
  /** The extra failure rate that must be ruled out. Defaults to 0.02. */
  readonly failureMargin?: number;
  /** The sidecar's median, p90 and p99 may be this many times the gateway's. Defaults to 1.2. */
  readonly latencyRatio?: number;
  /** And this much more, for the extra hop. Defaults to 5. */
  readonly latencySlackMs?: number;
  /** The sidecar's share until it is promoted, and on hold. Defaults to 0.05. */
  readonly trialShare?: number;
  /** Its share once promoted. The rest is the control. Defaults to 0.95. */
  readonly promotedShare?: number;
}

/** How one request went. */
export interface ParitySample {
  /** The provider's id. */
  readonly provider: string;
  readonly backend: "ts" | "sidecar";
  readonly ok: boolean;
  /** Counted only when `ok`, so that failing fast earns nothing. */
  readonly latencyMs: number;
  /** For a streamed request: whether the stream completed. */
  readonly streamOk?: boolean | undefined;
  /** For a request with a field that needs care, such as a cleared one: whether the upstream honoured it. */
  readonly paramsOk?: boolean | undefined;
}

/** One backend's window. Rates run from 0 to 1; a measure with no samples is `undefined`. */
export interface BackendStats {
  readonly samples: number;
  readonly successRate: number | undefined;
  readonly medianLatencyMs: number | undefined;
  readonly p99LatencyMs: number | undefined;
  readonly streamRate: number | undefined;
  readonly paramsRate: number | undefined;
}

/** Where a provider stands. */
export interface ParityVerdict {
  /** `hold` means shown to be worse. A promotion lasts until then. */
  readonly status: "promote" | "hold" | "insufficient-data";
  /** What is worse, or what is not yet known. Empty on `promote`. */
  readonly reasons: readonly string[];
  readonly ts: BackendStats;
  readonly sidecar: BackendStats;
}

/** Compares the two paths, provider by provider. Its methods work detached. */
export interface ParityTracker {
  /** @throws `invalid-argument` for a malformed sample, which is then not counted. */
  record(sample: ParitySample): void;
  verdict(providerId: string): ParityVerdict;
  /** The part of the provider's requests that the sidecar should get. Pass it to `createRouter`. */
  share(providerId: string): number;
}
