import { idleTimer, timeLeft } from "../core/deadline.js";
import { Heap } from "../core/heap.js";
import { NEVER } from "../credential/schedule.js";

/** How often the timer wakes to look for new files. That also catches a clock that jumps, or a machine that slept. */
export const SCAN_MS = 8000;
/** Refreshes that fall close together share one tick. */
const MIN_SLEEP_MS = 25;

interface Slot<T> {
  readonly item: T;
  readonly time: number;
  /** Items that are due together go in the order in which they came. */
  readonly number: number;
}

/** Knows when each item is due, and runs one timer. A tick costs what is due, and not the total. */
export class Scheduler<T> {
  readonly #now: () => number;
  readonly #dueAt: (item: T, now: number) => number;
  /** Each item's present slot. The heap may also hold older ones, which are skipped. */
  readonly #slots = new Map<T, Slot<T>>();
  readonly #heap = new Heap<Slot<T>>((a, b) => (a.time === b.time ? a.number < b.number : a.time < b.time));
  #slotsMade = 0;
  #latestNow = -NEVER;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #wakesAt = NEVER;
  #listeners: { onTick(): void; onScan(): void } | undefined;
  /** By the system's clock. */
  #scannedAt = 0;

  constructor(now: () => number, dueAt: (item: T, now: number) => number) {
    this.#now = now;
    this.#dueAt = dueAt;
  }

  get isRunning(): boolean {
    return this.#listeners !== undefined;
  }

  /** Call it whenever an item's time may have changed. */
  update(item: T): void {
    const now = this.#now();
    this.#latestNow = Math.max(this.#latestNow, now);
    const time = this.#dueAt(item, now);
    if (time === this.#slots.get(item)?.time) return;
    if (time === NEVER) return void this.#slots.delete(item);
    const slot = { item, time, number: this.#slotsMade++ };
    this.#slots.set(item, slot);
    this.#heap.push(slot);
    if (this.#heap.size > 2 * this.#slots.size + 100) this.#rebuild(now);
    else if (this.isRunning && Math.max(time, now + MIN_SLEEP_MS) < this.#wakesAt) this.#sleepUntil(time);
  }

  /** When the next item is due. */
  nextTime(): number {
    const now = this.#now();
    // Times that were worked out before the clock was set back may be wrong.
    if (now < this.#latestNow - 1000) this.#rebuild(now);
    return this.#first()?.time ?? NEVER;
  }

  /** Removes the items that are due, soonest first. Each stays out until its next `update`. */
  takeDue(): T[] {
    const due: T[] = [];
    this.nextTime();
    const now = this.#now();
    for (let slot = this.#first(); slot && slot.time <= now; slot = this.#first()) {
      this.#slots.delete(slot.item);
      due.push(slot.item);
    }
    return due;
  }

  /** Calls `onTick` now and whenever something is due, and `onScan` every {@link SCAN_MS}. */
  start(onTick: () => void, onScan: () => void): void {
    this.#listeners = { onTick, onScan };
    this.#scannedAt = Date.now();
    this.#tick(false);
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#listeners = undefined;
  }

  #first(): Slot<T> | undefined {
    let slot = this.#heap.first;
    while (slot && this.#slots.get(slot.item) !== slot) {
      this.#heap.removeFirst();
      slot = this.#heap.first;
    }
    return slot;
  }

  #rebuild(now: number): void {
    const items = [...this.#slots.keys()];
    this.#slots.clear();
    this.#heap.clear();
    this.#latestNow = now;
    for (const item of items) this.update(item);
  }

  #tick(isScanDue: boolean): void {
    if (isScanDue) {
      this.#scannedAt = Date.now();
      this.#listeners?.onScan();
    }
    this.#listeners?.onTick();
    if (this.isRunning) this.#sleepUntil(this.nextTime());
  }

  #sleepUntil(time: number): void {
    const now = this.#now();
    const untilScan = timeLeft(this.#scannedAt, SCAN_MS, Date.now());
    const ms = Math.min(Math.max(time - now, MIN_SLEEP_MS), untilScan);
    clearTimeout(this.#timer);
    this.#wakesAt = now + ms;
    this.#timer = idleTimer(() => this.#tick(ms === untilScan), ms);
  }
}
