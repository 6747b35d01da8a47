import { quote } from "../../core/checks.js";
import { timeLeft, waitAtMost } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { sameJson } from "../../core/json-values.js";
import { asError } from "../../core/network.js";
import { type Change, type Document, readDocument, writeDocument } from "../credential/document.js";
import { isSuperseded } from "../credential/lineage.js";
import { catchUp, type KeptChange } from "../credential/refreshed.js";
import { type Claim, type Snapshot, snapshotOf } from "../credential/snapshot.js";
import { KeptChanges } from "./kept-changes.js";
import type { Lifetime } from "./lifetime.js";
import type { Plugins } from "./plugins.js";
import type { Settings } from "./settings.js";
import { inStore, SharedLock } from "./store.js";
import type { AuthEvent } from "./types.js";

/** What all the files of one host share. */
export interface FileContext {
  readonly settings: Settings;
  readonly plugins: Plugins;
  readonly lifetime: Lifetime;
  /** The file's snapshot has changed. `isOurs` if this host created or edited it. */
  onChange(file: CredentialFile, isOurs: boolean): void;
  /** Whether the upstream has said that the file's grant is dead. */
  isRevoked(file: CredentialFile): boolean;
  onEvent(file: CredentialFile, type: AuthEvent["type"], message?: string): void;
}

/** A change that is dropped if its write fails. `source` is the text that it came from, if not the file's. */
export interface Edit {
  readonly change: Change;
  readonly source?: string;
  /** The stored text cannot be read, so the change is made to the last good content. */
  readonly overwrites?: boolean;
}

const documentIn = (text: string | undefined) => (text === undefined ? undefined : readDocument(text));

/** Whether a file has gone back to an earlier grant, as it does when an editor or CLIProxyAPI saves an old copy. */
function isOldSave(next: Snapshot, last: Snapshot, isRevoked: boolean): boolean {
  if (!next.canRefresh || !next.lineage || !last.lineage || next.claim.provider !== last.claim.provider)
    return false;
  return (
    isSuperseded(next.lineage, last.lineage, isRevoked) && !sameJson(next.document.json, last.document.json)
  );
}

/**
 * One name in the store, and the only owner of its content. Reads and writes take turns in one queue. A new
 * token is first kept in memory, and is laid over whatever is read until a write has succeeded.
 */
export class CredentialFile {
  readonly name: string;
  readonly isBorrowed: boolean;
  readonly #context: FileContext;
  readonly #lock: SharedLock;
  #queue: Promise<unknown> = Promise.resolve();
  #queued = 0;
  /** The last good content. It outlives the file, which an editor may have taken away for a moment. */
  #snapshot: Snapshot | undefined;
  #isMissing = true;
  /** The stored text that the snapshot was made from, or `undefined` if the next read must make it again. */
  #text: string | undefined;
  #checkedAt: number | undefined;
  #checking: Promise<unknown> | undefined;
  #error: PluginKitError | undefined;
  #failedReads = 0;
  /** They are already in the snapshot. */
  readonly #kept = new KeptChanges();
  #writing: Promise<void> | undefined;

  constructor(name: string, context: FileContext) {
    this.name = name;
    this.isBorrowed = Boolean(context.settings.borrowed?.(name));
    this.#context = context;
    this.#lock = new SharedLock(context.settings.store, name);
  }

  /** `undefined` if the file is missing, or no plugin claims it. A broken file has its last good one. */
  get snapshot(): Snapshot | undefined {
    return this.#isMissing ? undefined : this.#snapshot;
  }

  /** The snapshot, even while the file is missing. */
  get lastSnapshot(): Snapshot | undefined {
    return this.#snapshot;
  }

  get isMissing(): boolean {
    return this.#isMissing && !this.#error;
  }

  /** Why the last read failed. */
  get error(): PluginKitError | undefined {
    return this.#error;
  }

  /** Why the newest token is only in memory, if it is. */
  get unsavedReason(): string | undefined {
    return this.#kept.count === 0 ? undefined : (this.#kept.error?.message ?? "The write has not finished");
  }

  /** Fulfils when the kept changes are saved or given up on. Absent if there are none to wait for. */
  get saved(): Promise<void> | undefined {
    return this.#kept.settled;
  }

  /** The latest {@link flush}. */
  get writing(): Promise<void> | undefined {
    return this.#writing;
  }

  get isBusy(): boolean {
    return this.#queued > 0 || this.#lock.isTaken;
  }

  wasCheckedWithin(ms: number, now: number): boolean {
    return timeLeft(this.#checkedAt, ms, now) > 0;
  }

  /** Runs `work` while no other host holds the file's lock. */
  locked<T>(work: () => Promise<T>): Promise<T> {
    return this.#lock.run(work);
  }

  /** Reads the file. A failure shows in `error`. `onRead` is called when the store has answered. */
  sync(onRead?: () => void): Promise<void> {
    return this.#inTurn(() => this.#read(this.#readText().finally(onRead)));
  }

  /** Takes `text` as what another program has just read from the file. */
  show(text: string): Promise<void> {
    return this.#inTurn(() => this.#read(text));
  }

  /** Reads the file, and calls `decide` before any other read or write can change what was read. */
  syncThen<T>(decide: () => T): Promise<T> {
    return this.#inTurn(() => this.#read(this.#readText()).then(decide));
  }

  /** Looks for other programs' changes. Callers share one read, and a slow store does not hold them up. */
  check(): Promise<unknown> {
    this.#checking ??= waitAtMost(
      this.#context.settings.shortWaitMs,
      this.sync().then(() => {
        this.#checking = undefined;
      }),
    );
    return this.#checking;
  }

