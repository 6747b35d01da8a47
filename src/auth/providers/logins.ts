import { randomHex, sha256, toBase64Url } from "../../core/bytes.js";
import { PluginKitError } from "../../core/error.js";
import { defined } from "../../core/json-values.js";
import { Pacers } from "../invoke/pacer.js";
import type { PollLoginRequest, PollLoginResult } from "../plugin/auth-types.js";
import type { HostContext } from "../plugin/host-context.js";
import { clientOf, errorCode, post, secondsIn, transientFailure, valuesFor } from "./endpoint.js";
import { type OAuthLoginProvider, oauthProvider } from "./oauth.js";
import {
  type ClientOptions,
  checkOAuthOptions,
  type OAuthOptions,
  type OAuthStep,
  type OAuthStorage,
  secureUrl,
} from "./options.js";

// The two OAuth logins, after what they share.

const LOGIN_LIFETIME_MS = 900_000;

/** Unguessable, and valid on CLIProxyAPI's host. */
const newState = (): string => randomHex(24);

/** A verifier, and the parameters that commit to it (RFC 7636). */
async function newPkce(): Promise<{ verifier: string; challenge: Record<string, string> }> {
  const verifier = randomHex(32);
  return {
    verifier,
    challenge: { code_challenge: toBase64Url(await sha256(verifier)), code_challenge_method: "S256" },
  };
}

/**
 * Makes a `pollLogin` that keeps its own pace and finishes each login once, whatever host calls it. `ask`
 * gives nothing while there is nothing to send. The login's metadata must hold `expires_at` and
 * `interval_ms`, so that a plugin that was restarted can carry on.
 */
function pacedPolls<S extends object>(
  ask: (request: PollLoginRequest, host: HostContext) => Promise<PollLoginResult<S> | undefined>,
): (request: PollLoginRequest, host: HostContext) => Promise<PollLoginResult<S>> {
  const pacers = new Pacers<PollLoginResult<S>>();

  async function pollOnce(request: PollLoginRequest, host: HostContext): Promise<PollLoginResult<S>> {
    const { expires_at, interval_ms } = request.metadata;
    if (!(host.now() < Number(expires_at))) return { status: "error", message: "The login has expired" };
    const result = await ask(request, host);
    if (result?.status !== "pending") return result ?? { status: "pending" };
    const intervalMs = result.intervalMs ?? (Number(interval_ms) || 0);
    return { ...result, intervalMs, metadata: { ...result.metadata, interval_ms: intervalMs } };
  }

  return (request, host) =>
    pacers.of(request.state, undefined, host.now()).poll(request, host.now, (paced) => pollOnce(paced, host));
}

const GRANT_TYPE = "urn:ietf:params:oauth:grant-type:device_code";
const DEFAULT_INTERVAL_MS = 5000;
/** A server that asks for no pause at all still gets this one. */
const ZERO_INTERVAL_MS = 1000;

/** What a {@link deviceCodeProvider} takes. */
export interface DeviceCodeOptions<X = unknown> extends OAuthOptions<X> {
  readonly deviceAuthorizationUrl: string;
  /** Adds PKCE (RFC 7636), which some servers demand on this flow too. */
  readonly pkce?: boolean | undefined;
}

/**
 * OAuth's device authorization grant (RFC 8628): the operator opens a URL on any device and types a code.
 *
 * @throws `invalid-argument`
 * @example
 * ```ts
 * import { deviceCodeProvider } from "provider-plugin-kit/providers";
 *
 * export const acme = deviceCodeProvider({
 *   identifier: "acme",
 *   clientId: "my-gateway",
 *   deviceAuthorizationUrl: "https://auth.acme.example/device",
 *   tokenUrl: "https://auth.acme.example/token",
 * });
 * ```
 */
export function deviceCodeProvider<X = unknown>(options: DeviceCodeOptions<X>): OAuthLoginProvider<X> {
  const client = options as ClientOptions;
  checkOAuthOptions(client, true);
  secureUrl(options.deviceAuthorizationUrl, "deviceAuthorizationUrl");
  const { redeem, ...provider } = oauthProvider(options);

  return {
    ...provider,

    async startLogin(_, host) {
      const state = newState();
      const storage = (await client.initialStorage?.(host)) ?? {};
      const step: OAuthStep = { step: "device", state, storage };
      const pkce = options.pkce ? await newPkce() : undefined;
      const fields = { scope: options.scopes?.join(" ") || undefined, ...pkce?.challenge };
      const reply = await post(client, options.deviceAuthorizationUrl, fields, step, host);
      const { device_code, user_code, interval, expires_in, ...rest } = reply.body;
      const url =
        rest.verification_uri_complete ||
        rest.verification_url_complete ||
        rest.verification_uri ||
        rest.verification_url;
      if (typeof device_code !== "string" || !device_code || !url) throw transientFailure(reply);

      const intervalMs = (secondsIn(interval) ?? DEFAULT_INTERVAL_MS) || ZERO_INTERVAL_MS;
      const expiresAt = host.now() + (secondsIn(expires_in) || LOGIN_LIFETIME_MS);
      const code_verifier = pkce?.verifier;
      return {
        url: secureUrl(url, "The server's verification URL").href,
        state,
        userCode: user_code ? String(user_code) : undefined,
        intervalMs,
        expiresAt: new Date(expiresAt),
        metadata: defined({
          device_code,
          code_verifier,
          storage,
          interval_ms: intervalMs,
          expires_at: expiresAt,
        }),
      };
    },

    pollLogin: pacedPolls((poll, host) => {
      const { device_code, code_verifier } = poll.metadata as Record<string, string>;
      return redeem({ grant_type: GRANT_TYPE, device_code, code_verifier }, poll, host);
    }),
  };
}

