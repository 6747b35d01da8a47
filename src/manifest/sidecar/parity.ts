import { PluginKitError } from "../../core/error.js";
import { knownOptions, numberOption } from "../../core/options.js";
import {
  compareLatencies,
  compareRates,
  type Finding,
  latencyWindow,
  outcomeWindow,
  type Tally,
} from "./statistics.js";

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

const THRESHOLDS = [
  "window",
  "minSamples",
  "failureMargin",
  "latencyRatio",
  "latencySlackMs",
  "trialShare",
  "promotedShare",
] as const;

/** Below this, a few unlucky requests could look like evidence. */
const MIN_TO_HOLD = 30;
/** A burst of the sidecar's samples makes room for at most this many of the gateway's. */
const MAX_CREDIT = 20;
/** p99 rests on a few samples, so p90, which rests on ten times as many, must agree. */
const TAIL = [0.9, 0.99];
const MEDIAN = [0.5];

const newBackend = (size: number) => ({
  requests: outcomeWindow(size),
  streams: outcomeWindow(size),
  params: outcomeWindow(size),
  latencies: latencyWindow(size),
});
type Backend = ReturnType<typeof newBackend>;

interface Trial {
  readonly ts: Backend;
  readonly sidecar: Backend;
  /** How many more of the gateway's samples the sidecar's have made room for. */
  credit: number;
  status: ParityVerdict["status"];
  /** By the name of the measure. */
  findings: Readonly<Record<string, Finding>>;
}

function statsOf({ requests, streams, params, latencies }: Backend): BackendStats {
  const rate = ({ total, failed }: Tally) => (total > 0 ? 1 - failed / total : undefined);
  return {
    samples: requests.total,
    successRate: rate(requests),
    medianLatencyMs: latencies.total > 0 ? latencies.quantile(0.5) : undefined,
    p99LatencyMs: latencies.total > 0 ? latencies.quantile(0.99) : undefined,
    streamRate: rate(streams),
    paramsRate: rate(params),
  };
}

/**
 * Thins the gateway's samples to the sidecar's rate, so that both windows cover the same period.
 * Otherwise a short incident that hit both paths would fill the gateway's, and flatter the sidecar.
 */
function admit(trial: Trial, backend: ParitySample["backend"]): boolean {
  if (backend === "sidecar") {
    trial.credit = Math.min(MAX_CREDIT, trial.credit + 1);
    return true;
  }
  if (trial.credit > 0) {
    trial.credit--;
    return true;
  }
  const fromSidecar = trial.sidecar.requests.total;
  return fromSidecar === 0 || trial.ts.requests.total < fromSidecar;
}

function checkSample(sample: ParitySample): void {
  const { provider, backend, ok, latencyMs }: ParitySample = Object(sample);
  const isBackend = backend === "ts" || backend === "sidecar";
  if (typeof provider !== "string" || !isBackend || typeof ok !== "boolean") {
    const message = 'A sample needs a provider id, a backend of "ts" or "sidecar", and ok';
    throw new PluginKitError("invalid-argument", message);
  }
  if (ok && !(Number.isFinite(latencyMs) && latencyMs >= 0)) {
    throw new PluginKitError("invalid-argument", "latencyMs must be a finite number of at least 0");
  }
}

/**
 * Creates a tracker that promotes a provider once the sidecar is shown to be no worse, and demotes it
 * once it is shown to be worse. It keeps its samples in this process only.
 *
 * @throws `invalid-argument`
 * @example
 * ```ts
 * import { createParityTracker } from "provider-plugin-kit/sidecar";
 *
 * const tracker = createParityTracker(); // Pass tracker.share to createRouter.
 * tracker.record({ provider: "swift", backend: "sidecar", ok: true, latencyMs: 420 });
 * console.log(tracker.verdict("swift").status);
 * ```
 */
export function createParityTracker(options?: ParityThresholds): ParityTracker {
  const thresholds = knownOptions(options, THRESHOLDS);
  const size = Math.floor(numberOption("window", thresholds.window, 2000, 1, 1_000_000));
  const minSamples = numberOption("minSamples", thresholds.minSamples, Math.min(500, size), 1, size);
  const margin = numberOption("failureMargin", thresholds.failureMargin, 0.02, 0, 1);
  const ratio = numberOption("latencyRatio", thresholds.latencyRatio, 1.2, 1);
  const slackMs = numberOption("latencySlackMs", thresholds.latencySlackMs, 5);
  const trialShare = numberOption("trialShare", thresholds.trialShare, 0.05, 0, 1);
  const promotedShare = numberOption("promotedShare", thresholds.promotedShare, 0.95, 0, 1);
  const trials = new Map<string, Trial>();
  const newTrial = (): Trial => ({
    ts: newBackend(size),
    sidecar: newBackend(size),
    credit: 0,
    status: "insufficient-data",
    findings: {},
  });
  const fewest = ({ ts, sidecar }: Trial) => Math.min(ts.requests.total, sidecar.requests.total);

  function judge(trial: Trial): void {
    const { ts, sidecar } = trial;
    if (fewest(trial) < Math.min(MIN_TO_HOLD, minSamples)) return;
    function rates(measure: "requests" | "streams" | "params"): Finding {
      const frequency = (backend: Backend) => backend[measure].total / backend.requests.total;
      return compareRates(sidecar[measure], ts[measure], margin, Math.max(frequency(sidecar), frequency(ts)));
    }
    const latency = (quantiles: readonly number[]) =>
      compareLatencies(sidecar.latencies, ts.latencies, quantiles, ratio, slackMs);
    const tail = latency(TAIL);
    trial.findings = {
      "success rate": rates("requests"),
      "p99 latency": tail,
      // A sidecar that is slow throughout needs only the one reason.
      "median latency": tail === "worse" ? "no-worse" : latency(MEDIAN),
      "stream completion": rates("streams"),
      // The router keeps most such requests on the gateway, so the sidecar may never get one.
      "parameter handling": sidecar.params.total === 0 ? "no-worse" : rates("params"),
    };
    const findings = Object.values(trial.findings);
    if (findings.includes("worse")) trial.status = "hold";
    else if (fewest(trial) >= minSamples && !findings.includes("unclear")) trial.status = "promote";
    else if (trial.status === "hold") trial.status = "insufficient-data";
  }

  function reasonsOf(trial: Trial): string[] {
    const named = (finding: Finding) =>
      Object.keys(trial.findings).filter((measure) => trial.findings[measure] === finding);
    if (trial.status === "promote") return [];
    if (trial.status === "hold") return named("worse").map((measure) => `${measure} is worse on the sidecar`);
    if (fewest(trial) < minSamples) return [`each backend needs ${minSamples} requests`];
    return named("unclear").map((measure) => `${measure} is not yet shown to be as good`);
  }

  return {
    record(sample) {
      checkSample(sample);
      const trial = trials.get(sample.provider) ?? newTrial();
      trials.set(sample.provider, trial);
      if (!admit(trial, sample.backend)) return;
      const backend = trial[sample.backend];
      backend.requests.add(sample.ok);
      if (sample.ok) backend.latencies.add(sample.latencyMs);
      backend.streams.add(sample.streamOk);
      backend.params.add(sample.paramsOk);
      judge(trial);
    },
    verdict(providerId) {
      const trial = trials.get(providerId) ?? newTrial();
      return {
        status: trial.status,
        reasons: reasonsOf(trial),
        ts: statsOf(trial.ts),
        sidecar: statsOf(trial.sidecar),
      };
    },
    share: (providerId) => (trials.get(providerId)?.status === "promote" ? promotedShare : trialShare),
  };
}
