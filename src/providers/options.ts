import { checked, nonBlank, object, optional, report, text, texts } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { httpUrl } from "../core/network.js";
import { numberOption } from "../core/options.js";
import { stringMap } from "../credential/values.js";
import type { Awaitable } from "../plugin/auth-types.js";
import type { HostContext } from "../plugin/host-context.js";

/** A token endpoint's reply, whole. */
export interface TokenReply extends JsonObject {
  readonly access_token: string;
  readonly refresh_token?: string;
  readonly id_token?: string;
}

/** An OAuth client. Every URL must be HTTPS, except on loopback. */
export interface OAuthOptions {
  /** The provider's id, and its files' `type`. */
  readonly identifier: string;
  readonly clientId: string;
  readonly clientSecret?: string | undefined;
  /** Where the secret goes: in the body (the default), or in an HTTP Basic header. */
  readonly clientAuth?: "body" | "basic" | undefined;
  readonly tokenUrl: string;
  readonly scopes?: readonly string[] | undefined;
  /** Added to every request, and to the authorization URL. They cannot replace the protocol's own. */
  readonly params?: Readonly<Record<string, string>> | undefined;
  /** Added to every request. */
  readonly headers?: Readonly<Record<string, string>> | undefined;
  /** Defaults to `form`. */
  readonly bodyFormat?: "form" | "json" | undefined;
  /** How long before the expiry to refresh. Defaults to 5 minutes, and is at most half the token's life. */
  readonly refreshLeadMs?: number | undefined;
  /**
   * Names the account, so that a second login to it reuses its file. `account` must differ wherever
   * the credentials do: include the organisation. Without it, or if it throws, each login gets a new file.
   */
  identify?(
    tokens: TokenReply,
    host: HostContext,
  ): Awaitable<{ readonly account: string; readonly label?: string | undefined }>;
}

export const leadOf = (options: OAuthOptions): number =>
  numberOption("refreshLeadMs", options.refreshLeadMs, 300_000);

/** @throws `invalid-argument` for a URL that would carry a secret in the clear. */
export function secureUrl(value: unknown, what: string): URL {
  const url = httpUrl(value, what);
  if (url.protocol === "https:" || /^(?:localhost|127(?:\.\d+){3}|\[::1\])$/.test(url.hostname)) return url;
  throw new PluginKitError("invalid-argument", `${what} must use HTTPS, except on loopback`);
}

/** @throws `invalid-argument` */
export function checkOptions(options: OAuthOptions): void {
  checked("invalid-argument", "provider options", (at) => {
    const given = object(options, at) ?? {};
    nonBlank(given.clientId, at, "clientId");
    optional(text, given.clientSecret, at, "clientSecret");
    optional(texts, given.scopes, at, "scopes");
    for (const name of ["params", "headers"]) optional(stringMap, given[name], at, name);
    for (const [name, ...allowed] of [
      ["bodyFormat", "form", "json"],
      ["clientAuth", "body", "basic"],
    ] as const) {
      if (![undefined, ...allowed].includes(given[name] as never))
        report(at, name, "invalid-type", `must be ${allowed.join(" or ")}`);
    }
  });
  secureUrl(options.tokenUrl, "tokenUrl");
  leadOf(options);
}
