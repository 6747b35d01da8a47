import type { JsonObject } from "../../core/json.js";
import { filterKeys, own, sameJson } from "../../core/json-values.js";
import { type AccountMatch, identityOf, matchAccounts } from "./account.js";
import { type Change, documentOf } from "./document.js";
import { grantName, hasWholeHistory } from "./grant.js";
import { isHostKey, withHostKeys } from "./host-keys.js";
import { isOwnSecretKey, kindOf } from "./keys.js";
import { isEarlier, isSuperseded } from "./lineage.js";
import { catchUp } from "./refreshed.js";
import { replaceChange } from "./replace.js";
import { NEVER } from "./schedule.js";
import { isRenewed, type Snapshot } from "./snapshot.js";
import { isLastingKey, isPluginKey, isTokenOrTime, stringsIn, textsIn, tokensIn } from "./tokens.js";

/** What an imported text is to the stored credential. An `older` or a `newer` one is a state of that very credential. */
type Relation = AccountMatch | "older" | "newer";

const expiresSooner = (a: Snapshot, b: Snapshot) => (a.expiresAt ?? NEVER) < (b.expiresAt ?? -NEVER);

/** Whether two credentials hold one grant. Beside different keys or secrets, one refresh token is only a placeholder. */
function holdOneGrant(stored: Snapshot, incoming: Snapshot): boolean {
  if (!stored.grant || !stored.lineage || !incoming.grant || !incoming.lineage) return false;
  const texts = textsIn(stored.grant.storage);
  const isStored = (isWanted: (key: string) => boolean) =>
    stringsIn(incoming.grant?.storage, isWanted).every((text) => texts.has(text));
  // A seed with no named grant is all in the stored file, which has since earned a token or been edited.
  if (incoming.grant.value === undefined && isStored(isLastingKey)) return true;

  if (grantName(stored.grant, stored.lineage) !== grantName(incoming.grant, incoming.lineage)) return false;
  const { renewed = [] } = stored.document.reserved;
  return isStored((key) => kindOf(key) === "apiKey" || (isOwnSecretKey(key) && !renewed.includes(key)));
}

/** Whether a credential holds more than a key or an access token, and so may be able to earn tokens. */
function mayEarnTokens({ grant }: Snapshot): boolean {
  const isUnnamed = (key: string) => isPluginKey(key) && (kindOf(key) ?? "token") === "token";
  return grant !== undefined && (grant.value !== undefined || stringsIn(grant.storage, isUnnamed).length > 0);
}

function relationOf(stored: Snapshot, incoming: Snapshot, isRevoked: boolean): Relation {
  if (stored.claim.provider !== incoming.claim.provider) return "different";
  if (stored.lineage && incoming.lineage) {
    if (isEarlier(stored.lineage, incoming.lineage)) return "newer";
    if (isSuperseded(incoming.lineage, stored.lineage, isRevoked)) return "older";
    if (isEarlier(incoming.lineage, stored.lineage)) return "same";
  }
  const identity = identityOf(incoming);
  const match = matchAccounts(identityOf(stored, identity.id), identity);
  if (match === "different" || !holdOneGrant(stored, incoming)) return match;
  return isRenewed(stored, incoming) && !expiresSooner(incoming, stored) ? "newer" : "older";
}

/** Whether another grant of the same account could be from before the stored one. */
function mayBeOlder(stored: Snapshot, incoming: Snapshot): boolean {
  // A client secret with no token yet is not an older token.
  if (!stored.grant?.canBeSpent && tokensIn(incoming.records[0].storage, "accessToken").length === 0)
    return false;
  if (incoming.expiresAt !== undefined) return expiresSooner(incoming, stored);
  return stored.lineage !== undefined && !hasWholeHistory(stored.lineage);
}

/** Why an import would lose something, if it would. */
function conflictOf(stored: Snapshot, incoming: Snapshot, relation: Relation, isRevoked: boolean) {
  if (relation === "different") return "holds another account";
  if (relation === "newer" || !mayEarnTokens(stored) || isRevoked) return undefined;
  if (relation === "unknown") return "holds a live grant, and nothing shows that it is for the same account";
  return mayBeOlder(stored, incoming) ? "may hold newer tokens than this text does" : undefined;
}

/** The change that takes from an older text only its settings: the keys that no login or refresh has written since. */
function settingsChange(stored: Snapshot, older: Snapshot, hostKeys: JsonObject): Change {
  const caughtUp = catchUp(older, stored).change(older.document)?.json ?? {};
  const isSetting = (key: string, value: unknown) =>
    !isHostKey(key) && !isTokenOrTime(key, value) && sameJson(value, own(caughtUp, key));
  const settings = filterKeys(older.document.json, isSetting);
  return (latest) =>
    latest && documentOf(withHostKeys({ ...latest.json, ...settings }, hostKeys), latest.reserved);
}

/** The change that an import makes, and the conflict that it is, if it is one. */
export function planImport(
  stored: Snapshot | undefined,
  incoming: Snapshot,
  isRevoked: boolean,
): { change: Change; conflict?: string | undefined } {
  const { document, claim, records, lineage } = incoming;
  const { disabled, prefix, proxyUrl } = document.fields;
  const hostKeys = { type: claim.provider, disabled, prefix, proxy_url: proxyUrl };
  const content = { document, storage: records[0].storage, lineage, hostKeys, isLogin: false };
  if (!stored) return { change: replaceChange(content, undefined) };

  const relation = relationOf(stored, incoming, isRevoked);
  if (relation === "older") return { change: settingsChange(stored, incoming, hostKeys) };
  const isSameAccount = relation === "same" || relation === "newer";
  return {
    change: replaceChange(content, { snapshot: stored, isSameAccount }),
    conflict: conflictOf(stored, incoming, relation, isRevoked),
  };
}
