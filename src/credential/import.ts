import { filterKeys } from "../core/json-values.js";
import { identityOf, matchAccounts } from "./account.js";
import { type Change, documentOf } from "./document.js";
import { formerGrants, isComplete } from "./history.js";
import { isHostKey, withHostKeys } from "./host-keys.js";
import { replaceChange } from "./replace.js";
import { NEVER } from "./schedule.js";
import type { Snapshot } from "./snapshot.js";
import { hasNewTokens, refreshTokenOf } from "./tokens.js";

const expiresSooner = (a: Snapshot, b: Snapshot) => (a.expiresAt ?? NEVER) < (b.expiresAt ?? -NEVER);

/** Whether `incoming` is known to be a copy of the stored credential from before a refresh. */
function isOlderCopy(stored: Snapshot, incoming: Snapshot): boolean {
  const { grant } = incoming;
  if (grant === undefined) return false;
  if (grant === stored.grant) return expiresSooner(incoming, stored);
  // A refresh may only have added a token to what was imported, as it does for a service account.
  const { storage } = incoming.records[0];
  const isContained = !refreshTokenOf(storage) && !hasNewTokens(storage, stored.records[0].storage);
  return isContained || formerGrants(stored.document.memory).includes(grant);
}

/** Whether another grant of the same account could be from before the stored one. */
function mayBeOlder(stored: Snapshot, incoming: Snapshot): boolean {
  if (incoming.expiresAt !== undefined) return expiresSooner(incoming, stored);
  return stored.refreshedAt !== undefined && !isComplete(stored.document.memory);
}

/** A forced import over another account keeps none of the text that the plugin read as that account's. */
function withoutStorage({ records: [{ storage }] }: Snapshot, change: Change): Change {
  const isKept = (key: string, value: unknown) =>
    isHostKey(key) || !Object.hasOwn(storage, key) || typeof value === "number" || typeof value === "boolean";
  return (latest) => change(latest && { ...latest, json: filterKeys(latest.json, isKept) });
}

/** The change that an import makes, or why it must not be made. */
export function importChange(
  stored: Snapshot | undefined,
  incoming: Snapshot,
  { isForced, isRevoked }: { readonly isForced: boolean; readonly isRevoked: boolean },
): Change | { readonly refusal: string } {
  const { document, claim } = incoming;
  const { disabled, prefix, proxyUrl } = document.fields;
  const hostKeys = { type: claim.provider, disabled, prefix, proxy_url: proxyUrl };
  if (!stored) return replaceChange(incoming, undefined, hostKeys);

  const isOneProvider = stored.claim.provider === claim.provider;
  const identity = identityOf(incoming);
  const match = isOneProvider ? matchAccounts(identityOf(stored, identity.id), identity) : "different";
  const isSameGrant = incoming.grant !== undefined && incoming.grant === stored.grant;
  const isSameAccount = match === "same" || (match === "unknown" && isSameGrant);
  const replace = replaceChange(incoming, { snapshot: stored, isSameAccount }, hostKeys);
  if (isForced) return isSameAccount ? replace : withoutStorage(stored, replace);

  if (isOneProvider && isOlderCopy(stored, incoming))
    return (latest) => latest && documentOf(withHostKeys(latest.json, hostKeys), latest.memory);
  if (match === "different") return { refusal: "holds another account" };
  if (stored.grant === undefined || isRevoked || isSameGrant) return replace;
  if (!isSameAccount)
    return { refusal: "holds a live refresh token, and nothing shows that it is for the same account" };
  return mayBeOlder(stored, incoming) ? { refusal: "may hold newer tokens than this text does" } : replace;
}
