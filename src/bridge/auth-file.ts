import { basename, dirname, join, resolve } from "node:path";
import { PluginKitError } from "../core/error.js";
import { sameJson } from "../core/json-values.js";
import { inTurn, limiter } from "../core/limiter.js";
import { type Change, type Document, writeDocument } from "../credential/document.js";
import { isFileName } from "../credential/file-names.js";
import { isTimeKind, kindOf } from "../credential/keys.js";
import { grantOf, textsIn } from "../credential/tokens.js";
import type { Update } from "../credential/update.js";
import { type CredentialStore, inStore, memoryStore } from "../host/store.js";
import { fileStore } from "../node/file-store.js";
import { documentIn } from "../wire/records.js";

// The server rewrites a credential's file from its own memory after any chat request, and takes no lock. If it
// has missed a refresh, that puts a spent token back. So each file's last refreshes are kept here, and are
// applied again to any content that still holds what they replaced.

/** The server's memory is seldom more than one refresh behind. */
const KEPT_REFRESHES = 4;

interface Refresh {
  /** Content that holds all of these texts is from before the refresh. */
  readonly replaced: readonly string[];
  readonly change: Change;
}

/** The texts that an update takes out of a file: its refresh tokens or, if those stay, all but the times. */
function replacedTexts(before: Document, after: Document, { rotations }: Update): string[] {
  const inBefore = textsIn(before.json);
  const inAfter = textsIn(after.json);
  const gone = rotations.filter(
    ({ key, last }) => !isTimeKind(kindOf(key)) && inBefore.has(last) && !inAfter.has(last),
  );
  const grants = gone.filter(({ key }) => kindOf(key) === "refreshToken");
  return (grants.length > 0 ? grants : gone).map(({ last }) => String(last));
}

const isOtherProvider = ({ fields: a }: Document, { fields: b }: Document): boolean =>
  a.type !== undefined && b.type !== undefined && a.type !== b.type;

/** What a file holds. */
export interface Stored {
  readonly text: string;
  readonly document: Document;
}

/** One credential file in the server's folder, and the refreshes that it must not lose. */
export class AuthFile {
  readonly name: string;
  /** Absent for a credential that has no file. */
  readonly folder: string | undefined;
  readonly #store: CredentialStore;
  /** This process's own users wait in line here, because many that poll for the file's lock starve one another. */
  readonly #nextTurn = limiter(1);
  #refreshes: readonly Refresh[] = [];
  #refreshCount = 0;
  #lastSeen: Document | undefined;

  constructor(store: CredentialStore, name: string, folder?: string) {
    this.name = name;
    this.folder = folder;
    this.#store = store;
  }

  /** How many refreshes this process has made for the file, or for a copy of it. */
  get refreshCount(): number {
    return this.#refreshCount;
  }

