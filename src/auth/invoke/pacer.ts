import { timeLeft } from "../../core/deadline.js";
import type { JsonObject } from "../../core/json.js";
import { defined } from "../../core/json-values.js";
import type { PollLoginRequest, PollLoginResult } from "../plugin/auth-types.js";

/** How long a finished login's outcome is given again. */
export const OUTCOME_MS = 300_000;

type Result = PollLoginResult<object>;
type Pending = Extract<Result, { status: "pending" }>;

/**
 * Keeps the polls of one login apart and at the plugin's pace, however often it is asked. It carries the
 * metadata from one poll to the next, and never polls a login that has ended.
 */
export class Pacer<R extends Result> {
  #intervalMs: number | undefined;
  #metadata: JsonObject = {};
  #message: string | undefined;
  #polledAt: number | undefined;
  #hasSentCallback = false;
  /** The poll in progress, or the one that ended the login. */
  #answer: Promise<R> | undefined;

  constructor(intervalMs: number | undefined) {
    this.#intervalMs = intervalMs;
  }

  /** How long until the plugin may be asked again, or `undefined` if it has set no pace. A callback ends the wait. */
  waitMs(now: number, callback: PollLoginRequest["callback"]): number | undefined {
    if (callback && !this.#hasSentCallback) return 0;
    return this.#intervalMs === undefined ? undefined : timeLeft(this.#polledAt, this.#intervalMs, now);
  }

  poll(
    request: PollLoginRequest,
    now: () => number,
    ask: (request: PollLoginRequest) => Promise<R>,
  ): Promise<R | Pending> {
    if (this.#answer) return this.#answer;
    const intervalMs = this.waitMs(now(), request.callback);
    if (intervalMs)
      return Promise.resolve(defined({ status: "pending" as const, message: this.#message, intervalMs }));

    this.#hasSentCallback = request.callback !== undefined;
    const isStillPending = ({ message, intervalMs, metadata }: Partial<Pending>) => {
      this.#answer = undefined;
      this.#polledAt = now();
      this.#message = message;
      this.#intervalMs = intervalMs ?? this.#intervalMs;
      this.#metadata = { ...this.#metadata, ...metadata };
    };
    const answer = ask({ ...request, metadata: { ...request.metadata, ...this.#metadata } });
    this.#answer = answer;
    answer.then(
      (result) => result.status === "pending" && isStillPending(result),
      () => isStillPending({}),
    );
    return answer;
  }
}

/** The pacers of many logins, by state, for a plugin whose host does not say when a login has ended. */
export class Pacers<R extends Result> {
  /** In order of last use. */
  readonly #logins = new Map<string, { pacer: Pacer<R>; usedAt: number }>();

  of(state: string, intervalMs: number | undefined, now: number): Pacer<R> {
    for (const [other, { usedAt }] of this.#logins) {
      if (timeLeft(usedAt, OUTCOME_MS, now) > 0) break;
      this.#logins.delete(other);
    }
    const pacer = this.#logins.get(state)?.pacer ?? new Pacer<R>(intervalMs);
    this.forget(state);
    this.#logins.set(state, { pacer, usedAt: now });
    return pacer;
  }

  forget(state: string): void {
    this.#logins.delete(state);
  }
}
