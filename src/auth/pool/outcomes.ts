import { failureCode } from "../../core/network.js";
import type { Members, PoolParts, Resting } from "./members.js";
import type { Account } from "./port.js";
import { isEventStream, readFirstEvents, reasonFor, responseIdIn, watchStart } from "./replies.js";
import { type PoolRequest, shortName } from "./request.js";

// How a request ends: what is learned from a reply that is passed on, and what the caller gets when all refuse.

/** An account's answer, which did not serve the request. */
export interface Refusal {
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

export function noteBrokenConnection(
  { host, history }: PoolParts,
  { model }: PoolRequest,
  id: string,
  error: unknown,
): void {
  history.noteFailure(id, model, `The request failed: ${failureCode(error)}`, host.now());
}

/** Notes a success. A stream is one only once its first events hold no error, so use the reply that this returns. */
export function noteServed(
  parts: PoolParts,
  request: PoolRequest,
  account: Account,
  reply: Response,
): Response {
  const { host, history } = parts;
  const { model, conversation, makesResponse, signal } = request;
  const { id } = account;
  const isStream = reply.body !== null && isEventStream(reply);
  if (conversation) history.remember(conversation, id);
  if (!isStream) history.noteSuccess(id, model);
  if (!isStream && !(makesResponse && reply.body)) return reply;

  function look(text: string, isAll: boolean): boolean {
    const responseId = makesResponse ? shortName(responseIdIn(text)) : undefined;
    if (responseId) history.remember(responseId, id);
    if (!isStream) return responseId !== undefined;
    const { error, areAllRead } = readFirstEvents(text);
    if (!areAllRead && !isAll) return false;
    if (error === undefined) history.noteSuccess(id, model);
    else history.noteFailure(id, model, reasonFor(account, "Its stream failed", error), host.now());
    return true;
  }
  function fail(error: unknown): void {
    if (!signal?.aborted) noteBrokenConnection(parts, request, id, error);
  }
  return watchStart(reply, { look, fail });
}

/** A 429 that says when to come back, if some account rests. It has that account's own body, if it was asked. */
function soonestLimit(
  { host, history }: PoolParts,
  members: Members,
  resting: readonly Resting[],
  refusals: readonly Refusal[],
): Response | undefined {
  const owner = resting.find(({ id }) => id === members.owner);
  const soonest = owner ?? resting[0];
  if (!soonest) return undefined;
  const isAnotherFree = !owner && members.hasAnotherFree();
  const seconds = String(isAnotherFree ? 1 : Math.ceil(soonest.ms / 1000));

  const own = isAnotherFree ? undefined : refusals.find(({ id }) => id === soonest.id)?.reply;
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

/** When nothing has succeeded: the request's own fault, or else the soonest time, or else any reply. */
export function mostUsefulReply(
  parts: PoolParts,
  { model }: PoolRequest,
  members: Members,
  refusals: readonly Refusal[],
): Response | undefined {
  const standing = ({ id }: { id: string }) => parts.history.standing(id, model);
  const replies = refusals.filter(({ reply }) => reply).sort((a, b) => standing(b) - standing(a));
  const fault = replies.find(({ mayFaultRequest }) => mayFaultRequest);
  const resting = members.resting();
  // An account that has never served cannot fault a request which one that has served might take in a moment.
  const leastStanding = resting.some((account) => account.ms <= SHORT_REST_MS && standing(account) > 0)
    ? 1
    : 0;
  if (fault && standing(fault) >= leastStanding) return fault.reply;
  return soonestLimit(parts, members, resting, replies) ?? (fault ?? replies[0])?.reply;
}
