import { timeLeft } from "../core/deadline.js";
import { PluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { defined } from "../core/json-values.js";
import type { PollLoginRequest, PollLoginResult } from "../plugin/auth-types.js";

/** What decides a login's next poll. */
export interface Pace {
  readonly metadata: JsonObject;
  readonly intervalMs: number | undefined;
  readonly polledAt: number | undefined;
  readonly message: string | undefined;
}

export function afterPending(
  pace: Pace,
  result: Extract<PollLoginResult, { status: "pending" }>,
  now: number,
): Pace {
  return {
    metadata: { ...pace.metadata, ...result.metadata },
    intervalMs: result.intervalMs ?? pace.intervalMs,
    polledAt: now,
    message: result.message,
  };
}

/** How long until the plugin may be asked again. */
export const waitBeforePoll = ({ polledAt, intervalMs = 0 }: Pace, now: number): number =>
  timeLeft(polledAt, intervalMs, now);

/** Reads a redirect as people paste it: a URL, a path or a bare query, perhaps in quotes or wrapped over lines. */
export function readCallback(url: string | URL): {
  state: string;
  callback: NonNullable<PollLoginRequest["callback"]>;
} {
  const text = String(url)
    .slice(0, 65_536)
    .replace(/\s|^[\s"'<]+|["'>]\s{0,8}$/g, "");
  const query = new URLSearchParams(text.replace(/^[^?#]*[?#]/, "").replace("#", "&"));
  const read = (name: string) => {
    // RFC 6749, section 3.1.
    if (query.getAll(name).length > 1)
      throw new PluginKitError("invalid-argument", `The callback URL has more than one ${name}`);
    return query.get(name) || undefined;
  };
  const [state, code, error] = [read("state"), read("code"), read("error")];
  if (!state || !(code || error)) {
    throw new PluginKitError(
      "invalid-argument",
      "The callback URL needs a state, and a code or an error; paste the whole address",
    );
  }
  return { state, callback: defined({ code, error }) };
}
