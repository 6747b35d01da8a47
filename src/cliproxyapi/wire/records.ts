import {
  type Document,
  documentFrom,
  RESERVED_KEY,
  readDocument,
  reservedValue,
} from "../../auth/credential/document.js";
import type { ParsedAuth } from "../../auth/credential/grant.js";
import { applyUpdate } from "../../auth/credential/merge.js";
import { withUpdate } from "../../auth/credential/refreshed.js";
import { afterRefresh } from "../../auth/credential/schedule.js";
import { snapshotOf } from "../../auth/credential/snapshot.js";
import { refreshTokenOf, withoutStandIns } from "../../auth/credential/tokens.js";
import { followRotations, type Update } from "../../auth/credential/update.js";
import type { AuthData, LoginCallback, RefreshRequest } from "../../auth/plugin/auth-types.js";
import { checked, isObject, report } from "../../core/checks.js";
import type { JsonObject } from "../../core/json.js";
import { parseCredential, stringifyExact } from "../../core/json-text.js";
import { defined, filterKeys, nonEmpty, sameJson } from "../../core/json-values.js";
import { readTime, toDate, toIso } from "../../core/time.js";
import { withAuthorization } from "./attributes.js";
import type { CallContext } from "./call-context.js";
import { publishTokens, renewSchedule } from "./go-records.js";
import type { Message } from "./rpc.js";

/** The key of `Metadata` that carries what the Go types have no field for. */
export const EXTRAS_KEY = "plugin_kit";

interface Extras {
  readonly account?: string | undefined;
  /** What the plugin's `grant` method said, if the storage does not show it. */
  readonly grant?: string | undefined;
  readonly userCode?: string | undefined;
  readonly intervalMs?: number | undefined;
  readonly callback?: LoginCallback | undefined;
}

export function withExtras(metadata: JsonObject | undefined, extras: Extras): JsonObject | undefined {
  const given = nonEmpty(defined(extras) as JsonObject);
  return given ? { ...metadata, [EXTRAS_KEY]: given } : metadata;
}

/** Separates the plugin's own metadata from the extras, of which any that is malformed is dropped. */
export function splitExtras(all: JsonObject = {}): Extras & { metadata: JsonObject } {
  const extras = all[EXTRAS_KEY];
  if (!isObject(extras)) return { metadata: all };
  const { account, grant, userCode, intervalMs, callback }: Record<string, unknown> = extras;
  const text = (value: unknown) => (typeof value === "string" && value !== "" ? value : undefined);
  return {
    metadata: filterKeys(all, (key) => key !== EXTRAS_KEY),
    account: text(account),
    grant: typeof grant === "string" ? grant : undefined,
    userCode: text(userCode),
    intervalMs: typeof intervalMs === "number" ? intervalMs : undefined,
    callback: isObject(callback)
      ? defined({ code: text(callback.code), error: text(callback.error), iss: text(callback.iss) })
      : undefined,
  };
}

/** Parses `StorageJSON` or `RawJSON`. Blank and `null` count as an empty object, as they do in Go. */
function readStorage(data: string | Uint8Array | undefined, field: string): JsonObject {
  return checked("invalid-credential", "credential", (at) => {
    if (data instanceof Uint8Array) return report(at, field, "invalid-json", "is not UTF-8 text");
    const isEmpty = data === undefined || /^\s*(?:null\s*)?$/.test(data);
    return isEmpty ? {} : parseCredential(data, at, field);
  });
}

/** The credential file in `StorageJSON` or `RawJSON`. Extras that Go's host has saved in it are not its content. */
export function documentIn(data: string | Uint8Array | undefined, field: string): Document {
  return documentFrom(filterKeys(readStorage(data, field), (key) => key !== EXTRAS_KEY));
}

/** A record for this library's own client, which {@link fromWire} turns back into the same record. */
export function toWire(auth: ParsedAuth, context: CallContext, source?: string): Message<"AuthData"> {
  const { storage, metadata = {}, attributes = {}, expiresAt, account, grant, ...rest } = auth;
  const isRefreshToken = grant === refreshTokenOf(storage);
  const expiry = expiresAt && { expired: toIso(expiresAt.getTime()) };
  return {
    ...rest,
    provider: context.provider,
    storage: stringifyExact(storage, source),
    metadata: withExtras({ ...metadata, ...expiry }, { account, grant: isRefreshToken ? undefined : grant }),
    attributes: withAuthorization({ storage, metadata, attributes }, auth.fileName ?? "", context),
  };
}

/** A reply has one record in `Auth`, and several in `Auths`. */
export const asRecords = (all: readonly Message<"AuthData">[]) =>
  all.length === 1 ? { auth: all[0] } : { auths: all };

