import { randomHex } from "../core/bytes.js";
import { Pacers } from "../invoke/pacer.js";
import type { PollLoginRequest, PollLoginResult } from "../plugin/auth-types.js";
import type { HostContext } from "../plugin/host-context.js";
import { describeFailure, grantedBy, isPassing, post, type Reply, transientFailure } from "./endpoint.js";
import type { OAuthOptions } from "./options.js";
import { loginRecord, type OAuthStorage } from "./tokens.js";

export type Polled = PollLoginResult<OAuthStorage>;

/** Unguessable, and valid on CLIProxyAPI's host. */
export const newState = (): string => randomHex(24);

/**
 * Makes a `pollLogin` that keeps its own pace and finishes each login once, whatever host calls it. `ask`
 * gets the current interval, and may return a new one. The login's metadata must hold `expires_at` and
 * `interval_ms`, so that a plugin that was restarted can carry on.
 */
export function pacedPolls(
  ask: (request: PollLoginRequest, intervalMs: number, host: HostContext) => Promise<Polled> | undefined,
) {
  const pacers = new Pacers<Polled>();
  return (request: PollLoginRequest, host: HostContext): Promise<Polled> =>
    pacers.of(request.state, undefined, host.now()).poll(request, host.now, async (paced) => {
      if (!(host.now() < Number(paced.metadata.expires_at)))
        return { status: "error", message: "The login has expired" };
      const lastMs = Number(paced.metadata.interval_ms) || 0;
      const result = await ask(paced, lastMs, host);
      if (result?.status !== "pending") return result ?? { status: "pending" };
      const intervalMs = result.intervalMs ?? lastMs;
      return { ...result, intervalMs, metadata: { interval_ms: intervalMs } };
    });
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
