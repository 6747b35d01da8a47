import type { JsonObject } from "../core/json.js";
import { filterKeys, isAlike, type JsonDraft, nonEmpty, own, put, sameJson } from "../core/json-values.js";
import type { AuthData } from "../plugin/auth-types.js";
import { applyDelta, type Delta, type Mutable } from "../plugin/delta.js";
import { followRotation, isOfToken } from "../plugin/rotation.js";
import { withHostKeys } from "./changes.js";
import { type Change, documentOf } from "./document.js";
import { couldBeSameAccount, secretsIn, stampOf, stringsIn } from "./identity.js";
import { remembered, type Times } from "./schedule.js";
import type { Claim, Snapshot } from "./snapshot.js";

/** A three-way merge, leaf by leaf. Where both sides changed one leaf, `winner` keeps it. */
function merge(base: unknown, other: unknown, winner: unknown): unknown {
  if (sameJson(winner, base)) return other;
  if (!isAlike(base, other) || !isAlike(base, winner)) return winner;
  const [ours, theirs] = [other, winner] as [typeof base, typeof base];
  const merged: Record<string, unknown> = {};
  for (const key in { ...theirs, ...ours }) {
    const value = merge(own(base, key), own(ours, key), own(theirs, key));
    if (value !== undefined) put(merged, key, value);
  }
  return Array.isArray(base) ? Object.values(merged) : merged;
}

/** The keys of `ours` as they stand after merging with whatever has changed in `theirs` since `base`. */
function mergeKeys(base: JsonObject, ours: JsonObject, theirs: JsonObject, { successors }: Delta): JsonDraft {
  const merged: Record<string, unknown> = {};
  for (const key in ours) {
    const value = merge(own(base, key), ours[key], own(theirs, key));
    // Where their value won, it may still hold a spent token.
    put(merged, key, value === ours[key] ? value : followRotation(value, successors, key));
  }
  return merged as JsonDraft;
}

/**
 * Merges a delta that was worked out from `base` into a file's newest content. What someone else has
 * changed since keeps their value. If they replaced all the tokens, the delta is for a grant that is
 * gone, and the content is returned as it is.
 */
export function deltaChange(
  { document: base, claim: { provider } }: Snapshot,
  given: Mutable,
  delta: Delta,
  times: Times | undefined,
): Change {
  const inBase = stringsIn(base.json);
  const tokens = [...delta.successors.values()].flat().filter(isOfToken);
  const nextOf = new Map(tokens.map(({ last, next }) => [last, next]));
  const spent = new Set([...nextOf.keys()].filter((token) => inBase.has(token)));
  // An update that replaces no token, and comes from no refresh, is still true after a refresh.
  const anchors =
    spent.size > 0 || !times
      ? [...spent]
      : [...secretsIn(given.storage)].filter((token) => inBase.has(token));
  // The file may hold more under a key than the plugin read from it.
  const ours: JsonDraft = {};
  for (const key in delta.storage) {
    const [read, stored, next] = [own(given.storage, key), own(base.json, key), delta.storage[key]];
    put(ours, key, (isAlike(read, stored) ? merge(read, stored, next) : next) as JsonDraft[string]);
  }

  return (latest) => {
    if (!latest || (latest.fields.type ?? provider) !== provider) return latest;
    const inLatest = stringsIn(latest.json);
    const isHeld = (token: string) => inLatest.has(token) || inLatest.has(nextOf.get(token) ?? token);
    const isSame =
      anchors.length > 0
        ? anchors.some(isHeld)
        : couldBeSameAccount({ storage: base.json }, { storage: latest.json });
    if (!isSame) return latest;

    // A plugin may read its storage from keys with other names, and those must not keep a spent token.
    const others = followRotation(
      filterKeys(latest.json, (key) => !Object.hasOwn(given.storage, key)),
      delta.successors,
    );
    const isReplaced = (key: string) =>
      !Object.hasOwn(base.json, key) &&
      spent.has(own(given.storage, key) as string) &&
      !isHeld(given.storage[key] as string);
    const merged = mergeKeys(
      base.json,
      filterKeys(ours, (key) => !isReplaced(key)),
      latest.json,
      delta,
    );
    const json = withHostKeys({ ...latest.json, ...others, ...merged }, { type: provider });
    const { schedule, login, metadata, ...memory } = followRotation(latest.memory, delta.successors);
    return documentOf(json, {
      ...memory,
      schedule: times
        ? remembered(times, json)
        : schedule?.stamp === stampOf(latest.json)
          ? { ...schedule, stamp: stampOf(json) }
          : schedule,
      login: login?.map((record) => ({
        ...record,
        storage: nonEmpty(filterKeys(record.storage ?? {}, (key) => !Object.hasOwn(delta.storage, key))),
      })),
      metadata: nonEmpty({
        ...metadata,
        ...filterKeys(delta.metadata, (key, value) => !sameJson(value, own(json, key))),
      }),
    });
  };
}

/** What `parse` would make of the file after that change, without having to ask. */
export function deltaInClaim({ claim }: Snapshot, given: Mutable, delta: Delta, latest: Claim): Claim {
  // Records that only the login knew of are laid over the one that was parsed.
  const base = claim.parsed.length === 1 ? (claim.parsed[0] as AuthData).storage : given.storage;
  const parsed = latest.parsed.map((record) => {
    const storage = mergeKeys(base, delta.storage, record.storage, delta);
    const merged = applyDelta(
      { storage: record.storage, metadata: record.metadata ?? {} },
      { ...delta, storage },
    );
    return { ...record, ...merged, attributes: followRotation(record.attributes, delta.successors) };
  });
  return { ...latest, parsed };
}
