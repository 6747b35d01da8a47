import type { JsonObject } from "../../core/json.js";
import {
  defined,
  dropLeaves,
  eachLeaf,
  filterKeys,
  nonEmpty,
  own,
  sameJson,
  someLeaf,
} from "../../core/json-values.js";
import { identityOf, matchAccounts } from "./account.js";
import {
  type Change,
  type Document,
  documentOf,
  type LoginRecord,
  type Reserved,
  savedLineage,
} from "./document.js";
import type { LoginGroup } from "./file-names.js";
import { grantOf } from "./grant.js";
import { isHostKey, withHostKeys } from "./host-keys.js";
import { isAccountKey, isOwnSecretKey, isTimeKey, isTokenKey, keyName, kindOf } from "./keys.js";
import { firstGeneration, inPlaceOf, type Lineage } from "./lineage.js";
import { issuedKeys, type KeptChange } from "./refreshed.js";
import { planned, remembered, timesIn } from "./schedule.js";
import type { Snapshot } from "./snapshot.js";
import { isPluginKey, refreshTokenOf, stringsIn, tokensIn } from "./tokens.js";
import { followRotations, keepRefreshTokens } from "./update.js";

// A login or an import puts new content in place of a file's old tokens, and keeps the operator's keys.

/** What a login or an import brings. */
export interface Incoming {
  readonly document: Document;
  readonly storage: JsonObject;
  readonly lineage: Lineage | undefined;
  /** The host's keys that it sets. The file keeps the others. */
  readonly hostKeys: JsonObject;
  /** What a login brings is the plugin's. What an import brings, its tokens aside, is the operator's. */
  readonly isLogin: boolean;
}

/** The credential that is being replaced. */
export interface Replaced {
  readonly snapshot: Snapshot;
  readonly isSameAccount: boolean;
}

/** For the same account, a refresh token stays unless the new content brings one. */
function keepsRefreshToken(old: Replaced | undefined, next: JsonObject): boolean {
  if (!old?.isSameAccount || refreshTokenOf(next)) return false;
  return refreshTokenOf(old.snapshot.records[0].storage) !== undefined;
}

/** The tokens under well-known keys, by key name. Of two with one name, the one that is nested less deeply. */
function tokensByName(storage: JsonObject): Map<string, string> {
  const found: { name: string; token: string; depth: number }[] = [];
  eachLeaf(storage, (leaf, key, depth) => {
    const token = typeof leaf === "string" && isTokenKey(key) && leaf.trim();
    if (token) found.push({ name: keyName(key), token, depth });
  });
  return new Map(found.sort((a, b) => b.depth - a.depth).map(({ name, token }) => [name, token]));
}

/** The old file without its tokens and their times. Other copies of a token become the new one. */
function withoutOldTokens(json: JsonObject, { snapshot, isSameAccount }: Replaced, next: JsonObject) {
  const nextTokens = tokensByName(next);
  const hasEnded = (name: string) =>
    !isSameAccount || nextTokens.has(name) || kindOf(name) === "accessToken" || kindOf(name) === "idToken";
  // CLIProxyAPI saves a copy of the access token that the plugin may not read.
  const oldTokens = tokensByName({ access_token: json.access_token, ...snapshot.records[0].storage });
  const ended = new Map([...oldTokens].filter(([name]) => hasEnded(name)));
  const rotations = [...ended].flatMap(([name, last]) => {
    const successor = nextTokens.get(name);
    return successor ? [{ key: name, topKey: name, last, next: successor }] : [];
  });
  const kept = dropLeaves(
    filterKeys(json, (key) => !isTimeKey(key)),
    (leaf, key) => typeof leaf === "string" && ended.get(keyName(key)) === leaf.trim(),
  );
  return followRotations(kept, rotations);
}

const isPersonalKey = (key: string) => isTokenKey(key) || isAccountKey(key) || isOwnSecretKey(key);

/** Whether a value is, or holds, a secret or the name of an account. */
const isPersonal = (key: string, value: unknown): boolean =>
  isAccountKey(key) || stringsIn({ [key]: value }, isPersonalKey).length > 0;

/** The keys of a file that are its account's: its secrets, its names, and what logins and refreshes wrote. */
function accountKeys(json: JsonObject, { document: { reserved }, grant }: Snapshot): string[] {
  const holdsGrant = (value: unknown) => someLeaf(value, (leaf) => leaf === grant?.value);
  const found = filterKeys(
    json,
    (key, value) => isPluginKey(key) && (isPersonal(key, value) || holdsGrant(value)),
  );
  const label = json.label === reserved.login?.[0]?.label ? ["label"] : [];
  return [...Object.keys(found), ...label, ...(reserved.renewed ?? []), ...(reserved.added ?? [])];
}

function replacedJson(json: JsonObject, old: Replaced | undefined, next: JsonObject): JsonObject {
  const last = filterKeys(json, (key) => !isHostKey(key));
  if (!old) return { ...last, ...next };
  const kept = withoutOldTokens(last, old, next);
  if (!old.isSameAccount) {
    const former = accountKeys(last, old.snapshot);
    return { ...filterKeys(kept, (key) => !former.includes(key)), ...next };
  }
  const replaced = { ...kept, ...next };
  if (keepsRefreshToken(old, next))
    for (const key in next) replaced[key] = keepRefreshTokens(own(last, key), replaced[key], key);
  return replaced;
}

