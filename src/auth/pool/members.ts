import { quote } from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import {
  type Candidate,
  chooseAnother,
  chooseFinal,
  chooseInTurn,
  isWell,
  type Place,
  type Strategy,
} from "./choose.js";
import type { History } from "./history.js";
import type { Account, PoolHost } from "./port.js";
import type { PoolRequest } from "./request.js";

/** A pool, as each of its requests sees it. */
export interface PoolParts {
  readonly host: PoolHost;
  readonly history: History;
  readonly prefix: string | undefined;
  readonly strategy: Strategy;
  readonly maxAttempts: number;
}

/** An account that rests for another `ms` milliseconds. */
export interface Resting {
  readonly id: string;
  readonly ms: number;
}

/** Whether a name fits a pattern in which `*` stands for any text. */
function fits(name: string, pattern: string): boolean {
  const [first = "", ...others] = pattern.split("*");
  const last = others.pop();
  if (last === undefined) return name === first;
  if (!name.startsWith(first)) return false;
  let position = first.length;
  for (const part of others) {
    const found = name.indexOf(part, position);
    if (found === -1) return false;
    position = found + part.length;
  }
  return name.slice(position).endsWith(last);
}

const excludes = ({ snapshot }: Account, model: string): boolean =>
  model !== "" && snapshot.settings.excludedModels.some((pattern) => fits(model.toLowerCase(), pattern));

const isMember = ({ snapshot }: Account, prefix: string | undefined): boolean =>
  prefix === undefined || (snapshot.prefix ?? "") === prefix;

export const membersOf = ({ host, prefix }: PoolParts): Account[] =>
  host.accounts().filter((account) => isMember(account, prefix));

/** A pool's accounts as one request sees them: which of them can take it, and which is next. */
export class Members {
  /** The account that made the response which the request continues. */
  readonly owner: string | undefined;
  /** The account that last served the request's conversation. */
  readonly #home: string | undefined;
  readonly #parts: PoolParts;
  readonly #request: PoolRequest;
  readonly #asked = new Set<string>();
  #skipsExpired = false;

  constructor(parts: PoolParts, request: PoolRequest) {
    this.#parts = parts;
    this.#request = request;
    this.owner = parts.history.accountOf(request.previousResponse);
    this.#home = parts.history.accountOf(request.conversation);
  }

  /** Whether the operator lets this pool send the model with the account. */
  allows(account: Account): boolean {
    return (
      isMember(account, this.#parts.prefix) &&
      !account.snapshot.disabled &&
      !excludes(account, this.#request.model)
    );
  }

  /** The id of the account to ask after `attemptsMade` attempts. No account is given twice. */
  takeNext(attemptsMade: number): string | undefined {
    const id = this.#choose(attemptsMade, this.#parts.host.now())?.id;
    if (id === undefined) return undefined;
    this.#asked.add(id);
    this.#parts.history.noteTry(id);
    return id;
  }

  /** From now on, passes over the accounts that would have to be refreshed first. */
  skipExpired(): void {
    this.#skipsExpired = true;
  }

  /** Whether an account that has not been asked, and has not failed lately, could take the request. */
  hasAnotherFree(): boolean {
    return this.#candidates(this.#parts.host.now()).some(({ isLast }) => !isLast);
  }

  /** The accounts that rest for the model, soonest free first. */
  resting(): Resting[] {
    const { host, history } = this.#parts;
    const now = host.now();
    return host
      .accounts()
      .filter((account) => this.#isUsable(account, now))
      .map(({ id }) => ({ id, ms: history.restLeft(id, this.#request.model, now) }))
      .filter(({ ms }) => ms > 0)
      .sort((a, b) => a.ms - b.ms);
  }

  /** The error for a request that finds no account to ask. */
  whyNone(): PluginKitError {
    const { host, prefix } = this.#parts;
    const pool = `${host.auth.identifier}${prefix ? ` with the prefix ${quote(prefix)}` : ""}`;
    const all = membersOf(this.#parts);
    if (all.length === 0)
      return new PluginKitError("not-found", `There is no credential of ${pool}; log in, or import a file`);
    if (all.every(({ snapshot }) => snapshot.disabled))
      return new PluginKitError("disabled", `Every credential of ${pool} is disabled`);
    for (const account of all) {
      const reason = this.allows(account) && host.whyUnusable(account, host.now());
      if (!reason) continue;
      const message = `No credential of ${pool} can serve. ${quote(account.id)}: ${reason.message}`;
      return new PluginKitError(reason.code, message);
    }
    const model = quote(this.#request.model);
    return new PluginKitError("not-found", `Every credential of ${pool} excludes the model ${model}`);
  }

  #choose(attemptsMade: number, now: number): Place | undefined {
    if (attemptsMade === 0) return this.#chooseFirst(now) ?? chooseFinal(this.#candidates(now));
    if (attemptsMade < this.#parts.maxAttempts - 1) return chooseAnother(this.#candidates(now));
    // The conversation's account was passed over for being last, and may be the only one that can go on with it.
    return this.#candidate(this.#home, now) ?? chooseFinal(this.#candidates(now));
  }

  #chooseFirst(now: number): Place | undefined {
    const { host, history, strategy } = this.#parts;
    const owner = this.#candidate(this.owner, now);
    if (owner) return owner;
    const home = this.#candidate(this.#home, now);
    if (home && !home.isLast) return home;
    return chooseInTurn(history.placesOf(host.accounts()), strategy, this.#request.conversation, ({ id }) => {
      const candidate = this.#candidate(id, now);
      return candidate !== undefined && isWell(candidate);
    });
  }

  #candidates(now: number): Candidate[] {
    return this.#parts.host.accounts().flatMap(({ id }) => this.#candidate(id, now) ?? []);
  }

  /** The account, if it can take the request and has not been asked. */
  #candidate(id: string | undefined, now: number): Candidate | undefined {
    const { host, history } = this.#parts;
    if (id === undefined || this.#asked.has(id)) return undefined;
    const account = host.find(id);
    if (!account || !this.#isUsable(account, now)) return undefined;
    if (this.#skipsExpired && host.needsRefresh(id)) return undefined;
    return history.candidate(account, this.#request.model, host.isRefreshing(account, now), now);
  }

  #isUsable(account: Account, now: number): boolean {
    return this.allows(account) && !this.#parts.host.whyUnusable(account, now);
  }
}
