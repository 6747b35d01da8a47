import type { JsonObject } from "../../core/json.js";
import { readTime, toIso } from "../../core/time.js";
import type { AuthData } from "../plugin/auth-types.js";
import { type Document, type Reserved, stampOf } from "./document.js";

/** In milliseconds since the epoch. */
export interface Times {
  readonly expiresAt: number | undefined;
  readonly nextRefreshAfter: number | undefined;
  /** When a login or a refresh set them. */
  readonly refreshedAt?: number | undefined;
}

export const NEVER = Number.POSITIVE_INFINITY;
export const DEFAULT_LEAD_MS = 300_000;
/** The gap after a refresh that gave no times. */
export const DEFAULT_INTERVAL_MS = 3_600_000;
const MIN_GAP_MS = 1000;
/** The gap after a refresh that left the credential due. */
const STILL_DUE_GAP_MS = 30_000;
const MAX_SKEW_MS = 3_600_000;

/** When to refresh a token: `leadMs` before it expires, but not before half of its life is over. */
export function refreshTimeFor(expiresAt: number, issuedAt = -NEVER, leadMs = DEFAULT_LEAD_MS): number {
  return expiresAt - Math.max(0, Math.min(leadMs, (expiresAt - issuedAt) / 2));
}

/** Whether a time was set by a clock so far ahead of this one that the expiry beside it cannot be trusted. */
export const isFromTheFuture = (issuedAt: number | undefined, now: number): boolean =>
  issuedAt !== undefined && issuedAt > now + MAX_SKEW_MS;

/** The earliest times among a file's records. */
export function timesIn(records: readonly AuthData[]): Times {
  const earliest = (key: "expiresAt" | "nextRefreshAfter") => {
    const ms = records.reduce((least, record) => Math.min(least, record[key]?.getTime() ?? NEVER), NEVER);
    return ms === NEVER ? undefined : ms;
  };
  return { expiresAt: earliest("expiresAt"), nextRefreshAfter: earliest("nextRefreshAfter") };
}

/** Fills in the refresh time, or corrects one that comes after the expiry. */
export function planned({ expiresAt, nextRefreshAfter }: Times, refreshedAt?: number): Times {
  const needsTime = expiresAt !== undefined && (nextRefreshAfter ?? NEVER) > expiresAt;
  return {
    expiresAt,
    nextRefreshAfter: needsTime ? refreshTimeFor(expiresAt, refreshedAt) : nextRefreshAfter,
    refreshedAt,
  };
}

/**
 * The times that a refresh gave. A plugin that gave none may have put them in the storage, so then those that
 * `parse` now reads count, if they are new.
 */
export function givenTimes(given: Times, parsedBefore: Times, parsedNow: Times, now: number): Times {
  if (given.expiresAt !== undefined || given.nextRefreshAfter !== undefined) return given;
  const ifNew = (key: keyof Times) =>
    parsedNow[key] !== parsedBefore[key] && (parsedNow[key] ?? 0) > now ? parsedNow[key] : undefined;
  return { expiresAt: ifNew("expiresAt"), nextRefreshAfter: ifNew("nextRefreshAfter") };
}

/** The times after a successful refresh. There is always a next one, and never in a tight loop. */
export function afterRefresh(times: Times, now: number): Times {
  const next = planned(times, now).nextRefreshAfter ?? now + DEFAULT_INTERVAL_MS;
  return {
    expiresAt: times.expiresAt,
    nextRefreshAfter: next > now ? Math.max(next, now + MIN_GAP_MS) : now + STILL_DUE_GAP_MS,
    refreshedAt: now,
  };
}

/** Times in the form that the file keeps, tied to its present content. */
export function remembered(times: Times, json: JsonObject): Reserved["schedule"] {
  const { expiresAt, nextRefreshAfter, refreshedAt } = times;
  if (nextRefreshAfter === undefined) return undefined;
  return {
    stamp: stampOf(json),
    refreshed_at: refreshedAt === undefined ? undefined : toIso(refreshedAt),
    next_refresh_after: toIso(nextRefreshAfter),
    expires_at: expiresAt === undefined ? undefined : toIso(expiresAt),
  };
}

/** A file's remembered times after an edit that gives it the content `json`, and changes no token. */
export function carriedOver(last: Document, json: JsonObject): Reserved["schedule"] {
  const { schedule } = last.reserved;
  return schedule?.stamp === stampOf(last.json) ? { ...schedule, stamp: stampOf(json) } : schedule;
}

/** The remembered times, unless someone has changed the file since and the plugin can read times from it. */
export function timesOf({ json, reserved: { schedule } }: Document, parsed: readonly AuthData[]): Times {
  const refreshedAt = readTime(schedule?.refreshed_at);
  const nextRefreshAfter = readTime(schedule?.next_refresh_after);
  if (schedule && schedule.stamp === stampOf(json))
    return planned({ expiresAt: readTime(schedule.expires_at), nextRefreshAfter }, refreshedAt);
  const read = planned(timesIn(parsed));
  return read.nextRefreshAfter === undefined
    ? { expiresAt: undefined, nextRefreshAfter, refreshedAt }
    : { ...read, refreshedAt };
}
