import { type Cursor, checked, newCursor, report } from "../../core/checks.js";
import { withDeadline } from "../../core/deadline.js";
import { isPluginKitError } from "../../core/error.js";
import type { JsonObject } from "../../core/json.js";
import { defined, filterKeys } from "../../core/json-values.js";
import { failureCode } from "../../core/network.js";
import { readTime, toDate, toIso } from "../../core/time.js";
import { keyName, kindOf, WELL_KNOWN_KEYS } from "../credential/keys.js";
import { DEFAULT_INTERVAL_MS, isFromTheFuture, refreshTimeFor } from "../credential/schedule.js";
import { checkUnmasked, claimsIn } from "../credential/tokens.js";
import { jsonObject } from "../credential/values.js";
import type { AuthData } from "../plugin/auth-types.js";
import type { HostContext } from "../plugin/host-context.js";
import { accountIn, type Field, fieldsOf, otherValues, textOf, tokenIn } from "./file.js";
import { type ClientOptions, leadOf, type OAuthStep, type OAuthStorage, type TokenReply } from "./options.js";

// An OAuth credential, from a file or from a token endpoint's reply.

const HOOK_MS = 10_000;
/** The kinds of key that a storage has in one spelling, whatever the file's is. */
const READ_KINDS = ["accessToken", "refreshToken", "idToken", "expiry", "issued", "lifetime"] as const;

type Times = Pick<AuthData, "expiresAt" | "nextRefreshAfter">;

function timesOf(
  options: ClientOptions,
  storage: Partial<OAuthStorage>,
  stated: { expiresAt: number | undefined; issuedAt: number | undefined },
  now: number,
): Times {
  const canRefresh = Boolean(storage.refresh_token || options.tokenRequest);
  const { issuedAt } = stated;
  const expiresAt = storage.access_token ? stated.expiresAt : 0;
  if (expiresAt === undefined) {
    if (!canRefresh) return {};
    // A token of unknown life is refreshed soon, rather than trusted for ever.
    return { nextRefreshAfter: new Date(issuedAt ? issuedAt + DEFAULT_INTERVAL_MS / 2 : 0) };
  }
  if (canRefresh && isFromTheFuture(issuedAt, now))
    return { expiresAt: toDate(expiresAt), nextRefreshAfter: toDate(0) };

  // With nothing to refresh it by, the credential ends when the token does.
  const leadMs = canRefresh ? leadOf(options) : 0;
  const lifeStart = issuedAt && issuedAt < expiresAt ? issuedAt : undefined;
  return {
    expiresAt: toDate(expiresAt),
    nextRefreshAfter: toDate(refreshTimeFor(expiresAt, lifeStart, leadMs)),
  };
}

/** The token's own expiry counts if it is the earlier, unless it had passed when the token was issued. */
function earlierExpiry(
  stated: number | undefined,
  own: number | undefined,
  issuedAt = 0,
): number | undefined {
  if (stated === undefined) return own;
  if (own === undefined || own <= issuedAt) return stated;
  return Math.min(stated, own);
}

/** A time as RFC 3339 text: as it was written, if it already is. */
function asText(written: unknown, ms: number | undefined): string | undefined {
  if (ms === undefined) return undefined;
  return typeof written === "string" && /^\d{4}-\d\d-\d\dT[\d:.]{8,}Z$/.test(written) ? written : toIso(ms);
}

/** @throws `invalid-credential` */
export function readCredential(
  options: ClientOptions,
  json: JsonObject,
  now: number,
): AuthData<OAuthStorage> {
  return checked("invalid-credential", "credential file", (at) => {
    const fields = fieldsOf(json, ["accessToken", "refreshToken"]);
    const refresh_token = tokenIn(fields, "refresh_token", at);
    const access_token =
      tokenIn(fields, "access_token", at) ?? (refresh_token && tokenIn(fields, "token", at)) ?? "";
    if (!access_token && !refresh_token && !options.tokenRequest)
      report(at, "access_token", "missing-field", "is missing, and so is refresh_token");
    checkUnmasked({ access_token }, at);

    const issued = fields.find(({ key }) => kindOf(key) === "issued")?.value;
    const issuedAt = readTime(issued) || undefined;
    const stated = expiryOfFile(fields, at);
    const own = readTime(claimsIn(access_token).exp) || undefined;
    const named = defined({
      access_token,
      refresh_token,
      id_token: tokenIn(fields, "id_token", at),
      expired: asText(stated?.written, stated?.ms ?? own),
      last_refresh: asText(issued, issuedAt),
    });
    const storage = Object.assign(otherValues(fields, READ_KINDS), named);
    const expiresAt = earlierExpiry(stated?.ms, own, issuedAt);
    return { storage, ...accountIn(storage), ...timesOf(options, storage, { expiresAt, issuedAt }, now) };
  });
}

/**
 * What a hook returns, as JSON. The grant is already redeemed, so a hook that fails must not cost the tokens.
 *
 * @throws `revoked` if the hook refuses a login.
 */
