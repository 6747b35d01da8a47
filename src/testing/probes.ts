import type { JsonObject } from "../core/json.js";
import { tokensIn } from "../credential/tokens.js";
import type { Exchange } from "./trial.js";

// A probe repeats a call that worked, with one thing changed in the upstream's answer.

export type Answer = () => Response | Promise<Response>;

export const RETRY_AFTER_SECONDS = 120;
/** No server gives this lifetime, and it is under the hour that plugins like to assume. */
const ODD_LIFETIME_SECONDS = 2777;

export const answer =
  (status: number, body: JsonObject): Answer =>
  () =>
    Response.json(body, {
      status,
      headers: status === 429 ? { "retry-after": String(RETRY_AFTER_SECONDS) } : {},
    });

export const OUTAGES: readonly Answer[] = [
  answer(429, { error: "rate_limited" }),
  answer(500, { error: "server_error" }),
  ...[408, 502, 504].map((status) => answer(status, {})),
  () => new Response("Busy", { status: 503 }),
  () => Promise.reject(new TypeError("fetch failed")),
];

/** The exchange that brought the tokens. */
export const grantingIn = (exchanges: readonly Exchange[]): Exchange | undefined =>
  exchanges.find(({ json }) => tokensIn(json).length > 0) ?? exchanges.at(-1);

/** Whether the upstream speaks OAuth, in which case it is known what its errors look like. */
export const isOAuth = ({ request, json }: Exchange): boolean =>
  request.includes("grant_type") || Boolean(json.access_token);

/** An upstream that gives `instead` where it gave the tokens, and answers other addresses as it did before. */
export function replaying(
  exchanges: readonly Exchange[],
  instead: (request: Request) => Response | Promise<Response>,
) {
  const granting = grantingIn(exchanges);
  return (request: Request): Response | Promise<Response> => {
    const before = exchanges.find(({ url }) => url === request.url && url !== granting?.url);
    return before ? new Response(before.text || null, { status: before.status }) : instead(request);
  };
}

/** The reply with another lifetime, if it is clear where that goes. */
export function withOtherLifetime(json: JsonObject): JsonObject | undefined {
  const statesNoTime = json.access_token && !Object.keys(json).some((name) => /expir|ttl/i.test(name));
  const key = statesNoTime
    ? "expires_in"
    : ["expires_in", "expiresIn", "ttl"].find((name) => Number(json[name]) < 1e6);
  return key ? { ...json, [key]: ODD_LIFETIME_SECONDS } : undefined;
}
