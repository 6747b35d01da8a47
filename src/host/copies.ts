import { quote } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { formerGrants } from "../credential/history.js";
import type { Snapshot } from "../credential/snapshot.js";
import { refreshTokenOf } from "../credential/tokens.js";
import type { CredentialFile } from "./file.js";

/** Files by a key that names a provider and a grant. */
type Index = Map<string, Set<CredentialFile>>;

/** A file's keys in the two indexes. `held` is blank if it has no grant of its own. */
interface Keys {
  readonly held: string;
  readonly former: readonly string[];
}

const NO_KEYS: Keys = { held: "", former: [] };

const keyOf = ({ claim }: Snapshot, grant: string) => `${claim.provider} ${grant}`;

function addTo(index: Index, key: string, file: CredentialFile): void {
  index.set(key, (index.get(key) ?? new Set()).add(file));
}

function removeFrom(index: Index, key: string, file: CredentialFile): void {
  const files = index.get(key);
  if (files?.delete(file) && files.size === 0) index.delete(key);
}

/** Every host must choose the same original: the file with the shortest name. */
const comesBefore = (a: CredentialFile, b: CredentialFile): boolean =>
  a.name.length === b.name.length ? a.name < b.name : a.name.length < b.name.length;

/**
 * Finds the files that hold one grant. Sending it twice would end it, so they share one refresh. A copy
 * whose grant another file has already spent is never refreshed.
 */
export class Copies {
  readonly #holders: Index = new Map();
  readonly #formerHolders: Index = new Map();
  readonly #keys = new Map<CredentialFile, Keys>();
  /** By the same key: the refresh that may be sending the grant. */
  readonly #sending = new Map<string, Promise<unknown>>();

  update(file: CredentialFile): void {
    const snapshot = file.lastSnapshot;
    const last = this.#keysOf(file);
    this.forget(file);
    if (!snapshot?.claim.hasRefresh) return;
    const current = snapshot.grant === undefined ? "" : keyOf(snapshot, snapshot.grant);
    const held = file.isBorrowed ? "" : current;
    // A borrowed grant is another program's to spend. That program keeps no history, so this host does.
    const history = file.isBorrowed
      ? [current, ...last.former.filter((key) => key !== current && this.#holders.has(key))]
      : formerGrants(snapshot.document.memory).map((grant) => keyOf(snapshot, grant));
    const former = history.filter((key) => key !== held);
    this.#keys.set(file, { held, former });
    if (held) addTo(this.#holders, held, file);
    for (const key of former) addTo(this.#formerHolders, key, file);
  }

  forget(file: CredentialFile): void {
    const { held, former } = this.#keysOf(file);
    this.#keys.delete(file);
    removeFrom(this.#holders, held, file);
    for (const key of former) removeFrom(this.#formerHolders, key, file);
  }

  /** Whether a file other than `file` holds this grant. */
  isCopied(file: CredentialFile, grant: string): boolean {
    const holders = file.lastSnapshot && this.#holders.get(keyOf(file.lastSnapshot, grant));
    return holders !== undefined && holders.size > Number(holders.has(file));
  }

  /** The other files that hold this one's grant. */
  copiesOf(file: CredentialFile): CredentialFile[] {
    return [...this.#holdersOf(this.#keysOf(file).held)].filter((other) => other !== file && other.snapshot);
  }

  /** The file whose lock guards this one's grant. */
  originalOf(file: CredentialFile): CredentialFile {
    return this.copiesOf(file).reduce((first, other) => (comesBefore(other, first) ? other : first), file);
  }

  /** The snapshot of a file that has just spent this one's grant and cannot be written, as it is after a rename. */
  unsavedSuccessorOf(file: CredentialFile): Snapshot | undefined {
    const spender = this.#spenderOf(file);
    const snapshot = spender?.unsavedReason ? spender.lastSnapshot : undefined;
    return snapshot?.document.memory.spent?.at(-1) === file.snapshot?.grant ? snapshot : undefined;
  }

  /** What to tell the operator about a file that is a copy. */
  problemOf(file: CredentialFile): PluginKitError | undefined {
    const refusal = this.#refusalOf(file);
    if (refusal) return refusal;
    for (const other of this.#holdersOf(this.#keysOf(file).held)) {
      if (!other.snapshot || !comesBefore(other, file)) continue;
      // Two files with one storage and no refresh token may be meant so, and are refreshed one after the other.
      if (!refreshTokenOf(other.snapshot.records[0].storage)) return undefined;
      const advice = "so the two share each refresh; keep only one";
      return new PluginKitError("conflict", `Its refresh token is also in ${quote(other.name)}, ${advice}`);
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
    const currentKey = () => this.#keysOf(file).held || file.name;
    while (this.#sending.has(currentKey())) await this.#sending.get(currentKey());
    if (!isNeeded()) return false;
    const key = currentKey();
    const original = this.originalOf(file);

    const attempt = original.locked(async () => {
      await file.sync();
      // With unsaved changes this host has kept the lock, so its memory is the truth even if the store is down.
      if (file.error && !file.unsavedReason) throw file.error;
      if (!isNeeded()) return false;
      await Promise.all(this.#relatedTo(file).map((other) => other.check()));
      if (currentKey() !== key || this.originalOf(file) !== original) return "wrong-lock";
      const refusal = this.#refusalOf(file);
      if (refusal) throw refusal;
      return refresh();
    });
    const finish = () => this.#sending.delete(key);
    this.#sending.set(key, attempt.then(finish, finish));
    const result = await attempt;
    return result === "wrong-lock" ? this.exclusively(file, isNeeded, refresh) : result;
  }

  #keysOf(file: CredentialFile): Keys {
    return this.#keys.get(file) ?? NO_KEYS;
  }

  #holdersOf(key: string): Iterable<CredentialFile> {
    return this.#holders.get(key) ?? [];
  }

  /** The files that were last seen with one of this file's grants, past or present. They may have changed since. */
  #relatedTo(file: CredentialFile): CredentialFile[] {
    const { held, former } = this.#keysOf(file);
    return [held, ...former].flatMap((key) => [...this.#holdersOf(key)]).filter((other) => other !== file);
  }

  /** A file that has spent this one's grant, or whose own program will. */
  #spenderOf(file: CredentialFile): CredentialFile | undefined {
    const [spender] = this.#formerHolders.get(this.#keysOf(file).held) ?? [];
    return spender;
  }

  #refusalOf(file: CredentialFile): PluginKitError | undefined {
    const spender = this.#spenderOf(file);
    const advice = "so it is not refreshed; remove it, or log in again";
    return (
      spender &&
      new PluginKitError("conflict", `Its grant is a copy of one in ${quote(spender.name)}, ${advice}`)
    );
  }
}
