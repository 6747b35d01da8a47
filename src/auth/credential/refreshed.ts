import type { JsonObject } from "../../core/json.js";
import { filterKeys, mapLeaves, nonEmpty, own, sameJson } from "../../core/json-values.js";
import { type Change, type Document, type Reserved, savedLineage } from "./document.js";
import { type Grant, grantOf, lineageAfter, mayHoldGrant, type ParsedAuth } from "./grant.js";
import { firstGeneration, type Lineage } from "./lineage.js";
import { mergeChange } from "./merge.js";
import { afterRefresh, DEFAULT_LEAD_MS, givenTimes, remembered, type Times, timesIn } from "./schedule.js";
import type { Claim, Snapshot } from "./snapshot.js";
import { isLastingKey, isPluginKey, isTokenOrTime } from "./tokens.js";
import { changesAnything, readUpdate, type Update } from "./update.js";

// What a refresh does to files: to its own, to the others that hold its grant, and to an old save that undoes it.

/** A change that must not be lost, and the records that stand in until `parse` has seen its result. */
export interface KeptChange {
  readonly change: Change;
  readonly claim: Claim;
}

/** A refresh that has succeeded. */
export interface Refreshed {
  /** The file as it was, and the storage in it that the plugin was given. */
  readonly before: Snapshot;
  readonly storage: JsonObject;
  readonly update: Update;
  readonly times: Times;
  /** What the plugin makes of the result. */
  readonly claim: Claim;
}

/** Records that stand in for what `parse` will make of a file after an update. */
function claimWith({ provider, hasRefresh, parsed }: Claim, { storage, rotations }: Update): Claim {
  const updated = (record: ParsedAuth): ParsedAuth => {
    const successor = rotations.find(({ last }) => last === record.grant)?.next;
    const grant = successor === undefined ? record.grant : String(successor);
    return { ...record, grant, storage: { ...record.storage, ...storage } };
  };
  return { provider, hasRefresh, parsed: parsed.map(updated) };
}

/**
 * Works out what a refresh of `storage` has made of a file. The old token may be spent by now, so this does not
 * fail when `parse` does: the lifetime is then unknown, and the credential is soon due again.
 */
export async function readRefreshed(
  before: Snapshot,
  storage: JsonObject,
  update: Update,
  host: { parse(document: Document): Promise<Claim | undefined>; now(): number },
): Promise<Refreshed> {
  const changed = mergeChange(before, storage, update)(before.document) ?? before.document;
  let claim = await host.parse(changed).catch(() => undefined);
  const now = host.now();
  if (!claim) {
    const nextRefreshAfter = new Date(now + DEFAULT_LEAD_MS);
    const parsed = before.claim.parsed.map((record) => ({ ...record, nextRefreshAfter }));
    claim = claimWith({ ...before.claim, parsed }, update);
  }
  const given = givenTimes(update, timesIn(before.claim.parsed), timesIn(claim.parsed), now);
  return { before, storage, update, claim, times: afterRefresh(given, now) };
}

/** A file's lineage once an update has given it the grant `after`. */
export function lineageWith({ grant, lineage }: Snapshot, after: Grant | undefined): Lineage | undefined {
  if (grant && lineage) return lineageAfter(lineage, grant, after);
  return after && firstGeneration(after.digest);
}

/** The keys that a file remembers as the plugin's, once the plugin has written `written` into `storage`. */
export function issuedKeys(
  { renewed = [], added = [] }: Reserved,
  storage: JsonObject,
  written: JsonObject,
): Pick<Reserved, "renewed" | "added"> {
  const isUnnamedChange = (key: string, value: unknown) =>
    isPluginKey(key) && !isTokenOrTime(key, value) && !sameJson(value, own(storage, key));
  const keys = Object.keys(filterKeys(written, isUnnamedChange));
  const allRenewed = new Set([...renewed, ...keys.filter((key) => Object.hasOwn(storage, key))]);
  const allAdded = new Set([...added, ...keys].filter((key) => !allRenewed.has(key)));
  return { renewed: nonEmpty([...allRenewed]), added: nonEmpty([...allAdded]) };
}

