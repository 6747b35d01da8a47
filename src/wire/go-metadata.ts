import type { JsonObject } from "../core/json.js";
import type { JsonDraft } from "../core/json-values.js";
import { readTime, spelledLike } from "../core/time.js";
import { isHostKey } from "../credential/host-keys.js";
import { DEFAULT_INTERVAL_MS, NEVER, type Times } from "../credential/schedule.js";
import { REFRESH_TOKEN_STAND_IN, standInFor } from "../credential/stand-ins.js";
import { refreshTokenOf, stringsIn, tokensIn } from "../credential/tokens.js";
import type { Update } from "../credential/update.js";
import { credentialSent } from "./attributes.js";

// Go's host decides when to refresh from a few keys of `Metadata`, which it also saves in the file.

/** A record that is being prepared for Go's host. These functions add to its metadata. */
export interface Draft {
  readonly storage: JsonObject;
  readonly metadata: JsonDraft;
}

const SHORTEST_INTERVAL_SECONDS = 1;

/** Says when to refresh in the only way that Go's host obeys. `issuedAt` is absent if it must never refresh. */
export function publishSchedule(
  { storage, metadata }: Draft,
  times: Times,
  issuedAt: number | undefined,
): void {
  const { expiresAt = NEVER, nextRefreshAfter = NEVER } = times;
  if (expiresAt !== NEVER) metadata.expired = spelledLike(storage.expired, expiresAt);
  if (issuedAt === undefined) return;
  // Go also refreshes whenever the expiry is one interval away, so more than half a lifetime would loop.
  const intervalMs = Math.min(nextRefreshAfter - issuedAt, (expiresAt - issuedAt) / 2);
  if (intervalMs === NEVER) return;
  metadata.refresh_interval_seconds = Math.max(SHORTEST_INTERVAL_SECONDS, Math.floor(intervalMs / 1000));
  metadata.last_refresh = spelledLike(storage.last_refresh, issuedAt);
}

/** Replaces the schedule of the token that a refresh has replaced. `before` is the metadata that Go sent. */
export function renewSchedule(draft: Draft, before: JsonObject, update: Update, now: number): void {
  const { metadata } = draft;
  // An overdue file was given the shortest interval, which must not outlive its first refresh.
  if (metadata.refresh_interval_seconds === SHORTEST_INTERVAL_SECONDS)
    metadata.refresh_interval_seconds = DEFAULT_INTERVAL_MS / 1000;
  if (metadata.last_refresh !== undefined && update.storage.last_refresh === undefined)
    metadata.last_refresh = spelledLike(metadata.last_refresh, now);
  publishSchedule(draft, update, now);

  // The old token's expiry would make the new token due again at once.
  if (update.expiresAt !== undefined || metadata.expired !== before.expired) return;
  const nextRefreshAt = now + 1000 * (Number(metadata.refresh_interval_seconds) || 0);
  const isStillAhead = (readTime(metadata.expired) ?? 0) > nextRefreshAt;
  if (!isStillAhead) metadata.expired = undefined;
}

/** The text of the storage that a request carries as its token, if that is known. */
function tokenSent(storage: JsonObject, attributes: Readonly<Record<string, string>>): string | undefined {
  const sent = credentialSent(attributes);
  const isSent = (text: string) => sent === text || sent?.endsWith(` ${text}`) || sent?.endsWith(`=${text}`);
  const values = Object.values(attributes);
  return (
    stringsIn(storage, (key) => !isHostKey(key)).find(isSent) ??
    tokensIn(storage).find((token) => values.some((value) => value.endsWith(token)))
  );
}

/** Makes sure that the metadata has text under one of `keys`: the file's own, or else `fallback`. */
function publishUnder(
  keys: readonly string[],
  { storage, metadata }: Draft,
  fallback: () => string | undefined,
) {
  let freeKey: string | undefined;
  for (const key of keys) {
    const value = metadata[key] ?? storage[key] ?? "";
    if (typeof value !== "string") continue;
    if (value.trim() === "") freeKey ??= key;
    else {
      metadata[key] = value;
      return;
    }
  }
  const text = freeKey && fallback();
  if (freeKey && text) metadata[freeKey] = text;
}

/**
 * Lets Go's host repair an upstream's 401. It refreshes then only if the metadata has a refresh token, and
 * requests share one refresh only if they see the metadata's access token change.
 */
export function publishTokens(draft: Draft, attributes: Readonly<Record<string, string>>): void {
  publishUnder(["refreshToken", "refresh_token"], draft, () => REFRESH_TOKEN_STAND_IN);
  publishUnder(["access_token", "accessToken"], draft, () => {
    const token = tokenSent(draft.storage, attributes);
    // With no refresh token, all of a storage's text names its grant, so Go must save no more text in the file.
    return token && !refreshTokenOf(draft.storage) ? standInFor(token) : token;
  });
}
