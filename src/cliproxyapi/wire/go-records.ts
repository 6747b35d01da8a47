import { type Document, RESERVED_KEY, reservedValue, stampOf } from "../../auth/credential/document.js";
import { defaultId, groupByGrant, loginFileName, numberedName } from "../../auth/credential/file-names.js";
import type { ParsedAuth } from "../../auth/credential/grant.js";
import { isExpired } from "../../auth/credential/health.js";
import { isHostKey, withHostKeys } from "../../auth/credential/host-keys.js";
import { kindOf } from "../../auth/credential/keys.js";
import { withLogin } from "../../auth/credential/replace.js";
import { DEFAULT_INTERVAL_MS, NEVER, type Times, timesIn } from "../../auth/credential/schedule.js";
import { type CredentialRecord, type Snapshot, snapshotOf } from "../../auth/credential/snapshot.js";
import {
  REFRESH_TOKEN_STAND_IN,
  refreshTokenOf,
  standInFor,
  stringsIn,
  tokensIn,
} from "../../auth/credential/tokens.js";
import type { Update } from "../../auth/credential/update.js";
import { isObject } from "../../core/checks.js";
import type { JsonObject } from "../../core/json.js";
import { stringifyExact } from "../../core/json-text.js";
import { filterKeys, type JsonDraft } from "../../core/json-values.js";
import { readTime, spelledLike, toDate } from "../../core/time.js";
import { credentialSent, withAuthorization, withoutAddress } from "./attributes.js";
import type { CallContext } from "./call-context.js";
import type { Message } from "./rpc.js";

// Go's host decides when to refresh from a few keys of `Metadata`, which it also saves in the file.

/** A record that is being prepared for Go's host. These functions add to its metadata. */
interface Draft {
  readonly storage: JsonObject;
  readonly metadata: JsonDraft;
}

const SHORTEST_INTERVAL_SECONDS = 1;

/** Says when to refresh in the only way that Go's host obeys. `issuedAt` is absent if it must never refresh. */
function publishSchedule({ storage, metadata }: Draft, times: Times, issuedAt: number | undefined): void {
  const { expiresAt = NEVER, nextRefreshAfter = NEVER } = times;
  if (expiresAt !== NEVER) metadata.expired = spelledLike(storage.expired, expiresAt);
  if (issuedAt === undefined) return;
  // Go also refreshes whenever the expiry is one interval away, so more than half a lifetime would loop.
  const intervalMs = Math.min(nextRefreshAfter - issuedAt, (expiresAt - issuedAt) / 2);
  if (intervalMs === NEVER) return;
  metadata.refresh_interval_seconds = Math.max(SHORTEST_INTERVAL_SECONDS, Math.floor(intervalMs / 1000));
  metadata.last_refresh = spelledLike(storage.last_refresh, issuedAt);
}

/** Replaces the schedule of the token that a refresh has replaced. `before` is the metadata that Go sent. */
export function renewSchedule(draft: Draft, before: JsonObject, update: Update, now: number): void {
  const { metadata } = draft;
  // An overdue file was given the shortest interval, which must not outlive its first refresh.
  if (metadata.refresh_interval_seconds === SHORTEST_INTERVAL_SECONDS)
    metadata.refresh_interval_seconds = DEFAULT_INTERVAL_MS / 1000;
  if (metadata.last_refresh !== undefined && update.storage.last_refresh === undefined)
    metadata.last_refresh = spelledLike(metadata.last_refresh, now);
  publishSchedule(draft, update, now);

  // The old token's expiry would make the new token due again at once.
  if (update.expiresAt !== undefined || metadata.expired !== before.expired) return;
  const nextRefreshAt = now + 1000 * (Number(metadata.refresh_interval_seconds) || 0);
  const isStillAhead = (readTime(metadata.expired) ?? 0) > nextRefreshAt;
  if (!isStillAhead) metadata.expired = undefined;
}

/** The text of the storage that a request carries as its token, if that is known. */
function tokenSent(storage: JsonObject, attributes: Readonly<Record<string, string>>): string | undefined {
  const sent = credentialSent(attributes);
  const isSent = (text: string) => sent === text || sent?.endsWith(` ${text}`) || sent?.endsWith(`=${text}`);
  const values = Object.values(attributes);
  return (
    stringsIn(storage, (key) => !isHostKey(key)).find(isSent) ??
    tokensIn(storage).find((token) => values.some((value) => value.endsWith(token)))
  );
}

