import { randomHex, sha256, toBase64Url } from "../core/bytes.js";
import { Pacers } from "../invoke/pacer.js";
import type { PollLoginRequest, PollLoginResult } from "../plugin/auth-types.js";
import type { HostContext } from "../plugin/host-context.js";

// What the two OAuth logins share.

export const LOGIN_LIFETIME_MS = 900_000;

/** Unguessable, and valid on CLIProxyAPI's host. */
export const newState = (): string => randomHex(24);

/** A verifier, and the parameters that commit to it (RFC 7636). */
export async function newPkce(): Promise<{ verifier: string; challenge: Record<string, string> }> {
  const verifier = randomHex(32);
  return {
    verifier,
    challenge: { code_challenge: toBase64Url(await sha256(verifier)), code_challenge_method: "S256" },
  };
}

/**
 * Makes a `pollLogin` that keeps its own pace and finishes each login once, whatever host calls it. `ask`
 * gives nothing while there is nothing to send. The login's metadata must hold `expires_at` and
 * `interval_ms`, so that a plugin that was restarted can carry on.
 */
export function pacedPolls<S extends object>(
  ask: (request: PollLoginRequest, host: HostContext) => Promise<PollLoginResult<S> | undefined>,
): (request: PollLoginRequest, host: HostContext) => Promise<PollLoginResult<S>> {
  const pacers = new Pacers<PollLoginResult<S>>();

  async function pollOnce(request: PollLoginRequest, host: HostContext): Promise<PollLoginResult<S>> {
    const { expires_at, interval_ms } = request.metadata;
    if (!(host.now() < Number(expires_at))) return { status: "error", message: "The login has expired" };
    const result = await ask(request, host);
    if (result?.status !== "pending") return result ?? { status: "pending" };
    const intervalMs = result.intervalMs ?? (Number(interval_ms) || 0);
    return { ...result, intervalMs, metadata: { ...result.metadata, interval_ms: intervalMs } };
  }

  return (request, host) =>
    pacers.of(request.state, undefined, host.now()).poll(request, host.now, (paced) => pollOnce(paced, host));
}
