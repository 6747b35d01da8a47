import { backoff, timeLeft } from "../../core/deadline.js";
import type { Candidate, Place } from "./choose.js";
import type { Account } from "./port.js";

/** A time for which an account is passed over. */
export interface Rest {
  /** `resting` is not used at all, because the upstream stated a time. `last` is used if no other account is left. */
  readonly kind: "resting" | "last";
  /** Absent if it holds for every model, and `""` if it holds for requests that name none. */
  readonly model?: string;
  readonly until: Date;
  /** What the upstream answered, less any secret. */
  readonly reason: string;
}

interface Wait {
  readonly since: number;
  readonly ms: number;
  readonly reason: string;
}

/** A run of failures. It outlasts its wait, so that the next wait is longer, and only a success ends it. */
interface Setback extends Wait {
  readonly count: number;
}

/** How one account has done with one model. */
interface ModelHistory {
  servedAt: number;
  hasRefused: boolean;
  faultedAt: number;
  setback?: Setback | undefined;
  /** The wait that the upstream stated. */
  limit?: Wait | undefined;
}

interface AccountHistory extends Place {
  priority: number;
  triedAt: number;
  hasServed: boolean;
  /** One that holds for every model. */
  setback?: Setback | undefined;
  readonly models: Map<string, ModelHistory>;
}

const MAX_LIMIT_MS = 3_600_000;
/** Callers choose the models' names, so an account remembers only those that it has used last. */
const MAX_MODELS = 200;
/** At least this many conversations and responses are remembered, and at most twice as many. */
const NAMES_KEPT = 50_000;

const leftOf = (wait: Wait | undefined, now: number): number =>
  wait ? timeLeft(wait.since, wait.ms, now) : 0;

/** Requests that were already under way when an account first failed do not lengthen its wait. */
function afterFailure(last: Setback | undefined, reason: string, now: number): Setback {
  if (last && leftOf(last, now) > 0) return last;
  const count = (last?.count ?? 0) + 1;
  return { count, since: now, ms: backoff(count, 5000, 300_000, 0), reason };
}

/** What a host's pools have learned about its accounts. They all share it, and hold nothing themselves. */
export class History {
  /** The id of the account that gave each reply. */
  readonly servedBy = new WeakMap<Response, string>();
  readonly #accounts = new Map<string, AccountHistory>();
  readonly #places = new WeakMap<readonly Account[], readonly Place[]>();
  #events = 0;
  /** Account ids, by the name of a conversation or a response. When the newer map is full, the older is dropped. */
  #newerNames = new Map<string, string>();
  #olderNames = new Map<string, string>();

  /** The accounts' places in line. They stay current for as long as the list of accounts does. */
  placesOf(accounts: readonly Account[]): readonly Place[] {
    const places =
      this.#places.get(accounts) ??
      accounts.map(({ id, snapshot }) =>
        Object.assign(this.#account(id), { priority: snapshot.settings.priority }),
      );
    this.#places.set(accounts, places);
    return places;
  }

  /** The account as a choice for a model, or nothing while it rests. */
  candidate(
    { id, snapshot }: Account,
    model: string,
    isRefreshing: boolean,
    now: number,
  ): Candidate | undefined {
    const account = this.#account(id);
    const history = account.models.get(model);
    if (leftOf(history?.limit, now) > 0) return undefined;
    return {
      id,
      priority: snapshot.settings.priority,
      isLast: leftOf(account.setback, now) > 0 || leftOf(history?.setback, now) > 0,
      isRefreshing,
      triedAt: account.triedAt,
      hasServedAny: account.hasServed,
      servedAt: history?.servedAt ?? 0,
      hasRefused: history?.hasRefused ?? false,
      faultedAt: history?.faultedAt ?? 0,
    };
  }

  /** How much longer the account rests for a model, in milliseconds. */
  restLeft(id: string, model: string, now: number): number {
    return leftOf(this.#find(id, model)?.limit, now);
  }

  /** How far the account's refusals can be believed: when it last served the model, or -1 if it was blamed since. */
  standing(id: string, model: string): number {
    const history = this.#find(id, model);
    return history?.setback ? -1 : (history?.servedAt ?? 0);
  }

  rests(id: string, now: number): Rest[] {
    const rests: Rest[] = [];
    function add(kind: Rest["kind"], wait: Wait | undefined, scope: { model?: string }): void {
      if (wait && leftOf(wait, now) > 0)
        rests.push({ kind, ...scope, until: new Date(wait.since + wait.ms), reason: wait.reason });
    }
    const account = this.#account(id);
    add("last", account.setback, {});
    for (const [model, { limit, setback }] of account.models) {
      add("resting", limit, { model });
      add("last", setback, { model });
    }
    return rests;
  }

  noteTry(id: string): void {
    this.#account(id).triedAt = ++this.#events;
  }

  /** A success ends no rest: its request may have left before the limit was reached. */
  noteSuccess(id: string, model: string): void {
    const account = this.#account(id);
    account.hasServed = true;
    account.setback = undefined;
    const history = this.#model(id, model);
    history.servedAt = ++this.#events;
    history.hasRefused = false;
    history.setback = undefined;
  }

  noteRefusal(id: string, model: string): void {
    const history = this.#find(id, model);
    if (history) history.hasRefused = true;
  }

  /** Puts an account last for a model that it was wrong to refuse. */
  blame(id: string, model: string, reason: string, now: number): void {
    const history = this.#model(id, model);
    history.faultedAt = ++this.#events;
    history.setback = afterFailure(history.setback, reason, now);
  }

  /** Puts an account last for every model, after a failure that was no refusal. Two in a row count as a refusal. */
  noteFailure(id: string, model: string, reason: string, now: number): void {
    const account = this.#account(id);
    if (account.setback) this.noteRefusal(id, model);
    account.setback = afterFailure(account.setback, reason, now);
  }

  /** Rests an account for the time that the upstream stated, up to an hour. */
  rest(id: string, model: string, statedMs: number, reason: string, now: number): void {
    const history = this.#model(id, model);
    history.faultedAt = ++this.#events;
    const ms = Math.min(statedMs, MAX_LIMIT_MS);
    if (ms > leftOf(history.limit, now)) history.limit = { since: now, ms, reason };
  }

  forget(id: string): void {
    this.#accounts.delete(id);
  }

  /** The account that last served a conversation, or that made a response. */
  accountOf(name: string | undefined): string | undefined {
    return name && (this.#newerNames.get(name) ?? this.#olderNames.get(name));
  }

  remember(name: string, id: string): void {
    this.#newerNames.set(name, id);
    if (this.#newerNames.size < NAMES_KEPT) return;
    this.#olderNames = this.#newerNames;
    this.#newerNames = new Map();
  }

  #find(id: string, model: string): ModelHistory | undefined {
    return this.#accounts.get(id)?.models.get(model);
  }

  #account(id: string): AccountHistory {
    const account = this.#accounts.get(id) ?? {
      id,
      priority: 0,
      triedAt: 0,
      hasServed: false,
      models: new Map(),
    };
    this.#accounts.set(id, account);
    return account;
  }

  #model(id: string, model: string): ModelHistory {
    const { models } = this.#account(id);
    const history = models.get(model) ?? { servedAt: 0, hasRefused: false, faultedAt: 0 };
    // A map keeps the order of insertion, so its first key is the model that was used longest ago.
    models.delete(model);
    models.set(model, history);
    if (models.size > MAX_MODELS) models.delete(models.keys().next().value as string);
    return history;
  }
}
