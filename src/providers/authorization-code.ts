import { PluginKitError } from "../core/error.js";
import { defined } from "../core/json-values.js";
import { clientOf, errorCode, valuesFor } from "./endpoint.js";
import { LOGIN_LIFETIME_MS, newPkce, newState, pacedPolls } from "./logins.js";
import { type OAuthLoginProvider, oauthProvider } from "./oauth.js";
import {
  type ClientOptions,
  checkOAuthOptions,
  type OAuthOptions,
  type OAuthStep,
  type OAuthStorage,
  secureUrl,
} from "./options.js";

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
      const { code, error, iss } = poll.callback ?? {};
      if (iss !== undefined && options.issuer !== undefined && iss !== options.issuer)
        return { status: "error", message: "The redirect names another issuer, so its code was not sent" };
      if (error)
        return { status: "error", message: `The server answered ${errorCode(error) ?? "with an error"}` };
      if (!code) return undefined;
      const { redirect_uri, code_verifier } = poll.metadata as Record<string, string>;
      const result = await redeem(
        { grant_type: "authorization_code", code, redirect_uri, code_verifier },
        poll,
        host,
      );
      if (result.status !== "pending") return result;
      const tries = Number(poll.metadata.tries ?? 0) + 1;
      if (tries < MAX_TRIES) return { ...result, metadata: { tries } };
      return {
        status: "error",
        message: `The code could not be redeemed in ${tries} tries. ${result.message ?? ""}`.trim(),
      };
    }),
  };
}
