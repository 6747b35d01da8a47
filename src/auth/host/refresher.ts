import { untilAborted, waitAtMost, withDeadline } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { limiter, type Turn } from "../../core/limiter.js";
import { asError } from "../../core/network.js";
import {
  afterFailure,
  afterRejection,
  dueAt,
  failureAt,
  type Health,
  isExpired,
  isRevoked,
  mayHaveExpired,
  reasonToWithhold,
  retryTime,
} from "../credential/health.js";
import { NEVER } from "../credential/schedule.js";
import { holdsSameTokens, isRenewed, type Snapshot } from "../credential/snapshot.js";
import type { Entry } from "./entry.js";
import type { CredentialFile } from "./file.js";
import { type EngineParts, renew } from "./renew.js";
import { Scheduler } from "./scheduler.js";

/** A refresh that is waiting for its turn or running. Every caller for the file shares it. */
interface Refresh {
  readonly file: CredentialFile;
  /** The credential that the plugin is given, if the file has several. */
  readonly id: string;
  readonly turn: Turn;
  /** The tokens that it is to replace. */
  tokens: Snapshot;
  /** Whether it refreshes even if they are not due. */
  readonly isForced: boolean;
  readonly readNewFiles: () => Promise<void>;
  /** Fulfils with whether the plugin was asked. */
  readonly done: Promise<boolean>;
  /** Fulfils when it is done or overdue. */
  readonly answered: Promise<void>;
  stage: "queued" | "started" | "overdue";
  /** Whether a caller is waiting for it. */
  isWanted: boolean;
  /** The short wait that callers whose token still works share, and whether it is over. */
  shortWait?: Promise<unknown>;
  isSlow?: boolean;
}

const HEALTHY: Health = {};

/** Decides when to refresh. It owns the refreshes in progress, each file's health, and the schedule. */
export class Refresher {
  readonly scheduler: Scheduler;
  readonly #parts: EngineParts;
  readonly #now: () => number;
  readonly #refreshes = new Map<CredentialFile, Refresh>();
  readonly #health = new WeakMap<CredentialFile, Health>();
  /** By provider. */
  readonly #limiters = new Map<string, () => Turn>();

