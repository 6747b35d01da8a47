import type { JsonObject } from "../../core/json.js";
import { eachLeaf, filterKeys } from "../../core/json-values.js";
import type { AuthData } from "../plugin/auth-types.js";
import type { Reserved } from "./document.js";
import { isAccountKey, isTimeKey, kindOf } from "./keys.js";
import { firstGeneration, generationsOf, inPlaceOf, type Lineage, nextGeneration } from "./lineage.js";
import { digestOf, isLastingKey, isPluginKey, refreshTokenOf, stringsIn } from "./tokens.js";

// A grant is what a login earns and a refresh may use up. This module says what a credential's grant is, and
// where in its lineage a file stands.

/** A record, with what its plugin's `grant` method said. That is blank for none, and absent with no such method. */
export interface ParsedAuth extends AuthData {
  readonly grant?: string | undefined;
}

/** What earns a credential its tokens. */
export interface Grant {
  /** What the plugin declared, or else the refresh token. Without one, the storage as a whole stands for it. */
  readonly value: string | undefined;
  readonly storage: JsonObject;
  readonly digest: string;
  /** False if the plugin said that a refresh uses nothing up. The lineage then only recognises its earlier states. */
  readonly canBeSpent: boolean;
}

/** Whether a key may hold what earns tokens. Well-known access tokens and their times are only what is earned. */
export function mayHoldGrant(key: string): boolean {
  const kind = kindOf(key);
  return isPluginKey(key) && kind !== "accessToken" && kind !== "idToken" && !isTimeKey(key);
}

/** The text under the keys that pass `isWanted`, and the numbers that are ids. Other numbers are only settings. */
function valuesIn(storage: JsonObject, isWanted: (key: string) => boolean): string[] {
  const values = stringsIn(storage, isWanted);
  eachLeaf(storage, (leaf, key) => {
    if (typeof leaf === "number" && (/id$/i.test(key) || isAccountKey(key))) values.push(String(leaf));
  });
  return values.sort();
}

/** The values of a whole storage, less its times. */
const lastingValuesIn = (storage: JsonObject): string[] => valuesIn(storage, isLastingKey);

/** The digest of a storage's lasting values. It is part of the file format. */
const digestOfValues = (values: readonly string[]): string => digestOf(values.join("\0"));

/** The one value that a record's refresh may use up, if it is known. */
export const grantValueOf = ({ grant, storage }: ParsedAuth): string | undefined =>
  (grant ?? refreshTokenOf(storage)) || undefined;

/** The grant that the records of one file share. */
export function grantOf(records: readonly ParsedAuth[]): Grant | undefined {
  for (const record of records) {
    const value = grantValueOf(record);
    if (value) return { value, storage: record.storage, digest: digestOf(value), canBeSpent: true };
  }
  const [first] = records;
  if (!first) return undefined;
  const { storage, grant } = first;
  const values = lastingValuesIn(storage);
  if (values.length === 0) return undefined;
  return { value: undefined, storage, digest: digestOfValues(values), canBeSpent: grant === undefined };
}

/** The values of a storage that may be a part of its grant. */
const partsOf = (storage: JsonObject = {}): string[] =>
  valuesIn(filterKeys(storage, mayHoldGrant), mayHoldGrant);

/** Whether a refresh has replaced a grant. A storage that stands for one may gain keys and earn access tokens. */
function isReplaced(before: Grant, after: Grant | undefined): boolean {
  if (!before.canBeSpent) return false;
  if (before.value !== undefined) return before.value !== after?.value;
  const remaining = new Set(partsOf(after?.storage));
  return partsOf(before.storage).some((part) => !remaining.has(part));
}

/** Whether a file has earned what may be a grant of its own, as each file with one client secret can. */
function hasEarnedGrant(before: Grant, after: Grant): boolean {
  if (before.value !== undefined) return false;
  if (after.value !== undefined) return true;
  return (
    before.canBeSpent &&
    !isReplaced(before, after) &&
    partsOf(after.storage).length > partsOf(before.storage).length
  );
}

/** A file's lineage after a refresh has turned the grant `before` into `after`. */
export function lineageAfter(lineage: Lineage, before: Grant, after: Grant | undefined): Lineage {
  if (after && hasEarnedGrant(before, after)) return inPlaceOf(lineage, firstGeneration(after.digest));
  const grant = after?.digest ?? "";
  return isReplaced(before, after) ? nextGeneration(lineage, grant) : { ...lineage, grant };
}

/** Names a grant in whichever file it is. A whole storage changes with each access token, so its place names it. */
export const grantName = ({ value, digest }: Grant, { origin, generation }: Lineage): string =>
  value === undefined ? `${origin}-${generation}` : digest;

/** Stands among a file's earlier lineages for those that it cannot name. */
const UNNAMED = "...";

/** Whether a file can name every grant that it has had. */
export const hasWholeHistory = ({ earlier = {} }: Lineage): boolean => !(UNNAMED in earlier);

/**
 * Where a file that holds `grant` stands. Without a record of that grant it is generation 0. Earlier releases
 * listed grants instead, and each of those counts as a lineage: one that a refresh has spent is at generation 1.
 */
export function lineageOf(grant: Grant, { lineage, spent, enrolled, schedule }: Reserved): Lineage {
  if (lineage?.grant === grant.digest) return lineage;
  const alias = refreshTokenOf(grant.storage) ? undefined : digestOfValues(lastingValuesIn(grant.storage));
  // Any edit changes the digest of a whole storage, and must not cost the file its history.
  const isEdited = lineage !== undefined && grant.value === undefined && grant.canBeSpent;
  const earlier = isEdited ? generationsOf(lineage) : {};
  for (const digest of enrolled ?? []) earlier[digest] = 0;
  for (const digest of spent ?? []) earlier[digest] = 1;
  if (!spent && schedule?.refreshed_at) earlier[UNNAMED] = 0;
  return { ...firstGeneration(grant.digest), earlier, alias };
}
