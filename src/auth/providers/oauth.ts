import { sha256, toHex } from "../../core/bytes.js";
import { PluginKitError } from "../../core/error.js";
import type { JsonObject } from "../../core/json.js";
import { defined } from "../../core/json-values.js";
import { failureCode } from "../../core/network.js";
import { readTime, toDate } from "../../core/time.js";
import { safeFileName } from "../credential/file-names.js";
import { refreshTokenOf } from "../credential/tokens.js";
import type { AuthData, PollLoginRequest, PollLoginResult } from "../plugin/auth-types.js";
import { type AuthProviderWith, authError, providerId } from "../plugin/define.js";
import type { HostContext } from "../plugin/host-context.js";
import {
  describeFailure,
  type Fields,
  grantedBy,
  mayPass,
  meansDeadGrant,
  post,
  type Reply,
  secondsIn,
  send,
  transientFailure,
} from "./endpoint.js";
import { accountIn, isClaimed } from "./file.js";
import {
  type ClientOptions,
  checkOAuthOptions,
  type OAuthStep,
  type OAuthStorage,
  requestMethods,
  type TokenReply,
} from "./options.js";
import { readCredential, readReply } from "./tokens.js";

/** An OAuth provider with no login of its own. */
export type OAuthProvider<X = unknown> = AuthProviderWith<OAuthStorage & X, "refresh" | "authorize"> & {
  /** Posts a login's grant to `tokenUrl`, and gives what `pollLogin` should return. */
  redeem(
    fields: Fields,
    poll: PollLoginRequest,
    host: HostContext,
  ): Promise<PollLoginResult<OAuthStorage & X>>;
};

/** An OAuth provider with a login. */
export type OAuthLoginProvider<X = unknown> = AuthProviderWith<
  OAuthStorage & X,
  "refresh" | "authorize" | "startLogin" | "pollLogin"
>;

/** What `slow_down` adds to the interval (RFC 8628, section 3.5). */
const SLOW_DOWN_MS = 5000;
const MAX_INTERVAL_MS = 30_000;

/** RFC 6749, section 6. */
function refreshGrant({ refresh_token, expired }: OAuthStorage, now: number): Fields {
  if (refresh_token) return { grant_type: "refresh_token", refresh_token };
  if ((readTime(expired) ?? Number.NaN) <= now)
    throw authError("revoked", "The token has expired, and there is no refresh token; log in again");
  throw new PluginKitError("unsupported", "This credential has no refresh token");
}

/**
 * A copy of the storage for the author's hooks, and a test of whether they could have sent its refresh token. One
 * that no hook has read cannot have been used up. It is a placeholder, which other accounts may hold too.
 */
function watchRefreshToken(storage: OAuthStorage): { watched: OAuthStorage; wasRead(): boolean } {
  let wasRead = false;
  const watched = Object.defineProperty({ ...storage }, "refresh_token", {
    get() {
      wasRead = true;
      return storage.refresh_token;
    },
  });
  return { watched, wasRead: () => wasRead };
}

/** A reply that brings only a new refresh token. The old one may be spent, so it is kept, and the next refresh is soon. */
function rotationAlone(reply: Reply, storage: OAuthStorage) {
  if (reply.status >= 300 || reply.error) return undefined;
  const refresh_token = refreshTokenOf(reply.body);
  if (!refresh_token || refresh_token === storage.refresh_token) return undefined;
  return {
    storage: { refresh_token },
    expiresAt: toDate(readTime(storage.expired)),
    nextRefreshAfter: new Date(0),
  };
}

/** With no grant, `invalid_grant` is about this one request, as it is for an assertion from a clock that is off. */
function refreshFailure(options: ClientOptions, reply: Reply, grant: string | undefined): PluginKitError {
  const isDead = (grant && meansDeadGrant(reply.error)) || options.isRevoked?.(reply);
  return isDead ? authError("revoked", describeFailure(reply)) : transientFailure(reply);
}

async function refresh(options: ClientOptions, storage: OAuthStorage, host: HostContext) {
  const { watched, wasRead } = watchRefreshToken(storage);
  const request = await (options.tokenRequest?.(watched, host) ?? refreshGrant(watched, host.now()));
  const reply = await (request instanceof Request
    ? send(request, host)
    : post(options, options.tokenUrl, request, { step: "refresh", storage: watched }, host));
  const usesRefreshToken = wasRead() || options.grant !== undefined;

  const tokens = grantedBy(reply);
  if (tokens) {
    const result = await readReply(options, tokens, { step: "refresh", storage }, host);
    if (usesRefreshToken || !storage.refresh_token) return result;
    return { ...result, storage: { ...result.storage, refresh_token: storage.refresh_token } };
  }
  const rotation = usesRefreshToken && rotationAlone(reply, storage);
  if (rotation) return rotation;
  const sentToken = usesRefreshToken ? storage.refresh_token : undefined;
  throw refreshFailure(options, reply, options.grant ? options.grant(storage) : sentToken);
}

