import type { JsonObject } from "../../core/json.js";
import type { CredentialEdit } from "../credential/edit.js";
import type { AuthData, AuthProvider, Metadata } from "../plugin/auth-types.js";
import type { ProviderPlugin } from "../plugin/define.js";
import type { HostConfig, Logger } from "../plugin/host-context.js";
import type { ModelInfo } from "../plugin/models.js";
import type { Rest } from "../pool/history.js";
import type { PoolOptions } from "../pool/pool.js";
import type { CredentialStore } from "./store.js";

/** `docs/hosting.md` says what each status means, and what ends it. */
export type CredentialStatus = "active" | "disabled" | "failing" | "revoked" | "unsaved";

/** A credential, as a dashboard may show it. It holds no secret. */
export interface CredentialSummary {
  readonly id: string;
  readonly provider: string;
  readonly fileName: string;
  readonly label: string;
  readonly status: CredentialStatus;
  readonly borrowed: boolean;
  readonly prefix?: string;
  /** When the host will next try to refresh it, backoff included. Absent if it will not. */
  readonly nextRefreshAfter?: Date;
  readonly expiresAt?: Date;
  /** Why it is `failing`, `revoked` or `unsaved`. */
  readonly error?: string;
}

/**
 * A credential, ready to use and deep-frozen. Read its secrets from `storage`: `console.log` and
 * `JSON.stringify` of the whole show a redacted copy.
 */
export interface StoredCredential<S extends object = JsonObject> extends AuthData<S> {
  readonly id: string;
  readonly provider: string;
  readonly fileName: string;
  readonly label: string;
  readonly disabled: boolean;
  readonly metadata: JsonObject;
  readonly attributes: Readonly<Record<string, string>>;
}

/** Something that happened to a credential. It holds no secret. */
export interface AuthEvent {
  readonly type:
    | "login"
    | "refreshed"
    | "refresh-failed"
    | "revoked"
    | "unsaved"
    | "saved"
    | "added"
    | "broken"
    | "removed";
  readonly id: string;
  readonly provider: string;
  /** The cause, for a failure. */
  readonly message?: string;
}

/** What a host is made of. */
export interface AuthHostOptions {
  /** An untyped file is offered to them in this order. No two may have one identifier. */
  readonly plugins: readonly (ProviderPlugin | AuthProvider<object>)[];
  readonly store: CredentialStore;
  /**
   * Sends plugins' requests. It must use `via.proxyUrl` when there is one, and obey the request's
   * `redirect` and `signal`. Without it the platform's `fetch` is used, and a proxy is an error.
   */
  readonly transport?:
    | ((request: Request, via: { proxyUrl?: string }) => Response | Promise<Response>)
    | undefined;
  /** The files that another program refreshes. They are read, and never refreshed or written. */
  readonly borrowed?: ((fileName: string) => boolean) | undefined;
  /** Gets the plugins' lines and the host's. By default nothing is logged. */
  readonly log?: Partial<Logger> | undefined;
  /** Defaults to `Date.now`. */
  readonly now?: (() => number) | undefined;
  /** Shown to plugins. Its `proxyUrl` is the proxy of every credential with none of its own. */
  readonly config?: HostConfig | undefined;
  /** How long a caller waits for a plugin. Defaults to 30,000. A refresh or poll goes on for five times that. */
  readonly timeoutMs?: number | undefined;
  /** Refreshes at once, per provider. Defaults to 4. */
  readonly concurrency?: number | undefined;
  /** How long `get` trusts its copy of a file. Defaults to 1,000. */
  readonly maxStaleMs?: number | undefined;
  readonly onEvent?: ((event: AuthEvent) => void) | undefined;
  /**
   * Is given the work that goes on after its caller has left, such as a refresh. Pass it on a runtime that stops
   * such work when a request ends, as Cloudflare Workers do. The promises never reject.
   */
  readonly waitUntil?: ((work: Promise<unknown>) => void) | undefined;
}

/** What `load` found. */
export interface LoadReport {
  /** Credential ids. */
  readonly loaded: string[];
  /** The files that no plugin claimed. */
  readonly unclaimed: string[];
  /**
   * The files that could not be read. One that was loaded before is still served as it was then, and one with only
   * a bad setting is loaded without that setting.
   */
  readonly broken: { readonly name: string; readonly reason: string }[];
}

/** How to log in. */
export interface LoginOptions {
  /** Your callback route's address, for an authorization code login. */
  readonly redirectUrl?: string | undefined;
  /** Hints for the plugin. */
  readonly metadata?: Metadata | undefined;
  /** Used for the login, and saved with the credential. */
  readonly proxyUrl?: string | undefined;
}

/** What to show the operator. */
export interface StartedLogin {
  readonly url: string;
  readonly state: string;
  readonly userCode?: string;
  readonly expiresAt: Date;
}

/** Which login a pasted text is for. */
export interface CallbackOptions {
  /** Needed for a bare code. If the text has a state too, the two must agree. */
  readonly state?: string | undefined;
}

