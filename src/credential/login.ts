import { defined, filterKeys, nonEmpty, sameJson } from "../core/json-values.js";
import type { AuthData } from "../plugin/auth-types.js";
import { identityOf, matchAccounts } from "./account.js";
import { type Change, type Document, documentOf, type LoginRecord } from "./document.js";
import type { LoginGroup } from "./file-names.js";
import { isHostKey, withHostKeys } from "./host-keys.js";
import { replaceChange } from "./replace.js";
import { planned, remembered, timesIn } from "./schedule.js";
import type { Snapshot } from "./snapshot.js";
import { grantOf, refreshTokenOf } from "./tokens.js";

/** The records of one login that go into one file. */
export interface NewLogin {
  readonly provider: string;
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

function loginDocument({ provider, records }: NewLogin): Document {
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
  return documentOf(json, { login: login.length > 1 || nonEmpty(login[0]) ? login : undefined, spent: [] });
}

/**
 * The change that saves a login, in place of the same account's `stored` tokens if there are any. `parsed`
 * stands in for what the plugin will make of the file.
 */
export function loginChange(
  stored: Snapshot | undefined,
  login: NewLogin,
  now: number,
): { change: Change; parsed: AuthData[] } {
  const { records, proxyUrl } = login;
  const { storage } = records[0];
  const next = { document: loginDocument(login), grant: grantOf(storage) };
  const replace = replaceChange(next, stored && { snapshot: stored, isSameAccount: true }, {
    proxy_url: proxyUrl,
  });

  const oldStorage = stored?.records[0].storage;
  const keepsGrant = !refreshTokenOf(storage) && refreshTokenOf(oldStorage);
  const given = timesIn(records);
  // The plugin did not know of the refresh token that stays, so it may have seen no reason to refresh early.
  const times = planned(
    keepsGrant && given.expiresAt ? { ...given, nextRefreshAfter: undefined } : given,
    now,
  );
  return {
    change(latest) {
      // As with a refresh, a file that has gone since is not recreated.
      const saved = stored && !latest ? undefined : replace(latest);
      return saved && { ...saved, memory: { ...saved.memory, schedule: remembered(times, saved.json) } };
    },
    parsed: records.map((record) =>
      keepsGrant ? { ...record, storage: { ...oldStorage, ...record.storage } } : record,
    ),
  };
}
