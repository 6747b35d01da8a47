import { backoff } from "../core/deadline.js";
import type { PluginKitError } from "../core/error.js";
import { readTime, toIso } from "../core/time.js";
import type { AuthData } from "../plugin/auth-types.js";
import type { Document, Memory } from "./document.js";
import { stampOf } from "./identity.js";

/** In milliseconds since the epoch. */
export interface Times {
  readonly expiresAt: number | undefined;
  readonly nextRefreshAfter: number | undefined;
  /** When a refresh set them. */
  readonly refreshedAt?: number | undefined;
}

/** A run of failed refreshes, of one secret. */
export interface Trouble {
  readonly error: PluginKitError;
  readonly failures: number;
  readonly since: number;
  readonly retryAt: number;
}

export const NEVER = Number.POSITIVE_INFINITY;
const LEAD_MS = 300_000;
const DEFAULT_INTERVAL_MS = 3_600_000;
const MIN_GAP_MS = 1000;
/** The gap after a refresh that left the credential due. */
const STILL_DUE_GAP_MS = 30_000;
const MAX_SKEW_MS = 3_600_000;
const MAX_RETRY_AFTER_MS = 3_600_000;

/** The earliest times among a file's records. */
export function timesIn(records: readonly AuthData[]): Times {
  const earliest = (key: "expiresAt" | "nextRefreshAfter") => {
    const ms = records.reduce((least, record) => Math.min(least, record[key]?.getTime() ?? NEVER), NEVER);
    return ms === NEVER ? undefined : ms;
  };
  return { expiresAt: earliest("expiresAt"), nextRefreshAfter: earliest("nextRefreshAfter") };
}

/** Fills in the refresh time, or corrects one that comes after the expiry. */
export function planned({ expiresAt, nextRefreshAfter }: Times, issuedAt = -NEVER): Times {
  if (expiresAt === undefined || (nextRefreshAfter ?? NEVER) <= expiresAt)
    return { expiresAt, nextRefreshAfter };
  return {
    expiresAt,
    nextRefreshAfter: expiresAt - Math.max(0, Math.min(LEAD_MS, (expiresAt - issuedAt) / 2)),
  };
}

/** Every successful refresh has a next one, and never in a tight loop. */
export function afterRefresh(times: Times, now: number): Times {
  const next = planned(times, now).nextRefreshAfter ?? now + DEFAULT_INTERVAL_MS;
  return {
    refreshedAt: now,
    expiresAt: times.expiresAt,
    nextRefreshAfter: next > now ? Math.max(next, now + MIN_GAP_MS) : now + STILL_DUE_GAP_MS,
  };
}

export function afterFailure(
  last: Trouble | undefined,
  error: PluginKitError,
  now: number,
  random: number,
): Trouble {
  const failures = (last?.failures ?? 0) + 1;
  const wait = Math.max(
    backoff(failures, 5000, 300_000, random),
    Math.min(error.retryAfterMs ?? 0, MAX_RETRY_AFTER_MS),
  );
  return { error, failures, since: now, retryAt: error.code === "revoked" ? NEVER : now + wait };
}

/** Times that were set by a clock far ahead of this one are wrong by as much, so the credential is due now. */
export const refreshTime = (
  { dueAt, refreshedAt = -NEVER }: Times & { dueAt: number },
  now: number,
): number => (dueAt !== NEVER && now < refreshedAt - MAX_SKEW_MS ? now : dueAt);

/** When to try again. A clock that was set back does not stretch the wait. */
export const retryTime = ({ since, retryAt }: Trouble, now: number): number =>
  now < since && retryAt !== NEVER ? now : retryAt;

/** Times in the form that the file keeps, tied to its present content. */
export function remembered(
  { expiresAt, nextRefreshAfter, refreshedAt }: Times,
  json: Document["json"],
): Memory["schedule"] {
  if (nextRefreshAfter === undefined) return undefined;
  return {
    stamp: stampOf(json),
    refreshed_at: refreshedAt === undefined ? undefined : toIso(refreshedAt),
    next_refresh_after: toIso(nextRefreshAfter),
    expires_at: expiresAt === undefined ? undefined : toIso(expiresAt),
  };
}

/** The remembered times, unless someone has changed the file since and the plugin can read times from it. */
export function timesOf({ json, memory: { schedule } }: Document, parsed: readonly AuthData[]): Times {
  const kept = readTime(schedule?.next_refresh_after);
  if (schedule && schedule.stamp === stampOf(json))
    return {
      ...planned({ expiresAt: readTime(schedule.expires_at), nextRefreshAfter: kept }),
      refreshedAt: readTime(schedule.refreshed_at),
    };
  const read = planned(timesIn(parsed));
  return read.nextRefreshAfter === undefined ? { expiresAt: undefined, nextRefreshAfter: kept } : read;
}
