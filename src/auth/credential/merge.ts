import type { JsonObject } from "../../core/json.js";
import { filterKeys, isAlike, type JsonDraft, nonEmpty, own, put, sameJson } from "../../core/json-values.js";
import { matchAccounts } from "./account.js";
import { type Change, documentOf } from "./document.js";
import { isHostKey, withHostKeys } from "./host-keys.js";
import { isTokenKey } from "./keys.js";
import { carriedOver, remembered, type Times } from "./schedule.js";
import type { Snapshot } from "./snapshot.js";
import { hasNewTokens, textsIn } from "./tokens.js";
import { followRotations, type Mutable, type Rotation, type Update } from "./update.js";

/** A three-way merge, leaf by leaf. Where both sides changed one leaf, `winner` keeps it. */
function merge<T>(base: unknown, other: T, winner: T): T {
  if (sameJson(winner, base)) return other;
  if (!isAlike(base, other) || !isAlike(base, winner)) return winner;
  const merged: Record<string, unknown> = {};
  for (const key in { ...winner, ...other }) {
    const value = merge(own(base, key), own(other as JsonObject, key), own(winner as JsonObject, key));
    if (value !== undefined) put(merged, key, value);
  }
  return (Array.isArray(base) ? Object.values(merged) : merged) as T;
}

/** Writes an update into `json`, from which the plugin read `storage`. Copies of replaced tokens follow them. */
export function writeUpdate(json: JsonObject, storage: JsonObject, update: Update): JsonDraft {
  const rotations = update.rotations.map((rotation) =>
    Object.hasOwn(json, rotation.topKey) ? rotation : { ...rotation, wasReadElsewhere: true },
  );
  const replacedElsewhere = new Set<string>();
  function noteReplaced({ wasReadElsewhere, topKey }: Rotation): void {
    if (wasReadElsewhere) replacedElsewhere.add(topKey);
  }
  const result: JsonDraft = { ...followRotations(json, rotations, noteReplaced) };
  for (const [key, next] of Object.entries(update.storage)) {
    if (replacedElsewhere.has(key)) continue;
    // The file may hold more under a key than the plugin read from it.
    const read = own(storage, key);
    const stored = own(result, key);
    put(result, key, isAlike(read, stored) ? merge(read, stored, next) : next);
  }
  return result;
}

/** A credential after an update. Where its metadata repeats a key of the storage, it repeats the new value. */
export function applyUpdate(before: Mutable, update: Update): { storage: JsonDraft; metadata: JsonDraft } {
  const storage = writeUpdate(before.storage, before.storage, update);
  const metadata = { ...followRotations(before.metadata, update.rotations), ...update.metadata };
  for (const key in metadata) {
    const stored = own(storage, key);
    if (stored === undefined || isHostKey(key)) continue;
    if (Object.hasOwn(update.storage, key) || !Object.hasOwn(update.metadata, key)) metadata[key] = stored;
  }
  return { storage, metadata };
}

/** Whether an update that was worked out from `base` is still for the credential that the file now holds. */
function stillApplies(base: JsonObject, latest: JsonObject, update: Update, isRefresh: boolean): boolean {
  const inBase = textsIn(base);
  const inLatest = textsIn(latest);
  const replaced = update.rotations.filter(({ last }) => inBase.has(last));
  const stillHeld = replaced.filter(({ last, next }) => inLatest.has(last) || inLatest.has(next));
  const isOfToken = ({ key }: Rotation) => isTokenKey(key);
  // A well-known token settles it. Without one, the other values that were replaced and the account must tell.
  if (replaced.some(isOfToken)) return stillHeld.some(isOfToken);
  if (isRefresh && replaced.length > 0 && stillHeld.length === replaced.length) return true;
  if (matchAccounts({ storage: base }, { storage: latest }) === "different") return false;
  return !isRefresh || stillHeld.length > 0 || !hasNewTokens(base, latest);
}

/**
 * The change that merges an update into a file's newest content. The plugin made it from `storage`, a record
 * of `snapshot`. What someone else has changed since keeps their value. If they replaced the tokens, the
 * update is for a grant that is gone, and changes nothing. `times` are given if it is a refresh.
 */
export function mergeChange(snapshot: Snapshot, storage: JsonObject, update: Update, times?: Times): Change {
  const { provider } = snapshot.claim;
  const base = snapshot.document.json;
  const ours = writeUpdate(base, storage, update);

  return (latest) => {
    // A file with no type may be any plugin's.
    if (!latest || (latest.fields.type ?? provider) !== provider) return latest;
    if (!stillApplies(base, latest.json, update, times !== undefined)) return latest;

    const [from, theirs] = followRotations([base, latest.json] as const, update.rotations);
    const json = withHostKeys(merge(from, ours, theirs), { type: provider });
    const { login, metadata, edits } = latest.reserved;
    const copies = followRotations({ login, metadata, edits }, update.rotations);
    const notInFile = filterKeys(update.metadata, (key, value) => !sameJson(value, own(json, key)));
    return documentOf(json, {
      ...latest.reserved,
      schedule: times ? remembered(times, json) : carriedOver(latest, json),
      login: copies.login?.map((record) => ({
        ...record,
        storage: nonEmpty(filterKeys(record.storage ?? {}, (key) => !Object.hasOwn(update.storage, key))),
      })),
      metadata: nonEmpty({ ...copies.metadata, ...notInFile }),
      edits: copies.edits,
    });
  };
}
