import { PluginKitError } from "../core/error.js";

/** Whether a host is open, and the work that `close` must wait for. */
export class Lifetime {
  #isClosed = false;
  readonly #running = new Set<Promise<unknown>>();

  get isClosed(): boolean {
    return this.#isClosed;
  }

  assertOpen(): void {
    if (this.#isClosed) throw new PluginKitError("closed", "The auth host is closed");
  }

  /** Makes `close` wait for `work`, and marks its failure as handled. */
  track<T>(work: Promise<T>): Promise<T> {
    const forget = () => void this.#running.delete(settled);
    const settled = work.then(forget, forget);
    this.#running.add(settled);
    return work;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    while (this.#running.size > 0) await Promise.all(this.#running);
  }
}
