import type { JsonObject } from "../core/json.js";
import { defined, dropLeaves, eachLeaf, filterKeys, own } from "../core/json-values.js";
import { type Change, documentOf } from "./document.js";
import { afterReplacing } from "./history.js";
import { isHostKey, withHostKeys } from "./host-keys.js";
import { isAccountKind, isTimeKind, isTokenKind, keyName, kindOf } from "./keys.js";
import { followRotations } from "./rotation.js";
import type { Snapshot } from "./snapshot.js";
import { refreshTokenOf } from "./tokens.js";
import { keepRefreshTokens } from "./update.js";

// A login or an import puts new content in place of a file's old tokens, and keeps the operator's keys.

/** The tokens under well-known keys, by key name. Of two with one name, the one that is nested less deeply. */
function tokensByName(storage: JsonObject): Map<string, string> {
  const found: { name: string; token: string; depth: number }[] = [];
  eachLeaf(storage, (leaf, key, depth) => {
    const token = typeof leaf === "string" && isTokenKind(kindOf(key)) && leaf.trim();
    if (token) found.push({ name: keyName(key), token, depth });
  });
  return new Map(found.sort((a, b) => b.depth - a.depth).map(({ name, token }) => [name, token]));
}

/** What is known of the credential that is being replaced. */
export interface Replaced {
  readonly snapshot: Snapshot;
  /** For the same account, a refresh token stays unless the new content brings one. */
  readonly isSameAccount: boolean;
}

/** The old file without its tokens and their times. Other copies of a token become the new one. */
function withoutOldTokens(json: JsonObject, { snapshot, isSameAccount }: Replaced, next: JsonObject) {
  const { storage } = snapshot.records[0];
  const nextTokens = tokensByName(next);
  const hasEnded = (name: string) =>
    !isSameAccount || nextTokens.has(name) || kindOf(name) === "accessToken" || kindOf(name) === "idToken";
  const ended = new Map([...tokensByName(storage)].filter(([name]) => hasEnded(name)));
  const rotations = [...ended].flatMap(([name, last]) => {
    const successor = nextTokens.get(name);
    return successor ? [{ key: name, topKey: name, last, next: successor }] : [];
  });
  const isStale = (key: string) => isTimeKind(kindOf(key)) || (!isSameAccount && isAccountKind(kindOf(key)));
  const kept = dropLeaves(
    filterKeys(json, (key) => !isStale(key)),
    (leaf, key) => typeof leaf === "string" && ended.get(keyName(key)) === leaf.trim(),
  );
  return followRotations(kept, rotations);
}

/** The change that gives a file new content. The file's own host keys stay, unless `hostKeys` has them. */
export function replaceChange(
  { document: next, grant: nextGrant }: Pick<Snapshot, "document" | "grant">,
  old: Replaced | undefined,
  hostKeys: JsonObject,
): Change {
  const keepsGrant = old?.isSameAccount && !refreshTokenOf(next.json);
  const isKept = keepsGrant && refreshTokenOf(old.snapshot.records[0].storage);
  const endedGrant = isKept ? undefined : old?.snapshot.grant;
  return (latest) => {
    const last = filterKeys(latest?.json ?? {}, (key) => !isHostKey(key));
    const json = { ...(old ? withoutOldTokens(last, old, next.json) : last), ...next.json };
    if (keepsGrant)
      for (const key in next.json) json[key] = keepRefreshTokens(own(last, key), json[key], key);
    const { disabled, prefix, proxyUrl } = latest?.fields ?? {};
    const { spent, renewed, added, enrolled, edits = next.memory.edits } = latest?.memory ?? {};
    // Another account's grant may live on in another file, so it is forgotten. A forced return to a spent one is not.
    const isOneHistory = old?.isSameAccount || spent?.includes(nextGrant ?? "");
    const history = isOneHistory && { enrolled: afterReplacing(enrolled, endedGrant, nextGrant) };
    return documentOf(withHostKeys(json, { disabled, prefix, proxy_url: proxyUrl, ...defined(hostKeys) }), {
      ...next.memory,
      ...defined({ spent, renewed, added, ...history }),
      edits,
    });
  };
}
