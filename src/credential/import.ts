import { filterKeys, sameJson } from "../core/json-values.js";
import { type Identity, matchAccounts } from "./account.js";
import { type Change, documentOf } from "./document.js";
import { grantDigests, mayHoldGrant, refreshTokenDigests, tokensIn } from "./grant.js";
import { formerGrants, isComplete } from "./history.js";
import { isHostKey, withHostKeys } from "./host-keys.js";
import { isTimeKind, kindOf } from "./keys.js";
import { updateChange } from "./merge.js";
import { replaceChange } from "./replace.js";
import { NEVER, remembered } from "./schedule.js";
import { type Snapshot, storagesOf } from "./snapshot.js";
import { readUpdate } from "./update.js";

// What to do when a file's content arrives from outside: through importFile, or from an editor.

/** What a file says of the account of one of its records. The plugin's storage may be only a part of the file. */
export function identityOf({ document, records }: Snapshot, id?: string): Identity {
  const record = records.find((candidate) => candidate.id === id) ?? records[0];
  const label = document.memory.login?.[0]?.label;
  return { ...record, label, storage: { ...document.json, ...record.storage } };
}

/** Whether `incoming` is a copy of the stored credential from before a refresh. */
function isOlderCopy(stored: Snapshot, incoming: Snapshot): boolean {
  const current = grantDigests(stored.records[0].storage);
  const grant = grantDigests(incoming.records[0].storage);
  if (grant.some((digest) => current.includes(digest))) return expiresSooner(incoming, stored);
  return formerGrants(stored.document.memory).some((digest) => grant.includes(digest));
}

/** Whether it could be such a copy, from a time that the file's history does not cover. */
function mayBeOlderCopy(stored: Snapshot, incoming: Snapshot): boolean {
  if (isComplete(stored.document.memory)) return false;
  return incoming.expiresAt === undefined
    ? stored.refreshedAt !== undefined
    : expiresSooner(incoming, stored);
}

const expiresSooner = (a: Snapshot, b: Snapshot) => (a.expiresAt ?? NEVER) < (b.expiresAt ?? -NEVER);

/** A forced import over another account keeps none of the text that the plugin read as that account's. */
const withoutStorage =
  ({ records }: Snapshot, change: Change): Change =>
  (latest) => {
    const isKept = (key: string, value: unknown) =>
      isHostKey(key) ||
      !Object.hasOwn(records[0].storage, key) ||
      ["number", "boolean"].includes(typeof value);
    return change(latest && { ...latest, json: filterKeys(latest.json, isKept) });
  };

/** The change that an import makes, or why it must not be made. */
export function importChange(
  stored: Snapshot | undefined,
  incoming: Snapshot,
  { isForced, isRevoked }: { readonly isForced: boolean; readonly isRevoked: boolean },
): Change | { readonly refusal: string } {
  const { document, claim } = incoming;
  const { disabled, prefix, proxyUrl } = document.fields;
  const hostKeys = { type: claim.provider, disabled, prefix, proxy_url: proxyUrl };
  if (!stored) return replaceChange(document, undefined, hostKeys);

  const isOneProvider = stored.claim.provider === claim.provider;
  const incomingIdentity = identityOf(incoming);
  const match = isOneProvider
    ? matchAccounts(identityOf(stored, incomingIdentity.id), incomingIdentity)
    : "different";
  const { storage } = stored.records[0];
  const replace = replaceChange(document, { storage, isSameAccount: match === "same" }, hostKeys);
  if (isForced) return match === "same" ? replace : withoutStorage(stored, replace);

  const hasLiveGrant = stored.claim.hasRefresh && !isRevoked && mayHoldGrant(storage);
  if (hasLiveGrant && isOneProvider && isOlderCopy(stored, incoming))
    return (latest) => latest && documentOf(withHostKeys(latest.json, hostKeys), latest.memory);
  if (match === "different") return { refusal: "holds another account" };
  if (!hasLiveGrant) return replace;
  if (match === "unknown")
    return { refusal: "holds a live refresh token, and nothing shows that it is for the same account" };
  const isSameGrant = sameJson(grantDigests(storage), grantDigests(incoming.records[0].storage));
  return !isSameGrant && mayBeOlderCopy(stored, incoming)
    ? { refusal: "may hold newer tokens than this text does" }
    : replace;
}

/**
 * An editor may save a copy of a file that it opened before a refresh. This is the change that puts the live
 * tokens of `last` back and keeps the edit, if `next` holds a refresh token that `last` has spent.
 */
export function undoRollback(last: Snapshot, next: Snapshot): Change | undefined {
  const { spent } = last.document.memory;
  if (!spent?.length || last.claim.provider !== next.claim.provider) return undefined;
  const live = refreshTokenDigests(storagesOf(last));
  const isSpent = (digest: string) => spent.includes(digest) && !live.includes(digest);
  const wasForced = live.some((digest) => next.document.memory.enrolled?.includes(digest));
  if (wasForced || !refreshTokenDigests(storagesOf(next)).some(isSpent)) return undefined;

  const isOfTokens = (key: string, value: unknown) =>
    isTimeKind(kindOf(key)) || tokensIn({ [key]: value }).length > 0;
  const stale = next.records[0];
  const update = readUpdate(stale, { storage: filterKeys(last.records[0].storage, isOfTokens) });
  const restore = updateChange(next, stale.storage, update);
  return (latest) => {
    const restored = restore(latest);
    if (!restored || restored === latest) return latest;
    return { ...restored, memory: { ...restored.memory, spent, schedule: remembered(last, restored.json) } };
  };
}
