import { quote } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import type { Candidate } from "./choose.js";
import type { History } from "./history.js";
import type { Account, PoolHost } from "./port.js";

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

/** Which of a provider's accounts a pool has, and which of those can take a request. It is read anew each time. */
export class Members {
  readonly #host: PoolHost;
  readonly #history: History;
  readonly #prefix: string | undefined;

  constructor(host: PoolHost, history: History, prefix: string | undefined) {
    this.#host = host;
    this.#history = history;
    this.#prefix = prefix;
  }

  all(): readonly Account[] {
    const accounts = this.#host.accounts();
    return this.#prefix === undefined ? accounts : accounts.filter((account) => this.#has(account));
  }

  /** Whether the operator lets this pool send the model with the account. */
  allows(account: Account, model: string): boolean {
    return this.#has(account) && !account.snapshot.disabled && !excludes(account, model);
  }

  /** The account as a choice for the model, if it can take a request now. */
  candidate(account: Account | undefined, model: string, now: number): Candidate | undefined {
    if (!account || !this.#isUsable(account, model, now)) return undefined;
    return this.#history.candidate(account, model, this.#host.isRefreshing(account, now), now);
  }

  /** The accounts that rest for the model, soonest free first. */
  resting(model: string): Resting[] {
    const now = this.#host.now();
    const resting = this.all()
      .filter((account) => this.#isUsable(account, model, now))
      .map(({ id }) => ({ id, ms: this.#history.restLeft(id, model, now) }))
      .filter(({ ms }) => ms > 0);
    return resting.sort((a, b) => a.ms - b.ms);
  }

  /** The error for a request that finds no account to try. */
  whyNone(model: string): PluginKitError {
    const pool = `${this.#host.auth.identifier}${this.#prefix ? ` with the prefix ${quote(this.#prefix)}` : ""}`;
    const all = this.all();
    if (all.length === 0)
      return new PluginKitError("not-found", `There is no credential of ${pool}; log in, or import a file`);
    if (all.every(({ snapshot }) => snapshot.disabled))
      return new PluginKitError("disabled", `Every credential of ${pool} is disabled`);
    for (const account of all) {
      const reason = this.allows(account, model) && this.#host.whyUnusable(account, this.#host.now());
      if (!reason) continue;
      const message = `No credential of ${pool} can serve. ${quote(account.id)}: ${reason.message}`;
      return new PluginKitError(reason.code, message);
    }
    return new PluginKitError("not-found", `Every credential of ${pool} excludes the model ${quote(model)}`);
  }

  #has({ snapshot }: Account): boolean {
    return this.#prefix === undefined || (snapshot.prefix ?? "") === this.#prefix;
  }

  #isUsable(account: Account, model: string, now: number): boolean {
    return this.allows(account, model) && !this.#host.whyUnusable(account, now);
  }
}
