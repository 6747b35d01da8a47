import { timeLeft, waitAtMost } from "../core/deadline.js";
import { limiter } from "../core/limiter.js";
import { isFileName } from "../credential/file-names.js";
import type { Catalog } from "./catalog.js";
import type { CredentialFile } from "./file.js";
import type { Settings } from "./settings.js";
import { inStore } from "./store.js";
import type { LoadReport } from "./types.js";

const READS_AT_ONCE = 32;
/** How long reading may keep the event loop busy. */
const SLICE_MS = 20;
const SHORT_LIST = 200;
/** A scan also reads known files again, for other programs' changes: 25 a second, and at most this many at a time. */
const MS_PER_REREAD = 40;
const MAX_REREADS = 500;
/** How long a missing file is remembered. */
const MISSING_MS = 60_000;

// Taken at import, so that a large load still finishes in a test that has since replaced the timers.
const { setTimeout: realTimeout } = globalThis;

/** Finds the files in the store: all of them on `load`, and new ones while the host runs. */
export class Loader {
  readonly #settings: Settings;
  readonly #catalog: Catalog;
  #hasLoaded = false;
  #listedAt: number | undefined;
  #missedAt: number | undefined;
  /** The latest load or scan. */
  #reading: Promise<unknown> = Promise.resolve();
  /** When the event loop must next be let run. */
  #sliceEnd = 0;

  constructor(settings: Settings, catalog: Catalog) {
    this.#settings = settings;
    this.#catalog = catalog;
  }

  async load(): Promise<LoadReport> {
    const catalog = this.#catalog;
    const names = await this.#list();
    for (const file of catalog.files()) names.add(file.name);
    const sorted = [...names].sort();
    const read = () => this.#readAll(sorted);
    this.#reading = this.#hasLoaded ? read() : catalog.duringFirstLoad(read);
    this.#hasLoaded = true;
    await this.#reading;

    const report: LoadReport = { loaded: [], unclaimed: [], broken: [] };
    await this.#inSlices(sorted, (name) => {
      const file = catalog.known(name);
      if (file?.error) report.broken.push({ name, reason: file.error.message });
      else if (file?.snapshot) for (const { id } of catalog.entriesIn(file)) report.loaded.push(id);
      else if (file && !file.isMissing) report.unclaimed.push(name);
    });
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

  /** Looks in the store for an id that the catalog does not have. It waits only briefly, and never rejects. */
  lookFor(id: string): Promise<unknown> {
    return waitAtMost(this.#settings.shortWaitMs, this.#lookFor(id));
  }

  /** Whether a store that ignores letter case has this name's file under another spelling. */
  async isAlias(file: CredentialFile): Promise<boolean> {
    const { store } = this.#settings;
    if (!file.isMissing || (await inStore("read", file.name, () => store.read(file.name))) == null)
      return false;
    return !(await inStore("list", undefined, () => store.list())).includes(file.name);
  }

  async #lookFor(id: string): Promise<void> {
    const { store, now, maxStaleMs } = this.#settings;
    const name = id.replace(/#\d+$/, "");
    const known = this.#catalog.fileOf(id) ?? this.#catalog.known(name);
    if (known) await known.check();
    else if (isFileName(name) && (await store.read(name)) != null) await this.scan();
    if (this.#catalog.find(id)) return;
    // A plugin's own id does not name its file. Unknown ids must not cost a listing each.
    if (timeLeft(this.#missedAt, maxStaleMs, now()) > 0) return void (await this.#reading);
    this.#missedAt = now();
    await this.scan();
  }

  async #list(): Promise<Set<string>> {
    this.#listedAt = this.#settings.now();
    const listed = await inStore("list", undefined, () => this.#settings.store.list());
    const names = new Set<string>();
    await this.#inSlices(listed, (name) => isFileName(name) && names.add(name));
    return names;
  }

  async #scan(staleMs: number): Promise<void> {
    const names = await this.#list();
    const now = this.#settings.now();
    const rereadMs = Math.max(staleMs, names.size * MS_PER_REREAD);
    let rereads = 0;
    for (const file of this.#catalog.files()) {
      const isListed = names.delete(file.name);
      if (file.isBusy && !file.isMissing) continue;
      const hasComeOrGone = isListed === file.isMissing;
      const isStale = isListed && !file.wasCheckedWithin(rereadMs, now) && rereads++ < MAX_REREADS;
      if (hasComeOrGone || file.error || isStale) names.add(file.name);
      else if (!isListed && !file.wasCheckedWithin(MISSING_MS, now)) this.#catalog.forget(file);
    }
    await this.#readAll([...names].sort());
  }

  /** Each file is served as soon as it is parsed, so a plugin that hangs holds up no other file. */
  async #readAll(names: readonly string[]): Promise<void> {
    const nextTurn = limiter(READS_AT_ONCE);
    const newNames: string[] = [];
    const syncs = new Map<string, Promise<void>>();
    await this.#inSlices(names, async (name) => {
      const turn = nextTurn();
      await turn.ready;
      const file = this.#catalog.open(name);
      if (!file.snapshot) newNames.push(name);
      syncs.set(name, file.sync(turn.release));
    });
    await this.#inSlices(names, (name) => syncs.get(name));
    await this.#inSlices(newNames, (name) => {
      const file = this.#catalog.known(name);
      const conflict = file && !file.error && this.#catalog.copies.problemOf(file);
      if (conflict) this.#catalog.announce(file, "broken", conflict.message);
    });
  }

  /** Calls `work` with each name in turn, and lets the event loop run between slices of a long list. */
  async #inSlices(names: readonly string[], work: (name: string) => unknown): Promise<void> {
    for (const name of names) {
      const result = work(name);
      if (result instanceof Promise) await result;
      if (names.length <= SHORT_LIST || performance.now() < this.#sliceEnd) continue;
      await new Promise((resolve) => realTimeout(resolve));
      this.#sliceEnd = performance.now() + SLICE_MS;
    }
  }
}
