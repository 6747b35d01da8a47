import { type Issue, isPluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { cloneJson, defined } from "../core/json-values.js";
import type { ParsedAuth } from "../credential/grant.js";
import { kindOf } from "../credential/keys.js";
import { writeUpdate } from "../credential/merge.js";
import { givenTimes, type Times, timesIn } from "../credential/schedule.js";
import { refreshTokenOf, stringsIn, textsIn, tokensIn } from "../credential/tokens.js";
import { changesAnything, readUpdate } from "../credential/update.js";
import type { Caller } from "../invoke/guard.js";
import { callAuthorize, callParse, callPollLogin, callPrepare, callStartLogin } from "../invoke/methods.js";
import type { AuthProvider } from "../plugin/auth-types.js";
import type { HostContext } from "../plugin/host-context.js";
import { secretsOf } from "../redaction/sources.js";
import { type AuthScenario, holds, type Outcome, Trial } from "./trial.js";
import { answer, OUTAGES, type Recording, textOfRequest, type Upstream, withNewTokens } from "./upstream.js";

/** A credential as a host has it after a restart: its file, and what `parse` makes of that. */
interface Stored extends ParsedAuth {
  readonly file: JsonObject;
  /** Of its last refresh: the refresh token that came, which may be kept under any name, and the expiry given. */
  readonly last?: { readonly refreshToken: string | undefined; readonly expiresAt: number | undefined };
}

const FOREIGN_FILES = [{}, { unrelated: true }, { type: "some-other-provider", unrelated: true }];
const DEAD_GRANTS = [400, 401, 403, 410].map((status) => answer(status, { error: "invalid_grant" }));
const MAX_POLLS = 20;
/** Two random states differ in at least this many places. */
const MIN_DIFFERENCES = 12;
const SLACK_MS = 5000;
/** `parse` and `refresh` may each take a margin off an expiry. */
const MAX_MARGIN_MS = 1_800_000;

const isRevoked = ({ error }: Outcome<unknown>) => isPluginKitError(error) && error.code === "revoked";
const partsOf = ({ storage, metadata = {}, attributes = {} }: Stored) => ({ storage, metadata, attributes });

function parse(trial: Trial, json: JsonObject) {
  const request = { provider: trial.provider, path: "check.json", fileName: "check.json", json };
  return trial.call("parse", (call) => callParse(call, trial.auth, request));
}

/** `returned` is the storage as the plugin gave it, before the host has repaired it. */
function refresh(trial: Trial, stored: Stored, upstream: Upstream | undefined) {
  const request = { id: "check.json", provider: trial.provider, ...partsOf(stored) };
  async function work(host: HostContext) {
    const result = await trial.auth.refresh?.(cloneJson(request), host);
    return { update: readUpdate(request, result), returned: defined(Object(result?.storage)) };
  }
  return trial.call("refresh", (call) => call(secretsOf({}), work), upstream);
}

/** Parses the file that `method` stored for `given`. A host remembers its metadata and attributes beside the file. */
async function readBack(trial: Trial, method: string, file: JsonObject, given: ParsedAuth) {
  const [parsed] = (await parse(trial, { ...file, type: trial.provider })).value ?? [];
  if (!parsed) return trial.report(method, "unreadable", "stores something that parse does not accept");
  checkKept(trial, method, refreshTokenOf(given.storage), parsed.storage);
  const metadata = { ...given.metadata, ...parsed.metadata };
  return { ...parsed, file, metadata, attributes: { ...given.attributes, ...parsed.attributes } };
}

function checkKept(trial: Trial, method: string, refreshToken: string | undefined, storage: unknown): void {
  if (refreshToken && !holds(storage, refreshToken))
    trial.report(method, "dropped-token", "does not keep the newest refresh token in its storage");
}

/** Reports times that do not fit the lifetime that a token reply states, if it states one. */
function checkExpiry(trial: Trial, method: string, recording: Recording, times: Times): undefined {
  if ((times.expiresAt ?? trial.now) < trial.now)
    return trial.report(method, "expired", "gives an expiresAt in the past; a Date takes milliseconds");
  const stated = recording.lifetime(trial.now);
  if (stated === undefined) return;
  const given = [times.expiresAt, times.nextRefreshAfter].filter((time) => time !== undefined);
  if (given.length === 0) return trial.report(method, "no-expiry", "omits the expiry that the reply states");
  // A plugin may stop early, to be safe. It may not go on for longer, or take seconds for milliseconds.
  const lifetime = Math.max(...given) - trial.now;
  if (lifetime > stated + SLACK_MS || (lifetime >= 0 && lifetime <= stated / 500))
    trial.report(method, "wrong-expiry", `gives a token ${lifetime} ms, and the reply ${stated} ms`);
}

/** Checks what `authorize`, and then `prepare`, would send to the API. */
async function checkRequest(trial: Trial, stored: Stored): Promise<void> {
  const { auth } = trial;
  const credential = partsOf(stored);
  function checkSent(method: string, text: string): void {
    const words = text.split(/[\s=;]/);
    const isGrant = (word: string) =>
      word === refreshTokenOf(stored.storage) && !tokensIn(stored.storage, "accessToken").includes(word);
    if (words.includes("undefined")) trial.report(method, "wrong-header", 'sends the text "undefined"');
    if (words.some(isGrant)) trial.report(method, "wrong-header", "sends the refresh token");
    if (trial.hasStaleToken(text, stored.storage))
      trial.report(method, "stale-token", "sends an earlier token");
  }

  if (!auth.authorize) return;
  const given = trial.resultOf(await trial.call("authorize", () => callAuthorize(auth, credential)));
  if (!given) return;
  const { headers, baseUrl = "https://api.example/v1" } = given;
  checkSent("authorize", Object.values(headers).join("\n"));
  if (!auth.prepare) return;
  const body = new Blob(['{"model":"check","messages":[]}'], { type: "application/json" });
  const request = new Request(`${baseUrl}/chat/completions`, { method: "POST", headers, body });
  const prepared = trial.resultOf(await trial.call("prepare", () => callPrepare(auth, request, credential)));
  if (prepared) checkSent("prepare", await textOfRequest(prepared));
}

/** Refreshes once, by the rules of an upstream that takes only the newest grant, and only once. */
async function checkRefresh(trial: Trial, before: Stored, upstream: Upstream | undefined) {
  const report = (code: string, message: string) => trial.report("refresh", code, message);
  const { storage, file } = before;
  const grant = before.grant ?? refreshTokenOf(storage) ?? before.last?.refreshToken ?? refreshTokenOf(file);
  trial.noteSecrets({ token: grant });
  const outcome = await refresh(trial, before, upstream);
  const { reply, sent, exchanges } = outcome.recording;
  const uses = exchanges.filter((each) => grant && each.response.ok && each.sent.includes(grant)).length;
  const isRefreshGrant = /grant_type\W+refresh_token/.test(sent);
  const result = trial.resultOf(outcome);
  if (!result || isRefreshGrant) checkKept(trial, "parse", refreshTokenOf(file), storage);
  if (uses > 1 || trial.hasStaleToken(sent, storage)) report("reused-token", "sends a token that it used up");
  if (!result) return undefined;

  const { update, returned } = result;
  trial.noteSaid("refresh", update.metadata);
  for (const { path, message } of update.issues) report("failed", `gave a bad result: ${path} ${message}`);
  // A plugin may sign its own tokens.
  if (!sent && !changesAnything(update)) report("no-request", "did not ask the upstream");

  // A plain merge is what a host that is less careful than ours would store.
  const merged = { ...storage, ...returned };
  trial.noteReplaced(storage, merged);
  const isUnsent = grant !== undefined && uses === 0;
  if (isUnsent && (/refresh_token"?[=:]/.test(sent) || trial.hasStaleToken(sent, merged)))
    report("wrong-grant", "sends something else in place of its grant, or declares the wrong one");
  const isPlaceholder = isUnsent && !isRefreshGrant;
  if (!isPlaceholder) checkKept(trial, "refresh", refreshTokenOf(reply) ?? refreshTokenOf(storage), merged);

  const given = { ...before, storage: merged, metadata: { ...before.metadata, ...update.metadata } };
  const stored = await readBack(trial, "refresh", writeUpdate(file, storage, update), given);
  if (!stored) return undefined;
  const after = { ...stored, last: { refreshToken: refreshTokenOf(reply), expiresAt: update.expiresAt } };
  const times = givenTimes(update, timesIn([before]), timesIn([after]), trial.now);
  checkExpiry(trial, "refresh", outcome.recording, times);
  checkStored(trial, before, after, reply);
  return { after, recording: outcome.recording, isPlaceholder };
}

/** Checks that the file has the token and the expiry of a refresh, and not those from before it. */
function checkStored(trial: Trial, before: Stored, after: Stored, reply: JsonObject): void {
  const [accessToken] = tokensIn(reply, "accessToken");
  const named = tokensIn(after.storage, "accessToken");
  const token = accessToken ?? tokensIn(reply, "token")[0];
  if (token && !holds(accessToken && named.length > 0 ? named : after.storage, token))
    trial.report("refresh", "dropped-token", "does not store the new access token");

  const read = after.expiresAt?.getTime();
  const given = after.last?.expiresAt;
  if (!read || !given) return;
  const isFarOff = Math.abs(given - read) > MAX_MARGIN_MS;
  const hasMoved = Math.abs(given - (before.last?.expiresAt ?? given)) > SLACK_MS;
  if (read === before.expiresAt?.getTime() && (isFarOff || hasMoved))
    trial.report("refresh", "wrong-expiry", "leaves the old expiry in the storage");
  else if (isFarOff) trial.report("parse", "wrong-expiry", "reads another expiry than the refresh stored");
}

/** Refreshes against an upstream that fails, in each way that one can. */
async function checkFailures(trial: Trial, stored: Stored, recording: Recording, isPlaceholder: boolean) {
  const report = (code: string, message: string) => trial.report("refresh", code, message);
  const probe = (instead: Upstream) => refresh(trial, stored, recording.replay(instead));
  // Once the upstream has replaced the grant, a refresh that throws loses the only one that works.
  async function checkSurvives(setback: string, reply: JsonObject, later?: Upstream) {
    if (!trial.hasStaleToken(recording.sent, stored.storage)) return;
    const { value } = await refresh(trial, stored, recording.replayWith(withNewTokens(reply), later));
    if (!value) report("dropped-token", `throws after the upstream has rotated, if it then ${setback}`);
  }

  await checkSurvives("gives only the tokens", recording.bareReply);
  for (const [cause, outage] of Object.entries(OUTAGES)) {
    await checkSurvives(cause, recording.reply, outage);
    const outcome = await probe(outage);
    if (outcome.value) report("false-success", `succeeds when the upstream ${cause}`);
    if (isRevoked(outcome)) report("false-revocation", `says "revoked" when the upstream only ${cause}`);
    const seconds = outcome.recording.granting?.response.headers.get("retry-after");
    if (isPluginKitError(outcome.error) && `${outcome.error.retryAfterMs}` === seconds)
      report("wrong-retry-after", "gives retryAfterMs in seconds");
  }
  if (isRevoked(await probe(() => new Response("<html>Down for maintenance</html>"))))
    report("false-revocation", 'says "revoked" when the upstream only answers with a web page');
  if (recording.isOAuth && (await probe(answer(200, { error: "invalid_grant" }))).value)
    report("false-success", "succeeds when the upstream answers 200 with an error");

  const { revoked } = trial.scenario;
  if (isPlaceholder && !revoked) return;
  for (const deadGrant of revoked ? [revoked] : DEAD_GRANTS) if (isRevoked(await probe(deadGrant))) return;
  report("never-revoked", 'never throws authError("revoked"), so a dead grant is retried for ever');
}

/** Uses a credential, and twice refreshes and uses it. The scenario answers only a refresh that is not `recorded`. */
async function checkLife(trial: Trial, stored: Stored, recorded?: Recording) {
  // An upstream that gives the file's token back does not rotate it.
  const renewed = (reply: JsonObject) => withNewTokens(reply, textsIn(trial.scenario.file));
  const isDue = trial.auth.refresh && Number(stored.expiresAt ?? stored.nextRefreshAfter) <= trial.now;
  if (!isDue) await checkRequest(trial, stored);
  if (!trial.auth.refresh) return undefined;

  const first = await checkRefresh(trial, stored, recorded?.replayWith(renewed(recorded.reply)));
  if (!first) return undefined;
  await checkRequest(trial, first.after);
  const reply = renewed(first.recording.withOddLifetime(trial.now));
  const second = await checkRefresh(trial, first.after, first.recording.replayWith(reply));
  if (second) await checkRequest(trial, second.after);
  return { ...first, after: (second ?? first).after };
}

/** Checks the life of the scenario's file, and gives the recording of its refresh. */
async function checkFile(trial: Trial, file: JsonObject): Promise<Recording | undefined> {
  const { auth } = trial;
  const ofAnotherType = file.type ? [{ ...file, type: "some-other-provider" }] : [];
  for (const foreign of [...FOREIGN_FILES, ...ofAnotherType]) {
    const { value, error } = await parse(trial, foreign);
    if (value || error) trial.report("parse", "claims-foreign-file", "does not decline others' files");
  }

  const [record] = trial.resultOf(await parse(trial, file)) ?? [];
  if (!record) return trial.report("parse", "failed", "does not claim the scenario's file");
  const statesExpiry = stringsIn(file, (key) => kindOf(key) === "expiry").length > 0;
  if (auth.refresh && statesExpiry && !record.expiresAt && !record.nextRefreshAfter)
    trial.report("parse", "no-expiry", "omits the expiry that the file states, so it is never refreshed");
  if (auth.refresh && auth.grant && record.grant === undefined)
    trial.report("grant", "failed", "throws, or returns neither text nor undefined");

  const life = await checkLife(trial, { ...record, file });
  if (life?.recording.granting) await checkFailures(trial, life.after, life.recording, life.isPlaceholder);
  if (auth.refresh) return life?.recording;

  // With no refresh, only a second account can show that `authorize` remembers the first.
  const [other] = (await parse(trial, withNewTokens(file, new Set([file.type])))).value ?? [];
  if (!other) return;
  trial.noteReplaced(record.storage, other.storage);
  await checkRequest(trial, { ...other, file });
}

async function startLogin(trial: Trial) {
  const { redirectUrl, metadata = {} } = trial.scenario.login ?? {};
  const request = { provider: trial.provider, redirectUrl, metadata };
  const outcome = await trial.call("startLogin", (call) => callStartLogin(call, trial.auth, request));
  const { intervalMs } = outcome.value ?? {};
  if (intervalMs && outcome.recording.exchanges.some(({ json }) => Number(json.interval) === intervalMs))
    trial.report("startLogin", "wrong-interval", "gives intervalMs in seconds");
  return trial.resultOf(outcome);
}

/** Starts a login and polls it. It gives the credentials, if it succeeds. */
async function logIn(trial: Trial, upstream?: Upstream) {
  const started = await startLogin(trial);
  if (!started) return undefined;
  const { auth, provider } = trial;
  const { callback } = trial.scenario.login ?? {};
  let { state, metadata = {}, intervalMs = 1000 } = started;
  trial.noteSecrets([metadata, callback]);
  for (let poll = 0; poll < MAX_POLLS; poll++) {
    trial.now += intervalMs;
    const polling = (call: Caller) => callPollLogin(call, auth, { provider, state, metadata, callback });
    const { value, recording } = await trial.call("pollLogin", polling, upstream);
    if (value?.status === "success") return { state, records: value.auth, recording };
    trial.noteSaid("pollLogin", value?.message);
    if (value?.status !== "pending") break;
    metadata = { ...metadata, ...value.metadata };
    intervalMs = value.intervalMs ?? intervalMs;
  }
  return undefined;
}

/** Stores a login's credential, and checks it against the reply that it came from. */
async function storeLogin(trial: Trial, records: readonly ParsedAuth[], recording: Recording) {
  const { reply } = recording;
  const [record = { storage: {} }] = records;
  for (const { metadata, label } of records) trial.noteSaid("pollLogin", metadata, label);
  const stored = await readBack(trial, "pollLogin", record.storage, record);
  // A plugin that keeps the login's access token as its grant has no use for that token's lifetime.
  if (reply.access_token && refreshTokenOf(record.storage) === reply.access_token) return stored;
  checkKept(trial, "pollLogin", refreshTokenOf(reply), record.storage);
  const hasTimes = records.some(({ expiresAt, nextRefreshAfter }) => expiresAt || nextRefreshAfter);
  checkExpiry(trial, "pollLogin", recording, timesIn(hasTimes || !stored ? records : [stored]));
  return stored;
}

async function checkLogin(trial: Trial, recordedRefresh: Recording | undefined): Promise<void> {
  const abandoned = await startLogin(trial);
  if (!abandoned) return;
  const login = await logIn(trial);
  if (!login) return trial.report("pollLogin", "failed", "did not succeed");
  const { state, records, recording } = login;
  if ([...state].filter((character, index) => character !== abandoned.state[index]).length < MIN_DIFFERENCES)
    trial.report("startLogin", "weak-state", "must give a long random state each time");

  const stored = await storeLogin(trial, records, recording);
  // The file's refresh is the only one that the checker can play, so it must have worked, and fit this credential.
  const fits = recordedRefresh && (refreshTokenOf(stored?.storage) || !refreshTokenOf(trial.scenario.file));
  if (stored && (fits || !trial.auth.refresh)) await checkLife(trial, stored, recordedRefresh);
  if (!recording.granting) return;

  const again = await logIn(trial, recording.replayWith(recording.withOddLifetime(trial.now)));
  if (again) await storeLogin(trial, again.records, again.recording);
  for (const status of recording.isOAuth ? [400, 503, 200] : [400, 503]) {
    if (await logIn(trial, recording.replay(answer(status, { error: "access_denied" }))))
      trial.report("pollLogin", "false-success", `succeeds on a ${status} with an error`);
  }
}

/**
 * Stores, parses, uses and twice refreshes a file's credential and a login's, against an upstream that rotates its
 * tokens and sometimes fails. Lists the provider's faults, with the method as their `path`: see `docs/testing.md`.
 *
 * It replaces the global `fetch` and watches the console while the provider runs, so run nothing else at the same time.
 *
 * @example
 * ```ts
 * import { apiKeyProvider } from "provider-plugin-kit/providers";
 * import { checkAuthProvider } from "provider-plugin-kit/testing";
 *
 * const acme = apiKeyProvider({ identifier: "acme" });
 * console.log(await checkAuthProvider(acme, { file: { type: "acme", api_key: "made-up-key" } }));
 * ```
 */
export async function checkAuthProvider(
  auth: AuthProvider<object>,
  scenario: AuthScenario,
): Promise<Issue[]> {
  const trial = new Trial(auth, scenario);
  const recordedRefresh = await checkFile(trial, scenario.file);
  if (scenario.login) await checkLogin(trial, recordedRefresh);
  return trial.finish();
}
