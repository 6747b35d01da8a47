import { PluginKitError } from "../../core/error.js";
import { notify } from "../../core/options.js";
import type { AuthHostOptions } from "./types.js";

/** Whether a host is open, and the work that outlives its callers. */
export class Lifetime {
  readonly #waitUntil: AuthHostOptions["waitUntil"];
  readonly #running = new Set<Promise<unknown>>();
  #isClosed = false;

  constructor(waitUntil: AuthHostOptions["waitUntil"]) {
    this.#waitUntil = waitUntil;
  }

  get isClosed(): boolean {
    return this.#isClosed;
  }

  assertOpen(): void {
    if (this.#isClosed) throw new PluginKitError("closed", "The auth host is closed");
  }

  /** Asks the runtime not to stop `work` when the request that began it ends. `work` must never reject. */
  extend(work: Promise<unknown>): void {
    const waitUntil = this.#waitUntil;
    if (waitUntil) notify(() => waitUntil(work));
  }

  /** Makes the runtime and `close` wait for `work`, and marks its failure as handled. */
  track<T>(work: Promise<T>): Promise<T> {
    const forget = () => void this.#running.delete(settled);
    const settled = work.then(forget, forget);
    this.#running.add(settled);
    this.extend(settled);
    return work;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    while (this.#running.size > 0) await Promise.all(this.#running);
  }
}
