import { isPluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { defined, someLeaf } from "../core/json-values.js";
import { refreshTokenOf, tokensIn } from "../credential/grant.js";
import { applyUpdate, writeUpdate } from "../credential/merge.js";
import { givenTimes, timesIn } from "../credential/schedule.js";
import type { Mutable, Update } from "../credential/update.js";
import type { Caller } from "../invoke/guard.js";
import { callRefresh } from "../invoke/methods.js";
import type { AuthData, RefreshRequest } from "../plugin/auth-types.js";
import { checkExpiry } from "./check-expiry.js";
import { checkKept, checkReadsBack } from "./check-file.js";
import { type Exchange, isRevoked, type Trial } from "./trial.js";

type Refreshing = (call: Caller) => Promise<Update>;

const RETRY_AFTER_SECONDS = 120;
const answer = (status: number, body: JsonObject) => () =>
  Response.json(body, {
    status,
    headers: status === 429 ? { "retry-after": String(RETRY_AFTER_SECONDS) } : {},
  });

const OUTAGES = [
  answer(429, { error: "rate_limited" }),
  answer(500, { error: "server_error" }),
  answer(502, {}),
  () => new Response("Busy", { status: 503 }),
  () => Promise.reject(new TypeError("fetch failed")),
];
const DEAD_GRANTS = [400, 401, 403, 410].map((status) => answer(status, { error: "invalid_grant" }));
/** No server gives this lifetime, so a plugin that ignores the reply's cannot match it by chance. */
const ODD_LIFETIME_SECONDS = 777;

async function checkFailures(trial: Trial, refreshing: Refreshing, isOAuth: boolean): Promise<void> {
  for (const outage of OUTAGES) {
    const outcome = await trial.call("refresh", refreshing, outage);
    const cause = outcome.exchanges[0] ? `answers ${outcome.exchanges[0].status}` : "cannot be reached";
    if ("value" in outcome) trial.report("refresh", "false-success", `succeeds when the upstream ${cause}`);
    else if (isRevoked(outcome))
      trial.report(
        "refresh",
        "false-revocation",
        `says that the grant is revoked when the upstream only ${cause}`,
      );
    else if (isPluginKitError(outcome.error) && outcome.error.retryAfterMs === RETRY_AFTER_SECONDS)
      trial.report("refresh", "wrong-retry-after", "gives retryAfterMs in seconds");
  }
  // Only for OAuth is it known what an error in a 200 looks like.
  if (
    isOAuth &&
    "value" in (await trial.call("refresh", refreshing, answer(200, { error: "invalid_grant" })))
  )
    trial.report("refresh", "false-success", "succeeds when the upstream answers 200 with an error");

  for (const deadGrant of trial.scenario.revoked ? [trial.scenario.revoked] : DEAD_GRANTS) {
    if (isRevoked(await trial.call("refresh", refreshing, deadGrant))) return;
  }
  trial.report(
    "refresh",
    "never-revoked",
    'never throws authError("revoked"), so a dead grant is retried for ever',
  );
}

/** Checks what a refresh stores and when it says that the token ends. */
async function checkStored(trial: Trial, record: AuthData, update: Update, reply: JsonObject): Promise<void> {
  const file = writeUpdate(trial.scenario.file, record.storage, update);
  const parsed = await checkReadsBack(trial, "refresh", file);
  checkExpiry(
    trial,
    "refresh",
    reply,
    givenTimes(update, timesIn([record]), timesIn(parsed ? [parsed] : []), trial.now),
  );
  const hasNewExpiry = parsed?.expiresAt && parsed.expiresAt.getTime() !== record.expiresAt?.getTime();
  if (
    !hasNewExpiry ||
    update.expiresAt === undefined ||
    Math.abs(Number(parsed.expiresAt) - update.expiresAt) <= 600_000
  )
    return;
  trial.report("parse", "wrong-expiry", "reads another expiry from the file than the refresh stored");
}

/** Refreshes again with the same replies, except that the token has another lifetime. */
async function checkOtherLifetime(
  trial: Trial,
  record: AuthData,
  refreshing: Refreshing,
  exchanges: readonly Exchange[],
  granting: Exchange,
) {
  const { json } = granting;
  const statesNoTime = json.access_token && !Object.keys(json).some((name) => /expir|ttl/i.test(name));
  const key = statesNoTime ? "expires_in" : ["expires_in", "expiresIn", "ttl"].find((name) => name in json);
  if (!key) return;
  const reply = { ...json, [key]: ODD_LIFETIME_SECONDS };
  const remaining = [...exchanges];
  const outcome = await trial.call("refresh", refreshing, () => {
    const next = remaining.shift() ?? granting;
    if (tokensIn(next.json).length > 0) return Response.json({ ...next.json, [key]: ODD_LIFETIME_SECONDS });
    return new Response(next.text || null, { status: next.status });
  });
  if ("value" in outcome) await checkStored(trial, record, outcome.value, reply);
}

/** Returns the credential after a refresh, if that works. */
export async function checkRefresh(
  trial: Trial,
  record: AuthData,
  request: RefreshRequest,
): Promise<Mutable | undefined> {
  const refreshing: Refreshing = (call) => callRefresh(call, trial.auth, request);
  let returned: JsonObject = {};
  const watched = {
    ...trial.auth,
    async refresh(...given: Parameters<Required<Trial["auth"]>["refresh"]>) {
      const result = (await trial.auth.refresh?.(...given)) ?? {};
      returned = defined(Object(result.storage));
      return result;
    },
  };
  const outcome = await trial.mustWork("refresh", (call) => callRefresh(call, watched, request));
  const exchanges = outcome?.exchanges ?? [];
  const isOAuth = exchanges.some(({ request, json }) => request.includes("grant_type") || json.access_token);
  let after: Mutable | undefined;

  if (outcome) {
    const update = outcome.value;
    after = applyUpdate(request, update);
    trial.noteSaid("refresh", after.metadata);
    for (const { path, message } of update.issues)
      trial.report("refresh", "failed", `returned a bad result: ${path} ${message}`);
    const granting = exchanges.findLast(({ json }) => tokensIn(json).length > 0) ?? exchanges.at(-1);
    if (!granting) trial.report("refresh", "no-request", "did not ask the upstream");

    const reply = granting?.json ?? {};
    const [accessToken] = tokensIn(reply, "accessToken");
    const stored = tokensIn(after.storage, "accessToken");
    const holdsAccessToken =
      stored.length > 0
        ? stored.includes(accessToken ?? "")
        : someLeaf(after.storage, (leaf) => leaf === accessToken);
    if (accessToken && !holdsAccessToken)
      trial.report("refresh", "dropped-token", "does not store the new access token");
    // A plain merge is what a host that is less careful than ours would store.
    checkKept(trial, "refresh", refreshTokenOf(reply) ? reply : request.storage, {
      ...request.storage,
      ...returned,
    });
    await checkStored(trial, record, update, reply);
    if (granting) await checkOtherLifetime(trial, record, refreshing, exchanges, granting);
  }
  await checkFailures(trial, refreshing, isOAuth);
  return after;
}
