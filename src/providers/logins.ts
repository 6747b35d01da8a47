import { randomHex } from "../core/bytes.js";
import { timeLeft } from "../core/deadline.js";
import type { PollLoginRequest, PollLoginResult } from "../plugin/auth-types.js";
import type { HostContext } from "../plugin/host-context.js";
import { describeFailure, grantedBy, isPassing, post, type Reply, transientFailure } from "./endpoint.js";
import type { OAuthOptions } from "./options.js";
import { loginRecord, type OAuthStorage } from "./tokens.js";

export type Polled = PollLoginResult<OAuthStorage>;

/** Unguessable, and valid on CLIProxyAPI's host. */
export const newState = (): string => randomHex(24);

interface Progress {
  readonly expiresAt: number;
  intervalMs: number;
  polledAt: number | undefined;
  isBusy: boolean;
  isOver: boolean;
}

/**
 * Makes a `pollLogin` that keeps its own pace and finishes each login once, because CLIProxyAPI's host
 * does neither. `ask` gets the current interval, and may return a new one. The login's metadata must
 * hold `expires_at` and `interval_ms`, so that a plugin that was restarted can carry on.
 */
export function pacedPolls(
  ask: (request: PollLoginRequest, intervalMs: number, host: HostContext) => Promise<Polled> | undefined,
) {
  const logins = new Map<string, Progress>();

  function progressOf({ state, metadata }: PollLoginRequest, now: number): Progress {
    const known = logins.get(state);
    if (known) return known;
    for (const [other, { expiresAt }] of logins) if (expiresAt <= now) logins.delete(other);
    const progress = {
      expiresAt: Number(metadata.expires_at) || 0,
      intervalMs: Number(metadata.interval_ms) || 0,
      polledAt: undefined,
      isBusy: false,
      isOver: false,
    };
    logins.set(state, progress);
    return progress;
  }

  return async (request: PollLoginRequest, host: HostContext): Promise<Polled> => {
    const now = host.now();
    const login = progressOf(request, now);
    if (login.isOver) return { status: "error", message: "This login has already finished" };
    if (login.isBusy) return { status: "pending" };
    if (now >= login.expiresAt) return { status: "error", message: "The login has expired" };
    const wait = timeLeft(login.polledAt, login.intervalMs, now);
    if (wait > 0) return { status: "pending", intervalMs: wait };
    const asked = ask(request, login.intervalMs, host);
    if (!asked) return { status: "pending" };

    login.isBusy = true;
    const result = await asked.finally(() => {
      login.isBusy = false;
      login.polledAt = host.now();
    });
    login.isOver = result.status !== "pending";
    if (result.status !== "pending") return result;
    login.intervalMs = result.intervalMs ?? login.intervalMs;
    return { ...result, intervalMs: login.intervalMs, metadata: { interval_ms: login.intervalMs } };
  };
}

/** After a failure that may pass, polling slows down (RFC 8628, section 3.5). */
function slowerAfter(error: unknown, intervalMs: number): Polled {
  const { message, retryAfterMs = 0 } = error as { message: string; retryAfterMs?: number };
  return {
    status: "pending",
    message,
    intervalMs: Math.max(retryAfterMs, intervalMs, Math.min(2 * intervalMs, 30_000)),
  };
}

/** Trades a grant for tokens. `waiting` recognises the replies that mean "not yet" for this kind of grant. */
export async function redeem(
  options: OAuthOptions,
  fields: Record<string, string | undefined>,
  intervalMs: number,
  host: HostContext,
  waiting?: (reply: Reply) => Polled | undefined,
): Promise<Polled> {
  let reply: Reply;
  try {
    reply = await post(options, options.tokenUrl, fields, host);
  } catch (error) {
    return slowerAfter(error, intervalMs);
  }
  const tokens = grantedBy(reply);
  if (tokens) return { status: "success", auth: await loginRecord(options, tokens, host) };
  const pending = waiting?.(reply);
  if (pending) return pending;
  return isPassing(reply)
    ? slowerAfter(transientFailure(reply), intervalMs)
    : { status: "error", message: describeFailure(reply) };
}
