import { callable, checked, list, object, quote, report } from "../core/checks.js";
import { isPluginKitError, PluginKitError } from "../core/error.js";
import { limiter, type Turn } from "../core/limiter.js";
import { failureCode } from "../core/network.js";
import { numberOption } from "../core/options.js";
import type { AuthProvider } from "../plugin/auth-types.js";
import { defineAuthProvider, modelOwner, type ProviderPlugin, providerId } from "../plugin/define.js";
import type { ModelProvider } from "../plugin/models.js";
import type { Change } from "./document.js";
import type { Trouble } from "./schedule.js";
import type { CredentialRecord, Snapshot } from "./snapshot.js";
import type { AuthHostOptions, StoredCredential } from "./types.js";

export type Unlock = () => Promise<void>;

/** A refresh in progress, which every caller for the file shares. */
export interface Flight {
  readonly done: Promise<void>;
  /** Fulfils when it is done or overdue. */
  readonly answered: Promise<void>;
  isOverdue: boolean;
  /** Says that a caller is waiting for it. */
  hurry(): void;
  /** Says that the wait has been too long. It goes on all the same. */
  lapse(): void;
}

/** One name in the store, and this process's work on it. */
export interface CredentialFile {
  readonly name: string;
  readonly isBorrowed: boolean;
  snapshot: Snapshot | undefined;
  ids: readonly string[];
  /** The stored text that the snapshot is built on, and when the store last confirmed it. */
  text: string | undefined;
  checkedAt: number;
  /** The number of the latest read or change to have set the snapshot. An earlier read may not replace it. */
  version: number;
  reads: number;
  /** The changes that are in the snapshot and not yet in the store. */
  pending: Change[];
  unsaved?:
    | {
        error: PluginKitError;
        failures: number;
        timer?: ReturnType<typeof setTimeout> | undefined;
        unlock: Unlock | undefined;
      }
    | undefined;
  trouble?: Trouble | undefined;
  flight?: Flight | undefined;
  checking?: Promise<void> | undefined;
  lock?: { users: number; acquired: Promise<Unlock> } | undefined;
  writer?: () => Turn;
  adder?: () => Turn;
}

/** One credential id. */
export interface Slot {
  readonly id: string;
  readonly file: CredentialFile;
  readonly snapshot: Snapshot;
  readonly record: CredentialRecord;
  /** These two are made on first use. */
  stored: Promise<StoredCredential> | undefined;
  label: string | undefined;
}

/** One host's settings and state. */
export interface Runtime {
  readonly options: AuthHostOptions;
  readonly providers: ReadonlyMap<string, { auth: AuthProvider<object>; turn: () => Turn }>;
  readonly models: ReadonlyMap<string, ModelProvider<object>>;
  readonly now: () => number;
  readonly timeoutMs: number;
  /** How long a refresh or a poll may go on after its caller has left. */
  readonly patienceMs: number;
  readonly maxStaleMs: number;
  readonly files: Map<string, CredentialFile>;
  readonly slots: Map<string, Slot>;
  /** The work that `close` waits for. */
  readonly running: Set<Promise<unknown>>;
  version: number;
  isClosed: boolean;
  /** Told when a file's next refresh may have come closer. */
  onSchedule?: ((file: CredentialFile) => void) | undefined;
}

export function createRuntime(options: AuthHostOptions): Runtime {
  const concurrency = numberOption("concurrency", options?.concurrency, 4, 1);
  const timeoutMs = numberOption("timeoutMs", options?.timeoutMs, 30_000, 1);
  const providers = new Map<string, { auth: AuthProvider<object>; turn: () => Turn }>();
  const models = new Map<string, ModelProvider<object>>();
  checked("invalid-argument", "host options", (at) => {
    const atStore = { path: ["store"], issues: at.issues };
    const store = object(options?.store, atStore);
    if (store)
      for (const method of ["list", "read", "write", "remove", "withLock"])
        callable(store[method], atStore, method);
    if (options && "fetch" in options)
      report(at, "fetch", "misspelled-field", 'is not an option; did you mean "transport"?');
    for (const item of list(object, options?.plugins, at, "plugins") ?? []) {
      const plugin = ("identifier" in item || !("auth" in item || "models" in item)
        ? { auth: item }
        : item) as unknown as ProviderPlugin;
      if (plugin.auth) {
        const id = providerId(defineAuthProvider(plugin.auth).identifier);
        if (providers.has(id)) report(at, "plugins", "duplicate-id", `two have the identifier ${quote(id)}`);
        providers.set(id, { auth: plugin.auth, turn: limiter(concurrency) });
      }
      if (plugin.models && !models.has(modelOwner(plugin))) models.set(modelOwner(plugin), plugin.models);
    }
  });
  return {
    options,
    providers,
    models,
    now: options.now ?? (() => Date.now()),
    timeoutMs,
    patienceMs: Math.max(5 * timeoutMs, 3000),
    maxStaleMs: numberOption("maxStaleMs", options.maxStaleMs, 1000),
    files: new Map(),
    slots: new Map(),
    running: new Set(),
    version: 0,
    isClosed: false,
  };
}

export function assertOpen(runtime: Runtime): void {
  if (runtime.isClosed) throw new PluginKitError("closed", "The auth host is closed");
}

/** Makes `close` wait for `work`, and marks its failure as handled. */
export function track<T>(runtime: Runtime, work: Promise<T>): Promise<T> {
  const settled: Promise<unknown> = work.catch(() => {}).then(() => runtime.running.delete(settled));
  runtime.running.add(settled);
  return work;
}

/** A store's own message may quote the text that it was given, so only its code is passed on. */
export function storeError(action: string, name: string | undefined, cause: unknown): PluginKitError {
  if (isPluginKitError(cause) && cause.code === "invalid-credential") return cause;
  return new PluginKitError(
    "store-failed",
    `Could not ${action} ${name === undefined ? "the store" : quote(name)}: ${failureCode(cause)}`,
  );
}

/** Runs one operation of the store, and rejects with its {@link storeError}. */
export async function inStore<T>(
  action: string,
  name: string | undefined,
  work: () => Promise<T>,
): Promise<T> {
  try {
    return await work();
  } catch (cause) {
    throw storeError(action, name, cause);
  }
}

/** Whatever the host's own code throws is already its error. This is for a fault in it. */
export const asError = (thrown: unknown): PluginKitError =>
  isPluginKitError(thrown)
    ? thrown
    : new PluginKitError("transient", `Unexpected failure: ${failureCode(thrown)}`);
