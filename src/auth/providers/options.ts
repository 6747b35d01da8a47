import {
  type Cursor,
  callable,
  checked,
  nonBlank,
  object,
  optional,
  report,
  text,
  texts,
} from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import type { JsonObject } from "../../core/json.js";
import { httpUrl, isLoopback } from "../../core/network.js";
import { checkKeys, numberOption } from "../../core/options.js";
import { DEFAULT_LEAD_MS } from "../credential/schedule.js";
import { stringMap } from "../credential/values.js";
import type { Authorization, AuthProvider, Awaitable } from "../plugin/auth-types.js";
import type { HostContext } from "../plugin/host-context.js";

/** What every ready-made provider takes. `S` is its storage. */
export interface ProviderOptions<S extends object = JsonObject> {
  /** The provider's id, and its files' `type`. */
  readonly identifier: string;
  /** The API's address, for all accounts or for each. It replaces a pool's `baseUrl`. */
  readonly baseUrl?: string | ((storage: S) => string | undefined) | undefined;
  /** Claims files that have no `type`, such as another tool's, by their name. */
  readonly claims?: ((fileName: string) => boolean) | undefined;
  /** How a request carries the credential, in place of the provider's own header. */
  readonly authorize?: AuthProvider<S>["authorize"] | undefined;
  /** Changes each request after `authorize`, such as to put a project in its body. */
  readonly prepare?: AuthProvider<S>["prepare"] | undefined;
  /** Says whose fault a refusal is, where a pool's defaults are wrong. */
  readonly classify?: AuthProvider<S>["classify"] | undefined;
}

/** The storage of the OAuth providers. It also has the file's other keys. Times are RFC 3339 text. */
export interface OAuthStorage {
  readonly access_token: string;
  readonly refresh_token?: string;
  readonly id_token?: string;
  /** When the access token expires. */
  readonly expired?: string;
  readonly last_refresh?: string;
  /** Names the account, so that a second login to it reuses its file. Include the organisation. */
  readonly account?: string;
  readonly label?: string;
  readonly email?: string;
  readonly account_id?: string;
  readonly project_id?: string;
}

/** A token endpoint's reply, whole. */
export interface TokenReply extends JsonObject {
  readonly access_token: string;
  readonly refresh_token?: string;
  readonly id_token?: string;
}

/** One step of an OAuth flow. `X` is the keys that you add to the storage. */
export interface OAuthStep<X = unknown> {
  /** The authorization URL, the request for a device code, the login's token request, or a refresh. */
  readonly step: "authorize" | "device" | "login" | "refresh";
  /** The login's state. Absent in a refresh. */
  readonly state?: string | undefined;
  /** The credential so far. During a login, that is what `initialStorage` gave. */
  readonly storage: Partial<OAuthStorage & X>;
}

/** Names and values, for every step or for each. An `undefined` value is left out. */
export type PerStep<X = unknown> =
  | Readonly<Record<string, string>>
  | ((step: OAuthStep<X>) => Readonly<Record<string, string | undefined>> | undefined);

/** One value for all accounts, or each account's own. */
type PerAccount<X> = string | ((storage: Partial<OAuthStorage & X>) => string | undefined);

/** An OAuth client. Every URL must be HTTPS, except on loopback. `X` is the keys that you add to the storage. */
export interface OAuthOptions<X = unknown> extends ProviderOptions<OAuthStorage & X> {
  /** A function serves a client that `initialStorage` registers for each account (RFC 7591). */
  readonly clientId: PerAccount<X>;
  readonly clientSecret?: PerAccount<X> | undefined;
  /** Where the id and the secret go: in the body (the default), or in an HTTP Basic header. */
  readonly clientAuth?: "body" | "basic" | undefined;
  readonly tokenUrl: string;
  readonly scopes?: readonly string[] | undefined;
  /** Added to requests, and to the authorization URL. They cannot replace the protocol's own. */
  readonly params?: PerStep<X> | undefined;
  /** Added to requests. */
  readonly headers?: PerStep<X> | undefined;
  /** Defaults to `form`. */
  readonly bodyFormat?: "form" | "json" | undefined;
  /** How long before the expiry to refresh. Defaults to 5 minutes, and is at most half the token's life. */
  readonly refreshLeadMs?: number | undefined;
  /** Makes values that a login needs from its first request on, such as a device id. They are stored with it. */
  initialStorage?(host: HostContext): Awaitable<Partial<X>>;
  /**
   * Returns more to store, after a login and after each refresh. `claims` are those of the reply's
   * `id_token`, unverified. At a login, throw `revoked` to refuse the account: nothing is stored. If it fails in any
   * other way or takes over 10 s, the tokens are stored without its result.
   */
  afterTokens?(
    context: OAuthStep<X> & { readonly tokens: TokenReply; readonly claims: JsonObject },
    host: HostContext,
  ): Awaitable<{ readonly [K in keyof (OAuthStorage & X)]?: unknown } | undefined>;
  /** A short form of `afterTokens` that only names the account at a login. */
  identify?(
    tokens: TokenReply,
    host: HostContext,
  ): Awaitable<{ readonly account: string; readonly label?: string | undefined }>;
  /** Replaces the refresh grant. Return the fields to post to `tokenUrl`, or a whole request. */
  tokenRequest?(
    storage: OAuthStorage & X,
    host: HostContext,
  ): Awaitable<Readonly<Record<string, string>> | Request>;
  /** The value that a refresh may use up, if `tokenRequest` sends another than the `refresh_token`. */
  grant?(storage: OAuthStorage & X): string | undefined;
  /**
   * Recognises more answers to a refresh that mean a dead credential. With no grant, nothing else does. `error` is
   * the reply's error code, in lower case.
   */
  isRevoked?(reply: {
    readonly status: number;
    readonly error: string | undefined;
    readonly body: JsonObject;
  }): boolean;
}