async function loginRecord(options: ClientOptions, tokens: TokenReply, step: OAuthStep, host: HostContext) {
  const { storage: received, ...times } = await readReply(options, tokens, step, host);
  const storage = { ...step.storage, ...received };
  const { account, label } = accountIn(storage);
  // The hash keeps apart two accounts whose names differ only in what a file name cannot hold.
  const stem = account && `${account.slice(0, 80)}-${toHex(await sha256(account)).slice(0, 12)}`;
  const fileName = stem && safeFileName(`${providerId(options.identifier)}-${stem}`);
  return defined({ storage, account, label, fileName, ...times }) satisfies AuthData<OAuthStorage>;
}

/** After a failure that may pass, polling slows down (RFC 8628, section 3.5). */
function slowerAfter(
  { message, retryAfterMs = 0 }: PluginKitError,
  intervalMs: number,
): PollLoginResult<never> {
  const doubled = Math.min(2 * intervalMs, MAX_INTERVAL_MS);
  return { status: "pending", message, intervalMs: Math.max(retryAfterMs, intervalMs, doubled) };
}

function withoutTokens(reply: Reply, intervalMs: number): PollLoginResult<never> {
  if (reply.error === "authorization_pending") return { status: "pending" };
  if (reply.error === "slow_down") {
    const statedMs = secondsIn(reply.body.interval) ?? 0;
    return { status: "pending", intervalMs: Math.max(intervalMs + SLOW_DOWN_MS, statedMs) };
  }
  if (mayPass(reply)) return slowerAfter(transientFailure(reply), intervalMs);
  return { status: "error", message: describeFailure(reply) };
}

async function redeem(options: ClientOptions, fields: Fields, poll: PollLoginRequest, host: HostContext) {
  const step: OAuthStep = {
    step: "login",
    state: poll.state,
    storage: (poll.metadata.storage as JsonObject) ?? {},
  };
  const intervalMs = Number(poll.metadata.interval_ms) || SLOW_DOWN_MS;
  const reply = await post(options, options.tokenUrl, fields, step, host).catch(
    (error: PluginKitError) => error,
  );
  if (reply instanceof Error) return slowerAfter(reply, intervalMs);
  const tokens = grantedBy(reply);
  if (!tokens) return withoutTokens(reply, intervalMs);
  try {
    return { status: "success" as const, auth: await loginRecord(options, tokens, step, host) };
  } catch (refusal) {
    // The code is spent, so this login cannot be polled again.
    return { status: "error" as const, message: failureCode(refusal) };
  }
}

/**
 * An OAuth provider with no login: it reads files, refreshes, and authorizes requests. Give it a
 * `tokenRequest` for another grant, or build a login of your own on its `redeem`.
 *
 * @throws `invalid-argument`
 * @example
 * ```ts
 * import { oauthProvider } from "provider-plugin-kit/providers";
 *
 * export const acme = oauthProvider<{ client_id: string; client_secret: string }>({
 *   identifier: "acme",
 *   tokenUrl: "https://auth.acme.example/token",
 *   tokenRequest: ({ client_id, client_secret }) => ({ grant_type: "client_credentials", client_id, client_secret }),
 * });
 * ```
 */
export function oauthProvider<X = unknown>(typed: ClientOptions<X>): OAuthProvider<X> {
  // `X` matters only to the author's hooks.
  const options = typed as ClientOptions;
  checkOAuthOptions(options, !options?.tokenRequest);
  const provider: OAuthProvider = {
    identifier: options.identifier,
    parse: (request, host) =>
      isClaimed(request, options)
        ? { handled: true, auth: readCredential(options, request.json, host.now()) }
        : { handled: false },
    refresh: ({ storage }, host) => refresh(options, storage, host),
    grant: options.grant ?? (({ refresh_token }) => refresh_token),
    ...requestMethods(options, ({ access_token }) => ({ authorization: `Bearer ${access_token}` })),
    redeem: (fields, poll, host) => redeem(options, fields, poll, host),
  };
  return provider as OAuthProvider<X>;
}
