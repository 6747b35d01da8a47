const ROUNDS = 21;
const ROUND_MS = 15;

/** Holds each result, so that the engine cannot drop the work. */
export let sink;

async function timeOf(work, calls, isAsync) {
  const start = performance.now();
  if (isAsync) for (let call = 0; call < calls; call++) sink = await work();
  else for (let call = 0; call < calls; call++) sink = work();
  return (performance.now() - start) / calls;
}

async function calibrate(work) {
  const first = work();
  const isAsync = first instanceof Promise;
  await first;
  let calls = 1;
  for (const end = performance.now() + 10 * ROUND_MS; performance.now() < end; ) {
    calls = Math.ceil(Math.min(calls * 10, ROUND_MS / (await timeOf(work, calls, isAsync))));
  }
  return () => timeOf(work, calls, isAsync);
}

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/**
 * Times `ours` and `baseline` in alternating rounds, and returns a row of the table: the median
 * ratio, and our median time. `per` divides the time when one call does many operations.
 */
export async function compare({ ours, baseline, per = 1, rounds = ROUNDS, ...row }) {
  globalThis.gc();
  const timers = [await calibrate(ours), await calibrate(baseline)];
  const times = [];
  for (let round = 0; round < rounds; round++) times.push([await timers[0](), await timers[1]()]);
  return { ...row, ms: median(times.map(([a]) => a)) / per, ratio: median(times.map(([a, b]) => a / b)) };
}

/** The longest time, in milliseconds, for which `work` kept the event loop from turning. */
export async function longestStall(work) {
  globalThis.gc();
  let last = performance.now();
  let longest = 0;
  function note() {
    longest = Math.max(longest, performance.now() - last);
    last = performance.now();
  }
  const timer = setInterval(note, 1);
  await work();
  clearInterval(timer);
  note();
  return longest;
}
