import { defined, filterKeys, nonEmpty, sameJson } from "../../core/json-values.js";
import { identityOf, matchAccounts } from "./account.js";
import { type Change, type Document, documentOf, type LoginRecord } from "./document.js";
import type { LoginGroup } from "./file-names.js";
import { grantOf } from "./grant.js";
import { isHostKey, withHostKeys } from "./host-keys.js";
import { firstGeneration, type Lineage } from "./lineage.js";
import type { KeptChange } from "./refreshed.js";
import { keepsRefreshToken, replaceChange } from "./replace.js";
import { planned, remembered, timesIn } from "./schedule.js";
import type { Snapshot } from "./snapshot.js";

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
