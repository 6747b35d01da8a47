import { idleTimer, timeLeft } from "../../core/deadline.js";
import { NEVER } from "../credential/schedule.js";

/** How often the timer wakes to look for new files. That also catches a clock that jumps, or a machine that slept. */
export const SCAN_MS = 8000;
/** Refreshes that fall close together share one tick. */
const MIN_SLEEP_MS = 25;

/** What the timer does. */
export interface Tasks {
  /** Starts what is due, and returns when something next is. */
  tick(): number;
  scan(): void;
}

/** The one timer of auto-refresh. */
export class Scheduler {
  readonly #now: () => number;
  #tasks: Tasks | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #wakesAt = NEVER;
  /** By the system's clock. */
  #scannedAt = 0;

  constructor(now: () => number) {
    this.#now = now;
  }

  get isRunning(): boolean {
    return this.#tasks !== undefined;
  }

  /** Ticks now and whenever something is due, and scans every {@link SCAN_MS}. */
  start(tasks: Tasks): void {
    this.#tasks = tasks;
    this.#scannedAt = Date.now();
    this.#wake(false);
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#tasks = undefined;
  }

  /** Makes sure that there is a tick by `time`. */
  wakeBy(time: number): void {
    if (this.isRunning && Math.max(time, this.#now() + MIN_SLEEP_MS) < this.#wakesAt) this.#sleepUntil(time);
  }

  #wake(isScanDue: boolean): void {
    if (isScanDue) {
      this.#scannedAt = Date.now();
      this.#tasks?.scan();
    }
    const next = this.#tasks?.tick() ?? NEVER;
    if (this.isRunning) this.#sleepUntil(next);
  }

  #sleepUntil(time: number): void {
    const now = this.#now();
    const untilScan = timeLeft(this.#scannedAt, SCAN_MS, Date.now());
    const ms = Math.min(Math.max(time - now, MIN_SLEEP_MS), untilScan);
    clearTimeout(this.#timer);
    this.#wakesAt = now + ms;
    this.#timer = idleTimer(() => this.#wake(ms === untilScan), ms);
  }
}
