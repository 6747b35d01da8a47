import { quote } from "../core/checks.js";
import { timeLeft } from "../core/deadline.js";
import { PluginKitError } from "../core/error.js";
import { reasonToWithhold } from "../credential/health.js";
import { holdsSameTokens, type Snapshot } from "../credential/snapshot.js";
import type { Catalog } from "./catalog.js";
import type { Entry } from "./entry.js";
import type { CredentialFile } from "./file.js";
import type { Loader } from "./loader.js";
import { PoolQueue, type Rest } from "./pool-queue.js";
import type { Refresher } from "./refresher.js";
import { SCAN_MS } from "./scheduler.js";
import type { Settings } from "./settings.js";
import type { PoolOptions } from "./types.js";

/** The parts of a host that a pool's members follow. */
export interface MemberParts {
  readonly settings: Settings;
  readonly catalog: Catalog;
  readonly loader: Loader;
  readonly refresher: Refresher;
}

/** All the models' queues together hold about this many places. Beyond it, the oldest model's rests are forgotten. */
const MAX_PLACES = 200_000;
const MAX_MODELS = 1000;
const MIN_MODELS = 8;
/** A model's queue is kept this long after its last rest began, which covers the longest rest. */
const MODEL_QUEUE_MS = 3_600_000;

/** A request that finds no credential reads this many unusable files again. */
const MAX_URGENT_READS = 100;

/** Which credentials a pool has, and which of them rest. It follows the catalog. */
export class PoolMembers {
  readonly #parts: MemberParts;
  readonly #options: PoolOptions;
  readonly #ids = new Map<CredentialFile, readonly string[]>();
  /** The queue of every model that has no rest of its own. */
  readonly #common: PoolQueue;
  /** In order of their last rest. */
  readonly #byModel = new Map<string, { queue: PoolQueue; restedAt: number }>();
  /** The files that `get` would not serve, which are in no queue. */
  readonly #unusable = new Set<CredentialFile>();
  #reviewedAt: number | undefined;

