/** How many of the latest outcomes there are, and how many of them failed. */
export interface Tally {
  readonly total: number;
  readonly failed: number;
}

/** A tally over the last `size` requests, of which some have no outcome to count. */
export function outcomeWindow(size: number): Tally & { add(ok: boolean | undefined): void } {
  const recent: (boolean | undefined)[] = [];
  function count(ok: boolean | undefined, change: 1 | -1): void {
    if (typeof ok === "boolean") tally.total += change;
    if (ok === false) tally.failed += change;
  }
  const tally = {
    total: 0,
    failed: 0,
    add(ok: boolean | undefined) {
      if (recent.length === size) count(recent.shift(), -1);
      recent.push(ok);
      count(ok, 1);
    },
  };
  return tally;
}

/** The last `size` latencies, kept in order so that a quantile costs one look-up. */
interface LatencyWindow {
  readonly total: number;
  add(ms: number): void;
  /** The nearest-rank quantile, moved by `z` standard errors of its rank. Needs one sample or more. */
  quantile(q: number, z?: number): number;
}

export function latencyWindow(size: number): LatencyWindow {
  const recent: number[] = [];
  const sorted: number[] = [];

  function rankOf(ms: number): number {
    let low = 0;
    let high = sorted.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((sorted[middle] as number) < ms) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  const latencies = {
    total: 0,
    add(ms: number) {
      if (recent.length === size) sorted.splice(rankOf(recent.shift() as number), 1);
      sorted.splice(rankOf(ms), 0, ms);
      latencies.total = recent.push(ms);
    },
    quantile(q: number, z = 0) {
      const { total } = latencies;
      const rank = Math.ceil(total * q + z * Math.sqrt(total * q * (1 - q)));
      return sorted[Math.min(total, Math.max(1, rank)) - 1] as number;
    },
  };
  return latencies;
}

/** What the samples show about one measure of the sidecar. */
export type Finding = "no-worse" | "worse" | "unclear";

/** One-sided 99%. */
const Z_PROMOTE = 2.33;
/** One-sided 99.9%: the test runs after every request, and a false alarm takes long to clear. */
const Z_HOLD = 3.1;

/** Wilson's score interval, as distances below and above the failure rate. It stays honest at 0 and 1. */
function wilson({ failed, total }: Tally, z: number): { rate: number; below: number; above: number } {
  if (total === 0) return { rate: 0, below: 0, above: 0 };
  const rate = failed / total;
  const centre = (failed + (z * z) / 2) / (total + z * z);
  const half = (z * Math.sqrt(failed * (1 - rate) + (z * z) / 4)) / (total + z * z);
  return { rate, below: rate - centre + half, above: centre + half - rate };
}

/** Newcombe's interval for the sidecar's failure rate less the gateway's. */
function excess(sidecar: Tally, ts: Tally, z: number): { low: number; high: number } {
  const a = wilson(sidecar, z);
  const b = wilson(ts, z);
  return {
    low: a.rate - b.rate - Math.hypot(a.below, b.above),
    high: a.rate - b.rate + Math.hypot(a.above, b.below),
  };
}

/**
 * A non-inferiority test. `frequency` is the part of all requests that the measure applies to: a rare
 * one harms few and has few samples, so its margin widens, up to five times. So does that of a flaky
 * upstream, whose noise would otherwise outlast any window. With no samples, the gateway counts as flawless.
 */
export function compareRates(sidecar: Tally, ts: Tally, margin: number, frequency: number): Finding {
  // A measure this rare would never have enough samples. If it has never failed, it can do little harm.
  if (sidecar.failed === 0 && frequency <= 2 * margin) return "no-worse";
  if (sidecar.total === 0) return "unclear";
  if (excess(sidecar, ts, Z_HOLD).low > margin / 4) return "worse";
  const allowed = margin / Math.max(0.2, frequency) + Math.min(0.04, ts.failed / (ts.total || 1) / 2);
  return excess(sidecar, ts, Z_PROMOTE).high < allowed ? "no-worse" : "unclear";
}

/** Two standard errors on each side are about 2.8 on their difference. */
const Z_RANK = 2;

/** The sidecar is worse if any quantile is past its limit even with both ranks moved in its favour. */
export function compareLatencies(
  sidecar: LatencyWindow,
  ts: LatencyWindow,
  quantiles: readonly number[],
  ratio: number,
  slackMs: number,
): Finding {
  if (sidecar.total === 0 || ts.total === 0) return "unclear";
  const exceeds = (z: number) =>
    quantiles.some((q) => sidecar.quantile(q, -z) > ts.quantile(q, z) * ratio + slackMs);
  if (!exceeds(0)) return "no-worse";
  return exceeds(Z_RANK) ? "worse" : "unclear";
}