  constructor(parts: EngineParts) {
    this.#parts = parts;
    this.#now = parts.settings.now;
    this.scheduler = new Scheduler(this.#now);
    parts.catalog.subscribe((file, [last]) => this.#onChange(file, last?.snapshot));
  }

  healthOf(file: CredentialFile): Health {
    return this.#health.get(file) ?? HEALTHY;
  }

  dueAt(file: CredentialFile, now: number): number {
    return file.snapshot ? dueAt(file.snapshot, this.healthOf(file), now) : NEVER;
  }

  /** Whether `get` can serve the credential as it is, with nothing to start or wait for. */
  isReady({ file, snapshot }: Entry, now: number): boolean {
    const health = this.healthOf(file);
    if (snapshot.disabled || isExpired(snapshot, now) || reasonToWithhold(snapshot, health, now))
      return false;
    if (now < dueAt(snapshot, health, now)) return true;
    const refresh = this.#refreshes.get(file);
    return refresh !== undefined && this.#waitFor(refresh, snapshot, now) === "none";
  }

  /** Whether `get` would wait for a whole refresh. */
  needsRefreshFirst({ file, snapshot }: Entry): boolean {
    const now = this.#now();
    return mayHaveExpired(snapshot, now) && (this.dueAt(file, now) <= now || this.#refreshes.has(file));
  }

  /** Whether such a refresh is under way. */
  isAwaitingRefresh({ file, snapshot }: Entry, now: number): boolean {
    return this.#refreshes.has(file) && mayHaveExpired(snapshot, now);
  }

  /** Starts a refresh if one is due, and waits for it as long as that is worthwhile. Returns its failure. */
  async refreshIfDue(entry: Entry, signal: AbortSignal | undefined): Promise<unknown> {
    const { file, snapshot } = entry;
    const now = this.#now();
    const isDue = this.dueAt(file, now) <= now;
    if (!isDue && !(isExpired(snapshot, now) && this.#refreshes.has(file))) return undefined;

    const refresh = this.#want(entry, false);
    const wait = this.#waitFor(refresh, snapshot, now);
    if (wait === "whole")
      return this.#await(refresh, signal).then(
        () => undefined,
        (error) => error,
      );
    if (wait === "none") return undefined;
    refresh.shortWait ??= waitAtMost(this.#parts.settings.shortWaitMs, refresh.done).then(() => {
      refresh.isSlow = true;
    });
    await untilAborted(refresh.shortWait, signal);
    return undefined;
  }

  /** Replaces the entry's tokens, unless someone else does so first. */
  async refreshNow(entry: Entry, signal: AbortSignal | undefined): Promise<void> {
    const { file, snapshot } = entry;
    for (;;) {
      signal?.throwIfAborted();
      const isJoined = this.#refreshes.has(file);
      const refresh = this.#want(entry, true);
      const wasAsked = await this.#await(refresh, signal);
      // The refresh that was already running may have been for older tokens, or may have found nothing to do.
      const wasForThese = wasAsked && !isRenewed(snapshot, refresh.tokens);
      if (!isJoined || wasForThese || !file.snapshot || isRenewed(snapshot, file.snapshot)) return;
    }
  }

  /**
   * Notes that the upstream has answered 401 to the entry's access token.
   *
   * @throws the failure, if no refresh should be tried now.
   */
  noteRejection({ file, snapshot }: Entry): void {
    const now = this.#now();
    this.#setHealth(file, afterRejection(this.healthOf(file), snapshot, now));
    const health = this.healthOf(file);
    const failure = failureAt(health, now);
    if (!failure || retryTime(failure, now) <= now) return;
    // After one failed refresh a rejection gets one early retry. Then it waits as everyone else does.
    const { error, count, isRetried } = failure;
    if (count > 1 || !isRetried || error.retryAfterMs || isRevoked(health)) throw error;
  }

  /** Notes that a refresh has cured a 401, so the upstream does not reject every token. */
  noteRepair(file: CredentialFile): void {
    this.#health.set(file, { ...this.healthOf(file), quickRejections: 0 });
  }

  /** Starts every refresh that is due, soonest first. It touches no store before it returns. */
  startDue(files = this.#parts.catalog.files()): void {
    const now = this.#now();
    const due = [...files].filter((file) => this.#startsAt(file, now) <= now);
    for (const file of due.sort((a, b) => this.dueAt(a, now) - this.dueAt(b, now))) {
      const [entry] = this.#parts.catalog.entriesIn(file);
      if (entry) this.#start(entry, false);
    }
  }

  /** When {@link startDue} will next have something to start. */
  nextTime(files = this.#parts.catalog.files()): number {
    const now = this.#now();
    let next = NEVER;
    for (const file of files) next = Math.min(next, this.#startsAt(file, now));
    return next;
  }

  /** The files whose plugin may have been asked, and has not answered. */
  filesInProgress(): CredentialFile[] {
    return [...this.#refreshes].filter(([, { stage }]) => stage !== "queued").map(([file]) => file);
  }

  /** Fulfils when every refresh that has begun is done or overdue. */
  async answered(): Promise<void> {
    for (const { answered } of [...this.#refreshes.values()]) await answered;
  }

  #startsAt(file: CredentialFile, now: number): number {
    return this.#refreshes.has(file) ? NEVER : this.dueAt(file, now);
  }

  #reschedule(file: CredentialFile): void {
    if (this.scheduler.isRunning) this.scheduler.wakeBy(this.#startsAt(file, this.#now()));
  }

  /** How long a caller should wait for a refresh. A token that is known to work is not held back for long. */
  #waitFor(refresh: Refresh, snapshot: Snapshot, now: number): "whole" | "short" | "none" {
    if (isExpired(snapshot, now)) return "whole";
    if (refresh.stage === "overdue") return "none";
    if (mayHaveExpired(snapshot, now)) return "whole";
    return this.scheduler.isRunning || refresh.isSlow ? "none" : "short";
  }

  /** The file's refresh, moved ahead of those that nobody is waiting for. */
  #want(entry: Entry, isForced: boolean): Refresh {
    const refresh = this.#start(entry, isForced);
    if (!refresh.isWanted) refresh.turn.hurry();
    refresh.isWanted = true;
    return refresh;
  }

  /** A timeout or an abort releases only this caller. */
  async #await(refresh: Refresh, signal: AbortSignal | undefined): Promise<boolean> {
    try {
      return await withDeadline("The refresh", this.#parts.settings.timeoutMs, () => refresh.done, signal);
    } catch (error) {
      if (!signal?.aborted && this.#refreshes.get(refresh.file) === refresh) this.#markOverdue(refresh);
      throw error;
    }
  }

  #start({ id, file, snapshot, provider }: Entry, isForced: boolean): Refresh {
    const running = this.#refreshes.get(file);
    if (running) return running;
    const nextTurn = this.#limiters.get(provider) ?? limiter(this.#parts.settings.concurrency);
    this.#limiters.set(provider, nextTurn);

    const turn = nextTurn();
    const refresh: Refresh = {
      file,
      id,
      turn,
      tokens: snapshot,
      isForced,
      readNewFiles: this.#parts.loader.newFilesUntilNow(),
      done: this.#parts.lifetime.track(turn.ready.then(() => this.#run(refresh))),
      answered: turn.ready.then(() => this.#holdTurn(refresh)),
      stage: "queued",
      isWanted: false,
    };
    this.#refreshes.set(file, refresh);
    return refresh;
  }

  /** A hung refresh keeps its lock, but not its turn: the provider's other credentials carry on. */
  async #holdTurn(refresh: Refresh): Promise<void> {
    const isDone = await waitAtMost(this.#parts.settings.timeoutMs, refresh.done);
    if (!isDone) this.#markOverdue(refresh);
    refresh.turn.release();
  }

  async #run(refresh: Refresh): Promise<boolean> {
    const { file } = refresh;
    refresh.stage = "started";
    try {
      if (this.#parts.lifetime.isClosed && !refresh.isWanted) return false;
      return await this.#parts.grants.exclusively(file, {
        isNeeded: () => this.#entryToRefresh(refresh) !== undefined,
        readNewFiles: refresh.readNewFiles,
        run: () => this.#underLock(refresh),
      });
    } catch (thrown) {
      const error = asError(thrown);
      // A program that takes no lock may have spent the token first, and stored its successor.
      if (error.code === "revoked") await file.sync();
      if (!holdsSameTokens(refresh.tokens, file.lastSnapshot)) return false;
      this.#noteFailure(file, error);
      throw error;
    } finally {
      this.#refreshes.delete(file);
      this.#reschedule(file);
    }
  }

  async #underLock(refresh: Refresh): Promise<boolean> {
    const { file } = refresh;
    const lockedGrant = file.snapshot?.lineage?.grant;
    // Writing the file as it is shows that its successor can be saved. If not, the token is not spent yet.
    if (this.#isEarly(refresh)) await file.save(() => ({ change: (latest) => latest }));
    const entry = this.#entryToRefresh(refresh);
    if (!entry || entry.snapshot.lineage?.grant !== lockedGrant) return false;
    refresh.tokens = entry.snapshot;
    await renew(this.#parts, entry, () => this.#forgetFailure(file));
    return true;
  }

  /** The entry as it is now, if it still needs the refresh. Another host may have done it in the meantime. */
  #entryToRefresh({ file, id, tokens, isForced }: Refresh): Entry | undefined {
    const entries = this.#parts.catalog.entriesIn(file);
    const entry = entries.find((candidate) => candidate.id === id) ?? entries[0];
    if (!entry?.snapshot.canRefresh || entry.snapshot.disabled || isRevoked(this.healthOf(file)))
      return undefined;
    const now = this.#now();
    const isNeeded = isForced ? !isRenewed(tokens, entry.snapshot) : this.dueAt(file, now) <= now;
    return isNeeded ? entry : undefined;
  }

  /** Whether the access token is known to work, so that the refresh could wait. */
  #isEarly({ file, isForced }: Refresh): boolean {
    return !isForced && !this.healthOf(file).isRejected && (file.snapshot?.expiresAt ?? -NEVER) > this.#now();
  }

  #markOverdue(refresh: Refresh): void {
    const { file, tokens, stage } = refresh;
    if (stage !== "started") return;
    refresh.stage = "overdue";
    const message = `The refresh timed out after ${this.#parts.settings.timeoutMs} ms`;
    if (holdsSameTokens(tokens, file.snapshot))
      this.#noteFailure(file, new PluginKitError("transient", message));
  }

  #noteFailure(file: CredentialFile, error: PluginKitError): void {
    const health = this.healthOf(file);
    const now = this.#now();
    // A credential that cannot be refreshed, and does not need it, is not failing.
    const isHarmless = error.code === "unsupported" && !health.isRejected && this.dueAt(file, now) > now;
    if (isHarmless || isRevoked(health)) return;
    this.#setHealth(file, afterFailure(health, error, now, this.#parts.settings.maxBackoffMs));
  }

  #forgetFailure(file: CredentialFile): void {
    this.#setHealth(file, { quickRejections: this.healthOf(file).quickRejections });
  }

  #setHealth(file: CredentialFile, health: Health): void {
    const { failure } = health;
    const isNews = failure && failure !== this.healthOf(file).failure;
    this.#health.set(file, health);
    this.#reschedule(file);
    const event = isRevoked(health) ? "revoked" : "refresh-failed";
    if (isNews) this.#parts.catalog.announce(file, event, failure.error.message);
  }

  /** A failure belongs to one set of tokens. One that may pass also belongs to one route to the upstream. */
  #onChange(file: CredentialFile, last: Snapshot | undefined): void {
    const health = this.healthOf(file);
    const next = file.snapshot;
    if (last && next && (health.failure || health.isRejected)) {
      const hasNewRoute = next.proxyUrl !== last.proxyUrl && !isRevoked(health);
      if (hasNewRoute || !holdsSameTokens(last, next)) this.#forgetFailure(file);
    }
    this.#reschedule(file);
  }
}
