import type { AuthProvider } from "../plugin/auth-types.js";
import { defineAuthProvider } from "../plugin/define.js";
import { post, type Reply, secondsIn, transientFailure } from "./endpoint.js";
import { newState, type Polled, pacedPolls, redeem } from "./logins.js";
import { checkOptions, type OAuthOptions, secureUrl } from "./options.js";
import { type OAuthStorage, tokenMethods } from "./tokens.js";

const GRANT_TYPE = "urn:ietf:params:oauth:grant-type:device_code";
/** The default interval, and what `slow_down` adds to it. */
const STEP_MS = 5000;
/** A server that asks for no pause at all still gets this one. */
const ZERO_INTERVAL_MS = 1000;
const LIFETIME_MS = 900_000;

/** RFC 8628, section 3.5. */
function stillWaiting({ error, body }: Reply, intervalMs: number): Polled | undefined {
  if (error === "authorization_pending") return { status: "pending" };
  if (error !== "slow_down") return undefined;
  return { status: "pending", intervalMs: Math.max(intervalMs + STEP_MS, secondsIn(body.interval) ?? 0) };
}

/**
 * OAuth's device authorization grant (RFC 8628): the operator opens a URL on any device and types a code.
 *
 * @throws `invalid-argument`
 */
export function deviceCodeProvider(
  options: OAuthOptions & { readonly deviceAuthorizationUrl: string },
): AuthProvider<OAuthStorage> {
  checkOptions(options);
  secureUrl(options.deviceAuthorizationUrl, "deviceAuthorizationUrl");

  return defineAuthProvider({
    ...tokenMethods(options),

    async startLogin(_, host) {
      const reply = await post(
        options,
        options.deviceAuthorizationUrl,
        { scope: options.scopes?.join(" ") || undefined },
        host,
      );
      const { device_code, user_code, interval, expires_in, ...rest } = reply.body;
      const url =
        rest.verification_uri_complete ||
        rest.verification_url_complete ||
        rest.verification_uri ||
        rest.verification_url;
      if (typeof device_code !== "string" || !device_code || !url) throw transientFailure(reply);
      const intervalMs = (secondsIn(interval) ?? STEP_MS) || ZERO_INTERVAL_MS;
      const expiresAt = host.now() + (secondsIn(expires_in) || LIFETIME_MS);
      return {
        url: secureUrl(url, "The server's verification URL").href,
        state: newState(),
        userCode: user_code ? String(user_code) : undefined,
        intervalMs,
        expiresAt: new Date(expiresAt),
        metadata: { device_code, interval_ms: intervalMs, expires_at: expiresAt },
      };
    },

    pollLogin: pacedPolls(({ metadata }, intervalMs, host) => {
      const fields = { grant_type: GRANT_TYPE, device_code: String(metadata.device_code) };
      return redeem(options, fields, intervalMs, host, (reply) => stillWaiting(reply, intervalMs));
    }),
  });
}
