import { timeLeft } from "../core/deadline.js";
import type { Message } from "../wire/rpc.js";

type Reply = Message<"ModelResponse">;

/** How long a failure is given again, before the plugin is asked once more. */
const FAILURE_MS = 60_000;

interface Entry {
  readonly version: unknown;
  readonly reply: Promise<Reply>;
  failedAt?: number;
}

/** The server asks for every credential's models whenever one is saved. This asks the plugin only for what changed. */
export class ModelCache {
  readonly #entries = new Map<string, Entry>();

  /** The models under `key`. `discover` is called only if they were last found for another `version`. */
  get(key: string, version: unknown, discover: () => Promise<Reply>): Promise<Reply> {
    const last = this.#entries.get(key);
    const isRetryDue = last?.failedAt !== undefined && timeLeft(last.failedAt, FAILURE_MS, Date.now()) === 0;
    if (last && last.version === version && !isRetryDue) return last.reply;

    const entry: Entry = { version, reply: discover() };
    entry.reply.catch(() => {
      entry.failedAt = Date.now();
    });
    this.#entries.set(key, entry);
    return entry.reply;
  }

  clear(): void {
    this.#entries.clear();
  }
}
