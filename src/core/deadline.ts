import { PluginKitError } from "./error.js";

/** Timers fire at once when asked to wait any longer. */
const MAX_DELAY_MS = 2 ** 31 - 1;

export const startTimer = (work: () => void, ms: number): ReturnType<typeof setTimeout> =>
  setTimeout(work, Math.min(ms, MAX_DELAY_MS));

/** Settles as `work` does, or rejects with the signal's reason first. The work itself goes on. */
export function untilAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const stop = () => reject(signal.reason);
    if (signal.aborted) stop();
    else signal.addEventListener("abort", stop, { once: true });
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", stop));
  });
}

/**
 * Runs `work` until `ms` have passed, or `outer` aborts. The caller is released then, even if the work
 * ignores its signal. A timeout is a `transient` error that names `what`. The signal is made only
 * if the work asks for it, because making one costs more than most calls do.
 */
export function withDeadline<T>(
  what: string,
  ms: number,
  work: (signal: () => AbortSignal) => T | Promise<T>,
  outer?: AbortSignal,
): Promise<T> {
  return new Promise((resolve, reject) => {
    outer?.throwIfAborted();
    const controller = new AbortController();
    const finish = () => {
      clearTimeout(timer);
      outer?.removeEventListener("abort", follow);
    };
    const stop = (reason: unknown) => {
      finish();
      reject(reason);
      controller.abort(reason);
    };
    const follow = () => stop(outer?.reason);
    const expire = () => stop(new PluginKitError("transient", `${what} timed out after ${ms} ms`));
    const timer = startTimer(expire, ms);
    outer?.addEventListener("abort", follow);
    const run = async () => work(() => controller.signal);
    run().then(resolve, reject).then(finish);
  });
}

/** Waits for `work` to settle, for at most `ms`, and says whether it did. It never rejects, and the work goes on. */
export function waitAtMost(ms: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = startTimer(() => resolve(false), ms);
    const finish = () => {
      clearTimeout(timer);
      resolve(true);
    };
    work.then(finish, finish);
  });
}

/** The wait after `failures` failures in a row: it doubles up to `maxMs`, less up to a fifth of jitter. */
export const backoff = (failures: number, firstMs: number, maxMs: number, random: number): number =>
  Math.min(maxMs, firstMs * 2 ** (failures - 1)) * (1 - random / 5);

/** A timer that does not keep the process alive, on runtimes where a timer would. */
export function idleTimer(work: () => void, ms: number): ReturnType<typeof setTimeout> {
  const timer = startTimer(work, ms);
  timer.unref?.();
  return timer;
}

/** What is left of a wait of `ms` that began at `since`. A clock that was set back ends it, rather than stretching it. */
export const timeLeft = (since: number | undefined, ms: number, now: number): number =>
  since === undefined || now < since ? 0 : Math.max(0, since + ms - now);