/** Adds to what a change makes a file remember, if the change applies. */
function remembering(change: Change, more: (changed: Document) => Reserved): Change {
  return (latest) => {
    const changed = change(latest);
    if (!changed || changed === latest) return latest;
    return { ...changed, reserved: { ...changed.reserved, ...more(changed) } };
  };
}

/** Stores an update of `storage`, a record of `snapshot`, and moves the file's lineage on. */
export function withUpdate(
  snapshot: Snapshot,
  storage: JsonObject,
  update: Update,
  refreshed: { readonly claim?: Claim; readonly times?: Times | undefined } = {},
): KeptChange {
  const claim = claimWith(snapshot.claim, update);
  const lineage = claim.hasRefresh && lineageWith(snapshot, grantOf((refreshed.claim ?? claim).parsed));
  const change = remembering(mergeChange(snapshot, storage, update, refreshed.times), ({ reserved }) => ({
    lineage: lineage ? savedLineage(lineage) : undefined,
    ...issuedKeys(reserved, storage, update.storage),
  }));
  return { change, claim };
}

/** Whether the plugin reads the same from two files, their times and the operator's settings aside. */
function areTrueCopies(a: Snapshot, b: Snapshot): boolean {
  const essence = (json: JsonObject = {}) => filterKeys(json, isLastingKey);
  const read = ({ claim }: Snapshot) =>
    claim.parsed.map(({ storage, metadata, attributes }) => [
      essence(storage),
      essence(metadata),
      attributes,
    ]);
  return sameJson(read(a), read(b));
}

/** The keys of `holder` that hold the replaced grant, with its successor in them. */
function successorIn(holder: Grant, { update, claim }: Refreshed): JsonObject {
  if (holder.value === undefined)
    return filterKeys(update.storage, (key) => mayHoldGrant(key) && Object.hasOwn(holder.storage, key));
  const successor = grantOf(claim.parsed)?.value ?? holder.value;
  return mapLeaves(holder.storage, (leaf) => (String(leaf).trim() === holder.value ? successor : leaf));
}

/**
 * What another file that holds the same grant takes from a refresh. A true copy takes the whole result. Any other
 * takes the grant's successor, if there is one, and nothing else.
 */
export function shareOf(holder: Snapshot, refreshed: Refreshed): KeptChange | undefined {
  const { before, storage, update } = refreshed;
  if (areTrueCopies(holder, before)) return withUpdate(holder, storage, update, refreshed);
  if (!holder.grant) return undefined;
  const held = { storage: holder.grant.storage, metadata: {} };
  const succession = readUpdate(held, { storage: successorIn(holder.grant, refreshed) });
  return changesAnything(succession) ? withUpdate(holder, held.storage, succession) : undefined;
}

/** Gives `earlier`, an old save of a file, what logins and refreshes have since written in `live`. The rest stays. */
export function catchUp(earlier: Snapshot, live: Snapshot): KeptChange {
  const { reserved } = live.document;
  const [record] = earlier.records;
  const renewed = [reserved, earlier.document.reserved].flatMap((each) => each.renewed ?? []);
  // A key that was only ever added has had one value, so another in the old save is an edit.
  const missing = reserved.added?.filter((key) => !Object.hasOwn(record.storage, key)) ?? [];
  const isIssued = (key: string, value: unknown) =>
    renewed.includes(key) || missing.includes(key) || isTokenOrTime(key, value);
  const update = readUpdate(record, { storage: filterKeys(live.records[0].storage, isIssued) });
  const change = remembering(mergeChange(earlier, record.storage, update), ({ json }) => ({
    ...reserved,
    lineage: live.lineage && savedLineage(live.lineage),
    schedule: remembered(live, json),
  }));
  return { change, claim: claimWith(earlier.claim, update) };
}
