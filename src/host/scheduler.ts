import { idleTimer } from "../core/deadline.js";
import { dueAt } from "./catalog.js";
import { flightFor } from "./refreshing.js";
import type { CredentialFile, Flight, Runtime } from "./runtime.js";
import { NEVER } from "./schedule.js";

/** A timer stops while the machine sleeps, and knows nothing of a clock that jumps. */
const MAX_SLEEP_MS = 30_000;
/** Each tick scans every credential, so refreshes that fall close together share one. */
const MIN_SLEEP_MS = 25;

/** Starts every refresh that is due, soonest first, and finds the next time among the rest. It touches no store. */
export function startDue(runtime: Runtime): { flights: Flight[]; next: number } {
  const now = runtime.now();
  const due: CredentialFile[] = [];
  let next = NEVER;
  for (const file of runtime.files.values()) {
    const time = dueAt(file, now);
    if (time <= now) due.push(file);
    else if (time < next) next = time;
  }
  const flights = due
    .sort((a, b) => dueAt(a, now) - dueAt(b, now))
    .flatMap((file) => {
      const slot = runtime.slots.get(file.ids[0] as string);
      return slot ? flightFor(runtime, slot, "due") : [];
    });
  return { flights, next };
}

export function nextRefreshAt(runtime: Runtime): Date | undefined {
  const now = runtime.now();
  let next = NEVER;
  for (const file of runtime.files.values()) next = Math.min(next, dueAt(file, now));
  return next === NEVER ? undefined : new Date(next);
}

/** One timer, however many callers start it. It runs until the last of them stops it. */
export function createScheduler(runtime: Runtime, onTick: () => void): { start(): () => void; halt(): void } {
  const users = new Set<object>();
  let timer: ReturnType<typeof setTimeout> | undefined;
  let wakesAt = NEVER;

  function sleepUntil(time: number): void {
    const now = runtime.now();
    const ms = Math.min(Math.max(time - now, MIN_SLEEP_MS), MAX_SLEEP_MS);
    clearTimeout(timer);
    wakesAt = now + ms;
    timer = idleTimer(tick, ms);
  }

  function tick(): void {
    onTick();
    sleepUntil(startDue(runtime).next);
  }

  function halt(): void {
    clearTimeout(timer);
    users.clear();
    runtime.onSchedule = undefined;
  }

  return {
    halt,
    start() {
      const user = {};
      if (users.add(user).size === 1) {
        runtime.onSchedule = (file) => {
          const time = Math.max(dueAt(file, runtime.now()), runtime.now() + MIN_SLEEP_MS);
          if (!file.flight && time < wakesAt) sleepUntil(time);
        };
        tick();
      }
      return () => {
        if (users.delete(user) && users.size === 0) halt();
      };
    },
  };
}
