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
export interface LatencyWindow {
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
