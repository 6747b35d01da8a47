import { PluginKitError } from "./error.js";

/** Timers fire at once when asked to wait any longer. */
const MAX_DELAY_MS = 2 ** 31 - 1;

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
 * Runs `work` with a signal that aborts after `ms`, or with `outer`. The caller is released then,
 * even if the work ignores its signal. A timeout is a `transient` error that names `what`.
 */
export async function withDeadline<T>(
  what: string,
  ms: number,
  work: (signal: AbortSignal) => T | Promise<T>,
  outer?: AbortSignal,
): Promise<T> {
  outer?.throwIfAborted();
  const controller = new AbortController();
  const expire = () => controller.abort(new PluginKitError("transient", `${what} timed out after ${ms} ms`));
  const timer = setTimeout(expire, Math.min(ms, MAX_DELAY_MS));
  const follow = () => controller.abort(outer?.reason);
  outer?.addEventListener("abort", follow, { once: true });
  try {
    return await untilAborted(Promise.resolve(work(controller.signal)), controller.signal);
  } finally {
    clearTimeout(timer);
    outer?.removeEventListener("abort", follow);
  }
}

/** The wait after `failures` failures in a row: it doubles up to `maxMs`, less up to a fifth of jitter. */
export const backoff = (failures: number, firstMs: number, maxMs: number, random: number): number =>
  Math.min(maxMs, firstMs * 2 ** (failures - 1)) * (1 - random / 5);

/** A timer that does not keep the process alive, on runtimes where a timer would. */
export function idleTimer(work: () => void, ms: number): ReturnType<typeof setTimeout> {
  const timer = setTimeout(work, Math.min(ms, MAX_DELAY_MS));
  timer.unref?.();
  return timer;
}
