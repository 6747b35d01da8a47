import { quote } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { refreshTokenOf } from "../credential/grant.js";
import { formerGrants } from "../credential/history.js";
import type { Snapshot } from "../credential/snapshot.js";
import type { CredentialFile } from "./file.js";

/** The files of one provider that hold a grant, and those that have had it. */
interface Users {
  readonly holders: Set<CredentialFile>;
  readonly former: Set<CredentialFile>;
}

/** Every host must choose the same original: the file with the shortest name. */
const comesBefore = (a: CredentialFile, b: CredentialFile): boolean =>
  a.name.length === b.name.length ? a.name < b.name : a.name.length < b.name.length;

/**
 * Finds the files that hold one grant. Sending it twice would end it, so they share one refresh. A copy
 * whose grant another file has already spent is never refreshed.
 */
export class Copies {
  /** By provider and grant. */
  readonly #users = new Map<string, Users>();
  /** Each file's keys in that map. */
  readonly #keys = new Map<CredentialFile, { held: string; former: readonly string[] }>();
  /** By the same key: the refresh that may be sending the grant. */
  readonly #sending = new Map<string, Promise<unknown>>();

  update(file: CredentialFile): void {
    const snapshot = file.lastSnapshot;
    const last = this.#keys.get(file);
    this.forget(file);
    if (!snapshot?.claim.hasRefresh) return;
    const keyOf = (grant: string) => `${snapshot.claim.provider} ${grant}`;
    const current = snapshot.grant === undefined ? "" : keyOf(snapshot.grant);
    const held = file.isBorrowed ? "" : current;
    // A borrowed grant is another program's to spend. That program keeps no history, so this host does.
    const history = file.isBorrowed
      ? [current, ...(last?.former.filter((key) => this.#users.has(key)) ?? [])]
      : formerGrants(snapshot.document.memory).map(keyOf);
    const former = [...new Set(history)].filter((key) => key !== held);
    this.#keys.set(file, { held, former });
    if (held) this.#usersOf(held).holders.add(file);
    for (const key of former) this.#usersOf(key).former.add(file);
  }

  forget(file: CredentialFile): void {
    const { held = "", former = [] } = this.#keys.get(file) ?? {};
    this.#keys.delete(file);
    for (const key of [held, ...former]) {
      const users = this.#users.get(key);
      users?.holders.delete(file);
      users?.former.delete(file);
      if (users?.holders.size === 0 && users.former.size === 0) this.#users.delete(key);
    }
  }

  /** Whether a file other than `file` holds one of its former grants. */
  isCopied(file: CredentialFile, grant: string): boolean {
    const holders = this.#users.get(`${file.lastSnapshot?.claim.provider} ${grant}`)?.holders;
    return holders !== undefined && holders.size > Number(holders.has(file));
  }

  /** The other files that hold this one's grant. */
  copiesOf(file: CredentialFile): CredentialFile[] {
    return [...(this.#sharing(file)?.holders ?? [])].filter((other) => other !== file && other.snapshot);
  }

  /** The file whose lock guards this one's grant. */
  originalOf(file: CredentialFile): CredentialFile {
    return this.copiesOf(file).reduce((first, other) => (comesBefore(other, first) ? other : first), file);
  }

  /** The snapshot of a file that has just spent this one's grant and cannot be written, as it is after a rename. */
  unsavedSuccessorOf(file: CredentialFile): Snapshot | undefined {
    const [spender] = this.#sharing(file)?.former ?? [];
    const snapshot = spender?.unsavedReason ? spender.lastSnapshot : undefined;
    return snapshot?.document.memory.spent?.at(-1) === file.snapshot?.grant ? snapshot : undefined;
  }

  /** What to tell the operator about a file that is a copy. */
  problemOf(file: CredentialFile): PluginKitError | undefined {
    const refusal = this.#refusalOf(file);
    if (refusal || !refreshTokenOf(this.#sharing(file) && file.snapshot?.records[0].storage)) return refusal;
    for (const other of this.#sharing(file)?.holders ?? []) {
      if (!other.snapshot || !comesBefore(other, file)) continue;
      return new PluginKitError(
        "conflict",
        `Its refresh token is also in ${quote(other.name)}, so the two share each refresh; keep only one`,
      );
    }
    return undefined;
  }

  /**
   * Runs `refresh` if it `isNeeded` after the file has been read again, while nobody else can send its grant:
   * no other file of this host, and no other host. Returns whether it ran.
   *
   * @throws `conflict` if the grant is spent, or is another program's to spend.
   */
  async exclusively(
    file: CredentialFile,
    isNeeded: () => boolean,
    refresh: () => Promise<boolean>,
  ): Promise<boolean> {
    const grantOf = () => this.#keys.get(file)?.held || file.name;
    while (this.#sending.has(grantOf())) await this.#sending.get(grantOf());
    if (!isNeeded()) return false;
    const grant = grantOf();
    const original = this.originalOf(file);

    const attempt = original.locked(async () => {
      await file.sync();
      // With unsaved changes this host has kept the lock, so its memory is the truth even if the store is down.
      if (file.error && !file.unsavedReason) throw file.error;
      if (!isNeeded()) return false;
      await Promise.all(this.#relatedTo(file).map((other) => other.check()));
      if (grantOf() !== grant || this.originalOf(file) !== original) return "wrong-lock";
      const refusal = this.#refusalOf(file);
      if (refusal) throw refusal;
      return refresh();
    });
    const finish = () => this.#sending.delete(grant);
    this.#sending.set(grant, attempt.then(finish, finish));
    const result = await attempt;
    return result === "wrong-lock" ? this.exclusively(file, isNeeded, refresh) : result;
  }

  /** The files that were last seen with one of this file's grants, past or present. They may have changed since. */
  #relatedTo(file: CredentialFile): CredentialFile[] {
    const { held = "", former = [] } = this.#keys.get(file) ?? {};
    const holders = [held, ...former].flatMap((key) => [...(this.#users.get(key)?.holders ?? [])]);
    return holders.filter((other) => other !== file);
  }

  #usersOf(key: string): Users {
    const users = this.#users.get(key) ?? { holders: new Set(), former: new Set() };
    this.#users.set(key, users);
    return users;
  }

  /** The users of a file's grant, if it is not the only one. */
  #sharing(file: CredentialFile): Users | undefined {
    const users = file.lastSnapshot?.canRefresh
      ? this.#users.get(this.#keys.get(file)?.held ?? "")
      : undefined;
    return users && users.holders.size + users.former.size > 1 ? users : undefined;
  }

  #refusalOf(file: CredentialFile): PluginKitError | undefined {
    const [owner] = this.#sharing(file)?.former ?? [];
    if (!owner) return undefined;
    const advice = "so it is not refreshed; remove it, or log in again";
    return new PluginKitError("conflict", `Its grant is a copy of one in ${quote(owner.name)}, ${advice}`);
  }
}
