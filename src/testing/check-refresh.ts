import { isPluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { defined } from "../core/json-values.js";
import { applyUpdate, writeUpdate } from "../credential/merge.js";
import { givenTimes, timesIn } from "../credential/schedule.js";
import { refreshTokenOf, stringsIn, tokensIn } from "../credential/tokens.js";
import { changesAnything, type Mutable, type Update } from "../credential/update.js";
import { callRefresh } from "../invoke/methods.js";
import type { AuthData, RefreshRequest } from "../plugin/auth-types.js";
import type { HostContext } from "../plugin/host-context.js";
import { checkExpiry } from "./check-expiry.js";
import { checkKept, checkReadsBack } from "./check-file.js";
import {
  answer,
  grantingIn,
  isOAuth,
  OUTAGES,
  RETRY_AFTER_SECONDS,
  replaying,
  withOtherLifetime,
} from "./probes.js";
import { type Exchange, isRevoked, type Outcome, type Trial } from "./trial.js";

/** Refreshes again, with this answer in place of the tokens. */
type Probe = (instead: Parameters<typeof replaying>[1]) => Promise<Outcome<Update>>;

const DEAD_GRANTS = [400, 401, 403, 410].map((status) => answer(status, { error: "invalid_grant" }));
const MAX_EXPIRY_GAP_MS = 1_800_000;

async function checkFailures(
  trial: Trial,
  probe: Probe,
  speaksOAuth: boolean,
  hasGrant: boolean,
): Promise<void> {
  const report = (code: string, message: string) => trial.report("refresh", code, message);
  for (const outage of OUTAGES) {
    const outcome = await probe(outage);
    const status = outcome.exchanges.find((exchange) => exchange.status >= 400)?.status;
    const cause = status ? `answers ${status}` : "cannot be reached";
    if ("value" in outcome) report("false-success", `succeeds when the upstream ${cause}`);
    else if (isRevoked(outcome))
      report("false-revocation", `says that the grant is revoked when the upstream only ${cause}`);
    else if (isPluginKitError(outcome.error) && outcome.error.retryAfterMs === RETRY_AFTER_SECONDS)
      report("wrong-retry-after", "gives retryAfterMs in seconds");
  }
  if (isRevoked(await probe(() => new Response("<html>Down for maintenance</html>"))))
    report(
      "false-revocation",
      "says that the grant is revoked when the upstream only answers with a web page",
    );
  if (speaksOAuth && "value" in (await probe(answer(200, { error: "invalid_grant" }))))
    report("false-success", "succeeds when the upstream answers 200 with an error");

  if (!hasGrant && !trial.scenario.revoked) return;
  for (const deadGrant of trial.scenario.revoked ? [trial.scenario.revoked] : DEAD_GRANTS) {
    if (isRevoked(await probe(deadGrant))) return;
  }
  report("never-revoked", 'never throws authError("revoked"), so a dead grant is retried for ever');
}

/** Checks what a refresh stores, and when it says that the token ends. */
async function checkStored(trial: Trial, record: AuthData, update: Update, reply: JsonObject): Promise<void> {
  const parsed = await checkReadsBack(
    trial,
    "refresh",
    writeUpdate(trial.scenario.file, record.storage, update),
  );
  const before = timesIn([record]);
  const after = timesIn(parsed ? [parsed] : []);
  checkExpiry(trial, "refresh", reply, givenTimes(update, before, after, trial.now));
  if (after.expiresAt === undefined || after.expiresAt === before.expiresAt || update.expiresAt === undefined)
    return;
  if (Math.abs(after.expiresAt - update.expiresAt) > MAX_EXPIRY_GAP_MS)
    trial.report("parse", "wrong-expiry", "reads another expiry from the file than the refresh stored");
}

function checkTokens(trial: Trial, before: Mutable, after: Mutable, exchanges: readonly Exchange[]): void {
  const reply = grantingIn(exchanges)?.json ?? {};
  const [accessToken] = tokensIn(reply, "accessToken");
  const named = tokensIn(after.storage, "accessToken");
  const stored = named.length > 0 ? named : stringsIn(after.storage, () => true);
  if (accessToken && !stored.some((text) => text.includes(accessToken)))
    trial.report("refresh", "dropped-token", "does not store the new access token");
  const refreshToken = refreshTokenOf(before.storage);
  if (refreshToken && exchanges.filter(({ request }) => request.includes(refreshToken)).length > 1)
    trial.report("refresh", "reused-token", "sends the refresh token twice");
}

/** Returns the credential after a refresh, if that works. */
export async function checkRefresh(
  trial: Trial,
  record: AuthData,
  request: RefreshRequest,
): Promise<Mutable | undefined> {
  const { auth } = trial;
  let returned: JsonObject = {};
  async function refresh(given: RefreshRequest<object>, host: HostContext) {
    const result = (await auth.refresh?.(given, host)) ?? {};
    returned = defined(Object(result.storage));
    return result;
  }
  const outcome = await trial.mustWork("refresh", (call) => callRefresh(call, { ...auth, refresh }, request));
  const exchanges = outcome?.exchanges ?? [];
  const probe: Probe = (instead) =>
    trial.call("refresh", (call) => callRefresh(call, auth, request), replaying(exchanges, instead));
  if (!outcome) return void (await checkFailures(trial, probe, false, true));

  const update = outcome.value;
  const after = applyUpdate(request, update);
  const granting = grantingIn(exchanges);
  const reply = granting?.json ?? {};
  trial.noteSaid("refresh", after.metadata);
  for (const { path, message } of update.issues)
    trial.report("refresh", "failed", `returned a bad result: ${path} ${message}`);
  checkTokens(trial, request, after, exchanges);
  // A grant that the plugin declares, and neither sends nor replaces, is only a placeholder.
  const declared = auth.grant?.(request.storage);
  const isSent = exchanges.some((sent) => declared && sent.request.includes(declared));
  const hasGrant =
    !auth.grant || isSent || (declared !== undefined && declared !== auth.grant(after.storage));
  // A plain merge is what a host that is less careful than ours would store.
  checkKept(trial, "refresh", hasGrant && refreshTokenOf(reply) ? reply : request.storage, {
    ...request.storage,
    ...returned,
  });
  await checkStored(trial, record, update, reply);
  if (!granting) {
    // A plugin may sign its own tokens.
    if (!changesAnything(update)) trial.report("refresh", "no-request", "did not ask the upstream");
    return after;
  }

  const other = withOtherLifetime(reply);
  const again = other && (await probe(() => Response.json(other)));
  if (again && "value" in again) await checkStored(trial, record, again.value, other);
  await checkFailures(trial, probe, isOAuth(granting), hasGrant);
  return after;
}