  /** @throws `store-failed` if the lock cannot be taken, or the file could not be written. */
  async locked<T>(work: () => Promise<T>): Promise<T> {
    // Only the lock's own failure is the store's, so the work's error must not pass through `inStore`.
    const withLock = () => this.#store.withLock(this.name, () => Promise.allSettled([work()]));
    const [outcome] = await inTurn(this.#nextTurn(), () => inStore("lock", this.name, withLock));
    if (outcome.status === "rejected") throw outcome.reason;
    return outcome.value;
  }

  /** @throws if the file is there, and cannot be read as a credential. */
  async read(): Promise<Stored | undefined> {
    const text = await inStore("read", this.name, () => this.#store.read(this.name));
    if (text !== undefined) return { text, document: this.see(text) };
    this.#lastSeen = undefined;
    return undefined;
  }

  /**
   * Takes note of the file's text, as this process or the server has just read it.
   *
   * @throws if it cannot be read as a credential.
   */
  see(text: string | Uint8Array | undefined): Document {
    // The server empties a file before it rewrites it. That is not a credential with no keys.
    if (String(text ?? "").trim() === "")
      throw new PluginKitError("invalid-credential", "The credential file is empty");
    this.#lastSeen = documentIn(text, this.name);
    return this.#lastSeen;
  }

  /** The content with the refreshes that it has missed. While the server is rewriting the file, the last whole one. */
  async liveContent(): Promise<Document | undefined> {
    await this.read().catch(() => {});
    return this.#lastSeen && this.catchUp(this.#lastSeen);
  }

  /** Keeps a refresh of `before`, whose `change` was made from `update`. */
  remember(before: Document, update: Update, change: Change): void {
    this.#refreshCount++;
    const replaced = replacedTexts(before, change(before) ?? before, update);
    if (replaced.length > 0)
      this.#refreshes = [...this.#refreshes, { replaced, change }].slice(-KEPT_REFRESHES);
  }

  /** The content with every refresh that it has missed. It is the same object if it has missed none. */
  catchUp(document: Document): Document {
    let latest = document;
    for (const { replaced, change } of this.#refreshes) {
      const texts = textsIn(latest.json);
      if (replaced.every((text) => texts.has(text))) latest = change(latest) ?? latest;
    }
    return sameJson(latest.json, document.json) ? document : latest;
  }

  /**
   * The newest content, given a `copy` from memory. That is the file's, since anyone may have changed it,
   * unless it is missing, broken, another provider's, or known to hold a spent token.
   */
  async newest(copy: Document): Promise<{ document: Document; stored: Stored | undefined }> {
    const stored = await this.read().catch(() => undefined);
    if (!stored || isOtherProvider(stored.document, copy))
      return { document: this.catchUp(copy), stored: undefined };
    const document = this.catchUp(stored.document);
    const isSpent = copy.memory.spent?.includes(grantOf(document.json) ?? "");
    return { document: isSpent ? this.catchUp(copy) : document, stored };
  }

  /** Writes `document` over what was read. A file that was not read is never created or replaced. */
  async replace(stored: Stored | undefined, document: Document): Promise<void> {
    if (!stored || stored.document === document) return;
    await inStore("write", this.name, () =>
      this.#store.write(this.name, writeDocument(document, stored.text)),
    );
  }

  /** Puts the live tokens back, if the file has missed a refresh. */
  async repair(): Promise<void> {
    const seen = this.#refreshes.length > 0 && (await this.read());
    if (!seen || this.catchUp(seen.document) === seen.document) return;
    await this.locked(async () => {
      const stored = await this.read();
      if (stored) await this.replace(stored, this.catchUp(stored.document));
    });
  }
}

/** The server's credential files, by path. */
export class AuthFiles {
  readonly #files = new Map<string, AuthFile>();
  readonly #folders = new Map<string, CredentialStore>();
  /** Stands in for the folder of a credential that has no file. It stays empty. */
  readonly #nowhere = memoryStore();

  /** The file at `path`, or without one a stand-in for the credential called `id`. */
  open(path: string | undefined, id = ""): AuthFile {
    const isFile = path !== undefined && isFileName(basename(path));
    const key = isFile ? resolve(path) : `id:${id}`;
    const file =
      this.#files.get(key) ??
      (isFile
        ? new AuthFile(this.#storeOf(dirname(key)), basename(key), dirname(key))
        : new AuthFile(this.#nowhere, id));
    this.#files.set(key, file);
    return file;
  }

  /** Every credential file in `folder`. */
  async openAll(folder: string): Promise<AuthFile[]> {
    const names = await inStore("list", undefined, () => this.#storeOf(folder).list());
    return names.map((name) => this.open(join(folder, name)));
  }

  all(): AuthFile[] {
    return [...this.#files.values()];
  }

  #storeOf(folder: string): CredentialStore {
    const store = this.#folders.get(folder) ?? fileStore(folder);
    this.#folders.set(folder, store);
    return store;
  }
}
