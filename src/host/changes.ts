import type { JsonObject } from "../core/json.js";
import { defined, filterKeys, own, sameJson } from "../core/json-values.js";
import { isSecretName, isTokenLike } from "../core/secrets.js";
import type { AuthData } from "../plugin/auth-types.js";
import { applyDelta, type Delta, followRotation, type Mutable } from "../plugin/delta.js";
import { hostKeyName, isHostKey } from "../plugin/file.js";
import { type Change, type Document, documentOf, type LoginRecord } from "./document.js";
import { stampOf } from "./identity.js";
import { planned, remembered, type Times, timesIn } from "./schedule.js";
import type { CredentialEdit } from "./types.js";

// Every write is one of these functions applied to the file's newest content, so no write erases an edit.

const isSecret = (key: string, value: unknown) =>
  isSecretName(key) || (typeof value === "string" && isTokenLike(value));
const orNothing = <T extends object>(map: T | undefined) =>
  map && Object.keys(map).length > 0 ? map : undefined;

/**
 * Merges a delta that was worked out from `base`. A key that someone else has changed since keeps
 * their value, and if they replaced all the tokens, the delta is for a grant that is gone.
 */
export function deltaChange(
  base: Document,
  given: Mutable,
  delta: Delta,
  provider: string,
  times: Times | undefined,
): Change {
  return (latest) => {
    if (!latest || (latest.fields.type ?? provider) !== provider) return latest;
    const isOurs = (key: string) =>
      [base.json, delta.storage].some((side) => sameJson(own(side, key), own(latest.json, key)));
    const tokens = Object.keys(delta.storage).filter(
      (key) => own(base.json, key) !== undefined && isSecret(key, base.json[key]),
    );
    if (tokens.length > 0 && !tokens.some(isOurs)) return latest;

    // A plugin may read its storage from keys with other names, and those must not keep a spent token.
    const others = followRotation(
      filterKeys(latest.json, (key) => !Object.hasOwn(given.storage, key)),
      delta,
    );
    const json = withHostKeys(
      { ...latest.json, ...others, ...filterKeys(delta.storage, isOurs) },
      { type: provider },
    );
    const { schedule, login, metadata, ...memory } = followRotation(latest.memory, delta);
    const isCurrent = schedule?.stamp === stampOf(latest.json);
    return documentOf(json, {
      ...memory,
      schedule: times
        ? remembered(times, json)
        : schedule && { ...schedule, stamp: isCurrent ? stampOf(json) : schedule.stamp },
      login: login?.map((record) => ({
        ...record,
        storage: orNothing(filterKeys(record.storage ?? {}, (key) => !Object.hasOwn(delta.storage, key))),
      })),
      metadata: orNothing({
        ...metadata,
        ...filterKeys(delta.metadata, (key, value) => !sameJson(value, own(json as JsonObject, key))),
      }),
    });
  };
}

/** What `parse` would make of the file after that delta, without having to ask. */
export function deltaInRecords(records: readonly AuthData[], given: Mutable, delta: Delta): AuthData[] {
  return records.map((record) => {
    const storage = filterKeys(
      delta.storage,
      (key) => !Object.hasOwn(record.storage, key) || sameJson(record.storage[key], own(given.storage, key)),
    );
    const merged = applyDelta(
      { storage: record.storage, metadata: record.metadata ?? {} },
      { ...delta, storage },
    );
    return { ...record, ...merged, attributes: followRotation(record.attributes, delta) };
  });
}

/** Sets the host's keys that `values` names, in their usual spelling. A blank value clears one. */
function withHostKeys(json: JsonObject, values: JsonObject): JsonObject {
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
    const edit = orNothing(
      defined({
        ...last,
        label: label === undefined ? last?.label : label || undefined,
        metadata: orNothing(defined({ ...last?.metadata, ...metadata })),
      }),
    );
    return documentOf(json, {
      ...latest.memory,
      edits: orNothing(defined({ ...latest.memory.edits, [recordKey]: edit })) as Document["memory"]["edits"],
    });
  };
}

const DESCRIBES_A_TOKEN = /^(?:expir|last.?refresh|timestamp$|token.?type$|verification.?uri|user.?code$)/i;

/** Puts new content in place of an account's old secrets, under whatever names, and keeps the operator's keys. */
export function replaceChange(next: Document, oldStorage: JsonObject, override: JsonObject): Change {
  return (latest) => {
    const isSpent = (key: string, value: unknown) =>
      isSecretName(key) ||
      DESCRIBES_A_TOKEN.test(key) ||
      (Object.hasOwn(oldStorage, key) && isSecret(key, value));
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
      attributes: orNothing(record.attributes),
      metadata: orNothing(record.metadata),
      storage: orNothing(own),
    });
  });
  return documentOf(json, { login: login.length > 1 || orNothing(login[0]) ? login : undefined });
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