/** An OAuth client whose requests may need no client id. */
export type ClientOptions<X = unknown> = Omit<OAuthOptions<X>, "clientId"> & {
  readonly clientId?: PerAccount<X> | undefined;
};

export const leadOf = (options: ClientOptions): number =>
  numberOption("refreshLeadMs", options.refreshLeadMs, DEFAULT_LEAD_MS);

/** @throws `invalid-argument` for a URL that would carry a secret in the clear. */
export function secureUrl(value: unknown, what: string): URL {
  const url = httpUrl(value, what);
  if (url.protocol === "https:" || isLoopback(url)) return url;
  throw new PluginKitError("invalid-argument", `${what} must use HTTPS, except on loopback`);
}

const CHOICES = { bodyFormat: ["form", "json"], clientAuth: ["body", "basic"] };
const HOOKS = [
  "claims",
  "authorize",
  "prepare",
  "classify",
  "initialStorage",
  "afterTokens",
  "identify",
  "tokenRequest",
  "grant",
  "isRevoked",
];
/** The options of all the providers, because one upstream's providers often share an object of them. */
const OPTIONS = [
  ...["identifier", "baseUrl", "auth", "clientId", "clientSecret", "tokenUrl", "scopes", "params", "headers"],
  ...["refreshLeadMs", "deviceAuthorizationUrl", "pkce", "authorizationUrl", "redirectUrl", "issuer"],
  ...Object.keys(CHOICES),
  ...HOOKS,
];

/** @throws `invalid-argument` */
export function checkOptions(
  options: unknown,
  checkRest: (given: Record<string, unknown>, at: Cursor) => void,
): void {
  checked("invalid-argument", "provider options", (at) => {
    const given = object(options, at);
    if (!given) return;
    checkKeys(given, OPTIONS, at);
    nonBlank(given.identifier, at, "identifier");
    for (const name of HOOKS) optional(callable, given[name], at, name);
    if (given.baseUrl !== undefined && typeof given.baseUrl !== "function") httpUrl(given.baseUrl, "baseUrl");
    checkRest(given, at);
  });
}

/** @throws `invalid-argument` */
export function checkOAuthOptions(options: ClientOptions, needsClientId: boolean): void {
  checkOptions(options, (given, at) => {
    const isFixed = (name: string) => typeof given[name] !== "function";
    const hasClientId = needsClientId || given.clientId !== undefined;
    if (hasClientId && isFixed("clientId")) nonBlank(given.clientId, at, "clientId");
    if (isFixed("clientSecret")) optional(text, given.clientSecret, at, "clientSecret");
    for (const name of ["params", "headers"].filter(isFixed)) optional(stringMap, given[name], at, name);
    optional(texts, given.scopes, at, "scopes");
    for (const [name, allowed] of Object.entries(CHOICES)) {
      if (given[name] !== undefined && !allowed.includes(given[name] as string))
        report(at, name, "invalid-type", `must be ${allowed.join(" or ")}`);
    }
  });
  secureUrl(options.tokenUrl, "tokenUrl");
  leadOf(options);
}

/**
 * The methods by which a provider's credentials go with requests. `authorize` is the author's, or else `headersOf`,
 * with the provider's `baseUrl` as the default.
 */
export function requestMethods<S extends object>(
  { authorize, prepare, classify, baseUrl }: ProviderOptions<S>,
  headersOf: (storage: S) => Record<string, string>,
): Required<Pick<AuthProvider<S>, "authorize">> & Pick<AuthProvider<S>, "prepare" | "classify"> {
  return {
    authorize(credential): Authorization {
      const { storage } = credential;
      const result = authorize?.(credential) ?? { headers: headersOf(storage) };
      const address = result.baseUrl ?? (typeof baseUrl === "function" ? baseUrl(storage) : baseUrl);
      return address ? { ...result, baseUrl: address } : result;
    },
    ...(prepare && { prepare }),
    ...(classify && { classify }),
  };
}
