import { quote } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { inTurn, limiter } from "../core/limiter.js";
import type { Snapshot } from "../credential/snapshot.js";
import type { AuthFile, AuthFiles } from "./auth-file.js";

/** What one of the plugin's files holds now, or `undefined` for any other file. It never rejects. */
type Read = (file: AuthFile) => Promise<Snapshot | undefined>;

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
  /** The grants that each file held or had spent when it was last read. */
  readonly #grants = new Map<AuthFile, readonly (string | undefined)[]>();
  readonly #nextTurnToRead = limiter(1);
  /** By grant: the refresh that may be sending it. */
  readonly #sending = new Map<string, Promise<unknown>>();

  constructor(files: AuthFiles) {
    this.#files = files;
  }

  noteChange(file: AuthFile): void {
    this.#changed.add(file);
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
    const related = [...this.#grants].filter(([other, grants]) => other !== file && grants.includes(grant));
    const holders: Holder[] = [];
    for (const [other] of related) {
      const snapshot = await read(other);
      if (snapshot?.grant === grant) holders.push({ file: other, snapshot });
      else if (snapshot?.document.memory.spent?.includes(grant)) {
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
      const snapshot = await read(file);
      if (snapshot) this.#grants.set(file, [snapshot.grant, ...(snapshot.document.memory.spent ?? [])]);
    }
  }
}