/** The keys of `Metadata` that stand for `expiresAt` and `nextRefreshAfter`. */
export const isScheduleKey = (key: string): boolean =>
  key === "expired" || key === "last_refresh" || key === "refresh_interval_seconds";

/** A record from a plugin's reply, as an in-process plugin would have returned it. */
export function fromWire(wire: Message<"AuthData">, now: number): ParsedAuth {
  const all = wire.metadata ?? {};
  const extras = splitExtras(all);
  const metadata = filterKeys(extras.metadata, (key) => !isScheduleKey(key));
  const expiresAt = toDate(readTime(all.expired));
  // A plugin written for Go's host may give nothing but an interval, since that is all that works there.
  const interval = expiresAt ? 0 : Number(all.refresh_interval_seconds) * 1000;
  const byInterval = interval > 0 ? toDate((readTime(all.last_refresh) || now) + interval) : undefined;
  return defined({
    provider: wire.provider || undefined,
    account: extras.account,
    grant: extras.grant,
    id: wire.id || undefined,
    fileName: wire.fileName || undefined,
    label: wire.label || undefined,
    prefix: wire.prefix || undefined,
    proxyUrl: wire.proxyUrl || undefined,
    disabled: wire.disabled || undefined,
    storage: readStorage(wire.storage, "StorageJSON"),
    metadata: nonEmpty(metadata),
    attributes: nonEmpty(wire.attributes),
    nextRefreshAfter: wire.nextRefreshAfter ?? byInterval,
    expiresAt,
  });
}

/** A non-empty `Auths` replaces `Auth`. */
export function recordsFromWire(
  reply: Pick<Message<"AuthParseResponse">, "auth" | "auths">,
  now: number,
): AuthData | AuthData[] {
  return reply.auths?.length
    ? reply.auths.map((wire) => fromWire(wire, now))
    : fromWire(reply.auth ?? {}, now);
}

// Go's host replaces whole maps with those in a reply, so a reply holds the whole credential after an update.

type Request = Message<"AuthRefreshRequest">;

const withoutReserved = (json: JsonObject): JsonObject => filterKeys(json, (key) => key !== RESERVED_KEY);

/** The credential in a request, as a plugin is given it. */
export function credentialIn(request: Request, provider: string): RefreshRequest {
  const { id = "", metadata = {}, attributes = {} } = request;
  const storage = withoutStandIns(withoutReserved(readStorage(request.storage, "StorageJSON")));
  return { id, provider, storage, metadata: withoutReserved(metadata), attributes };
}

/** The file's reserved key after an update, as this library's own host would have written it. */
function reservedAfter(request: Request, before: RefreshRequest, update: Update, refreshedAt?: number) {
  const document = readDocument(JSON.stringify({ ...before.storage, ...request.metadata }));
  const claim = { provider: before.provider, hasRefresh: true, parsed: [before] };
  const times = refreshedAt === undefined ? undefined : afterRefresh(update, refreshedAt);
  // Go's storage also holds the metadata, whose changes must be remembered as metadata, and copies of tokens.
  const isChanged = (key: string, value: unknown) =>
    !Object.hasOwn(update.metadata, key) && !sameJson(value, before.storage[key]);
  const storage = filterKeys(applyUpdate(before, update).storage, isChanged);
  const snapshot = snapshotOf(document, claim, false);
  const { change } = withUpdate(snapshot, before.storage, { ...update, storage }, { times });
  const changed = change(document) ?? document;
  return reservedValue(changed.reserved);
}

/** The whole credential after an update. `refreshedAt` is absent for an `AuthUpdate`, which keeps the schedule. */
export function updatedRecord(
  request: Request,
  before: RefreshRequest,
  update: Update,
  context: CallContext,
  refreshedAt?: number,
): Message<"AuthData"> {
  const draft = applyUpdate(before, update);
  const { storage, metadata } = draft;
  const followed = followRotations(before.attributes, update.rotations);
  const attributes = withAuthorization({ storage, metadata, attributes: followed }, before.id, context);
  if (refreshedAt !== undefined) {
    renewSchedule(draft, before.metadata, update, refreshedAt);
    // The copies that `parse` published have followed the rotation, but this may be the first access token.
    if (context.isGoHost && context.auth?.authorize) publishTokens(draft, attributes);
  }
  if (request.metadata?.[RESERVED_KEY])
    metadata[RESERVED_KEY] = reservedAfter(request, before, update, refreshedAt);
  return {
    provider: request.provider,
    id: request.id,
    disabled: (before.metadata.disabled ?? before.storage.disabled) === true,
    storage: stringifyExact(storage, request.storage as string | undefined),
    metadata,
    attributes,
    nextRefreshAfter: toDate(update.nextRefreshAfter),
  };
}
