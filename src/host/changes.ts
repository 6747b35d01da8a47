import type { JsonObject } from "../core/json.js";
import { defined, filterKeys, nonEmpty, own, sameJson, someLeaf } from "../core/json-values.js";
import type { AuthData } from "../plugin/auth-types.js";
import { hostKeyName, isHostKey } from "../plugin/file.js";
import { tokensIn } from "../plugin/rotation.js";
import { isAccountName, isTokenLike } from "../redaction/secrets.js";
import { type Change, type Document, documentOf, type LoginRecord } from "./document.js";
import { stringsIn } from "./identity.js";
import { planned, remembered, timesIn } from "./schedule.js";
import type { CredentialEdit } from "./types.js";

// Every write is one of these functions, or the one in merge.ts, applied to the file's newest content, so no write erases an edit.

/** Sets the host's keys that `values` names, in their usual spelling. A blank value clears one. */
export function withHostKeys(json: JsonObject, values: JsonObject): JsonObject {
  const given = defined(values);
  const kept = filterKeys(json, (key) => !isHostKey(key) || key in given || !(hostKeyName(key) in given));
  return filterKeys(
    { ...kept, ...given },
    (key, value) => !Object.hasOwn(given, key) || (value !== "" && value !== null),
  );
}

export function editChange(
  recordKey: string,
  provider: string,
  { disabled, prefix, proxyUrl, label, metadata }: CredentialEdit,
): Change {
  return (latest) => {
    if (!latest) return undefined;
    const json = withHostKeys(latest.json, {
      type: latest.fields.type ? undefined : provider,
      disabled,
      prefix,
      proxy_url: proxyUrl,
    });
    const last = own(latest.memory.edits ?? {}, recordKey);
    const edit = nonEmpty(
      defined({
        ...last,
        label: label === undefined ? last?.label : label || undefined,
        metadata: nonEmpty(defined({ ...last?.metadata, ...metadata })),
      }),
    );
    return documentOf(json, {
      ...latest.memory,
      edits: nonEmpty(defined({ ...latest.memory.edits, [recordKey]: edit })) as Document["memory"]["edits"],
    });
  };
}

const NAMES_A_TOKEN =
  /(?:token|cookies?|jwt)$|^(?:tokens|api.?key|session(?:.?(?:id|key))?|access|refresh)$/i;
const DESCRIBES_A_TOKEN =
  /^(?:expir(?:e[ds]?|y|ation)(?:.?(?:at|in|on|date|time))?|last.?refresh|timestamp|token.?type|verification.?uri.*|user.?code)$/i;

/** Puts new content in place of an account's old secrets, under whatever names, and keeps the operator's keys. */
export function replaceChange(next: Document, oldStorage: JsonObject, override: JsonObject): Change {
  // Storage may be the whole file, so only what looks like a token, or is named as one, is taken for the plugin's.
  const oldTokens = new Set([
    ...stringsIn(oldStorage, isTokenLike),
    ...tokensIn(oldStorage, (key) => NAMES_A_TOKEN.test(key)),
  ]);
  return (latest) => {
    const isSpent = (key: string, value: unknown) =>
      DESCRIBES_A_TOKEN.test(key) ||
      (typeof value !== "number" && typeof value !== "boolean" && NAMES_A_TOKEN.test(key)) ||
      (!isAccountName(key) && someLeaf(value, (leaf) => oldTokens.has(leaf as string)));
    const kept = filterKeys(latest?.json ?? {}, (key, value) => !isHostKey(key) && !isSpent(key, value));
    const { disabled, prefix, proxyUrl } = latest?.fields ?? {};
    const json = withHostKeys(
      { ...kept, ...next.json },
      { disabled, prefix, proxy_url: proxyUrl, ...defined(override) },
    );
    return documentOf(json, { ...next.memory, edits: latest?.memory.edits ?? next.memory.edits });
  };
}

/** The file for the records of one login that share a grant. The schedule is added once its content is final. */
export function loginDocument(records: readonly AuthData[], provider: string): Document {
  const [{ storage, disabled = false, prefix, proxyUrl }] = records as [AuthData];
  const json = withHostKeys(
    filterKeys(storage, (key) => !isHostKey(key)),
    { type: provider, disabled, prefix, proxy_url: proxyUrl },
  );
  const login = records.map((record): LoginRecord => {
    const own = filterKeys(record.storage, (key, value) => !sameJson(value, storage[key]));
    return defined({
      id: record.id,
      label: record.label,
      attributes: nonEmpty(record.attributes),
      metadata: nonEmpty(record.metadata),
      storage: nonEmpty(own),
    });
  });
  return documentOf(json, { login: login.length > 1 || nonEmpty(login[0]) ? login : undefined });
}

/** Adds a login's times to a change. */
export function withLoginTimes(change: Change, records: readonly AuthData[], now: number): Change {
  return (latest) => {
    const next = change(latest);
    return (
      next && {
        ...next,
        memory: { ...next.memory, schedule: remembered(planned(timesIn(records), now), next.json) },
      }
    );
  };
}
