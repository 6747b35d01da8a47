import type { JsonObject } from "../core/json.js";
import { claimWith } from "./catch-up.js";
import type { Document } from "./document.js";
import { updateChange } from "./merge.js";
import { afterRefresh, DEFAULT_LEAD_MS, givenTimes, type Times, timesIn } from "./schedule.js";
import type { Claim, Snapshot } from "./snapshot.js";
import type { Update } from "./update.js";

/** How to find out what a file means after a refresh. */
export interface Means {
  /** Asks the plugin. It must give up soon, because a new token is waiting to be saved. */
  parse(document: Document): Promise<Claim | undefined>;
  now(): number;
}

/** Records that stand in when the plugin cannot parse its own result. The lifetime is unknown, so they are due soon. */
function standIn(claim: Claim, update: Update, now: number): Claim {
  const nextRefreshAfter = new Date(now + DEFAULT_LEAD_MS);
  const parsed = claim.parsed.map((record) => ({ ...record, nextRefreshAfter }));
  return claimWith({ ...claim, parsed }, update);
}

/**
 * What the plugin makes of a file once a refresh of `storage` is written into it, and the new token's times.
 * The old token may be spent by now, so this does not fail when `parse` does.
 */
export async function readRefreshed(
  snapshot: Snapshot,
  storage: JsonObject,
  update: Update,
  means: Means,
): Promise<{ claim: Claim; times: Times }> {
  const { document } = snapshot;
  const changed = updateChange(snapshot, storage, update)(document) ?? document;
  const parsed = await means.parse(changed).catch(() => undefined);
  const now = means.now();
  const claim = parsed ?? standIn(snapshot.claim, update, now);
  const given = givenTimes(update, timesIn(snapshot.claim.parsed), timesIn(claim.parsed), now);
  return { claim, times: afterRefresh(given, now) };
}
