import { filterKeys } from "../core/json-values.js";
import type { Change } from "./document.js";
import { updateChange } from "./merge.js";
import { remembered } from "./schedule.js";
import type { Claim, Snapshot } from "./snapshot.js";
import { isTokenOrTime } from "./tokens.js";
import { readUpdate, type Update } from "./update.js";

/** Records that stand in for what `parse` will make of a file after an update. */
export function claimWith({ provider, hasRefresh, parsed }: Claim, update: Update): Claim {
  return {
    provider,
    hasRefresh,
    parsed: parsed.map((record) => ({ ...record, storage: { ...record.storage, ...update.storage } })),
  };
}

/** Gives `stale` the tokens, times and history of `live`, which has refreshed the grant that both held. */
export function catchUp(stale: Snapshot, live: Snapshot): { change: Change; claim: Claim } {
  const { storage } = live.records[0];
  const { spent, renewed, added } = live.document.memory;
  const [record] = stale.records;
  // Where a refresh only filled in a key, a value that the stale file already has is the operator's.
  const isFromRefresh = (key: string) =>
    renewed?.includes(key) || (added?.includes(key) && !Object.hasOwn(record.storage, key));
  const isTaken = (key: string, value: unknown) => isFromRefresh(key) || isTokenOrTime(key, value);
  const update = readUpdate(record, { storage: filterKeys(storage, isTaken) });
  const merge = updateChange(stale, record.storage, update);
  const change: Change = (latest) => {
    const merged = merge(latest);
    if (!merged || merged === latest) return latest;
    const schedule = remembered(live, merged.json);
    return { ...merged, memory: { ...merged.memory, spent, renewed, added, schedule } };
  };
  return { change, claim: claimWith(stale.claim, update) };
}

/** Whether a file has gone back to a grant that it had spent, as it does when an editor saves an old copy. */
export function isRolledBack(last: Snapshot, next: Snapshot): boolean {
  if (!last.grant || !next.grant || last.grant === next.grant || last.claim.provider !== next.claim.provider)
    return false;
  const wasForced = next.document.memory.enrolled?.includes(last.grant);
  return !wasForced && (last.document.memory.spent?.includes(next.grant) ?? false);
}
