import { randomHex, sha256, toBase64Url } from "../core/bytes.js";
import { PluginKitError } from "../core/error.js";
import type { AuthProvider, PollLoginRequest } from "../plugin/auth-types.js";
import { defineAuthProvider } from "../plugin/define.js";
import type { HostContext } from "../plugin/host-context.js";
import { errorCode } from "./endpoint.js";
import { newState, type Polled, pacedPolls, redeem } from "./logins.js";
import { checkOptions, type OAuthOptions, secureUrl } from "./options.js";
import { type OAuthStorage, tokenMethods } from "./tokens.js";

const LIFETIME_MS = 900_000;
/** Between attempts to redeem a code, while the server is failing. */
const RETRY_MS = 500;

/**
 * OAuth's authorization code grant (RFC 6749, section 4.1) with PKCE (RFC 7636). A login needs a
 * `redirectUrl`, and finishes when the host is given the redirect.
 *
 * @throws `invalid-argument`
 */
export function authorizationCodeProvider(
  options: OAuthOptions & { readonly authorizationUrl: string },
): AuthProvider<OAuthStorage> {
  checkOptions(options);
  secureUrl(options.authorizationUrl, "authorizationUrl");

  async function finish(
    { metadata, callback }: PollLoginRequest,
    intervalMs: number,
    host: HostContext,
  ): Promise<Polled> {
    if (callback?.error)
      return {
        status: "error",
        message: `The server answered ${errorCode(callback.error) ?? "with an error"}`,
      };
    const fields = {
      grant_type: "authorization_code",
      code: callback?.code,
      redirect_uri: String(metadata.redirect_uri),
      code_verifier: String(metadata.code_verifier),
    };
    return redeem(options, fields, intervalMs, host);
  }

  return defineAuthProvider({
    ...tokenMethods(options),

    async startLogin({ redirectUrl }, host) {
      if (!redirectUrl)
        throw new PluginKitError("invalid-argument", "An authorization code login needs a redirectUrl");
      // A native app's own scheme is allowed (RFC 8252, section 7.1).
      if (/^\s*https?:/i.test(redirectUrl)) secureUrl(redirectUrl, "redirectUrl");
      const [state, verifier] = [newState(), randomHex(32)];
      const url = new URL(options.authorizationUrl);
      const query = {
        ...options.params,
        ...(options.scopes?.length && { scope: options.scopes.join(" ") }),
        response_type: "code",
        client_id: options.clientId,
        redirect_uri: redirectUrl,
        state,
        code_challenge: toBase64Url(await sha256(verifier)),
        code_challenge_method: "S256",
      };
      for (const [name, value] of Object.entries(query)) url.searchParams.set(name, value);
      const expiresAt = host.now() + LIFETIME_MS;
      const metadata = {
        code_verifier: verifier,
        redirect_uri: redirectUrl,
        interval_ms: RETRY_MS,
        expires_at: expiresAt,
      };
      return { url: url.href, state, expiresAt: new Date(expiresAt), metadata };
    },

    pollLogin: pacedPolls((request, intervalMs, host) =>
      request.callback?.code || request.callback?.error ? finish(request, intervalMs, host) : undefined,
    ),
  });
}
