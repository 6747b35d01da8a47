import { untilAborted, waitAtMost } from "../../core/deadline.js";
import type { PluginKitError } from "../../core/error.js";
import { asError, failureCode } from "../../core/network.js";
import { hasNewTokens } from "../credential/tokens.js";
import { Members, type PoolParts, type Resting } from "./members.js";
import type { Account } from "./port.js";
import {
  isEventStream,
  readFirstEvents,
  readStart,
  reasonFor,
  responseIdIn,
  verdictOn,
  watchStart,
} from "./replies.js";
import { type PoolRequest, shortName } from "./request.js";

/** An account's answer, which did not serve the request. */
interface Refusal {
  readonly id: string;
  /** Absent if the account could not send the request. */
  readonly reply: Response | undefined;
  readonly reason: () => string;
  /** Whether the account is to blame if another serves the request. If not, that is settled already. */
  readonly isSuspect: boolean;
  /** Whether it may say what is wrong with the request, rather than with the account. */
  readonly mayFaultRequest: boolean;
}

/** SDKs wait this long by themselves, and then send the request again. */
const SHORT_REST_MS = 60_000;

/** Other requests may replace a token while this one is under way. It follows them only so far. */
const MAX_RETRIES = 3;

const discard = (reply: Response | undefined) => void reply?.body?.cancel().catch(() => {});

/** The key of the promise that settles first. */
const firstToSettle = (promises: [string, Promise<unknown>][]): Promise<string> =>
  Promise.race(promises.map(([key, promise]) => promise.catch(() => {}).then(() => key)));

/** One request's way through a pool's accounts. A method that gives no reply leaves it to the next account. */
export class Attempts {
  readonly #parts: PoolParts;
  readonly #request: PoolRequest;
  readonly #members: Members;
  /** By account, which makes their number that of the attempts. */
  readonly #refusals = new Map<string, Refusal>();
  /** By account: the retries with a new token. */
  readonly #retries = new Map<string, number>();
  /** By account: the refreshes that were too slow to wait for while other accounts were left. */
  readonly #slow = new Map<string, Promise<unknown>>();
  #lastError: PluginKitError | undefined;

  constructor(parts: PoolParts, request: PoolRequest) {
    this.#parts = parts;
    this.#request = request;
    this.#members = new Members(parts, request);
  }

