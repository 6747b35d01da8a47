import { backoff, idleTimer, startTimer } from "../../core/deadline.js";
import type { PluginKitError } from "../../core/error.js";
import type { Change, Document } from "../credential/document.js";

/** The first retries, which take about 15 s, keep the process alive. A script then ends with its token saved. */
const URGENT_RETRIES = 6;

/** The changes to one file that must not be lost and are not in the store yet, and the timer that retries them. */
export class KeptChanges {
  readonly #changes: Change[] = [];
  #error: PluginKitError | undefined;
  #retries = 0;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #settled: Promise<void> | undefined;
  #settle = () => {};

  get count(): number {
    return this.#changes.length;
  }

  /** Why the last write failed. */
  get error(): PluginKitError | undefined {
    return this.#error;
  }

  /** Whether the first, quick retries have all failed. */
  get isLasting(): boolean {
    return this.#retries >= URGENT_RETRIES;
  }

  /** Fulfils when the changes are saved, or are no longer retried. Absent if that has happened. */
  get settled(): Promise<void> | undefined {
    return this.#settled;
  }

  /** Adds a change, and returns {@link settled}. */
  add(change: Change): Promise<void> {
    this.#changes.push(change);
    this.#settled ??= new Promise((resolve) => {
      this.#settle = resolve;
    });
    return this.#settled;
  }

  applyTo(document: Document | undefined): Document | undefined {
    return this.#changes.reduce((latest, change) => change(latest), document);
  }

  /** Forgets the first `count` changes, which have been written. */
  markSaved(count: number): void {
    this.#changes.splice(0, count);
    if (this.count > 0) return;
    this.#error = undefined;
    this.#retries = 0;
  }

  markFailed(error: PluginKitError): void {
    this.#error = error;
  }

  /** Calls `retry` after a backoff, unless a retry is already waiting. */
  retryLater(retry: () => void): void {
    const run = () => {
      this.#timer = undefined;
      this.#retries++;
      retry();
    };
    const ms = backoff(this.#retries + 1, 250, 30_000, Math.random());
    this.#timer ??= this.isLasting ? idleTimer(run, ms) : startTimer(run, ms);
  }

  /** Ends the retries. Any changes that are left stay in memory. */
  stopRetrying(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#settled = undefined;
    this.#settle();
  }
}
