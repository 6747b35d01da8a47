import { quote } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { inTurn, limiter } from "../core/limiter.js";
import type { Snapshot } from "../credential/snapshot.js";
import type { AuthFile, AuthFiles } from "./auth-file.js";

/** What a file holds now. */
export interface Content {
  /** Absent if the file is missing or another provider's, or if the plugin's `parse` fails or is slow. */
  readonly snapshot?: Snapshot | undefined;
  /** The grants that it has spent, which are known without asking the plugin. */
  readonly spent: readonly string[];
}

/** It never rejects. */
type Read = (file: AuthFile) => Promise<Content>;

/** A file that holds a grant, and its content. */
export interface Holder {
  readonly file: AuthFile;
  readonly snapshot: Snapshot;
}

/** Finds the files that hold one grant. The server refreshes each by itself, and sending a grant twice ends it. */
export class Copies {
  readonly #files: AuthFiles;
  readonly #listedFolders = new Set<string>();
  /** The files that may have changed since their grants were noted. */
  readonly #changed = new Set<AuthFile>();
  /** The grant that each file was last known to hold. */
  readonly #held = new Map<AuthFile, string | undefined>();
  /** The grants that each file had spent when it was last read. */
  readonly #spent = new Map<AuthFile, readonly string[]>();
  readonly #nextTurnToRead = limiter(1);
  /** By grant: the refresh that may be sending it. */
  readonly #sending = new Map<string, Promise<unknown>>();

  constructor(files: AuthFiles) {
    this.#files = files;
  }

  noteChange(file: AuthFile): void {
    this.#changed.add(file);
  }

  /** Whether a file other than `file` was last known to hold `grant`. */
  isCopied(file: AuthFile, grant: string): boolean {
    return [...this.#held].some(([other, held]) => other !== file && held === grant);
  }

  /** Runs `refresh` while no other file's refresh can send `grant`. */
  async exclusively<T>(grant: string | undefined, refresh: () => Promise<T>): Promise<T> {
    if (grant === undefined) return refresh();
    while (this.#sending.has(grant)) await this.#sending.get(grant);
    const running = refresh();
    const finish = () => this.#sending.delete(grant);
    this.#sending.set(grant, running.then(finish, finish));
    return running;
  }

  /**
   * The files other than `file` that hold `grant`.
   *
   * @throws `conflict` if another file has already spent it.
   */
  async holdersOf(grant: string | undefined, file: AuthFile, read: Read): Promise<Holder[]> {
    if (grant === undefined) return [];
    await inTurn(this.#nextTurnToRead(), () => this.#readChanges(file.folder, read));
    this.#held.set(file, grant);
    const related = [...this.#spent].filter(
      ([other, spent]) => other !== file && (this.#held.get(other) === grant || spent.includes(grant)),
    );
    const holders: Holder[] = [];
    for (const [other] of related) {
      const { snapshot, spent } = await read(other);
      if (snapshot?.grant === grant) holders.push({ file: other, snapshot });
      else if (spent.includes(grant)) {
        const message = `Its grant is a spent copy of one in ${quote(other.name)}; remove it, or log in again`;
        throw new PluginKitError("conflict", message);
      }
    }
    return holders;
  }

  async #readChanges(folder: string | undefined, read: Read): Promise<void> {
    // The server does not show its files again to a child that replaces a dead one.
    if (folder !== undefined && !this.#listedFolders.has(folder)) {
      for (const file of await this.#files.openAll(folder)) this.#changed.add(file);
      this.#listedFolders.add(folder);
    }
    for (const file of [...this.#changed]) {
      this.#changed.delete(file);
      const { snapshot, spent } = await read(file);
      if (snapshot) this.#held.set(file, snapshot.grant);
      this.#spent.set(file, spent);
    }
  }
}
