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
  // A ttl of over 11 days is more likely in milliseconds.
  const ttl = Number(reply.ttl);
  const stated = expiryOfReply(
    { expires_in: ttl >= 1e6 ? ttl / 1000 : ttl, ...reply, access_token: String(reply.access_token) },
    now,
  );
  if (stated === undefined) return;
  const given = expiresAt ?? nextRefreshAfter;
  if (given === undefined) {
    trial.report(method, "no-expiry", "gives no expiresAt, though the reply states one");
    return;
  }
  // A plugin may stop early, to be safe. It may not go on for longer, or take seconds for milliseconds.
  const lifetime = Math.round((Math.max(given, nextRefreshAfter ?? given) - now) / 1000);
  const statedLifetime = Math.round((stated - now) / 1000);
  if (lifetime > statedLifetime + 5 || (lifetime >= 0 && lifetime <= statedLifetime / 500))
    trial.report(
      method,
      "wrong-expiry",
      `gives a token ${lifetime} s, where the reply gives it ${statedLifetime} s`,
    );
}
