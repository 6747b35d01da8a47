import { defined } from "../core/json-values.js";
import { post, secondsIn, transientFailure } from "./endpoint.js";
import { LOGIN_LIFETIME_MS, newPkce, newState, pacedPolls } from "./logins.js";
import { type OAuthLoginProvider, oauthProvider } from "./oauth.js";
import {
  type ClientOptions,
  checkOAuthOptions,
  type OAuthOptions,
  type OAuthStep,
  secureUrl,
} from "./options.js";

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
