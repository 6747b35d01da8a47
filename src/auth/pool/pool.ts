import { callable, checked, nonBlank, object, optional, report, text } from "../../core/checks.js";
import { httpUrl, keepAlive } from "../../core/network.js";
import { checkKeys } from "../../core/options.js";
import { barePrefix } from "../credential/host-keys.js";
import { Attempts } from "./attempts.js";
import type { Strategy } from "./choose.js";
import type { History } from "./history.js";
import { membersOf } from "./members.js";
import type { PoolHost } from "./port.js";
import { type ConversationOf, readRequest } from "./request.js";

/** Which credentials a pool has, and how it chooses among them. */
export interface PoolOptions {
  /** A plugin's identifier. */
  readonly provider: string;
  /** Every request's URL must lie under it. */
  readonly baseUrl: string;
  /** Only the credentials with this prefix. `""` means those with none. */
  readonly prefix?: string | undefined;
  /** Among those of the highest priority: each in turn (the default), or the first by id until it fails. */
  readonly strategy?: Strategy | undefined;
  /** How many accounts one request may reach. Defaults to 3. */
  readonly maxAttempts?: number | undefined;
  /**
   * Names a request's conversation, which stays with one account. By default that is the body's `prompt_cache_key`,
   * or else a `session_id` header. A `previous_response_id` leads to its account in any case.
   */
  readonly conversation?: ConversationOf | undefined;
}

const OPTIONS = ["provider", "baseUrl", "prefix", "strategy", "maxAttempts", "conversation"];

/** @throws `invalid-argument` */
export function checkPoolOptions(options: PoolOptions): void {
  checked("invalid-argument", "pool options", (at) => {
    const given = object(options, at) ?? {};
    checkKeys(given, OPTIONS, at);
    nonBlank(given.provider, at, "provider");
    optional(text, given.prefix, at, "prefix");
    optional(callable, given.conversation, at, "conversation");
    const { strategy = "round-robin", maxAttempts = 1 } = given;
    if (strategy !== "round-robin" && strategy !== "fill-first")
      report(at, "strategy", "invalid-type", "must be round-robin or fill-first");
    if (!Number.isInteger(maxAttempts) || (maxAttempts as number) < 1)
      report(at, "maxAttempts", "invalid-type", "must be a whole number of at least 1");
  });
}

/**
 * A pool's members, and the `fetch` that sends through them. It holds nothing but its options.
 *
 * @throws `invalid-argument`
 */
export function createPool(host: PoolHost, history: History, options: PoolOptions) {
  const { prefix, strategy = "round-robin", maxAttempts = 3, conversation } = options;
  const base = httpUrl(options.baseUrl, "baseUrl");
  const parts = { host, history, prefix: barePrefix(prefix), strategy, maxAttempts };

  const send: typeof fetch = async (input, init) => {
    host.assertOpen();
    const reply = await new Attempts(parts, await readRequest(base, conversation, input, init)).run();
    return input instanceof Request ? keepAlive(input, reply) : reply;
  };
  return { members: () => membersOf(parts), fetch: send };
}
