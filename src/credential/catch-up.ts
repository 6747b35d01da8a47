import { filterKeys } from "../core/json-values.js";
import type { Change } from "./document.js";
import { tokensIn } from "./grant.js";
import { isTimeKind, kindOf } from "./keys.js";
import { updateChange } from "./merge.js";
import { remembered } from "./schedule.js";
import type { Claim, Snapshot } from "./snapshot.js";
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
  const { spent, renewed } = live.document.memory;
  const isOfTokens = (key: string, value: unknown) =>
    renewed?.includes(key) || isTimeKind(kindOf(key)) || tokensIn({ [key]: value }).length > 0;
  const update = readUpdate(stale.records[0], { storage: filterKeys(storage, isOfTokens) });
  const merge = updateChange(stale, stale.records[0].storage, update);
  const change: Change = (latest) => {
    const merged = merge(latest);
    if (!merged || merged === latest) return latest;
    const schedule = remembered(live, merged.json);
    return { ...merged, memory: { ...merged.memory, spent, renewed, schedule } };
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
