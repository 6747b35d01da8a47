import { checked, report } from "../core/checks.js";
import type { JsonObject } from "../core/json.js";
import { parseCredential, stringifyExact } from "../core/json-text.js";
import { defined, filterKeys, nonEmpty } from "../core/json-values.js";
import { readTime, toDate, toIso } from "../core/time.js";
import { type Document, documentFrom } from "../credential/document.js";
import type { ParsedAuth } from "../credential/grant.js";
import { refreshTokenOf } from "../credential/tokens.js";
import type { AuthData } from "../plugin/auth-types.js";
import { withAuthorization } from "./attributes.js";
import type { CallContext } from "./call-context.js";
import { EXTRAS_KEY, splitExtras, withExtras } from "./extras.js";
import type { Message } from "./rpc.js";

/** Parses `StorageJSON` or `RawJSON`. Blank and `null` count as an empty object, as they do in Go. */
export function readStorage(data: string | Uint8Array | undefined, field: string): JsonObject {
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
