import type { JsonObject } from "../../core/json.js";
import type { HostContext } from "./host-context.js";

/** A plugin's method may be synchronous or not. */
export type Awaitable<T> = T | Promise<T>;

/** JSON that a plugin or an operator gives. Unlike `JsonObject`, it accepts a value whose type is an interface. */
// biome-ignore lint/suspicious/noExplicitAny: an interface is assignable to no other index signature
export type Metadata = Readonly<Record<string, any>>;

/** One credential, as a plugin describes it. */
export interface AuthData<S extends object = JsonObject> {
  /**
   * Yours, and secret. Its keys become the credential file's keys, so it must be JSON, and `parse` must
   * read back what you return. `type`, `disabled`, `prefix` and `proxy_url` belong to the host.
   */
  readonly storage: S;
  /** The host's, and mutable: a refresh or the operator may change it. Keep secrets in `storage`. */
  readonly metadata?: Metadata | undefined;
  /** Yours: routing facts, such as a base URL. They cannot change in a refresh. */
  readonly attributes?: Readonly<Record<string, string>> | undefined;
  /** Yours: when the host should refresh it. Defaults to shortly before `expiresAt`; with neither, never. */
  readonly nextRefreshAfter?: Date | undefined;
  /** Yours: when it stops working. Until then the host serves it even while refreshes fail. */
  readonly expiresAt?: Date | undefined;
  /**
   * Yours: a stable name for the account, with its organisation. Equal means one account, and unequal
   * means two. A second login or an import replaces a credential only if it is for the same account.
   */
  readonly account?: string | undefined;
  /** The host's: always your `identifier`. Leave it out. */
  readonly provider?: string | undefined;
  /** Defaults to the file's name. Give each record of a shared file its own, and the same one every time. */
  readonly id?: string | undefined;
  /** At login: a plain `*.json` name that is the same for one account and differs between accounts. Defaults to one made from `id` or `account`, or else a random one. */
  readonly fileName?: string | undefined;
  /** Shown to operators, who may replace it. Never a secret. */
  readonly label?: string | undefined;
  /** The operator's model prefix. Yours is only a default: the file's value wins. */
  readonly prefix?: string | undefined;
  /** The operator's proxy. Yours is only a default: the file's value wins. */
  readonly proxyUrl?: string | undefined;
  /** The operator's switch. Yours is only a default: the file's value wins. */
  readonly disabled?: boolean | undefined;
}

/** A credential file that may be yours. */
export interface ParseRequest {
  /** Your own identifier, always. It does not say whose file this is: look at `json`. */
  readonly provider: string;
  /** Where the host keeps the file. Do not open it. */
  readonly path: string;
  /** The file's base name. */
  readonly fileName: string;
  /** The file's content. Its `type`, if it has one, is trimmed and in lower case. */
  readonly json: JsonObject;
}

/** Say `handled: false` for a file that is not yours. Throw for one that is yours and is broken. */
export type ParseResult<S extends object = JsonObject> =
  | { readonly handled: false }
  | {
      readonly handled: true;
      /** Several records must share one grant: they get one file, one lock and one refresh. */
      readonly auth: AuthData<S> | readonly AuthData<S>[];
    };

/** An operator wants to log in. */
export interface StartLoginRequest {
  /** Your own identifier. */
  readonly provider: string;
  /** The host's complete callback address, if it has one. */
  readonly redirectUrl?: string | undefined;
  /** The host's: hints from whoever started the login. */
  readonly metadata: JsonObject;
}

/** A login that has begun. */
export interface StartLoginResult {
  /** What the operator opens. */
  readonly url: string;
  /** Names the login. You owe a new, unguessable one: 1 to 128 of `A-Z a-z 0-9 - _ .`, with no `..`. */
  readonly state: string;
  /** When the host may forget the login. Defaults to 30 minutes from now. */
  readonly expiresAt?: Date | undefined;
  /** Yours, and secret: the host hands it to each poll and to nobody else. */
  readonly metadata?: Metadata | undefined;
  /** What the operator types at `url`. */
  readonly userCode?: string | undefined;
  /** The least time between polls. CLIProxyAPI's host ignores it. */
  readonly intervalMs?: number | undefined;
}

/** The parameters of a login's redirect. */
export interface LoginCallback {
  readonly code?: string | undefined;
  readonly error?: string | undefined;
  /** The server that says it sent them (RFC 9207). */
  readonly iss?: string | undefined;
}

/** The host asks whether a login has finished. */
export interface PollLoginRequest {
  /** Your own identifier. */
  readonly provider: string;
  /** What `startLogin` returned. */
  readonly state: string;
  /** What `startLogin` returned, with what earlier polls added. */
  readonly metadata: JsonObject;
  /** The redirect's parameters, once they have reached the host with this login's state. */
  readonly callback?: LoginCallback | undefined;
}