/** How a login ended. */
export type LoginOutcome =
  | { readonly status: "success"; readonly credentials: CredentialSummary[] }
  | { readonly status: "error"; readonly message: string };

/** Where a login stands. */
export type LoginStatus = LoginOutcome | { readonly status: "pending"; readonly message?: string };

/** Aborting releases the caller, and leaves the work to finish. */
export interface Abortable {
  readonly signal?: AbortSignal | undefined;
}

/** How to get a credential. */
export interface GetOptions<S extends object = JsonObject> extends Abortable {
  /** The plugin that the credential must belong to. It gives `storage` its type. */
  readonly plugin?: AuthProvider<S> | ProviderPlugin<S> | undefined;
}

/** How to refresh a credential. */
export interface RefreshOptions<S extends object = JsonObject> extends GetOptions<S> {
  /** The credential that got a 401. If it is already replaced, nothing is sent. */
  readonly rejected?: StoredCredential<S> | undefined;
}

/** A pool's credential, as a dashboard may show it. */
export interface PoolMember extends CredentialSummary {
  readonly priority: number;
  /** Why it is passed over at present, and until when. */
  readonly rests: readonly Rest[];
}

/** A provider's credentials behind one `fetch`. */
export interface Pool {
  /** Sends a request with a credential. It refreshes after a 401, and asks another account after a refusal. */
  readonly fetch: typeof fetch;
  /** The id of the credential that got a reply. It is `undefined` for one that the pool made itself. */
  servedBy(reply: Response): string | undefined;
  /** Every credential, from memory, by id. */
  list(): PoolMember[];
}

/** Drives auth plugins over a store. An unknown id is `not-found`, and an unknown option is `invalid-argument`. */
export interface AuthHost {
  /** Reads every file. Call it at start. Rejects only if the store cannot be listed. */
  load(): Promise<LoadReport>;
  /**
   * Saves a file that a plugin claims. An older copy of the stored credential changes no token. Rejects with
   * `conflict` rather than replace what may be another account's, unless `replace` is set.
   */
  importFile(
    name: string,
    text: string,
    options?: { readonly replace?: boolean | undefined },
  ): Promise<CredentialSummary[]>;
  /** Every credential, from memory, by id. */
  list(): CredentialSummary[];
  /** The credential, refreshed first if it is due. Rejects if it is disabled, or its token is known not to work. */
  get<S extends object = JsonObject>(id: string, options?: GetOptions<S>): Promise<StoredCredential<S>>;
  /** Refreshes now. After a 401, pass the credential that got it as `rejected`. */
  refresh<S extends object = JsonObject>(
    id: string,
    options?: RefreshOptions<S>,
  ): Promise<StoredCredential<S>>;
  /**
   * A `fetch` over a provider's credentials. It is cheap to make: all of a host's pools share what they learn.
   *
   * @throws `unsupported` if the plugin has no `authorize`.
   * @example
   * ```ts
   * import type { AuthHost } from "provider-plugin-kit/host";
   *
   * declare const host: AuthHost;
   * const pool = host.pool({ provider: "acme", baseUrl: "https://api.acme.example/v1" });
   * const reply = await pool.fetch("https://api.acme.example/v1/models");
   * ```
   */
  pool(options: PoolOptions): Pool;
  update(id: string, edit: CredentialEdit): Promise<void>;
  /** Deletes the credential's file, and so every record in it. */
  remove(id: string): Promise<void>;
  startLogin(provider: string, options?: LoginOptions): Promise<StartedLogin>;
  /**
   * Takes the redirect: a URL, its path or query, `code#state`, or a bare code with `state`. Rejects unless
   * the state names a login that awaits one.
   */
  submitCallback(text: string | URL, options?: CallbackOptions): Promise<void>;
  /** Takes the redirect as `submitCallback` does, and waits until the login has ended and is saved. */
  completeLogin(text: string | URL, options?: CallbackOptions & Abortable): Promise<LoginOutcome>;
  /** Checks once. Call it as often as you like: the plugin is asked only at its own interval. An outcome is given for 5 minutes. */
  pollLogin(state: string): Promise<LoginStatus>;
  /** Polls until the login ends. */
  waitForLogin(state: string, options?: Abortable): Promise<LoginOutcome>;
  /** Ends a login. Nothing is saved for it afterwards. */
  cancelLogin(state: string): void;
  /** Refreshes what is due, and retries unsaved writes. Failures show in `list` and in events, and do not reject. */
  refreshDue(): Promise<void>;
  /** When `refreshDue` will next have a credential to refresh. */
  nextRefreshAt(): Date | undefined;
  /** Refreshes on time, with one timer that does not keep the process alive. Call the result to stop. */
  startAutoRefresh(): () => void;
  /** The credential's models. */
  models(id: string): Promise<ModelInfo[]>;
  /**
   * Lets running refreshes finish, which can take five times `timeoutMs`, or until `signal` aborts. Returns the ids
   * whose newest token could not be written, or whose refresh has not answered. Later calls reject with `closed`.
   */
  close(options?: Abortable): Promise<{ unsaved: string[] }>;
}
