import { backoff } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { toIso } from "../../core/time.js";
import { DEFAULT_LEAD_MS, isFromTheFuture, NEVER } from "./schedule.js";
import type { Snapshot } from "./snapshot.js";

/** A run of failures to replace one set of tokens. */
export interface Failure {
  readonly error: PluginKitError;
  readonly count: number;
  readonly at: number;
  readonly retryAt: number;
  /** False if a refresh cannot help. Such a failure simply ends at `retryAt`. */
  readonly isRetried: boolean;
}

/** What has gone wrong with a credential in this process. The grant and the access token fail separately. */
export interface Health {
  readonly failure?: Failure | undefined;
  /** The upstream has answered 401 to the present access token. */
  readonly isRejected?: boolean | undefined;
  /** How many tokens in a row were rejected as soon as they were tried. */
  readonly quickRejections?: number | undefined;
}

const FIRST_BACKOFF_MS = 5000;
const MAX_BACKOFF_MS = 300_000;
const MAX_RETRY_AFTER_MS = 3_600_000;
/** A token that is rejected this soon never worked, so its successor is unlikely to. */
const QUICK_REJECTION_MS = 10_000;
const FREE_REJECTIONS = 3;

export const isRevoked = ({ failure }: Health): boolean => failure?.error.code === "revoked";

export const isExpired = ({ expiresAt = NEVER }: Snapshot, now: number): boolean => expiresAt <= now;

/** With no expiry, a token is trusted only until just after the time that its last refresh set. */
export function mayHaveExpired(
  { expiresAt, refreshedAt, nextRefreshAfter = 0 }: Snapshot,
  now: number,
): boolean {
  if (expiresAt !== undefined) return expiresAt <= now;
  return !refreshedAt || now > nextRefreshAfter + DEFAULT_LEAD_MS;
}

/** When the backoff ends. A clock that was set back ends it, rather than stretching it. */
export const retryTime = ({ at, retryAt }: Failure, now: number): number =>
  now < at && retryAt !== NEVER ? now : retryAt;

function failureOf(
  error: PluginKitError,
  count: number,
  isRetried: boolean,
  now: number,
  maxBackoffMs = MAX_BACKOFF_MS,
): Failure {
  const asked = Math.min(error.retryAfterMs ?? 0, MAX_RETRY_AFTER_MS);
  const wait = Math.max(backoff(count, FIRST_BACKOFF_MS, maxBackoffMs, Math.random()), asked);
  return { error, count, isRetried, at: now, retryAt: error.code === "revoked" ? NEVER : now + wait };
}

export function afterFailure(
  health: Health,
  error: PluginKitError,
  now: number,
  maxBackoffMs?: number,
): Health {
  const count = (health.failure?.count ?? 0) + 1;
  return { ...health, failure: failureOf(error, count, error.code !== "unsupported", now, maxBackoffMs) };
}

/** The failure that is in force now. */
export function failureAt({ failure }: Health, now: number): Failure | undefined {
  return failure && (failure.isRetried || now < retryTime(failure, now)) ? failure : undefined;
}

/** The health after the upstream has rejected the present token. It has a failure if no refresh should follow. */
export function afterRejection(health: Health, snapshot: Snapshot, now: number): Health {
  const { canRefresh, refreshedAt = -NEVER } = snapshot;
  const isKnownAlready = failureAt(health, now) || (health.isRejected && canRefresh);
  if (isKnownAlready) return { ...health, isRejected: true };

  const triedSince = Math.max(refreshedAt, health.failure?.retryAt ?? -NEVER);
  const isQuick = Math.abs(now - triedSince) < QUICK_REJECTION_MS;
  const quickRejections = isQuick ? (health.quickRejections ?? 0) + 1 : 0;
  if (canRefresh && quickRejections < FREE_REJECTIONS) return { isRejected: true, quickRejections };

  const cause = canRefresh ? "each new token" : "the credential, and it cannot be refreshed here";
  const count = canRefresh ? quickRejections - FREE_REJECTIONS + 1 : quickRejections + 1;
  const retryAfterMs = Math.ceil(backoff(count, FIRST_BACKOFF_MS, MAX_BACKOFF_MS, 0));
  const error = new PluginKitError("transient", `The upstream rejects ${cause}`, { retryAfterMs });
  return { isRejected: true, quickRejections, failure: failureOf(error, count, canRefresh, now) };
}

/** When the credential should next be refreshed, backoff included. */
export function dueAt(snapshot: Snapshot, health: Health, now: number): number {
  if (!snapshot.canRefresh || snapshot.disabled) return NEVER;
  const { nextRefreshAfter = NEVER, expiresAt = NEVER, refreshedAt } = snapshot;
  const failure = failureAt(health, now);
  if (!failure) {
    const isUntrusted = nextRefreshAfter !== NEVER && isFromTheFuture(refreshedAt, now);
    return isUntrusted ? now : nextRefreshAfter;
  }
  const retryAt = retryTime(failure, now);
  if (!failure.isRetried) return Math.max(retryAt, nextRefreshAfter);
  // A store that cannot be written puts a refresh off only while the token still works.
  const wasPutOff = failure.error.code === "store-failed" && failure.at < expiresAt;
  return wasPutOff ? Math.min(retryAt, expiresAt) : retryAt;
}

/** Why the access token cannot be served, if it cannot. A failed or dead grant does not stop a token that works. */
export function reasonToWithhold(
  snapshot: Snapshot,
  health: Health,
  now: number,
): PluginKitError | undefined {
  if (!isExpired(snapshot, now))
    return isRevoked(health) && health.isRejected ? health.failure?.error : undefined;
  if (snapshot.canRefresh) return health.failure?.error;
  const when = toIso(snapshot.expiresAt as number);
  return new PluginKitError("transient", `The token expired at ${when}, and this host cannot refresh it`);
}
