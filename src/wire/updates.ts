import type { JsonObject } from "../core/json.js";
import { stringifyExact } from "../core/json-text.js";
import { filterKeys, sameJson } from "../core/json-values.js";
import { toDate } from "../core/time.js";
import { RESERVED_KEY, readDocument, reservedValue } from "../credential/document.js";
import { applyUpdate } from "../credential/merge.js";
import { withUpdate } from "../credential/refreshed.js";
import { followRotations } from "../credential/rotation.js";
import { afterRefresh } from "../credential/schedule.js";
import { snapshotOf } from "../credential/snapshot.js";
import { withoutStandIns } from "../credential/stand-ins.js";
import type { Update } from "../credential/update.js";
import type { RefreshRequest } from "../plugin/auth-types.js";
import { withAuthorization } from "./attributes.js";
import type { CallContext } from "./call-context.js";
import { publishTokens, renewSchedule } from "./go-metadata.js";
import { readStorage } from "./records.js";
import type { Message } from "./rpc.js";

// Go's host replaces whole maps with those in a reply, so a reply holds the whole credential after an update.

type Request = Message<"AuthRefreshRequest">;

const withoutReserved = (json: JsonObject): JsonObject =>
  Object.hasOwn(json, RESERVED_KEY) ? filterKeys(json, (key) => key !== RESERVED_KEY) : json;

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
  const { change } = withUpdate(
    snapshotOf(document, claim, false),
    before.storage,
    { ...update, storage },
    { times },
  );
  const changed = change(document) ?? document;
  return reservedValue(changed.memory);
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
