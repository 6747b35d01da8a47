import { type Cursor, report } from "../core/checks.js";
import { readTime } from "../core/time.js";
import { keyName, kindOf, WELL_KNOWN_KEYS } from "../credential/keys.js";
import { claimsIn } from "../credential/tokens.js";
import type { Field } from "./file.js";
import type { TokenReply } from "./options.js";

const LIFETIME_NAMES = ["expiresin", "expiredin"];
const EXPIRY_NAMES = WELL_KNOWN_KEYS.expiry.map(keyName);
const TIME_NAMES = [...EXPIRY_NAMES, "expireson", "expiredat"];
/** No token lives for 31 years, so a larger number of seconds is a Unix time. */
const MAX_LIFETIME_SECONDS = 1e9;

/** The earliest of the times that a reply gives for its access token. One that has already passed is not credible. */
export function expiryOfReply(tokens: TokenReply, now: number): number | undefined {
  const times = [readTime(claimsIn(tokens.access_token).exp)];
  for (const [key, value] of Object.entries(tokens)) {
    if (![...LIFETIME_NAMES, ...TIME_NAMES].includes(keyName(key))) continue;
    const seconds = typeof value === "boolean" ? Number.NaN : Number(value);
    times.push(seconds < MAX_LIFETIME_SECONDS ? now + seconds * 1000 : readTime(value));
  }
  const credible = times.filter((time): time is number => time !== undefined && time > now);
  return credible.length > 0 ? Math.min(...credible) : undefined;
}

/** The expiry that a file states, and the value as it is written there. */
export function expiryOfFile(
  fields: readonly Field[],
  at: Cursor,
): { ms: number; written: unknown } | undefined {
  const expiries = fields.filter(({ key }) => kindOf(key) === "expiry");
  for (const name of EXPIRY_NAMES) {
    for (const { path, key, value } of expiries) {
      const ms = keyName(key) === name ? readTime(value) : undefined;
      if (Number.isNaN(ms))
        return report(
          at,
          path,
          "invalid-time",
          "is not a time; write it as 2030-01-01T00:00:00Z, or as Unix time",
        );
      if (ms !== undefined) return { ms, written: value };
    }
  }
  return undefined;
}
