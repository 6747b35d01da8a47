import { quote } from "../../core/checks.js";
import { untilAborted } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { defined } from "../../core/json-values.js";
import { toDate } from "../../core/time.js";
import { failureAt, isExpired, isRevoked, reasonToWithhold } from "../credential/health.js";
import { NEVER } from "../credential/schedule.js";
import { hasUnseenToken } from "../credential/snapshot.js";
import type { Engine } from "./engine.js";
import type { Entry } from "./entry.js";
import type { CredentialStatus, CredentialSummary } from "./types.js";

export type Serving = ReturnType<typeof createServing>;

/** How a request gets its credential. It has no state of its own. */
export function createServing({ settings, lifetime, catalog, loader, refresher }: Engine) {
  const { now, maxStaleMs } = settings;

  function enabled(id: string): Entry {
    const entry = catalog.entry(id);
    if (entry.snapshot.disabled)
      throw new PluginKitError("disabled", `The credential ${quote(id)} is disabled`);
    return entry;
  }

  /** The entry, after a look in the store if the id is new. */
  async function find(id: string, signal?: AbortSignal): Promise<Entry> {
    lifetime.assertOpen();
    signal?.throwIfAborted();
    if (!catalog.find(id)) await untilAborted(loader.lookFor(id), signal);
    return catalog.entry(id);
  }

  /** Refreshes what is due, and gives the entry unless its token is known not to work. */
  async function serve(id: string, signal?: AbortSignal): Promise<Entry> {
    const failure = await refresher.refreshIfDue(enabled(id), signal);
    signal?.throwIfAborted();
    const entry = enabled(id);
    if (failure && isExpired(entry.snapshot, now())) throw failure;
    const reason = reasonToWithhold(entry.snapshot, refresher.healthOf(entry.file), now());
    if (reason) throw reason;
    return entry;
  }

  return {
    find,

    /** The entry, if it can be served at once. */
    ready(id: string): Entry | undefined {
      const entry = catalog.find(id);
      if (!entry || lifetime.isClosed) return undefined;
      const time = now();
      const isReady = entry.file.wasCheckedWithin(maxStaleMs, time) && refresher.isReady(entry, time);
      return isReady ? entry : undefined;
    },

    /** The entry, refreshed first if that is needed. */
    async get(id: string, signal?: AbortSignal): Promise<Entry> {
      const { file } = await find(id, signal);
      if (!file.wasCheckedWithin(maxStaleMs, now())) await untilAborted(file.check(), signal);
      lifetime.assertOpen();
      return serve(id, signal);
    },

    async refresh(id: string, rejected?: { storage: object }, signal?: AbortSignal): Promise<Entry> {
      // What the caller wants replaced is what is stored now, and the store may already hold its successor.
      await untilAborted((await find(id, signal)).file.check(), signal);
      const entry = enabled(id);
      if (rejected && hasUnseenToken(entry.snapshot, rejected.storage)) return serve(id, signal);
      if (rejected) refresher.noteRejection(entry);
      if (!entry.snapshot.canRefresh) return serve(id, signal);

      await refresher.refreshNow(entry, signal);
      const refreshed = enabled(id);
      const health = refresher.healthOf(refreshed.file);
      if (isRevoked(health)) throw health.failure?.error;
      return refreshed;
    },
  };
}

function statusOf(
  { refresher, grants }: Engine,
  { file, snapshot }: Entry,
  now: number,
): { status: CredentialStatus; error?: string | undefined } {
  const health = refresher.healthOf(file);
  if (snapshot.disabled) return { status: "disabled", error: file.error?.message };
  if (isRevoked(health)) return { status: "revoked", error: health.failure?.error.message };
  if (file.unsavedReason) return { status: "unsaved", error: file.unsavedReason };
  const error =
    file.error ??
    grants.refusalOf(file) ??
    failureAt(health, now)?.error ??
    reasonToWithhold(snapshot, health, now);
  const message = error?.message ?? snapshot.settings.fault;
  return message ? { status: "failing", error: message } : { status: "active" };
}

export function summaryOf(engine: Engine, entry: Entry, now: number): CredentialSummary {
  const { id, provider, label, file, snapshot } = entry;
  const { status, error } = statusOf(engine, entry, now);
  const dueAt = engine.refresher.dueAt(file, now);
  return defined({
    id,
    provider,
    fileName: file.name,
    label,
    status,
    borrowed: file.isBorrowed,
    prefix: snapshot.prefix,
    nextRefreshAfter: dueAt === NEVER ? undefined : toDate(dueAt),
    expiresAt: toDate(snapshot.expiresAt),
    error,
  });
}