  /** Makes a change that must not be lost. It is served at once, and the result is that of {@link flush}. */
  keep({ change, claim }: KeptChange): Promise<void> {
    const saved = this.#kept.add(change);
    // The stored token may be spent. Keeping the lock stops other hosts from sending it, which would end the grant.
    this.#lock.keepUntil(saved);
    this.#context.lifetime.extend(saved);
    this.#text = undefined;

    // Only a login's change can make a file that is not there.
    const created = this.snapshot ? undefined : change(undefined);
    const document = created ?? change(this.#snapshot?.document);
    if (document && document !== this.#snapshot?.document) {
      if (created) this.#isMissing = false;
      this.#snapshot = snapshotOf(document, claim, this.isBorrowed);
      this.#context.onChange(this, true);
    }
    return this.flush();
  }

  /** Writes the kept changes. It waits only briefly and never rejects, because a failed write is retried. */
  async flush(): Promise<void> {
    if (this.#kept.count === 0) return;
    const ms = Math.min(2000, this.#context.settings.timeoutMs / 2);
    this.#writing = waitAtMost(ms, this.save()).then((isDone) => {
      const message = `Writing ${quote(this.name)} is taking over ${ms} ms`;
      if (!isDone) this.#noteUnsaved(new PluginKitError("store-failed", message));
    });
    await this.#context.lifetime.track(this.#writing);
  }

  /** Writes the kept changes, and then the edit that `plan` makes after it has seen the newest content. */
  save(plan?: () => Edit): Promise<void> {
    const saving = this.locked(() => this.#inTurn(() => this.#write(plan)));
    const retried = saving.catch((error) => this.#retryLater(asError(error)));
    // `close` waits for an operator's edit. Kept changes it tries itself, so that a hung write cannot hold it up.
    return plan ? this.#context.lifetime.track(retried) : retried;
  }

  remove(): Promise<void> {
    const remove = async () => {
      await inStore("remove", this.name, () => this.#context.settings.store.remove(this.name));
      this.#error = undefined;
      this.#publish(undefined, undefined, true);
      this.#snapshot = undefined;
      this.#markSaved(this.#kept.count);
      this.#kept.stopRetrying();
    };
    return this.#context.lifetime.track(this.locked(() => this.#inTurn(remove)));
  }

  /** Tries a last time to write the kept changes. A missing file is given a moment to come back. */
  async close(): Promise<void> {
    await this.flush();
    if (this.#kept.error?.code === "not-found") {
      await new Promise((resolve) => setTimeout(resolve, this.#context.settings.shortWaitMs));
      await this.flush();
      await this.check();
    }
    this.#kept.stopRetrying();
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    this.#queued++;
    const result = this.#queue.then(work);
    const leave = () => this.#queued--;
    this.#queue = result.then(leave, leave);
    this.#context.lifetime.extend(this.#queue);
    return result;
  }

  async #readText(): Promise<string | undefined> {
    const { store, now } = this.#context.settings;
    // A read that fails counts too, so that a broken file is not read again on every call.
    const startedAt = now();
    try {
      return (await inStore("read", this.name, () => store.read(this.name))) ?? undefined;
    } finally {
      this.#checkedAt = startedAt;
    }
  }

  async #read(text: string | Promise<string | undefined>): Promise<void> {
    const wasMissing = this.#isMissing;
    try {
      await this.#adopt(await text, false);
    } catch (error) {
      this.#noteBroken(asError(error));
    }
    if (wasMissing && !this.#isMissing) void this.flush();
  }

  /** Makes the snapshot from the stored text and the kept changes. */
  async #adopt(text: string | undefined, isOurs: boolean): Promise<void> {
    if (text === undefined || text !== this.#text) {
      const keptCount = this.#kept.count;
      const document = this.#kept.applyTo(documentIn(text));
      const claim = document && (await this.#claimOf(document));
      // A token that arrived while the plugin was parsing must be in the snapshot too.
      if (this.#kept.count !== keptCount) return this.#adopt(text, isOurs);
      this.#publish(text, document && (claim ? snapshotOf(document, claim, this.isBorrowed) : null), isOurs);
    }
    this.#error = undefined;
  }

  async #claimOf(document: Document): Promise<Claim | undefined> {
    const last = this.#snapshot?.claim;
    if (last && sameJson(last.json, document.json)) return last;
    const claim = await this.#context.plugins.claim(this.name, document);
    // A login's own records are served even if the plugin's `parse` does not know them.
    const isFromLogin = last && !last.json && last.provider === document.fields.type;
    return claim ?? (isFromLogin ? last : undefined);
  }

  /** `next` is `undefined` for a missing file, and `null` for one that no plugin claims. */
  #publish(text: string | undefined, next: Snapshot | null | undefined, isOurs: boolean): void {
    const last = this.#snapshot;
    this.#text = text;
    this.#isMissing = next === undefined;
    if (next !== undefined) this.#snapshot = next ?? undefined;
    // The earlier state is never announced: `keep` puts the live tokens back before anyone can look.
    if (last && next && isOldSave(next, last, this.#context.isRevoked(this)))
      void this.keep(catchUp(next, last));
    // If that changed the snapshot, `keep` has already said so.
    if (this.snapshot === (next ?? undefined)) this.#context.onChange(this, isOurs);
  }

  async #write(plan: (() => Edit) | undefined): Promise<void> {
    if (plan) await this.#writeEdit(plan);
    else if (this.#kept.count > 0) await this.#writeKept();
    if (this.#kept.count === 0) this.#kept.stopRetrying();
  }

  /** Saving a token must not depend on the plugin, so this does not wait for `parse` first. */
  async #writeKept(): Promise<void> {
    const stored = await this.#readText();
    const latest = documentIn(stored);
    const document = this.#kept.applyTo(latest);
    if (!document) return this.#writeNothing();
    const text = document === latest ? (stored as string) : writeDocument(document, stored);
    await this.#store(document, text, { isEdit: false, isInStore: text === stored });
  }

  async #writeEdit(plan: () => Edit): Promise<void> {
    const stored = await this.#readForEdit();
    const { change, source = stored, overwrites } = plan();
    const latest = overwrites ? this.#snapshot?.document : documentIn(stored);
    const document = change(this.#kept.applyTo(latest));
    if (!document) return this.#writeNothing();
    const text = document === latest ? (stored as string) : writeDocument(document, source);
    await this.#store(document, text, { isEdit: true, isInStore: false });
  }

  /** There is no file to change. If this host removed it, the kept changes go with it. */
  #writeNothing(): void {
    if (this.#snapshot)
      throw new PluginKitError("not-found", `${quote(this.name)} is missing, and is never recreated`);
    this.#markSaved(this.#kept.count);
  }

  /** Stores content that has all the changes kept so far. More may be kept while it is written. */
  async #store(
    document: Document,
    text: string,
    how: { isEdit: boolean; isInStore: boolean },
  ): Promise<void> {
    const keptCount = this.#kept.count;
    if (!how.isInStore)
      await inStore("write", this.name, () => this.#context.settings.store.write(this.name, text));
    this.#markSaved(keptCount);
    await this.#adoptWritten(text, document, how.isEdit);
  }

  /** Reads the file, so that a plan sees its newest content or its error. */
  async #readForEdit(): Promise<string | undefined> {
    const stored = await this.#readText().catch((error) => {
      // Text that cannot be decoded is as broken as an empty file, and a plan may still overwrite it.
      if (error.code === "invalid-credential") return "";
      throw error;
    });
    await this.#adopt(stored, false).catch((error) => this.#noteBroken(asError(error)));
    return stored;
  }

  async #adoptWritten(text: string, document: Document, isEdit: boolean): Promise<void> {
    try {
      await this.#adopt(text, isEdit);
    } catch (error) {
      // The operator's switch and proxy apply even if the plugin cannot be asked about the rest.
      const current = this.#kept.applyTo(document);
      if (current && this.#snapshot)
        this.#publish(undefined, snapshotOf(current, this.#snapshot.claim, false), true);
      this.#noteBroken(asError(error));
    }
  }

  #markSaved(count: number): void {
    const hadFailed = this.#kept.error !== undefined;
    this.#kept.markSaved(count);
    if (hadFailed && this.#kept.count === 0) this.#context.onEvent(this, "saved");
  }

  #noteBroken(error: PluginKitError): void {
    this.#failedReads = this.#error ? this.#failedReads + 1 : 1;
    this.#error = error;
    // One failure of the store is more often a bad moment than a broken file.
    const isNews = this.#failedReads === (error.code === "store-failed" ? 2 : 1);
    if (isNews && !this.#kept.error) this.#context.onEvent(this, "broken", error.message);
  }

  #noteUnsaved(error: PluginKitError): void {
    if (this.#kept.count === 0) return;
    const isNews = !this.#kept.error;
    this.#kept.markFailed(error);
    if (isNews) this.#context.onEvent(this, "unsaved", error.message);
  }

  /** Arranges the next try after a failed write, and rejects with its error. */
  async #retryLater(error: PluginKitError): Promise<never> {
    this.#noteUnsaved(error);
    if (error.code === "not-found" && this.#kept.isLasting) {
      // The file was removed. If it does come back, the read that finds it saves the kept changes.
      this.#kept.stopRetrying();
      await this.sync();
    } else if (this.#context.lifetime.isClosed) {
      this.#kept.stopRetrying();
    } else if (this.#kept.count > 0) {
      this.#kept.retryLater(() => void this.flush());
    }
    throw error;
  }
}
