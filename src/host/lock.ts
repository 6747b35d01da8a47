import { type CredentialStore, inStore } from "./store.js";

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
