import { backoff, idleTimer, startTimer } from "../core/deadline.js";
import type { PluginKitError } from "../core/error.js";

/** The first retries, which take about 15 s, keep the process alive. A script then ends with its token saved. */
const URGENT_RETRIES = 6;

/** Why a file's kept changes are not in the store yet, and the timer that tries again. */
export class Unsaved {
  #error: PluginKitError;
  #retries = 0;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(error: PluginKitError) {
    this.#error = error;
  }

  get error(): PluginKitError {
    return this.#error;
  }

  /** Whether the first, quick retries have all failed. */
  get isLasting(): boolean {
    return this.#retries >= URGENT_RETRIES;
  }

  /** Notes a failure, and calls `retry` after a backoff unless a retry is already waiting. */
  retryLater(error: PluginKitError, retry: () => void): void {
    this.#error = error;
    const run = () => {
      this.#timer = undefined;
      this.#retries++;
      retry();
    };
    const ms = backoff(this.#retries + 1, 250, 30_000, Math.random());
    this.#timer ??= this.isLasting ? idleTimer(run, ms) : startTimer(run, ms);
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }
}
