import { callable, checked, inside, object, optional } from "../../core/checks.js";
import { checkKeys, numberOption } from "../../core/options.js";
import type { Caller } from "../invoke/guard.js";
import type { AuthHostOptions } from "./types.js";

/** A host's options, checked and with their defaults. */
export interface Settings extends AuthHostOptions {
  readonly now: () => number;
  readonly timeoutMs: number;
  readonly concurrency: number;
  readonly maxStaleMs: number;
  /** How long a refresh or a poll may take in all. It goes on after its caller has left. */
  readonly longTimeoutMs: number;
  /** How long a request waits for something that it can do without, such as a slow store. */
  readonly shortWaitMs: number;
  /** The longest wait after a failed refresh, unless the upstream asks for more. */
  readonly maxBackoffMs?: number;
  /** Calls a plugin with another host's network and log, in place of `transport` and `log`. */
  readonly callerFor?: (ownProxy: string | undefined, signal: () => AbortSignal) => Caller;
}

const FUNCTIONS = ["transport", "borrowed", "now", "onEvent", "waitUntil"] as const;
const OPTIONS = ["plugins", "store", "log", "config", "timeoutMs", "concurrency", "maxStaleMs", ...FUNCTIONS];

/** @throws `invalid-argument` */
export function readSettings(options: AuthHostOptions): Settings {
  checked("invalid-argument", "host options", (at) => {
    const store = object(options?.store, at, "store");
    for (const method of store ? ["list", "read", "write", "remove", "withLock"] : [])
      callable(store?.[method], inside(at, "store"), method);
    for (const name of FUNCTIONS) optional(callable, options?.[name], at, name);
    checkKeys(options ?? {}, OPTIONS, at);
  });
  const timeoutMs = numberOption("timeoutMs", options.timeoutMs, 30_000, 1);
  return {
    ...options,
    now: options.now ?? (() => Date.now()),
    timeoutMs,
    concurrency: numberOption("concurrency", options.concurrency, 4, 1),
    maxStaleMs: numberOption("maxStaleMs", options.maxStaleMs, 1000),
    longTimeoutMs: Math.max(5 * timeoutMs, 3000),
    shortWaitMs: Math.min(900, timeoutMs),
  };
}