async function fromHook(
  name: string,
  { step }: OAuthStep,
  host: HostContext,
  hook: () => unknown,
): Promise<JsonObject> {
  try {
    const result = (await withDeadline(name, HOOK_MS, hook)) ?? {};
    const given = filterKeys(result as JsonObject, (_, value) => value !== undefined && value !== null);
    const at = newCursor();
    const kept = filterKeys(given, (key, value) => jsonObject({ [key]: value }, at));
    for (const { message } of at.issues) host.log.warn(`A value from ${name} ${message}`);
    return kept;
  } catch (error) {
    if (step === "login" && isPluginKitError(error) && error.code === "revoked") throw error;
    host.log.warn(`${name} failed, so the tokens are stored without its result: ${failureCode(error)}`);
    return {};
  }
}

/** A reply's tokens and times, under the storage's keys. */
function receivedIn(tokens: TokenReply, { step }: OAuthStep, now: number): OAuthStorage {
  const refresh_token = textOf(tokens.refresh_token);
  const canRefresh = refresh_token || step === "refresh";
  const assumedExpiry = canRefresh ? now + DEFAULT_INTERVAL_MS : undefined;
  const expiresAt = expiryOfReply(tokens, now) ?? assumedExpiry;
  return defined({
    access_token: tokens.access_token.trim(),
    refresh_token,
    id_token: textOf(tokens.id_token),
    expired: expiresAt === undefined ? undefined : toIso(expiresAt),
    last_refresh: toIso(now),
  });
}

/** What `afterTokens` adds to the storage. At a login, `identify` has the last word on the account's name. */
async function addedByHooks(
  options: ClientOptions,
  tokens: TokenReply,
  step: OAuthStep,
  host: HostContext,
): Promise<JsonObject> {
  const context = { ...step, tokens, claims: claimsIn(tokens.id_token) };
  const added = await fromHook("afterTokens", step, host, () => options.afterTokens?.(context, host));
  const identify = () => options.identify?.(tokens, host);
  const identity = step.step === "login" ? await fromHook("identify", step, host, identify) : {};
  const { account, label } = identity.account ? identity : added;
  if (!account) return added;
  // A user id may be a number.
  return { ...added, ...defined({ account: String(account).trim(), label }) };
}

/**
 * What to store for a token reply, and when to refresh it. It never fails in a refresh.
 *
 * @throws `revoked` if a hook refuses a login.
 */
export async function readReply(
  options: ClientOptions,
  tokens: TokenReply,
  step: OAuthStep,
  host: HostContext,
): Promise<Times & { storage: OAuthStorage }> {
  const now = host.now();
  const received = receivedIn(tokens, step, now);
  const soFar = { ...step.storage, ...received };
  const added = await addedByHooks(options, tokens, { ...step, storage: soFar }, host);
  const storage = { ...received, ...added };
  const stated = { expiresAt: readTime(storage.expired), issuedAt: now };
  return { storage, ...timesOf(options, { ...soFar, ...added }, stated, now) };
}

const LIFETIME_NAMES = ["expiresin", "expiredin"];
const EXPIRY_NAMES = WELL_KNOWN_KEYS.expiry.map(keyName);
const TIME_NAMES = [...EXPIRY_NAMES, "expireson", "expiredat"];
/** No token lives for 31 years, so a larger number of seconds is a Unix time. */
const MAX_LIFETIME_SECONDS = 1e9;

/** The earliest of the times that a reply gives for its access token. One that has already passed is not credible. */
export function expiryOfReply(tokens: TokenReply, now: number): number | undefined {
  const times = [readTime(claimsIn(tokens.access_token).exp)];
  for (const [key, value] of Object.entries(tokens)) {
    if (![...LIFETIME_NAMES, ...TIME_NAMES].includes(keyName(key))) continue;
    const seconds = typeof value === "boolean" ? Number.NaN : Number(value);
    times.push(seconds < MAX_LIFETIME_SECONDS ? now + seconds * 1000 : readTime(value));
  }
  const credible = times.filter((time): time is number => time !== undefined && time > now);
  return credible.length > 0 ? Math.min(...credible) : undefined;
}

const NOT_A_TIME = "is not a time; write it as 2030-01-01T00:00:00Z, or as Unix time";

/** The expiry that a file states, and the value as it is written there. */
function expiryOfFile(fields: readonly Field[], at: Cursor): { ms: number; written: unknown } | undefined {
  const expiries = fields.filter(({ key }) => kindOf(key) === "expiry");
  for (const name of EXPIRY_NAMES) {
    for (const { path, key, value } of expiries) {
      const ms = keyName(key) === name ? readTime(value) : undefined;
      if (Number.isNaN(ms)) return report(at, path, "invalid-time", NOT_A_TIME);
      if (ms !== undefined) return { ms, written: value };
    }
  }
  return undefined;
}
