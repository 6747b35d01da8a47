import { quote } from "../../core/checks.js";
import { waitAtMost } from "../../core/deadline.js";
import { isPluginKitError, PluginKitError } from "../../core/error.js";
import { limiter, type Turn } from "../../core/limiter.js";
import { failureCode } from "../../core/network.js";

/**
 * Where credential files live. Names are plain `*.json` base names. Every method must settle in
 * bounded time. `checkCredentialStore` tests an implementation.
 */
export interface CredentialStore {
  /** Every file's name, in any order, and no lock's or temporary file's. */
  list(): Promise<string[]>;
  /** `undefined` means that the file does not exist. Any other failure must reject. */
  read(name: string): Promise<string | undefined>;
  /** Creates or replaces the file, whole and durably. A reader sees the old text or the new. */
  write(name: string, text: string): Promise<void>;
  /** Succeeds if the file is already gone. */
  remove(name: string): Promise<void>;
  /**
   * Runs `work` while no other user of the store, in any process, holds this name's lock. The file need
   * not exist. `work` calls the other methods, and a holder's death must free the lock.
   */
  withLock<T>(name: string, work: () => Promise<T>): Promise<T>;
}

export const LOCK_WAIT_MS = 60_000;

export const lockTimeout = (): PluginKitError =>
  new PluginKitError("store-failed", `the lock was not free within ${LOCK_WAIT_MS} ms`);

/**
 * A store in this process's memory, for tests and for hosts that need not outlive it. `files` seeds it with text by name.
 *
 * @example
 * ```ts
 * import { memoryStore } from "provider-plugin-kit/host";
 *
 * const store = memoryStore({ "a.json": JSON.stringify({ type: "acme", api_key: "made-up" }) });
 * ```
 */
export function memoryStore(files: Readonly<Record<string, string>> = {}): CredentialStore {
  const texts = new Map(Object.entries(files));
  const locks = new Map<string, { next: () => Turn; users: number }>();
  return {
    list: async () => [...texts.keys()],
    read: async (name) => texts.get(name),
    write: async (name, text) => void texts.set(name, text),
    remove: async (name) => void texts.delete(name),
    async withLock(name, work) {
      const lock = locks.get(name) ?? { next: limiter(1), users: 0 };
      locks.set(name, lock);
      const turn = lock.next();
      lock.users++;
      try {
        if (!(await waitAtMost(LOCK_WAIT_MS, turn.ready))) throw lockTimeout();
        return await work();
      } finally {
        turn.release();
        if (--lock.users === 0) locks.delete(name);
      }
    },
  };
}

/**
 * Runs one operation of a store. The store's own message may quote the text that it was given, so only its
 * code is passed on.
 *
 * @throws `store-failed`, or the store's own `invalid-credential`.
 */
export async function inStore<T>(
  action: string,
  name: string | undefined,
  work: () => Promise<T>,
): Promise<T> {
  try {
    return await work();
  } catch (cause) {
    if (isPluginKitError(cause) && cause.code === "invalid-credential") throw cause;
    const target = name === undefined ? "the store" : quote(name);
    throw new PluginKitError("store-failed", `Could not ${action} ${target}: ${failureCode(cause)}`);
  }
}

/** Gives a lock back. It never rejects. */
export type Release = () => Promise<void>;

/**
 * Takes one of the store's locks, for work that does not fit in one function.
 *
 * @throws `store-failed`
 */
export function takeLock(store: CredentialStore, name: string): Promise<Release> {
  return new Promise((resolve, reject) => {
    const hold = () =>
      new Promise<void>((letGo) => {
        resolve(() => {
          letGo();
          return released;
        });
      });
    // Once the lock has been taken, `reject` does nothing: a failure to give it back loses no data.
    const released = inStore("lock", name, () => store.withLock(name, hold)).catch(reject);
  });
}

/**
 * One host's hold on a file's lock. Its users share it, so an operator's edit need not wait for a slow
 * refresh. It excludes other hosts only: the file's own queue keeps this host's writes apart.
 */
export class SharedLock {
  readonly #store: CredentialStore;
  readonly #name: string;
  #users = 0;
  #held: Promise<Release> | undefined;

  constructor(store: CredentialStore, name: string) {
    this.#store = store;
    this.#name = name;
  }

  /** Whether the lock is held, or is being waited for. */
  get isTaken(): boolean {
    return this.#held !== undefined;
  }

  /** @throws `store-failed` if the lock cannot be taken. */
  async run<T>(work: () => Promise<T>): Promise<T> {
    this.#users++;
    try {
      this.#held ??= takeLock(this.#store, this.#name).catch((error) => {
        this.#held = undefined;
        throw error;
      });
      await this.#held;
      return await work();
    } finally {
      await this.#leave();
    }
  }

  /** Keeps the lock, once someone has taken it, until `done` fulfils. */
  keepUntil(done: Promise<void>): void {
    this.#users++;
    done.then(() => this.#leave()).catch(() => {});
  }

  async #leave(): Promise<void> {
    const held = this.#held;
    if (--this.#users > 0 || !held) return;
    this.#held = undefined;
    await (await held)();
  }
}
