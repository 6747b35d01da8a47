import type { JsonObject } from "../../core/json.js";
import { defined, filterKeys, own } from "../../core/json-values.js";
import type { AuthData } from "../plugin/auth-types.js";
import type { Document, LoginRecord } from "./document.js";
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
  /** Both are absent for a plugin with no `refresh`, and for an empty storage. */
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

/** The values of `over`, and where it has none, those of `under`. */
function layered(over: LoginRecord, under: LoginRecord) {
  return {
    account: over.account ?? under.account,
    label: over.label ?? under.label,
    metadata: { ...under.metadata, ...over.metadata },
    attributes: { ...under.attributes, ...over.attributes },
  };
}

/** Each record that the plugin parsed, with what its login said and `parse` does not say again. */
function withLogins(parsed: readonly AuthData[], logins: readonly LoginRecord[]) {
  const [only] = parsed;
  // A login may have given several records for a file that parses as one. Then it is what tells them apart.
  if (only && parsed.length === 1 && logins.length > 1) {
    return logins.map((login) => {
      const storage = { ...only.storage, ...login.storage };
      return { ...layered(login, only), id: login.id, storage, login };
    });
  }
  const byId = new Map(logins.map((login) => [login.id, login]));
  return parsed.map((auth, index) => {
    const withSameId = auth.id ? byId.get(auth.id) : undefined;
    const atSamePlace = logins.length === parsed.length ? logins[index] : undefined;
    const login = withSameId ?? atSamePlace ?? {};
    return { ...layered(auth, login), id: login.id ?? auth.id, storage: auth.storage, login };
  });
}

/** A file's credentials: what its plugin and its login said, then what refreshes set, then the operator's edits. */
function recordsOf({ json, reserved }: Document, parsed: readonly AuthData[]): CredentialRecord[] {
  const { login: logins = [], edits = {} } = reserved;
  return withLogins(parsed, logins).map((record, index) => {
    const { id, account, attributes } = record;
    const key = id ?? String(index);
    const edit = own(edits, key) ?? {};
    const storage = withCurrentHostKeys(record.storage, json);
    // Where the login's metadata repeated a key of the storage, it repeats the present value.
    const repeated = record.login.metadata;
    const mirrored = repeated && filterKeys(storage, (name) => Object.hasOwn(repeated, name));
    const metadata = { ...record.metadata, ...mirrored, ...reserved.metadata, ...edit.metadata };
    return { id, key, account, label: edit.label ?? record.label, storage, metadata, attributes };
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
  const tokens = possibleTokensIn(storagesOf(snapshot));
  return tokens.some((token) => token !== snapshot.grant?.value && !texts.has(token));
}

/** Whether a file has gained an access token since `last`. */
export const isRenewed = (last: Snapshot, next: Snapshot): boolean =>
  next !== last && hasUnseenToken(next, storagesOf(last));
