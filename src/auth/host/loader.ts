import { isGiven } from "../../core/checks.js";
import { timeLeft, waitAtMost } from "../../core/deadline.js";
import { limiter } from "../../core/limiter.js";
import { isFileName } from "../credential/file-names.js";
import type { Catalog } from "./catalog.js";
import type { CredentialFile } from "./file.js";
import type { Settings } from "./settings.js";
import { inStore } from "./store.js";
import type { LoadReport } from "./types.js";

const READS_AT_ONCE = 32;
/** A scan also reads known files again, for other programs' changes: 25 a second, and at most this many at a time. */
const MS_PER_REREAD = 40;
const MAX_REREADS = 500;
/** How long a missing file is remembered. */
const MISSING_MS = 60_000;

/** Finds the files in the store: all of them on `load`, and new ones while the host runs. */
export class Loader {
  readonly #settings: Settings;
  readonly #catalog: Catalog;
  #hasLoaded = false;
  #listedAt: number | undefined;
  #missedAt: number | undefined;
  /** The latest load or scan. */
  #reading: Promise<unknown> = Promise.resolve();
  /** The latest search for new files before a refresh. */
  #search = Promise.resolve();

  constructor(settings: Settings, catalog: Catalog) {
    this.#settings = settings;
    this.#catalog = catalog;
  }

  async load(): Promise<LoadReport> {
    const catalog = this.#catalog;
    this.#listedAt = this.#settings.now();
    const names = await this.#list();
    for (const file of catalog.files()) names.add(file.name);
    const sorted = [...names].sort();
    const read = () => this.read(sorted);
    this.#reading = this.#hasLoaded ? read() : catalog.duringFirstLoad(read);
    this.#hasLoaded = true;
    await this.#reading;

    const report: LoadReport = { loaded: [], unclaimed: [], broken: [] };
    for (const name of sorted) {
      const file = catalog.known(name);
      const reason = file?.error?.message ?? file?.snapshot?.settings.fault;
      if (reason) report.broken.push({ name, reason });
      if (!file || file.error || file.isMissing) continue;
      if (!file.snapshot) report.unclaimed.push(name);
      for (const { id } of catalog.entriesIn(file)) report.loaded.push(id);
    }
    return report;
  }

  /** Scans, unless the store was listed in the last `ms`. Either way, it waits for the latest scan or load. */
  scanAfter(ms: number): Promise<unknown> {
    return timeLeft(this.#listedAt, ms, this.#settings.now()) === 0 ? this.scan(ms) : this.#reading;
  }

  /** Reads the files that have appeared, gone or were broken, and some that were not read in the last `staleMs`. It never rejects. */
  scan(staleMs = Number.POSITIVE_INFINITY): Promise<unknown> {
    this.#reading = this.#scan(staleMs).catch(() => {});
    return this.#reading;
  }

  /**
   * Gives a function that reads the files which have appeared until now. Whoever calls theirs first makes the
   * search, so any number of refreshes that are queued together cost one listing.
   */
  newFilesUntilNow(): () => Promise<void> {
    const earlier = this.#search;
    return () => {
      if (this.#search === earlier) this.#search = this.#readNewFiles();
      return this.#search;
    };
  }

  /** Each file is served as soon as it is parsed, so a plugin that hangs holds up no other file. */
  async read(names: readonly string[]): Promise<void> {
    const nextTurn = limiter(READS_AT_ONCE);
    const syncs: Promise<void>[] = [];
    for (const name of names) {
      const turn = nextTurn();
      await turn.ready;
      syncs.push(this.#catalog.open(name).sync(turn.release));
    }
    await Promise.all(syncs);
  }

  /** Looks in the store for an id that the catalog does not have. It waits only briefly, and never rejects. */
  lookFor(id: string): Promise<unknown> {
    return waitAtMost(this.#settings.shortWaitMs, this.#lookFor(id));
  }

  /** Whether a store that ignores letter case has this name's file under another spelling. */
  async isAlias(file: CredentialFile): Promise<boolean> {
    const { store } = this.#settings;
    if (!file.isMissing) return false;
    const text = await inStore("read", file.name, () => store.read(file.name));
    return isGiven(text) && !(await this.#list()).has(file.name);
  }

  async #lookFor(id: string): Promise<unknown> {
    const { store, now, maxStaleMs } = this.#settings;
    const name = id.replace(/#\d+$/, "");
    const known = this.#catalog.fileOf(id) ?? this.#catalog.known(name);
    if (known) await known.check();
    else if (isFileName(name) && isGiven(await store.read(name))) await this.scan();
    if (this.#catalog.find(id)) return;
    // A plugin's own id does not name its file. Unknown ids must not cost a listing each.
    if (timeLeft(this.#missedAt, maxStaleMs, now()) > 0) return this.#reading;
    this.#missedAt = now();
    return this.scan();
  }

  async #list(): Promise<Set<string>> {
    const listed = await inStore("list", undefined, () => this.#settings.store.list());
    return new Set(listed.filter(isFileName));
  }

  /** It waits only briefly for the plugins, and never rejects. */
  async #readNewFiles(): Promise<void> {
    const listed = await this.#list().catch(() => []);
    const names = [...listed].filter((name) => this.#catalog.known(name)?.isMissing ?? true);
    if (names.length > 0) await waitAtMost(this.#settings.shortWaitMs, this.read(names));
  }

  async #scan(staleMs: number): Promise<void> {
    this.#listedAt = this.#settings.now();
    const names = await this.#list();
    const now = this.#settings.now();
    const rereadMs = Math.max(staleMs, names.size * MS_PER_REREAD);
    let rereads = 0;
    for (const file of this.#catalog.files()) {
      const isListed = names.delete(file.name);
      if (file.isBusy && !file.isMissing) continue;
      const hasComeOrGone = isListed === file.isMissing;
      const isStale = isListed && rereads < MAX_REREADS && !file.wasCheckedWithin(rereadMs, now);
      if (isStale) rereads++;
      if (hasComeOrGone || file.error || isStale) names.add(file.name);
      else if (!isListed && !file.wasCheckedWithin(MISSING_MS, now)) this.#catalog.forget(file);
    }
    await this.read([...names].sort());
  }
}
