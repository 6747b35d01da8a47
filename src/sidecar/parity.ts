import { PluginKitError } from "../core/error.js";
import { numberOption } from "../core/options.js";
import { compareLatencies, compareRates, type Finding } from "./evidence.js";
import { latencyWindow, outcomeWindow, type Tally } from "./windows.js";

/** When a sidecar counts as no worse than the gateway. `docs/sidecars.md` gives the tests. */
export interface ParityThresholds {
  /** The requests kept per provider and backend. Defaults to 2,000. */
  readonly window?: number;
  /** The requests that each backend needs before a promotion. Defaults to 500, or `window` if less. */
  readonly minSamples?: number;
  /** The extra failure rate that must be ruled out. Defaults to 0.02. */
  readonly failureMargin?: number;
  /** The sidecar's p90 and p99 may be this many times the gateway's. Defaults to 1.2. */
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
  /** For a request with unsupported parameters: whether they were handled as the gateway handles them. */
  readonly paramsOk?: boolean | undefined;
}

/** One backend's window. Rates run from 0 to 1; a measure with no samples is `undefined`. */
export interface BackendStats {
  readonly samples: number;
  readonly successRate: number | undefined;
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

/** Below this, a few unlucky requests could look like evidence. */
const MIN_TO_HOLD = 30;
const MAX_CREDIT = 20;
const MEASURES = ["success rate", "p99 latency", "stream completion", "parameter handling"];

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
  findings: readonly Finding[];
}

function statsOf({ requests, streams, params, latencies }: Backend): BackendStats {
  const rate = ({ total, failed }: Tally) => (total > 0 ? 1 - failed / total : undefined);
  return {
    samples: requests.total,
    successRate: rate(requests),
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
  const [ts, sidecar] = [trial.ts.requests.total, trial.sidecar.requests.total];
  if (backend === "sidecar") trial.credit = Math.min(MAX_CREDIT, trial.credit + 1);
  else if (trial.credit > 0) trial.credit--;
  else return sidecar === 0 || ts < sidecar;
  return true;
}

function checkSample({ provider, backend, ok, latencyMs }: ParitySample): void {
  if (
    typeof provider !== "string" ||
    (backend !== "ts" && backend !== "sidecar") ||
    typeof ok !== "boolean"
  ) {
    throw new PluginKitError(
      "invalid-argument",
      'A sample needs a provider id, a backend of "ts" or "sidecar", and ok',
    );
  }
  if (ok && !(Number.isFinite(latencyMs) && latencyMs >= 0)) {
    throw new PluginKitError("invalid-argument", "latencyMs must be a finite number of at least 0");
  }
}

/**
 * Creates a tracker that promotes a provider once the sidecar is shown to be no worse, and demotes it
 * once it is shown to be worse. It keeps 38 bytes × `window` per provider, in this process only.
 *
 * @throws `invalid-argument`
 */
export function createParityTracker(thresholds: ParityThresholds = {}): ParityTracker {
  const size = Math.floor(numberOption("window", thresholds.window, 2000, 1, 1_000_000));
  const minSamples = numberOption("minSamples", thresholds.minSamples, Math.min(500, size), 1, size);
  const margin = numberOption("failureMargin", thresholds.failureMargin, 0.02, 0, 1);
  const ratio = numberOption("latencyRatio", thresholds.latencyRatio, 1.2, 1);
  const slackMs = numberOption("latencySlackMs", thresholds.latencySlackMs, 5);
  const trialShare = numberOption("trialShare", thresholds.trialShare, 0.05, 0, 1);
  const promotedShare = numberOption("promotedShare", thresholds.promotedShare, 0.95, 0, 1);
  const trials = new Map<string, Trial>();
  const newTrial = (window: number): Trial => ({
    ts: newBackend(window),
    sidecar: newBackend(window),
    credit: 0,
    status: "insufficient-data",
    findings: [],
  });
  const fewest = ({ ts, sidecar }: Trial) => Math.min(ts.requests.total, sidecar.requests.total);

  function judge(trial: Trial): void {
    const { ts, sidecar } = trial;
    if (fewest(trial) < Math.min(MIN_TO_HOLD, minSamples)) return;
    const rates = (measure: "requests" | "streams" | "params") =>
      compareRates(
        sidecar[measure],
        ts[measure],
        margin,
        Math.max(sidecar[measure].total / sidecar.requests.total, ts[measure].total / ts.requests.total),
      );
    const findings = [
      rates("requests"),
      compareLatencies(sidecar.latencies, ts.latencies, ratio, slackMs),
      rates("streams"),
      rates("params"),
    ];
    trial.findings = findings;
    if (findings.includes("worse")) trial.status = "hold";
    else if (fewest(trial) >= minSamples && !findings.includes("unclear")) trial.status = "promote";
    else if (trial.status === "hold") trial.status = "insufficient-data";
  }

  function reasonsOf(trial: Trial): string[] {
    const named = (finding: Finding) => MEASURES.filter((_, index) => trial.findings[index] === finding);
    if (trial.status === "promote") return [];
    if (trial.status === "hold") return named("worse").map((measure) => `${measure} is worse on the sidecar`);
    if (fewest(trial) < minSamples) return [`each backend needs ${minSamples} requests`];
    return named("unclear").map((measure) => `${measure} is not yet shown to be as good`);
  }

  return {
    record(sample) {
      checkSample(sample);
      let trial = trials.get(sample.provider);
      if (!trial) {
        trial = newTrial(size);
        trials.set(sample.provider, trial);
      }
      if (!admit(trial, sample.backend)) return;
      const backend = trial[sample.backend];
      backend.requests.add(sample.ok);
      if (sample.ok) backend.latencies.add(sample.latencyMs);
      backend.streams.add(sample.streamOk);
      backend.params.add(sample.paramsOk);
      judge(trial);
    },
    verdict(providerId) {
      const trial = trials.get(providerId) ?? newTrial(0);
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