/** Between attempts to redeem a code, while the server is failing. */
const RETRY_MS = 500;
/** They take about half a minute. A code does not last much longer, and the address may simply be wrong. */
const MAX_TRIES = 6;

/** What an {@link authorizationCodeProvider} takes. */
export interface AuthorizationCodeOptions<X = unknown> extends OAuthOptions<X> {
  readonly authorizationUrl: string;
  /** The only redirect address that the client allows. It wins over the one that the host gives. */
  readonly redirectUrl?: string | undefined;
  /** The server's issuer identifier. A redirect whose `iss` names another is refused (RFC 9207). */
  readonly issuer?: string | undefined;
}

/** The address as it was written, because servers compare it as text. @throws `invalid-argument` */
function checkedRedirect(redirectUrl: string | undefined): string {
  if (typeof redirectUrl !== "string" || !redirectUrl)
    throw new PluginKitError("invalid-argument", "An authorization code login needs a redirectUrl");
  // A native app's own scheme is allowed (RFC 8252, section 7.1).
  if (/^\s*https?:/i.test(redirectUrl)) secureUrl(redirectUrl, "redirectUrl");
  return redirectUrl;
}

/** Why a redirect ends its login, if it does. */
function faultInRedirect({ callback }: PollLoginRequest, issuer: string | undefined): string | undefined {
  const { error, iss } = callback ?? {};
  if (iss !== undefined && issuer !== undefined && iss !== issuer)
    return "The redirect names another issuer, so its code was not sent";
  if (error) return `The server answered ${errorCode(error) ?? "with an error"}`;
  return undefined;
}

/** Ends a login whose code the server has failed to redeem too often. */
function countingTries<S extends object>(
  result: PollLoginResult<S>,
  poll: PollLoginRequest,
): PollLoginResult<S> {
  if (result.status !== "pending") return result;
  const tries = Number(poll.metadata.tries ?? 0) + 1;
  if (tries < MAX_TRIES) return { ...result, metadata: { tries } };
  const message = `The code could not be redeemed in ${tries} tries. ${result.message ?? ""}`;
  return { status: "error", message: message.trim() };
}

/**
 * OAuth's authorization code grant (RFC 6749, section 4.1) with PKCE (RFC 7636). A login needs a
 * `redirectUrl`, here or from the host, and finishes when the host is given the redirect.
 *
 * @throws `invalid-argument`
 * @example
 * ```ts
 * import { authorizationCodeProvider } from "provider-plugin-kit/providers";
 *
 * export const acme = authorizationCodeProvider({
 *   identifier: "acme",
 *   clientId: "my-gateway",
 *   authorizationUrl: "https://auth.acme.example/authorize",
 *   tokenUrl: "https://auth.acme.example/token",
 *   afterTokens: ({ claims }) => ({ account: claims.sub, email: claims.email }),
 * });
 * ```
 */
export function authorizationCodeProvider<X = unknown>(
  options: AuthorizationCodeOptions<X>,
): OAuthLoginProvider<X> {
  const client = options as ClientOptions;
  checkOAuthOptions(client, true);
  secureUrl(options.authorizationUrl, "authorizationUrl");
  if (options.redirectUrl !== undefined) checkedRedirect(options.redirectUrl);
  const { redeem, ...provider } = oauthProvider(options);

  return {
    ...provider,

    async startLogin(request, host) {
      const redirectUrl = checkedRedirect(options.redirectUrl ?? request.redirectUrl);
      const state = newState();
      const storage = (await client.initialStorage?.(host)) ?? {};
      const step: OAuthStep = { step: "authorize", state, storage };
      const { verifier, challenge } = await newPkce();
      const query = {
        ...valuesFor(client.params, step),
        ...(options.scopes?.length && { scope: options.scopes.join(" ") }),
        response_type: "code",
        client_id: clientOf(client, step).client_id,
        redirect_uri: redirectUrl,
        state,
        ...challenge,
      };
      const url = new URL(options.authorizationUrl);
      for (const [name, value] of Object.entries(defined(query))) url.searchParams.set(name, value);

      const expiresAt = host.now() + LOGIN_LIFETIME_MS;
      const metadata = {
        code_verifier: verifier,
        redirect_uri: redirectUrl,
        storage,
        interval_ms: RETRY_MS,
        expires_at: expiresAt,
      };
      return { url: url.href, state, expiresAt: new Date(expiresAt), metadata };
    },

    pollLogin: pacedPolls<OAuthStorage & X>(async (poll, host) => {
      const fault = faultInRedirect(poll, options.issuer);
      if (fault) return { status: "error", message: fault };
      const code = poll.callback?.code;
      if (!code) return undefined;
      const { redirect_uri, code_verifier } = poll.metadata as Record<string, string>;
      const fields = { grant_type: "authorization_code", code, redirect_uri, code_verifier };
      return countingTries(await redeem(fields, poll, host), poll);
    }),
  };
}
