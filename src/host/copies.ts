import { quote } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { refreshTokenDigests } from "../credential/grant.js";
import { formerGrants } from "../credential/history.js";
import { storagesOf } from "../credential/snapshot.js";
import type { CredentialFile } from "./file.js";

/** Digests of a file's refresh tokens. */
interface Tokens {
  readonly held: readonly string[];
  readonly spent: readonly string[];
}

const NONE: Tokens = { held: [], spent: [] };

/** Every host must choose the same original. Another program's file comes first, and then the shortest name. */
function comesBefore(a: CredentialFile, b: CredentialFile): boolean {
  if (a.isBorrowed !== b.isBorrowed) return a.isBorrowed;
  return a.name.length === b.name.length ? a.name < b.name : a.name.length < b.name.length;
}

/** Finds files that hold one refresh token. Only one of them may be refreshed: sending it twice ends the grant. */
export class Copies {
  readonly #tokens = new Map<CredentialFile, Tokens>();
  /** By digest: the files that hold the token, or have spent it. */
  readonly #files = new Map<string, CredentialFile[]>();
  readonly #sending = new Set<CredentialFile>();

  update(file: CredentialFile): void {
    const snapshot = file.lastSnapshot;
    const last = this.#tokens.get(file) ?? NONE;
    this.forget(file);
    if (!snapshot) return;
    const held = [...new Set(refreshTokenDigests(storagesOf(snapshot)))];
    // Another program keeps no history in its file, so what it has spent is remembered here while it is copied.
    const history = file.isBorrowed
      ? [...last.held, ...last.spent].filter((digest) => this.#files.has(digest))
      : formerGrants(snapshot.document.memory);
    const spent = [...new Set(history)].filter((digest) => !held.includes(digest));
    this.#tokens.set(file, { held, spent });
    for (const digest of [...held, ...spent]) {
      if (!this.#files.get(digest)?.push(file)) this.#files.set(digest, [file]);
    }
  }

  forget(file: CredentialFile): void {
    const { held, spent } = this.#tokens.get(file) ?? NONE;
    this.#tokens.delete(file);
    for (const digest of [...held, ...spent]) {
      const others = this.#files.get(digest)?.filter((other) => other !== file) ?? [];
      if (others.length > 0) this.#files.set(digest, others);
      else this.#files.delete(digest);
    }
  }

  /** Whether a file other than `file` holds or has spent the token. */
  isCopied(file: CredentialFile, digest: string): boolean {
    return this.#files.get(digest)?.some((other) => other !== file) ?? false;
  }

  /** The error for a file that must not be refreshed, because its refresh token is another file's. */
  conflictOf(file: CredentialFile): PluginKitError | undefined {
    if (!file.snapshot?.canRefresh) return undefined;
    const { provider } = file.snapshot.claim;
    for (const digest of this.#tokens.get(file)?.held ?? []) {
      const isOriginal = (other: CredentialFile) =>
        this.#tokens.get(other)?.spent.includes(digest) ||
        this.#sending.has(other) ||
        (!other.isMissing && comesBefore(other, file));
      const original = this.#files
        .get(digest)
        ?.find(
          (other) => other !== file && other.lastSnapshot?.claim.provider === provider && isOriginal(other),
        );
      if (!original) continue;
      const advice = "so it is not refreshed; remove it, or log in again";
      return new PluginKitError(
        "conflict",
        `Its refresh token is a copy of one in ${quote(original.name)}, ${advice}`,
      );
    }
    return undefined;
  }

  /**
   * Runs the refresh of a file. Meanwhile it is the original, whatever other file appears.
   *
   * @throws `conflict` if it is a copy.
   */
  async whileSending<T>(file: CredentialFile, refresh: () => Promise<T>): Promise<T> {
    // A file that shares a token with this one's history may have changed since this host last read it.
    const { held, spent } = this.#tokens.get(file) ?? NONE;
    const related = new Set([...held, ...spent].flatMap((digest) => this.#files.get(digest) ?? []));
    related.delete(file);
    if (related.size > 0 && !this.conflictOf(file))
      await Promise.all([...related].map((other) => other.check()));

    const conflict = this.conflictOf(file);
    if (conflict) throw conflict;
    this.#sending.add(file);
    return refresh().finally(() => this.#sending.delete(file));
  }
}
