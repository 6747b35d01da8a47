import type { JsonObject } from "../core/json.js";
import { stringifyExact } from "../core/json-text.js";
import { defined, filterKeys, type JsonDraft, nonEmpty } from "../core/json-values.js";
import { readTime, spelledLike, toDate } from "../core/time.js";
import { defaultId, groupByGrant, loginFileName, numberedName } from "../credential/file-names.js";
import type { HostFields } from "../credential/host-keys.js";
import { applyUpdate } from "../credential/merge.js";
import type { Mutable, Update } from "../credential/update.js";
import type { AuthData } from "../plugin/auth-types.js";
import { EXTRAS_KEY, withExtras } from "./extras.js";
import type { Message } from "./rpc.js";

// Go's host replaces whole maps, lets metadata win over storage, and ignores NextRefreshAfter. These
// functions turn what a plugin means into replies that are safe there. docs/wire.md gives each reason.

type WireAuth = Message<"AuthData">;

/** Who is answering, and when. */
export interface Occasion {
  readonly provider: string;
  readonly canRefresh: boolean;
  readonly now: number;
}

/** Says when to refresh in the only way that Go's host obeys. `since` is when the token was issued. */
function publishSchedule(
  { storage, metadata }: { storage: JsonObject; metadata: JsonDraft },
  expiresAt: number | undefined,
  next: number | undefined,
  since: number | undefined,
): void {
  if (expiresAt !== undefined) metadata.expired = spelledLike(storage.expired, expiresAt);
  if (since === undefined || (expiresAt === undefined && next === undefined)) return;
  // Go also refreshes whenever the expiry is one interval away, so more than half a lifetime would loop.
  const interval = Math.min(
    (next ?? Number.POSITIVE_INFINITY) - since,
    ((expiresAt ?? Number.POSITIVE_INFINITY) - since) / 2,
  );
  metadata.refresh_interval_seconds = Math.max(1, Math.floor(interval / 1000));
  metadata.last_refresh = spelledLike(storage.last_refresh, since);
}

function toWire(
  auth: AuthData,
  added: JsonObject,
  occasion: Occasion,
  since: number,
  source?: string,
): WireAuth {
  const { storage, expiresAt, account, ...rest } = auth;
  const extra = filterKeys(added, (key) => key !== EXTRAS_KEY && !Object.hasOwn(auth.metadata ?? {}, key));
  // Metadata wins in the file, so where it repeats a key of the storage it must repeat the value.
  const metadata = {
    ...extra,
    ...auth.metadata,
    ...filterKeys(storage, (key) => Object.hasOwn(auth.metadata ?? {}, key)),
  };
  publishSchedule(
    { storage, metadata },
    expiresAt?.getTime(),
    auth.nextRefreshAfter?.getTime(),
    occasion.canRefresh ? since : undefined,
  );
  return {
    ...rest,
    provider: occasion.provider,
    storage: stringifyExact(storage, source),
    metadata: withExtras(metadata, { account, added: nonEmpty(Object.keys(extra)) }),
  };
}

/** Go takes one record from `Auth`, and several from `Auths`. */
const asRecords = (all: WireAuth[]) => (all.length === 1 ? { auth: all[0] } : { auths: all });

export function parseReply(
  records: readonly AuthData[],
  file: { name: string; text: string; json: JsonObject; fields: HostFields },
  occasion: Occasion,
): Message<"AuthParseResponse"> {
  const { json, fields } = file;
  const priority =
    typeof json.priority === "number" || typeof json.priority === "string"
      ? String(json.priority)
      : undefined;
  const all = records.map((auth, index) => {
    // Go rewrites the file from the reply, so the operator's keys have to be in it.
    const unclaimed = filterKeys(json, (key) => key !== "type" && !Object.hasOwn(auth.storage, key));
    const complete: AuthData = {
      ...auth,
      id: auth.id ?? (records.length > 1 ? defaultId(file.name, index, records.length) : undefined),
      fileName: file.name || auth.fileName,
      prefix: fields.prefix ?? auth.prefix,
      proxyUrl: fields.proxyUrl ?? auth.proxyUrl,
      disabled: fields.disabled ?? auth.disabled,
      attributes: priority === undefined ? auth.attributes : { priority, ...auth.attributes },
    };
    return toWire(
      complete,
      unclaimed,
      occasion,
      Math.min(readTime(json.last_refresh) || occasion.now, occasion.now),
      file.text,
    );
  });
  return { handled: true, ...asRecords(all) };
}

/** After a login, Go's host copies every key of an older file into the metadata, except these. */
const NOT_INHERITED =
  /^(?:(?:access|refresh|id)_token|session_id|expired|last_refresh|expires_in|timestamp|token_type|user_code|verification_uri(?:_complete)?)$/;

/** Gives each grant of a login a safe file name of its own. Go would write each record over the last. */
export function withFileNames(records: readonly AuthData[], provider: string): AuthData[] {
  const taken = new Set<string>();
  return groupByGrant(records).flatMap((group) => {
    const wanted = loginFileName(provider, group[0]);
    let fileName = wanted;
    for (let attempt = 2; taken.has(fileName); attempt++) fileName = numberedName(wanted, attempt);
    taken.add(fileName);
    return group.map((auth) => ({ ...auth, fileName }));
  });
}

export function loginReply(
  records: readonly AuthData[],
  occasion: Occasion,
): Message<"AuthLoginPollResponse"> {
  const all = records.map((auth) => {
    // Go saves neither Prefix nor ProxyURL.
    const added = {
      ...defined({ prefix: auth.prefix, proxy_url: auth.proxyUrl }),
      ...filterKeys(auth.storage, (key) => !NOT_INHERITED.test(key)),
    };
    return toWire(auth, added, occasion, occasion.now);
  });
  return { status: "success", ...asRecords(all) };
}

/** The whole credential after an update. `refreshedAt` is absent for an `AuthUpdate`, which keeps the schedule. */
export function updatedAuth(
  request: Message<"AuthRefreshRequest">,
  before: Mutable,
  update: Update,
  refreshedAt?: number,
): WireAuth {
  const { storage, metadata } = applyUpdate(before, update);
  if (refreshedAt !== undefined) {
    const isKept =
      update.expiresAt === undefined &&
      metadata.expired !== undefined &&
      metadata.expired === before.metadata.expired;
    // The old token's expiry would make the new one due again at once.
    const horizon = refreshedAt + 1000 * (Number(metadata.refresh_interval_seconds) || 0);
    if (isKept && !((readTime(metadata.expired) ?? 0) > horizon)) metadata.expired = undefined;
    if (metadata.last_refresh !== undefined && update.storage.last_refresh === undefined)
      metadata.last_refresh = spelledLike(metadata.last_refresh, refreshedAt);
    // An overdue file was given the shortest interval, which must not outlive its first refresh.
    if (metadata.refresh_interval_seconds === 1) metadata.refresh_interval_seconds = 3600;
    publishSchedule({ storage, metadata }, update.expiresAt, update.nextRefreshAfter, refreshedAt);
  }
  return {
    provider: request.provider,
    id: request.id,
    disabled: (before.metadata.disabled ?? before.storage.disabled) === true,
    storage: stringifyExact(storage, request.storage as string | undefined),
    metadata,
    attributes: request.attributes,
    nextRefreshAfter: toDate(update.nextRefreshAfter),
  };
}
