import { type CredentialStore, inStore } from "./store.js";

type Release = () => Promise<void>;

/**
 * One host's hold on a file's lock. Its users share it, so an operator's edit need not wait for a slow
 * refresh. It excludes other hosts only: the file's own queue keeps this host's writes apart.
 */
export class SharedLock {
  readonly #store: CredentialStore;
  readonly #name: string;
  #users = 0;
  #isPinned = false;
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
      this.#held ??= this.#acquire().catch((error) => {
        this.#held = undefined;
        throw error;
      });
      await this.#held;
      return await work();
    } finally {
      this.#users--;
      await this.#releaseIfUnused();
    }
  }

  /** Keeps the lock after its last user has left, until `unpin`. */
  pin(): void {
    this.#isPinned = true;
  }

  unpin(): Promise<void> {
    this.#isPinned = false;
    return this.#releaseIfUnused();
  }

  #acquire(): Promise<Release> {
    return new Promise((resolve, reject) => {
      const hold = () =>
        new Promise<void>((letGo) => {
          resolve(() => {
            letGo();
            return released;
          });
        });
      // Once the lock has been taken, `reject` does nothing: a failure to give it back loses no data.
      const released = inStore("lock", this.#name, () => this.#store.withLock(this.#name, hold)).catch(
        reject,
      );
    });
  }

  async #releaseIfUnused(): Promise<void> {
    const held = this.#held;
    if (!held || this.#users > 0 || this.#isPinned) return;
    this.#held = undefined;
    await (await held)();
  }
}
