import { isObject } from "../core/checks.js";
import type { JsonObject } from "../core/json.js";
import { stringifyExact } from "../core/json-text.js";
import { filterKeys, type JsonDraft } from "../core/json-values.js";
import { readTime, toDate } from "../core/time.js";
import { type Document, RESERVED_KEY, reservedValue, stampOf } from "../credential/document.js";
import { defaultId } from "../credential/file-names.js";
import { isHostKey, withHostKeys } from "../credential/host-keys.js";
import { kindOf } from "../credential/keys.js";
import { timesIn } from "../credential/schedule.js";
import type { CredentialRecord, Snapshot } from "../credential/snapshot.js";
import { withAuthorization } from "./attributes.js";
import type { CallContext } from "./call-context.js";
import { type Draft, publishSchedule, publishTokens } from "./go-metadata.js";
import type { Message } from "./rpc.js";

// Go's host keeps no file's text. It rewrites the file from a record, as the storage with the metadata laid
// over it. So each record has to hold the whole file, and all that Go needs to serve and refresh it.

/** A credential file that is being described to Go's host. */
export interface DescribedFile {
  readonly name: string;
  readonly snapshot: Snapshot;
  /** The text that it was read from, whose large integers keep their digits. */
  readonly text?: string | undefined;
  /** After a login, Go brings back each key of an older file that the metadata lacks, so it repeats them all. */
  readonly isLogin?: boolean | undefined;
}

/** A record's metadata under Go's host: the plugin's own, and every key of the file that its storage lacks. */
function goMetadata({ document }: Snapshot, { storage, metadata }: CredentialRecord): JsonDraft {
  const { json, fields } = document;
  const all = {
    ...filterKeys(json, (key) => isHostKey(key) || !Object.hasOwn(storage, key)),
    ...metadata,
    // Metadata wins in the file, so where it repeats a key of the storage it must repeat the value.
    ...filterKeys(storage, (key) => Object.hasOwn(metadata, key)),
    // Go reads the operator's settings from the metadata only.
    ...filterKeys(json, (key) => kindOf(key) === "setting"),
  };
  // Go edits these keys in their usual spelling, and a second spelling would then contradict the first.
  const { type, disabled, prefix, proxyUrl } = fields;
  return withHostKeys(all, { type, disabled, prefix, proxy_url: proxyUrl });
}

/** JSON with its keys in the order in which Go writes them. */
function sortedKeys<T>(value: T): T {
  if (Array.isArray(value)) return value.map(sortedKeys) as T;
  if (!isObject(value)) return value;
  const keys = Object.keys(value).sort();
  return Object.fromEntries(keys.map((key) => [key, sortedKeys(value[key])])) as T;
}

/** The reserved key for the file that Go will write. Remembered times that hold now must hold in that file too. */
function reservedFor({ json, memory }: Document, { storage, metadata }: Draft): JsonObject | undefined {
  if (!memory.schedule || memory.schedule.stamp !== stampOf(json)) return reservedValue(memory);
  const stamp = stampOf(sortedKeys({ ...storage, ...metadata }));
  return reservedValue({ ...memory, schedule: { ...memory.schedule, stamp } });
}

/** When the file's tokens were issued, as nearly as is known. */
function issuedAt({ document, refreshedAt = 0 }: Snapshot, now: number): number {
  const known = Math.max(refreshedAt, readTime(document.json.last_refresh) || 0);
  return Math.min(known || now, now);
}

/** The id under which Go's host knows a record. Without one it uses the file's name. */
export function goId({ name, snapshot }: DescribedFile, index: number): string | undefined {
  const { records } = snapshot;
  return records[index]?.id ?? (records.length > 1 ? defaultId(name, index, records.length) : undefined);
}

/** One record of a file, for Go's host. */
export function goRecord(file: DescribedFile, index: number, context: CallContext): Message<"AuthData"> {
  const { name, snapshot } = file;
  const { document, claim, canRefresh } = snapshot;
  const record = snapshot.records[index] ?? snapshot.records[0];
  const { storage } = record;
  const metadata = { ...(file.isLogin && document.json), ...goMetadata(snapshot, record) };
  const attributes = withAuthorization({ storage, metadata, attributes: record.attributes }, name, context);

  const draft = { storage, metadata };
  const isScheduled = document.memory.schedule !== undefined;
  const times = isScheduled ? snapshot : timesIn(claim.parsed);
  // If the last refresh gave no expiry, the one in the file is that of an older token.
  if (isScheduled && times.expiresAt === undefined) metadata.expired = undefined;
  publishSchedule(draft, times, canRefresh ? issuedAt(snapshot, context.now()) : undefined);
  if (canRefresh) publishTokens(draft, attributes);
  metadata[RESERVED_KEY] = reservedFor(document, draft);

  const { priority } = metadata;
  const hasPriority = typeof priority === "number" || typeof priority === "string";
  return {
    provider: context.provider,
    id: goId(file, index),
    fileName: name || undefined,
    label: record.label,
    prefix: snapshot.prefix,
    proxyUrl: snapshot.proxyUrl,
    disabled: snapshot.disabled,
    storage: stringifyExact(storage, file.text),
    metadata,
    attributes: hasPriority ? { priority: String(priority), ...attributes } : attributes,
    nextRefreshAfter: toDate(times.nextRefreshAfter),
  };
}

export const goRecords = (file: DescribedFile, context: CallContext): Message<"AuthData">[] =>
  file.snapshot.records.map((_, index) => goRecord(file, index, context));
