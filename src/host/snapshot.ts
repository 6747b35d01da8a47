import { deepFreeze, type JsonObject } from "../core/json.js";
import { cloneJson, defined, filterKeys, own } from "../core/json-values.js";
import { toDate } from "../core/time.js";
import type { AuthData, AuthProvider } from "../plugin/auth-types.js";
import { isHostKey } from "../plugin/file.js";
import { redactAuth } from "../plugin/redact.js";
import { isSecretName } from "../redaction/secrets.js";
import type { Document } from "./document.js";
import { NEVER, type Times, timesOf } from "./schedule.js";
import type { StoredCredential } from "./types.js";

/** A plugin, and the records that it made of a file. */
export interface Claim {
  readonly provider: string;
  readonly auth: AuthProvider<object>;
  readonly parsed: readonly AuthData[];
}

/** One credential in a file. */
export interface CredentialRecord {
  /** The plugin's id for it. */
  readonly id: string | undefined;
  /** Its name among the file's edits. */
  readonly key: string;
  readonly label: string | undefined;
  readonly storage: JsonObject;
  readonly metadata: JsonObject;
  readonly attributes: Readonly<Record<string, string>>;
}

/** All that the host believes about one file at one moment. It is replaced, never changed. */
export interface Snapshot extends Times {
  readonly document: Document;
  readonly claim: Claim;
  readonly records: readonly CredentialRecord[];
  readonly disabled: boolean;
  readonly prefix: string | undefined;
  readonly proxyUrl: string | undefined;
  /** When the host should refresh it, if nothing has failed. */
  readonly dueAt: number;
}

/** Lays what the file remembers around what the plugin parsed. */
function recordsOf({ memory }: Document, parsed: readonly AuthData[]): CredentialRecord[] {
  const { login = [], edits = {} } = memory;
  // A login may have given several records for a file that parses as one.
  const isExpanded = parsed.length === 1 && login.length > 1;
  const byId = new Map(login.map((record) => [record.id, record]));
  return (isExpanded ? login.map(() => parsed[0] as AuthData) : parsed).map((auth, index, all) => {
    const kept =
      (!isExpanded && auth.id && byId.get(auth.id)) || (login.length === all.length && login[index]) || {};
    const [under, over] = isExpanded ? [auth, kept] : [kept, auth];
    const id = isExpanded ? kept.id : (kept.id ?? auth.id);
    const key = id ?? String(index);
    const edit = own(edits, key);
    return {
      id,
      key,
      label: edit?.label ?? over.label ?? under.label,
      storage: isExpanded ? { ...auth.storage, ...kept.storage } : auth.storage,
      metadata: { ...under.metadata, ...over.metadata, ...memory.metadata, ...edit?.metadata },
      attributes: { ...under.attributes, ...over.attributes },
    };
  });
}

export function snapshotOf(document: Document, claim: Claim, isBorrowed: boolean): Snapshot {
  const { fields } = document;
  const [first] = claim.parsed;
  const { expiresAt, nextRefreshAfter, refreshedAt } = timesOf(document, claim.parsed);
  const disabled = fields.disabled ?? first?.disabled ?? false;
  return {
    document,
    claim,
    records: recordsOf(document, claim.parsed),
    disabled,
    prefix: (fields.prefix ?? first?.prefix) || undefined,
    proxyUrl: fields.proxyUrl || first?.proxyUrl,
    expiresAt,
    nextRefreshAfter,
    refreshedAt,
    dueAt: disabled || isBorrowed || !claim.auth.refresh ? NEVER : (nextRefreshAfter ?? NEVER),
  };
}

/** A copy of a record's parts, in which every copy of something that the file or the storage owns is current. */
export function partsOf(
  { document }: Snapshot,
  record: CredentialRecord,
): Pick<CredentialRecord, "storage" | "metadata" | "attributes"> {
  const storage = { ...record.storage };
  for (const key in storage) if (isHostKey(key) && key !== "type") storage[key] = own(document.json, key);
  const mirrored = filterKeys(storage, (key) => Object.hasOwn(record.metadata, key) && isSecretName(key));
  return cloneJson({
    storage: defined(storage),
    metadata: { ...record.metadata, ...mirrored },
    attributes: record.attributes,
  });
}

const INSPECT = Symbol.for("nodejs.util.inspect.custom");

export function toStored(
  snapshot: Snapshot,
  record: CredentialRecord,
  id: string,
  fileName: string,
): StoredCredential {
  const { claim, disabled, prefix, proxyUrl } = snapshot;
  const credential: StoredCredential = defined({
    id,
    provider: claim.provider,
    fileName,
    label: record.label ?? id,
    disabled,
    prefix,
    proxyUrl,
    ...partsOf(snapshot, record),
    nextRefreshAfter: toDate(snapshot.nextRefreshAfter),
    expiresAt: toDate(snapshot.expiresAt),
  });
  const redacted = () => redactAuth(credential);
  for (const part of ["storage", "metadata", "attributes"] as const) {
    Object.defineProperty(credential[part], INSPECT, { value: () => redacted()[part] });
  }
  deepFreeze(
    Object.defineProperties(credential, { [INSPECT]: { value: redacted }, toJSON: { value: redacted } }),
  );
  return credential;
}
