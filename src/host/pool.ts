import { checked, nonBlank, object, optional, quote, report, text } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { httpUrl, keepAlive } from "../core/network.js";
import { checkKeys } from "../core/options.js";
import { barePrefix } from "../credential/host-keys.js";
import { providerId } from "../plugin/define.js";
import { Attempts, type PoolParts } from "./pool-attempts.js";
import { PoolMembers } from "./pool-members.js";
import { PoolRequest } from "./pool-request.js";
import { summaryOf } from "./summary.js";
import type { Pool, PoolOptions } from "./types.js";

/** @throws `invalid-argument` */
export function readPoolOptions(options: PoolOptions): PoolOptions {
  checked("invalid-argument", "pool options", (at) => {
    const given = object(options, at) ?? {};
    checkKeys(given, ["provider", "baseUrl", "prefix", "strategy"], at);
    nonBlank(given.provider, at, "provider");
    optional(text, given.prefix, at, "prefix");
    if (![undefined, "round-robin", "fill-first"].includes(given.strategy as string))
      report(at, "strategy", "invalid-type", "must be round-robin or fill-first");
  });
  const { provider, baseUrl, prefix, strategy = "round-robin" } = options;
  return {
    provider: providerId(provider),
    baseUrl: httpUrl(baseUrl, "baseUrl").href,
    prefix: barePrefix(prefix),
    strategy,
  };
}

/** @throws `not-found` for an unknown provider, and `unsupported` for one with no `authorize`. */
export function createPool(parts: PoolParts, options: PoolOptions): Pool {
  const { settings, plugins, lifetime } = parts;
  const { provider } = options;
  if (!plugins.auth(provider).authorize)
    throw new PluginKitError(
      "unsupported",
      `The plugin ${quote(provider)} has no authorize method, so a pool cannot use its credentials`,
    );
  const base = new URL(options.baseUrl);
  const members = new PoolMembers(parts, options);

  return {
    async fetch(input, init) {
      lifetime.assertOpen();
      const reply = await new Attempts(parts, members, await PoolRequest.from(base, input, init)).run(
        provider,
      );
      return input instanceof Request ? keepAlive(input, reply) : reply;
    },
    list() {
      const now = settings.now();
      const all = members.entries().map((entry) => ({
        ...summaryOf(parts, entry, now),
        priority: entry.snapshot.settings.priority,
        rests: members.restsOf(entry.id, now),
      }));
      return all.sort((a, b) => (a.id < b.id ? -1 : 1));
    },
  };
}