  async run(): Promise<Response> {
    let result: Response | undefined;
    try {
      void this.#parts.host.lookForAccounts(false);
      result = (await this.#askInTurn()) ?? (await this.#askLastResorts());
      result ??= this.#mostUsefulReply();
      if (!result) throw this.#lastError ?? this.#members.whyNone();
      return result;
    } finally {
      for (const { reply } of this.#refusals.values()) if (reply?.body !== result?.body) discard(reply);
    }
  }

  get #attemptsLeft(): number {
    return this.#parts.maxAttempts - this.#refusals.size;
  }

  async #askInTurn(): Promise<Response | undefined> {
    const { host } = this.#parts;
    const { signal } = this.#request;
    while (this.#attemptsLeft > 0) {
      signal?.throwIfAborted();
      const id = this.#members.takeNext(this.#refusals.size);
      if (id === undefined) break;
      const needsRefresh = host.needsRefresh(id);
      const account = host.get(id, signal);
      const reply = await (needsRefresh ? this.#askIfSoon(id, account) : this.#ask(account));
      if (reply) return reply;
    }
    return undefined;
  }

  /** Accounts that have just appeared in the store, and then the slow ones, as their refreshes end. */
  async #askLastResorts(): Promise<Response | undefined> {
    const { host } = this.#parts;
    const { signal } = this.#request;
    if (this.#attemptsLeft > 0)
      await untilAborted(waitAtMost(host.shortWaitMs, host.lookForAccounts(true)), signal);
    let reply = await this.#askInTurn();
    while (!reply) {
      // An account that has already been reached takes no further attempt.
      const slow = [...this.#slow].filter(([id]) => this.#attemptsLeft > 0 || this.#refusals.has(id));
      if (slow.length === 0) break;
      const id = await firstToSettle(slow);
      const refresh = this.#slow.get(id) as Promise<unknown>;
      this.#slow.delete(id);
      reply = await this.#ask(refresh.then(() => host.get(id, signal)));
    }
    return reply;
  }

  /** Asks an account if its refresh ends soon, and otherwise puts it aside. A request waits like this only once. */
  async #askIfSoon(id: string, pending: Account | Promise<Account>): Promise<Response | undefined> {
    const account = Promise.resolve(pending);
    const mayWait = this.#slow.size === 0;
    if (id === this.#members.owner || (mayWait && (await waitAtMost(this.#parts.host.shortWaitMs, account))))
      return this.#ask(account);
    // The request may end before anyone looks at this refresh's failure.
    account.catch(() => {});
    this.#slow.set(id, account);
    // A request starts no more slow refreshes than it could use.
    if (this.#slow.size >= this.#parts.maxAttempts) this.#members.skipExpired();
    return undefined;
  }

  async #ask(pending: Account | Promise<Account>): Promise<Response | undefined> {
    const { host } = this.#parts;
    const { signal } = this.#request;
    let account: Account;
    try {
      account = await pending;
    } catch (error) {
      signal?.throwIfAborted();
      host.assertOpen();
      this.#lastError = asError(error);
      return undefined;
    }
    // Its file may have changed since it was chosen.
    if (!this.#members.allows(account)) return undefined;

    const sentAt = host.now();
    const reply = await host.send(account, this.#request).catch((error) => {
      // An SDK's timeout is an abort too, so only a quick one says nothing about the account.
      const isQuickAbort = signal?.aborted && host.now() - sentAt <= host.shortWaitMs;
      if (!isQuickAbort) this.#noteBrokenConnection(account, error);
      throw error;
    });
    if (reply instanceof Error) return this.#afterUnsent(account, reply);
    return reply.status >= 400 ? this.#afterRefusal(account, reply) : this.#afterSuccess(account, reply);
  }

  #noteBrokenConnection({ id }: Account, error: unknown): void {
    const { host, history } = this.#parts;
    history.noteFailure(id, this.#request.model, `The request failed: ${failureCode(error)}`, host.now());
  }

  /** Keeps an account's latest refusal. */
  #keep(refusal: Refusal): void {
    discard(this.#refusals.get(refusal.id)?.reply);
    this.#refusals.set(refusal.id, refusal);
  }

  /** The plugin's `prepare` may have failed on this request alone, so it counts as a refusal. */
  #afterUnsent({ id }: Account, error: PluginKitError): undefined {
    this.#lastError = error;
    this.#parts.history.noteRefusal(id, this.#request.model);
    this.#keep({
      id,
      reply: undefined,
      reason: () => error.message,
      isSuspect: true,
      mayFaultRequest: false,
    });
  }

  async #afterRefusal(account: Account, unread: Response): Promise<Response | undefined> {
    const { host, history } = this.#parts;
    const { model, previousResponse } = this.#request;
    const { id } = account;
    const { text, reply } = await readStart(unread, host.shortWaitMs);
    history.servedBy.set(reply, id);
    const now = host.now();
    const { cause, waitMs } = verdictOn(host.auth, reply, text, now);
    const reason = () => reasonFor(account, `The upstream answered ${reply.status}`, text);
    if (cause === "upstream") history.noteFailure(id, model, reason(), now);
    if (cause === "upstream" || cause === "request") return reply;

    if (waitMs > 0) history.rest(id, model, waitMs, reason(), now);
    else if (cause === "account") history.blame(id, model, reason(), now);
    // An account is right to refuse a response that it does not have.
    const lacksResponse = previousResponse !== undefined && id !== this.#members.owner;
    if (!lacksResponse) history.noteRefusal(id, model);
    const isUnsettled = waitMs === 0 && cause !== "account";
    const mayFaultRequest = isUnsettled && cause !== "token" && !(lacksResponse && this.#members.owner);
    this.#keep({ id, reply, reason, isSuspect: isUnsettled && !lacksResponse, mayFaultRequest });
    return cause === "token" ? this.#retryWithNewToken(account) : undefined;
  }

  /** One refresh and one retry. A token that someone else has replaced meanwhile does not use that up. */
  async #retryWithNewToken(rejected: Account): Promise<Response | undefined> {
    const { host } = this.#parts;
    const { id, record } = rejected;
    const retries = this.#retries.get(id) ?? 0;
    const isReplaced = () => hasNewTokens(record.storage, (host.find(id) ?? rejected).record.storage);
    if (retries >= MAX_RETRIES || (retries > 0 && !isReplaced())) return undefined;
    this.#retries.set(id, retries + 1);
    return this.#askIfSoon(id, host.refresh(rejected, this.#request.signal));
  }

  /** A success shows that the request was good, so the accounts that refused it were to blame. */
  #afterSuccess(account: Account, reply: Response): Response {
    const { host, history } = this.#parts;
    const { model } = this.#request;
    if (this.#retries.has(account.id)) host.noteRepair(account);
    for (const { id, isSuspect, reason } of this.#refusals.values()) {
      if (isSuspect && id !== account.id) history.blame(id, model, reason(), host.now());
    }
    const served = this.#noteServed(account, reply);
    history.servedBy.set(served, account.id);
    return served;
  }

  /** Notes a success. A stream is one only once its first events hold no error, so use the reply that this returns. */
  #noteServed(account: Account, reply: Response): Response {
    const { host, history } = this.#parts;
    const { model, conversation, makesResponse, signal } = this.#request;
    const { id } = account;
    const isStream = reply.body !== null && isEventStream(reply);
    if (conversation) history.remember(conversation, id);
    if (!isStream) history.noteSuccess(id, model);
    if (!isStream && !(makesResponse && reply.body)) return reply;

    return watchStart(reply, {
      look(text, isAll) {
        const responseId = makesResponse ? shortName(responseIdIn(text)) : undefined;
        if (responseId) history.remember(responseId, id);
        if (!isStream) return responseId !== undefined;
        const { error, areAllRead } = readFirstEvents(text);
        if (!areAllRead && !isAll) return false;
        if (error === undefined) history.noteSuccess(id, model);
        else history.noteFailure(id, model, reasonFor(account, "Its stream failed", error), host.now());
        return true;
      },
      fail: (error) => {
        if (!signal?.aborted) this.#noteBrokenConnection(account, error);
      },
    });
  }

  /** When nothing has succeeded: the request's own fault, or else the soonest time, or else any reply. */
  #mostUsefulReply(): Response | undefined {
    const standing = ({ id }: { id: string }) => this.#parts.history.standing(id, this.#request.model);
    const replies = [...this.#refusals.values()].filter(({ reply }) => reply);
    replies.sort((a, b) => standing(b) - standing(a));
    const fault = replies.find(({ mayFaultRequest }) => mayFaultRequest);
    const resting = this.#members.resting();
    // An account that has never served cannot fault a request which one that has served might take in a moment.
    const isProvenBackSoon = resting.some((account) => account.ms <= SHORT_REST_MS && standing(account) > 0);
    const leastStanding = isProvenBackSoon ? 1 : 0;
    if (fault && standing(fault) >= leastStanding) return fault.reply;
    return this.#soonestLimit(resting) ?? (fault ?? replies[0])?.reply;
  }

  /** A 429 that says when to come back, if some account rests. It has that account's own body, if it was asked. */
  #soonestLimit(resting: readonly Resting[]): Response | undefined {
    const { host, history } = this.#parts;
    const owner = resting.find(({ id }) => id === this.#members.owner);
    const soonest = owner ?? resting[0];
    if (!soonest) return undefined;
    const isAnotherFree = !owner && this.#members.hasAnotherFree();
    const seconds = String(isAnotherFree ? 1 : Math.ceil(soonest.ms / 1000));

    const own = isAnotherFree ? undefined : this.#refusals.get(soonest.id)?.reply;
    if (!own) {
      const message = `The credentials of ${host.auth.identifier} are resting after a limit`;
      const init = { status: 429, headers: { "retry-after": seconds } };
      return Response.json({ error: { type: "rate_limit_error", message } }, init);
    }
    const reply = new Response(own.body, { status: 429, headers: own.headers });
    reply.headers.set("retry-after", seconds);
    history.servedBy.set(reply, soonest.id);
    return reply;
  }
}