  constructor(parts: MemberParts, options: PoolOptions) {
    this.#parts = parts;
    this.#options = options;
    this.#common = new PoolQueue(options.strategy !== "fill-first");
    for (const file of parts.catalog.files()) this.#onChange(file, undefined);
    parts.catalog.subscribe((file, last) => this.#onChange(file, last));
  }

  entries(): Entry[] {
    return [...this.#ids.keys()].flatMap((file) => this.#parts.catalog.entriesIn(file));
  }

  has({ file }: Entry): boolean {
    return this.#ids.has(file);
  }

  /** The error for a request that finds no credential to try. */
  whyEmpty(): PluginKitError {
    const { provider, prefix } = this.#options;
    const { refresher, settings } = this.#parts;
    const pool = `${provider}${prefix ? ` with the prefix ${quote(prefix)}` : ""}`;
    for (const file of this.#unusable) {
      const reason =
        file.snapshot?.disabled === false &&
        reasonToWithhold(file.snapshot, refresher.healthOf(file), settings.now());
      if (reason)
        return new PluginKitError(
          reason.code,
          `No credential of ${pool} can serve. ${quote(file.name)}: ${reason.message}`,
        );
    }
    return this.#ids.size > 0
      ? new PluginKitError("disabled", `Every credential of ${pool} is disabled`)
      : new PluginKitError("not-found", `There is no credential of ${pool}; log in, or import a file`);
  }

  /** The queue for a request. Its model is read from the body only while some model has rests of its own. */
  queueFor(model: () => string | undefined): PoolQueue {
    const now = this.#parts.settings.now();
    for (const [name, { restedAt }] of this.#byModel) {
      if (timeLeft(restedAt, MODEL_QUEUE_MS, now) > 0) break;
      this.#byModel.delete(name);
    }
    return (this.#byModel.size > 0 && this.#byModel.get(model() ?? "")?.queue) || this.#common;
  }

  /** Rests a credential for one model or, with none, for all. */
  rest(id: string, model: string | undefined, rest: Rest, askedMs?: number): void {
    const now = this.#parts.settings.now();
    for (const queue of model ? [this.#ownQueue(model, now)] : this.#queues())
      queue.rest(id, rest, now, askedMs);
  }

  /** A credential's rests after limits. A rest for all models is given once. */
  restsOf(id: string, now: number): { model?: string; until: Date }[] {
    const common = this.#common.limitedUntil(id, now);
    const rests = [...this.#byModel].flatMap(([model, { queue }]) => {
      const until = queue.limitedUntil(id, now) ?? 0;
      return until > (common ?? 0) ? [{ model, until: new Date(until) }] : [];
    });
    return common === undefined ? rests : [{ until: new Date(common) }, ...rests];
  }

  /** Takes a file out of the queues if `get` would refuse it, and puts it back if not. */
  review(file: CredentialFile): void {
    const { refresher, settings } = this.#parts;
    const { snapshot } = file;
    const ids = this.#ids.get(file);
    if (!snapshot || !ids) return;
    const now = settings.now();
    const isWithheld =
      reasonToWithhold(snapshot, refresher.healthOf(file), now) && refresher.dueAt(file, now) > now;
    const isUsable = !snapshot.disabled && !isWithheld;
    if (isUsable) this.#unusable.delete(file);
    else this.#unusable.add(file);
    for (const queue of this.#queues()) {
      for (const id of ids) isUsable ? queue.add(id, snapshot.settings.priority) : queue.remove(id);
    }
  }

  /**
   * Looks for credentials that have become usable, at most once in `maxStaleMs`. The result fulfils when the
   * store has been read for them. `isUrgent` if a request has found none.
   */
  lookAround(isUrgent: boolean): Promise<unknown> | undefined {
    const { settings, loader } = this.#parts;
    const isStale = timeLeft(this.#reviewedAt, settings.maxStaleMs, settings.now()) === 0;
    if (!isStale && !isUrgent) return undefined;
    if (isStale) {
      this.#reviewedAt = settings.now();
      for (const file of [...this.#unusable]) this.review(file);
    }
    if (!isUrgent) return loader.scanAfter(SCAN_MS);
    const stale = [...this.#unusable].filter(
      (file) => !file.wasCheckedWithin(settings.maxStaleMs, settings.now()),
    );
    const checks = stale.slice(0, MAX_URGENT_READS).map((file) => file.check());
    return Promise.all([loader.scanAfter(settings.maxStaleMs), ...checks]);
  }

  #queues(): PoolQueue[] {
    return [this.#common, ...Array.from(this.#byModel.values(), ({ queue }) => queue)];
  }

  #ownQueue(model: string, now: number): PoolQueue {
    const queue = this.#byModel.get(model)?.queue ?? this.#common.copy();
    this.#byModel.delete(model);
    this.#byModel.set(model, { queue, restedAt: now });
    const most = Math.min(MAX_MODELS, Math.max(MIN_MODELS, MAX_PLACES / queue.size));
    for (const oldest of this.#byModel.keys()) {
      if (this.#byModel.size <= most) break;
      this.#byModel.delete(oldest);
    }
    return queue;
  }

  #onChange(file: CredentialFile, last: Snapshot | undefined): void {
    const { provider, prefix } = this.#options;
    const next = file.snapshot;
    const isMember =
      next?.claim.provider === provider && (prefix === undefined || (next.prefix ?? "") === prefix);
    if (!isMember && !this.#ids.has(file)) return;
    const ids = isMember ? this.#parts.catalog.entriesIn(file).map(({ id }) => id) : [];
    // New tokens are worth a try. A refresh does not lift a limit, but another API key does.
    const isRenewed = last && next && !holdsSameTokens(last, next);
    for (const queue of this.#queues()) {
      for (const id of this.#ids.get(file) ?? []) {
        if (!ids.includes(id)) queue.remove(id);
        else if (isRenewed) queue.wake(id, "suspect");
        if (isRenewed && !next.claim.hasRefresh) queue.wake(id, "limited");
      }
    }
    this.#unusable.delete(file);
    if (isMember) this.#ids.set(file, ids);
    else this.#ids.delete(file);
    this.review(file);
  }
}
