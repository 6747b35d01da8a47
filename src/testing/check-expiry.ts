import type { JsonObject } from "../core/json.js";
import type { Times } from "../credential/schedule.js";
import { expiryOfReply } from "../providers/expiry.js";
import type { Trial } from "./trial.js";

/** Reports times that do not fit the lifetime that a token reply states, if it states one. */
export function checkExpiry(
  trial: Trial,
  method: string,
  reply: JsonObject,
  { expiresAt, nextRefreshAfter }: Times,
): void {
  const { now } = trial;
  if ((expiresAt ?? now) < now) {
    trial.report(method, "expired", "gives an expiresAt in the past; a Date takes milliseconds");
    return;
  }
  const stated = expiryOfReply(
    { expires_in: reply.ttl, ...reply, access_token: String(reply.access_token) },
    now,
  );
  if (stated === undefined) return;
  const given = expiresAt ?? nextRefreshAfter;
  if (given === undefined) {
    trial.report(method, "no-expiry", "gives no expiresAt, though the reply states one");
    return;
  }
  // A plugin may stop early, to be safe. It may not go on for longer, or take seconds for milliseconds.
  const lifetime = Math.round((given - now) / 1000);
  const statedLifetime = Math.round((stated - now) / 1000);
  if (lifetime > statedLifetime + 5 || lifetime < statedLifetime / 100)
    trial.report(
      method,
      "wrong-expiry",
      `gives a token ${lifetime} s, where the reply gives it ${statedLifetime} s`,
    );
}