/** Makes sure that the metadata has text under one of `keys`: the file's own, or else `fallback`. */
function publishUnder(keys: readonly string[], { storage, metadata }: Draft, fallback: string | undefined) {
  const valueAt = (key: string) => metadata[key] ?? storage[key] ?? "";
  const textKeys = keys.filter((key) => typeof valueAt(key) === "string");
  const filledKey = textKeys.find((key) => String(valueAt(key)).trim() !== "");
  const [freeKey] = textKeys;
  if (filledKey) metadata[filledKey] = valueAt(filledKey);
  else if (freeKey && fallback) metadata[freeKey] = fallback;
}

/**
 * Lets Go's host repair an upstream's 401. It refreshes then only if the metadata has a refresh token, and
 * requests share one refresh only if they see the metadata's access token change.
 */
export function publishTokens(draft: Draft, attributes: Readonly<Record<string, string>>): void {
  publishUnder(["refreshToken", "refresh_token"], draft, REFRESH_TOKEN_STAND_IN);
  const token = tokenSent(draft.storage, attributes);
  // With no refresh token, all of a storage's text names its grant, so Go must save no more text in the file.
  const published = token && !refreshTokenOf(draft.storage) ? standInFor(token) : token;
  publishUnder(["access_token", "accessToken"], draft, published);
}

// Go's host keeps no file's text. It rewrites the file from a record, as the storage with the metadata laid
// over it. So each record has to hold the whole file, and all that Go needs to serve and refresh it.

/** A credential file that is being described to Go's host. */
interface DescribedFile {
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
function reservedFor({ json, reserved }: Document, { storage, metadata }: Draft): JsonObject | undefined {
  if (!reserved.schedule || reserved.schedule.stamp !== stampOf(json)) return reservedValue(reserved);
  const stamp = stampOf(sortedKeys({ ...storage, ...metadata }));
  return reservedValue({ ...reserved, schedule: { ...reserved.schedule, stamp } });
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
  const isScheduled = document.reserved.schedule !== undefined;
  const times = isScheduled ? snapshot : timesIn(claim.parsed);
  // If the last refresh gave no expiry, the one in the file is that of an older token.
  if (isScheduled && times.expiresAt === undefined) metadata.expired = undefined;
  publishSchedule(draft, times, canRefresh ? issuedAt(snapshot, context.now()) : undefined);
  if (canRefresh) publishTokens(draft, attributes);
  metadata[RESERVED_KEY] = reservedFor(document, draft);

  // With no address, Go sends nothing. It takes that for a 401, and asks for a refresh.
  const isWithheld = canRefresh && context.auth?.authorize && isExpired(snapshot, context.now());
  const usable = isWithheld ? withoutAddress(attributes) : attributes;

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
    attributes: hasPriority ? { priority: String(priority), ...usable } : usable,
    nextRefreshAfter: toDate(times.nextRefreshAfter),
  };
}

export const goRecords = (file: DescribedFile, context: CallContext): Message<"AuthData">[] =>
  file.snapshot.records.map((_, index) => goRecord(file, index, context));

/** Go's host shows an operator nothing but the URL, so the code that they must type goes in there. */
export function withUserCode(url: string, userCode: string | undefined): string {
  if (!userCode || url.includes(encodeURIComponent(userCode)) || !URL.canParse(url)) return url;
  const complete = new URL(url);
  complete.searchParams.set("user_code", userCode);
  return complete.href;
}

/** The records from which Go's host will save a login. Each grant gets a file of its own, or Go would write each over the last. */
export function loginRecords(all: readonly ParsedAuth[], context: CallContext): Message<"AuthData">[] {
  const { provider, auth } = context;
  const taken = new Set<string>();
  return groupByGrant(all).flatMap((records) => {
    const wanted = loginFileName(provider, records[0]);
    let name = wanted;
    for (let attempt = 2; taken.has(name); attempt++) name = numberedName(wanted, attempt);
    taken.add(name);

    const login = { provider, hasRefresh: !!auth?.refresh, records, proxyUrl: undefined };
    const { change, claim } = withLogin(undefined, login, context.now());
    const snapshot = snapshotOf(change(undefined) as Document, claim, false);
    return goRecords({ name, snapshot, isLogin: true }, context);
  });
}
