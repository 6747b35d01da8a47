import type { JsonObject } from "../core/json.js";
import { defined, filterKeys, own } from "../core/json-values.js";
import type { AuthData } from "../plugin/auth-types.js";
import type { Document } from "./document.js";
import { type Grant, grantOf, lineageOf, type ParsedAuth } from "./grant.js";
import { barePrefix, isHostKey, type OperatorSettings, readOperatorSettings } from "./host-keys.js";
import type { Lineage } from "./lineage.js";
import { type Times, timesOf } from "./schedule.js";
import { hasNewTokens, possibleTokensIn, textsIn } from "./tokens.js";

/** A plugin, and the records that it made of a file. */
export interface Claim {
  readonly provider: string;
  readonly hasRefresh: boolean;
  readonly parsed: readonly ParsedAuth[];
  /** The content that `parse` was given. Absent if the records only stand in until `parse` has answered. */
  readonly json?: JsonObject;
}

/** One credential in a file. */
export interface CredentialRecord {
  /** The plugin's id for it. */
  readonly id: string | undefined;
  /** Its name among the file's edits. */
  readonly key: string;
  readonly account: string | undefined;
  readonly label: string | undefined;
  readonly storage: JsonObject;
  readonly metadata: JsonObject;
  readonly attributes: Readonly<Record<string, string>>;
}

/** All that the host believes about one file at one moment. It is replaced, never changed. */
export interface Snapshot extends Times {
  readonly document: Document;
  readonly claim: Claim;
  readonly records: readonly [CredentialRecord, ...CredentialRecord[]];
  readonly disabled: boolean;
  readonly prefix: string | undefined;
  /** As it is written, so it may be `direct`. */
  readonly proxyUrl: string | undefined;
  /** Both are absent for a plugin with no `refresh`. */
  readonly grant: Grant | undefined;
  readonly lineage: Lineage | undefined;
  readonly settings: OperatorSettings;
  /** False for a borrowed file, and for a plugin with no `refresh`. */
  readonly canRefresh: boolean;
}

/** A plugin may have copied the host's keys into its storage. The file's values are the current ones. */
function withCurrentHostKeys(storage: JsonObject, json: JsonObject): JsonObject {
  const copied = Object.keys(storage).filter((key) => isHostKey(key) && key !== "type");
  if (copied.length === 0) return storage;
  return defined({ ...storage, ...Object.fromEntries(copied.map((key) => [key, own(json, key)])) });
}

/** Lays what the file remembers around what the plugin parsed. */
function recordsOf({ json, reserved }: Document, parsed: readonly AuthData[]): CredentialRecord[] {
  const { login = [], edits = {} } = reserved;
  // A login may have given several records for a file that parses as one.
  const isExpanded = parsed.length === 1 && login.length > 1;
  const byId = new Map(login.map((record) => [record.id, record]));
  return (isExpanded ? login.map(() => parsed[0] as AuthData) : parsed).map((auth, index, all) => {
    const atSamePlace = login.length === all.length ? login[index] : undefined;
    const kept = (!isExpanded && auth.id && byId.get(auth.id)) || atSamePlace || {};
    const [under, over] = isExpanded ? [auth, kept] : [kept, auth];
    const id = isExpanded ? kept.id : (kept.id ?? auth.id);
    const key = id ?? String(index);
    const edit = own(edits, key);
    const storage = withCurrentHostKeys(
      isExpanded ? { ...auth.storage, ...kept.storage } : auth.storage,
      json,
    );
    // Where the login's metadata repeated a key of the storage, it repeats the present value.
    const mirrored = kept.metadata && filterKeys(storage, (name) => Object.hasOwn(kept.metadata ?? {}, name));
    return {
      id,
      key,
      account: over.account ?? under.account,
      label: edit?.label ?? over.label ?? under.label,
      storage,
      metadata: { ...under.metadata, ...over.metadata, ...mirrored, ...reserved.metadata, ...edit?.metadata },
      attributes: { ...under.attributes, ...over.attributes },
    };
  });
}

export function snapshotOf(document: Document, claim: Claim, isBorrowed: boolean): Snapshot {
  const { fields } = document;
  const [first] = claim.parsed;
  const records = recordsOf(document, claim.parsed) as [CredentialRecord, ...CredentialRecord[]];
  const grant = claim.hasRefresh ? grantOf(claim.parsed) : undefined;
  const { expiresAt, nextRefreshAfter, refreshedAt } = timesOf(document, claim.parsed);
  return {
    document,
    claim,
    records,
    grant,
    lineage: grant && lineageOf(grant, document.reserved),
    disabled: fields.disabled ?? first?.disabled ?? false,
    prefix: barePrefix(fields.prefix ?? first?.prefix) || undefined,
    proxyUrl: fields.proxyUrl || first?.proxyUrl,
    settings: readOperatorSettings(document.json),
    canRefresh: claim.hasRefresh && !isBorrowed,
    expiresAt,
    nextRefreshAfter,
    refreshedAt,
  };
}

const storagesOf = ({ records }: Snapshot): JsonObject[] => records.map(({ storage }) => storage);

/** Whether a file still has the tokens that it had in `last`. All its records share one grant. */
export const holdsSameTokens = (last: Snapshot, next: Snapshot | undefined): boolean =>
  next === last || (next !== undefined && !hasNewTokens(storagesOf(last), storagesOf(next)));

/** Whether a file has an access token that `seen` lacks. A new grant alone gives a request nothing new to send. */
export function hasUnseenToken(snapshot: Snapshot, seen: unknown): boolean {
  const texts = textsIn(seen);
  return possibleTokensIn(storagesOf(snapshot)).some(
    (token) => token !== snapshot.grant?.value && !texts.has(token),
  );
}

/** Whether a file has gained an access token since `last`. */
export const isRenewed = (last: Snapshot, next: Snapshot): boolean =>
  next !== last && hasUnseenToken(next, storagesOf(last));