/** `error` ends the login. A thrown error does not, unless it is `revoked`: the host polls again. */
export type PollLoginResult<S extends object = JsonObject> =
  | {
      readonly status: "pending";
      /** For the operator. */
      readonly message?: string | undefined;
      /** The least time until the next poll, and between later ones. */
      readonly intervalMs?: number | undefined;
      /** Merged, key by key, into what later polls get. CLIProxyAPI's host ignores it. */
      readonly metadata?: Metadata | undefined;
    }
  | { readonly status: "error"; readonly message: string }
  | { readonly status: "success"; readonly auth: AuthData<S> | readonly AuthData<S>[] };

/** A stored credential. Every object is your own copy. */
export interface RefreshRequest<S extends object = JsonObject> {
  /** The host's id for the credential. */
  readonly id: string;
  /** Your own identifier. */
  readonly provider: string;
  /** The newest that the host has. On CLIProxyAPI's host it also holds the metadata's keys. */
  readonly storage: S;
  readonly metadata: JsonObject;
  readonly attributes: Readonly<Record<string, string>>;
}

/** What changed. It is merged key by key: a key that is absent or `undefined` keeps its value. */
export interface RefreshResult<S extends object = JsonObject> {
  /** You owe every token that the upstream sent. A blank refresh token never replaces a stored one. */
  readonly storage?: { readonly [K in keyof S]?: S[K] | undefined } | undefined;
  readonly metadata?: Metadata | undefined;
  /** When the new token stops working. The old expiry is never kept. */
  readonly expiresAt?: Date | undefined;
  /** Defaults to shortly before `expiresAt`, or else to an hour from now. */
  readonly nextRefreshAfter?: Date | undefined;
  /** A refresh cannot change the attributes, the identity or the operator's fields. */
  readonly attributes?: never;
  readonly id?: never;
  readonly provider?: never;
  readonly fileName?: never;
  readonly label?: never;
  readonly prefix?: never;
  readonly proxyUrl?: never;
  readonly disabled?: never;
  /** Unlike the results of `parse` and `pollLogin`, this one is not wrapped. */
  readonly auth?: never;
}

/** How a request carries a credential. */
export interface Authorization {
  /** They replace the request's own headers of these names. */
  readonly headers: Readonly<Record<string, string>>;
  /** This account's API address, if it has its own. It replaces the pool's `baseUrl`. */
  readonly baseUrl?: string | undefined;
}

/** Whose fault a refusal is. */
export interface Classification {
  /** `token` gets a refresh, `account` sends the request to another, and `request` ends it. */
  readonly cause: "token" | "account" | "request";
  /** How long the upstream said that the account must wait. */
  readonly retryAfterMs?: number | undefined;
}

/** An upstream's credentials. `S` is the shape of their storage. */
export interface AuthProvider<S extends object = JsonObject> {
  /** The provider's id, and its files' `type`. For logins on CLIProxyAPI, use only `a-z`, `0-9` and `-`. */
  readonly identifier: string;
  /** Recognises a file by its content. It runs on every change of the file, so it must have no side effects. */
  parse(request: ParseRequest, host: HostContext): Awaitable<ParseResult<S>>;
  /** Begins a login. It needs `pollLogin`. */
  startLogin?(request: StartLoginRequest, host: HostContext): Awaitable<StartLoginResult>;
  /** Checks once, without waiting. Polls of one login never overlap. */
  pollLogin?(request: PollLoginRequest, host: HostContext): Awaitable<PollLoginResult<S>>;
  /** Gets new tokens. Throw `authError("revoked", …)` for a dead grant; any other error is retried. */
  refresh?(request: RefreshRequest<S>, host: HostContext): Awaitable<RefreshResult<S>>;
  /**
   * The value in the storage that a refresh may use up, or `undefined` if a refresh uses nothing up. Files that hold
   * one grant share its lock, and a spent one is never sent. Without this method it is the `refresh_token`, or else
   * the whole storage. It must be pure and synchronous.
   */
  grant?(storage: S): string | undefined;
  /** Says how a request carries the credential. It must be pure and synchronous: its result is cached. */
  authorize?(credential: Pick<RefreshRequest<S>, "storage" | "metadata" | "attributes">): Authorization;
  /**
   * Changes a request after `authorize` has been applied, such as to put a project in its body or to sign it. It
   * runs for every request, so use it only for what headers cannot say.
   */
  prepare?(
    request: Request,
    credential: Pick<RefreshRequest<S>, "storage" | "metadata" | "attributes">,
  ): Awaitable<Request>;
  /**
   * Says whose fault a reply with a status of 400 or more is, where a pool's defaults are wrong. `text` is the start
   * of its body. Return `undefined` to leave it to the pool. It must be synchronous.
   */
  classify?(reply: {
    readonly status: number;
    readonly headers: Headers;
    readonly text: string;
  }): Classification | undefined;
}
