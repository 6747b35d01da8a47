/** How many of the latest outcomes there are, and how many of them failed. */
export interface Tally {
  readonly total: number;
  readonly failed: number;
}

/** A tally over the last `size` requests, of which some have no outcome to count. */
export function outcomeWindow(size: number): Tally & { add(ok: boolean | undefined): void } {
  const [COUNTED, FAILED] = [1, 2];
  const ring = new Uint8Array(size);
  let next = 0;
  const tally = {
    total: 0,
    failed: 0,
    add(ok: boolean | undefined) {
      const oldest = ring[next] as number;
      const newest = Number(ok === true) * COUNTED + Number(ok === false) * FAILED;
      tally.total += Number(newest > 0) - Number(oldest > 0);
      tally.failed += Number(newest === FAILED) - Number(oldest === FAILED);
      ring[next] = newest;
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
    for (let high = latencies.total; low < high; ) {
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
      sorted.copyWithin(rank + 1, rank, latencies.total++);
      sorted[rank] = ring[next] = ms;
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
