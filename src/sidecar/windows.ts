/** How many of the latest outcomes there are, and how many of them failed. */
export interface Tally {
  readonly total: number;
  readonly failed: number;
}

const NO_OUTCOME = 0;
const SUCCEEDED = 1;
const FAILED = 2;

/** A tally over the last `size` requests, of which some have no outcome to count. */
export function outcomeWindow(size: number): Tally & { add(ok: boolean | undefined): void } {
  const ring = new Uint8Array(size);
  let next = 0;
  function count(outcome: number | undefined, change: 1 | -1): void {
    if (outcome !== NO_OUTCOME) tally.total += change;
    if (outcome === FAILED) tally.failed += change;
  }
  const tally = {
    total: 0,
    failed: 0,
    add(ok: boolean | undefined) {
      count(ring[next], -1);
      if (typeof ok === "boolean") ring[next] = ok ? SUCCEEDED : FAILED;
      else ring[next] = NO_OUTCOME;
      count(ring[next], 1);
      next = (next + 1) % size;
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
  const ring = new Float64Array(size);
  const sorted = new Float64Array(size);
  let next = 0;

  function rankOf(ms: number): number {
    let low = 0;
    let high = latencies.total;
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
      if (latencies.total === size) {
        const oldest = rankOf(ring[next] as number);
        sorted.copyWithin(oldest, oldest + 1);
        latencies.total--;
      }
      const rank = rankOf(ms);
      sorted.copyWithin(rank + 1, rank, latencies.total);
      latencies.total++;
      sorted[rank] = ms;
      ring[next] = ms;
      next = (next + 1) % size;
    },
    quantile(q: number, z = 0) {
      const { total } = latencies;
      const rank = Math.ceil(total * q + z * Math.sqrt(total * q * (1 - q)));
      return sorted[Math.min(total, Math.max(1, rank)) - 1] as number;
    },
  };
  return latencies;
}
