import type { JsonObject } from "../core/json.js";
import { defined, dropLeaves, eachLeaf, filterKeys, own, sameJson } from "../core/json-values.js";
import { type Change, type Document, documentOf, type Memory, savedLineage } from "./document.js";
import { isHostKey, withHostKeys } from "./host-keys.js";
import { isAccountKind, isTimeKind, isTokenKind, keyName, kindOf } from "./keys.js";
import { inPlaceOf, type Lineage } from "./lineage.js";
import { renewedKeys } from "./refreshed.js";
import { followRotations } from "./rotation.js";
import type { Snapshot } from "./snapshot.js";
import { refreshTokenOf } from "./tokens.js";
import { keepRefreshTokens } from "./update.js";

// A login or an import puts new content in place of a file's old tokens, and keeps the operator's keys.

/** What a login or an import brings. */
export interface Incoming {
  readonly document: Document;
  readonly storage: JsonObject;
  readonly lineage: Lineage | undefined;
  /** The host's keys that it sets. The file keeps the others. */
  readonly hostKeys: JsonObject;
}

/** The credential that is being replaced. */
export interface Replaced {
  readonly snapshot: Snapshot;
  readonly isSameAccount: boolean;
}

/** For the same account, a refresh token stays unless the new content brings one. */
export function keepsRefreshToken(old: Replaced | undefined, next: JsonObject): boolean {
  if (!old?.isSameAccount || refreshTokenOf(next)) return false;
  return refreshTokenOf(old.snapshot.records[0].storage) !== undefined;
}

/** The tokens under well-known keys, by key name. Of two with one name, the one that is nested less deeply. */
function tokensByName(storage: JsonObject): Map<string, string> {
  const found: { name: string; token: string; depth: number }[] = [];
  eachLeaf(storage, (leaf, key, depth) => {
    const token = typeof leaf === "string" && isTokenKind(kindOf(key)) && leaf.trim();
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
    filterKeys(json, (key) => !isTimeKind(kindOf(key))),
    (leaf, key) => typeof leaf === "string" && ended.get(keyName(key)) === leaf.trim(),
  );
  return followRotations(kept, rotations);
}

/** The file without the rest of what was its account's: its names, its grant, and what refreshes wrote. */
function withoutAccount(json: JsonObject, { document, grant }: Snapshot): JsonObject {
  const renewed = renewedKeys(document.memory) ?? [];
  const kept = filterKeys(json, (key) => !isAccountKind(kindOf(key)) && !renewed.includes(key));
  return dropLeaves(kept, (leaf) => leaf === grant?.value);
}

function replacedJson(json: JsonObject, old: Replaced | undefined, next: JsonObject): JsonObject {
  const last = filterKeys(json, (key) => !isHostKey(key));
  if (!old) return { ...last, ...next };
  const kept = withoutOldTokens(last, old, next);
  if (!old.isSameAccount) return { ...withoutAccount(kept, old.snapshot), ...next };
  const replaced = { ...kept, ...next };
  if (keepsRefreshToken(old, next))
    for (const key in next) replaced[key] = keepRefreshTokens(own(last, key), replaced[key], key);
  return replaced;
}

/** What the same account's file must remember, so that a save from before now is recognised and made good. */
function historyAfter(old: Replaced, { document, storage, lineage }: Incoming): Memory {
  const { lineage: last, records } = old.snapshot;
  const written = filterKeys(storage, (key, value) => !sameJson(value, own(records[0].storage, key)));
  const renewed = renewedKeys(old.snapshot.document.memory, written);
  if (!last) return { renewed };
  const isNewGrant = lineage && !keepsRefreshToken(old, document.json);
  return { renewed, lineage: savedLineage(isNewGrant ? inPlaceOf(last, lineage) : last) };
}

/** The change that gives a file new content. */
export function replaceChange(incoming: Incoming, old: Replaced | undefined): Change {
  const { document, hostKeys } = incoming;
  const history = old?.isSameAccount ? historyAfter(old, incoming) : {};
  return (latest) => {
    const { disabled, prefix, proxyUrl } = latest?.fields ?? {};
    const json = replacedJson(latest?.json ?? {}, old, document.json);
    return documentOf(withHostKeys(json, { disabled, prefix, proxy_url: proxyUrl, ...defined(hostKeys) }), {
      ...document.memory,
      ...defined(history),
      edits: latest?.memory.edits ?? document.memory.edits,
    });
  };
}
