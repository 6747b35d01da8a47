import type { PluginKitError } from "../../core/error.js";
import type { CredentialRecord, Snapshot } from "../credential/snapshot.js";
import type { AuthProvider } from "../plugin/auth-types.js";

// All that a pool knows of its host.

/** A credential, as its file is at one moment. */
export interface Account {
  readonly id: string;
  readonly snapshot: Snapshot;
  readonly record: CredentialRecord;
}

/** A caller's request, in a form that any credential can send, more than once. */
export interface CallerRequest {
  /** The API's address, for a credential that has none of its own. */
  readonly base: URL;
  /** What follows the API's address, such as `/chat/completions`. */
  readonly path: string;
  /** With its `?`, or empty. */
  readonly query: string;
  readonly headers: Headers;
  /** The method, the body and the signal. The body must not be a stream. */
  readonly init: RequestInit;
}

type Signal = AbortSignal | undefined;

/** One provider's credentials in a host. Each method is given only accounts that the host itself gave. */
export interface PoolHost {
  readonly auth: AuthProvider<object>;
  /** How long a request waits for something that it can do without. */
  readonly shortWaitMs: number;
  now(): number;
  /** @throws `closed` */
  assertOpen(): void;
  /** The same list, until a file changes. */
  accounts(): readonly Account[];
  find(id: string): Account | undefined;
  /** Reads the store for new accounts, if it has not been read lately. `isUrgent` shortens what counts as lately. */
  lookForAccounts(isUrgent: boolean): Promise<unknown>;
  /** Why an enabled account has no token to send, and cannot get one now. */
  whyUnusable(account: Account, now: number): PluginKitError | undefined;
  /** Whether it must be refreshed before it can send. */
  needsRefresh(id: string): boolean;
  /** Whether such a refresh is under way. */
  isRefreshing(account: Account, now: number): boolean;
  /** The account as it is now, with a token to send. */
  get(id: string, signal: Signal): Account | Promise<Account>;
  /** The account with a token in place of the one that the upstream has rejected. */
  refresh(rejected: Account, signal: Signal): Promise<Account>;
  /** Notes that the upstream has accepted such a token. */
  noteRepair(account: Account): void;
  /** Gives an error, rather than throwing it, if nothing was sent. */
  send(account: Account, request: CallerRequest): Promise<Response | PluginKitError>;
}