/** What a file must remember, so that a save from before now is recognised and made good. */
function historyAfter(
  old: Replaced | undefined,
  { document, storage, lineage, isLogin }: Incoming,
): Reserved {
  if (!old?.isSameAccount) return isLogin ? issuedKeys({}, {}, storage) : {};
  const { lineage: last, grant, records } = old.snapshot;
  // With no well-known token, any key of an import may be one.
  const hasUnnamedTokens = grant?.canBeSpent && tokensIn(storage).length === 0;
  const written = isLogin || hasUnnamedTokens ? storage : {};
  const keys = issuedKeys(old.snapshot.document.reserved, records[0].storage, written);
  // A secret that nothing uses up may be imported again, after a wrong one.
  if (!last || (!isLogin && !grant?.canBeSpent)) return keys;
  const isNewGrant = lineage && !keepsRefreshToken(old, document.json);
  return { ...keys, lineage: savedLineage(isNewGrant ? inPlaceOf(last, lineage) : last) };
}

/** The change that gives a file new content. */
export function replaceChange(incoming: Incoming, old: Replaced | undefined): Change {
  const { document, hostKeys } = incoming;
  const history = historyAfter(old, incoming);
  return (latest) => {
    const { disabled, prefix, proxyUrl } = latest?.fields ?? {};
    const json = replacedJson(latest?.json ?? {}, old, document.json);
    return documentOf(withHostKeys(json, { disabled, prefix, proxy_url: proxyUrl, ...defined(hostKeys) }), {
      ...document.reserved,
      ...defined(history),
      edits: latest?.reserved.edits ?? document.reserved.edits,
    });
  };
}

/** The records of one login that go into one file. */
export interface NewLogin {
  readonly provider: string;
  readonly hasRefresh: boolean;
  readonly records: LoginGroup;
  readonly proxyUrl: string | undefined;
}

/** Whether a file holds the login's account. `hasChosenName` if it has the very name that the plugin asked for. */
export function holdsAccount(
  stored: Snapshot,
  { provider, records: [record] }: NewLogin,
  hasChosenName: boolean,
): boolean {
  const identity = identityOf(stored, record.id);
  // An earlier login that found the name taken got a numbered one, and is recognised by its label.
  const isVouchedFor = hasChosenName || (identity.label !== undefined && identity.label === record.label);
  const match = matchAccounts({ ...identity, fileName: isVouchedFor ? record.fileName : undefined }, record);
  return stored.claim.provider === provider && match === "same";
}

function loginDocument({ provider, records }: NewLogin, lineage: Lineage | undefined): Document {
  const [{ storage, disabled = false, prefix, proxyUrl }] = records;
  const pluginKeys = filterKeys(storage, (key) => !isHostKey(key));
  const json = withHostKeys(pluginKeys, { type: provider, disabled, prefix, proxy_url: proxyUrl });
  const login = records.map(
    (record): LoginRecord =>
      defined({
        id: record.id,
        account: record.account,
        label: record.label,
        attributes: nonEmpty(record.attributes),
        metadata: nonEmpty(record.metadata),
        storage: nonEmpty(filterKeys(record.storage, (key, value) => !sameJson(value, storage[key]))),
      }),
  );
  return documentOf(json, { login: login.length > 1 || nonEmpty(login[0]) ? login : undefined, lineage });
}

/** Saves a login, in place of the same account's `stored` tokens if there are any. */
export function withLogin(stored: Snapshot | undefined, login: NewLogin, now: number): KeptChange {
  const { provider, hasRefresh, records, proxyUrl } = login;
  const { storage } = records[0];
  const grant = hasRefresh ? grantOf(records) : undefined;
  const lineage = grant && firstGeneration(grant.digest);
  const old = stored && { snapshot: stored, isSameAccount: true };
  const document = loginDocument(login, lineage);
  const hostKeys = { proxy_url: proxyUrl };
  const replace = replaceChange({ document, storage, lineage, hostKeys, isLogin: true }, old);

  const kept = keepsRefreshToken(old, storage) ? stored?.grant : undefined;
  const given = timesIn(records);
  // The plugin did not know of the refresh token that stays, so it may have seen no reason to refresh early.
  const times = planned(kept && given.expiresAt ? { ...given, nextRefreshAfter: undefined } : given, now);
  const change: Change = (latest) => {
    // As with a refresh, a file that has gone since is not recreated.
    const saved = stored && !latest ? undefined : replace(latest);
    return saved && { ...saved, reserved: { ...saved.reserved, schedule: remembered(times, saved.json) } };
  };
  const parsed = records.map((record) =>
    kept ? { ...record, grant: kept.value, storage: { ...kept.storage, ...record.storage } } : record,
  );
  return { change, claim: { provider, hasRefresh, parsed } };
}
