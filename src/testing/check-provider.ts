import type { ParsedAuth } from "../auth/credential/grant.js";
import { kindOf } from "../auth/credential/keys.js";
import { writeUpdate } from "../auth/credential/merge.js";
import { givenTimes, type Times, timesIn } from "../auth/credential/schedule.js";
import { refreshTokenOf, stringsIn, textsIn, tokensIn } from "../auth/credential/tokens.js";
import { changesAnything, readUpdate } from "../auth/credential/update.js";
import type { Caller } from "../auth/invoke/guard.js";
import {
  callAuthorize,
  callParse,
  callPollLogin,
  callPrepare,
  callStartLogin,
} from "../auth/invoke/methods.js";
import type { AuthProvider } from "../auth/plugin/auth-types.js";
import type { HostContext } from "../auth/plugin/host-context.js";
import { type Issue, isPluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { cloneJson, defined, dropLeaves } from "../core/json-values.js";
import { isSecretName } from "../core/redaction/secrets.js";
import { secretsOf } from "../core/redaction/sources.js";
import { type AuthScenario, holds, type Outcome, Trial } from "./trial.js";
import { answer, OUTAGES, type Recording, readRequest, type Upstream } from "./upstream.js";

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
const isRefreshKey = (key: string) => kindOf(key) === "refreshToken";
const partsOf = ({ storage, metadata = {}, attributes = {} }: Stored) => ({ storage, metadata, attributes });

async function parse(trial: Trial, json: JsonObject) {
  const request = { provider: trial.provider, path: "check.json", fileName: "check.json", json };
  const outcome = await trial.call("parse", (call) => callParse(call, trial.auth, request));
  for (const record of outcome.value ?? []) noteShown(trial, "parse", record);
  return outcome;
}

function noteShown(trial: Trial, method: string, { label, metadata }: ParsedAuth): void {
  trial.noteSaid(method, "in the label", label);
  trial.noteSaid(method, "in the metadata", metadata);
}

/** `merged` is the storage that a host would keep if, unlike ours, it did not repair what the plugin gave. */
function refresh(trial: Trial, stored: Stored, upstream: Upstream | undefined) {
  const request = { id: "check.json", provider: trial.provider, ...partsOf(stored) };
  async function work(host: HostContext) {
    const result = await trial.auth.refresh?.(cloneJson(request), host);
    return {
      update: readUpdate(request, result),
      merged: { ...stored.storage, ...defined(Object(result?.storage)) },
    };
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

function checkKept(
  trial: Trial,
  method: string,
  refreshToken: string | undefined,
  storage: unknown,
): undefined {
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
  const isSecondsAsMs = lifetime >= 0 && lifetime <= stated / 500;
  if (lifetime > stated + SLACK_MS || isSecondsAsMs)
    trial.report(method, "wrong-expiry", `gives a token ${lifetime} ms, and the reply ${stated} ms`);
}

/** Checks what `authorize`, and then `prepare`, would send to the API, and gives the text of that request. */
async function checkRequest(trial: Trial, stored: Stored): Promise<string | undefined> {
  const { auth } = trial;
  const { storage } = stored;
  const credential = partsOf(stored);
  const isGrant = (word: string) =>
    word === refreshTokenOf(storage) && !tokensIn(storage, "accessToken").includes(word);
  async function checkSent(method: string, request: Request): Promise<string> {
    const { fields, sent } = await readRequest(request);
    trial.noteSecrets(fields);
    if (sent.split(/[\s=;]/).some(isGrant)) trial.report(method, "wrong-header", "sends the refresh token");
    if (/\bundefined\b/.test(sent))
      trial.report(method, "wrong-header", "sends a value that the storage lacks");
    if (trial.hasStaleToken(sent, storage)) trial.report(method, "stale-token", "sends an earlier token");
    return sent;
  }

  if (!auth.authorize) return;
  const given = trial.resultOf(await trial.call("authorize", () => callAuthorize(auth, credential)));
  if (!given) return;
  const { headers, baseUrl = "https://api.example/v1" } = given;
  const body = new Blob(['{"model":"check","messages":[]}'], { type: "application/json" });
  const request = new Request(`${baseUrl}/chat/completions`, { method: "POST", headers, body });
  const sent = await checkSent("authorize", request);
  if (!auth.prepare) return sent;
  const prepared = trial.resultOf(await trial.call("prepare", () => callPrepare(auth, request, credential)));
  return prepared && checkSent("prepare", prepared);
}

/** Checks the request that follows new tokens. It must carry one, or else differ from the `earlier` one, as a signature does. */
async function checkNextRequest(trial: Trial, before: Stored, after: Stored, earlier: string | undefined) {
  const sent = await checkRequest(trial, after);
  const hasNewTokens = trial.hasStaleToken(JSON.stringify(before.storage), after.storage);
  if (sent && sent === earlier && hasNewTokens && trial.secretsIn(sent).length === 0)
    trial.report("authorize", "wrong-header", "sends the same request whatever token is stored");
}

/** Whether a refresh may leave its grant unsent: it is no refresh grant, has another proof, and uses nothing up. */
function needsNoGrant(trial: Trial, { grant }: Stored, merged: JsonObject, recording: Recording): boolean {
  const { sent, exchanges } = recording;
  if (recording.grants("refresh_token", isRefreshKey).length > 0) return false;
  if (trial.hasStaleToken(sent, merged)) return false;
  if (!sent || grant === "" || trial.secretsIn(sent).length > 0) return true;
  return exchanges.some(({ fields }) => Object.keys(fields).some(isSecretName));
}

/** Refreshes once, by the rules of an upstream that takes only the newest grant, and only once. */
async function checkRefresh(trial: Trial, before: Stored, upstream: Upstream | undefined) {
  const report = (code: string, message: string) => trial.report("refresh", code, message);
  const { storage, file } = before;
  const grant = before.grant ?? refreshTokenOf(storage) ?? before.last?.refreshToken ?? refreshTokenOf(file);
  trial.noteSecrets({ token: grant });
  const outcome = await refresh(trial, before, upstream);
  const { recording } = outcome;
  const { reply, sent, exchanges } = recording;
  const spent = exchanges.filter((each) => grant && each.response.ok && each.sent.includes(grant));
  if (spent.length > 1 || trial.hasStaleToken(sent, storage))
    report("reused-token", "sends a token that it used up");
  const checkParsed = () => checkKept(trial, "parse", refreshTokenOf(file), storage);
  const result = trial.resultOf(outcome);
  if (!result) return checkParsed();

  const { update, merged } = result;
  trial.noteSaid("refresh", "in the metadata", update.metadata);
  trial.noteReplaced(storage, merged);
  for (const { path, message } of update.issues) report("failed", `gave a bad result: ${path} ${message}`);
  // A plugin may sign its own tokens.
  if (!sent && !changesAnything(update)) report("no-request", "did not ask the upstream");

  const isUnsent = grant !== undefined && spent.length === 0;
  const isPlaceholder = isUnsent && needsNoGrant(trial, before, merged, recording);
  if (isUnsent && !isPlaceholder) {
    report("wrong-grant", "does not send its grant, or declares the wrong one");
    checkParsed();
  }
  if (!isPlaceholder) checkKept(trial, "refresh", refreshTokenOf(reply) ?? refreshTokenOf(storage), merged);

  const given = { ...before, storage: merged, metadata: { ...before.metadata, ...update.metadata } };
  const stored = await readBack(trial, "refresh", writeUpdate(file, storage, update), given);
  if (!stored) return undefined;
  const after = { ...stored, last: { refreshToken: refreshTokenOf(reply), expiresAt: update.expiresAt } };
  const times = givenTimes(update, timesIn([before]), timesIn([after]), trial.now);
  checkExpiry(trial, "refresh", recording, times);
  checkStored(trial, before, after, reply);
  return { after, recording, isPlaceholder };
}

/** Checks that the file has the token and the expiry of a refresh, and not those from before it. */
function checkStored(trial: Trial, before: Stored, after: Stored, reply: JsonObject): void {
  const [accessToken] = tokensIn(reply, "accessToken");
  const named = tokensIn(after.storage, "accessToken");
  const token = accessToken ?? tokensIn(reply, "token")[0];
  // A storage that has a key for its access token must hold the new one there.
  const place = accessToken && named.length > 0 ? named : after.storage;
  if (token && !holds(place, token))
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
    const { value } = await refresh(trial, stored, recording.replayWith(trial.withNewTokens(reply), later));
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

  // A reply without a refresh token leaves the old one in force.
  const unrotated = dropLeaves(recording.reply, (_, key) => isRefreshKey(key));
  const { value } = await refresh(trial, stored, recording.replayWith(unrotated));
  if (value && !isPlaceholder && refreshTokenOf(recording.reply))
    checkKept(trial, "refresh", refreshTokenOf(stored.storage), value.merged);

  const { revoked } = trial.scenario;
  if (isPlaceholder && !revoked) return;
  for (const deadGrant of revoked ? [revoked] : DEAD_GRANTS) if (isRevoked(await probe(deadGrant))) return;
  report("never-revoked", 'never throws authError("revoked"), so a dead grant is retried for ever');
}

/** Uses a credential, and twice refreshes and uses it. The scenario answers only a refresh that is not `recorded`. */
async function checkLife(trial: Trial, stored: Stored, recorded?: Recording) {
  // An upstream that gives the file's token back does not rotate it.
  const renewed = (reply: JsonObject) => trial.withNewTokens(reply, textsIn(trial.scenario.file));
  const isDue = trial.auth.refresh && Number(stored.expiresAt ?? stored.nextRefreshAfter) <= trial.now;
  if (!isDue) await checkRequest(trial, stored);
  if (!trial.auth.refresh) return undefined;

  const first = await checkRefresh(trial, stored, recorded?.replayWith(renewed(recorded.reply)));
  if (!first) return undefined;
  const sent = await checkRequest(trial, first.after);
  const reply = renewed(first.recording.withOddLifetime(trial.now));
  const second = await checkRefresh(trial, first.after, first.recording.replayWith(reply));
  if (second) await checkNextRequest(trial, first.after, second.after, sent);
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

  // With no refresh, only a second account can show that `authorize` follows the storage.
  const sent = await checkRequest(trial, { ...record, file });
  const [other] = (await parse(trial, trial.withNewTokens(file, new Set([file.type])))).value ?? [];
  if (!other) return;
  trial.noteReplaced(record.storage, other.storage);
  await checkNextRequest(trial, { ...record, file }, { ...other, file }, sent);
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
  trial.noteGiven("the login", { metadata, callback, state });
  for (let poll = 0; poll < MAX_POLLS; poll++) {
    trial.now += intervalMs;
    const polling = (call: Caller) => callPollLogin(call, auth, { provider, state, metadata, callback });
    const { value, recording } = await trial.call("pollLogin", polling, upstream);
    if (value?.status === "success") return { state, records: value.auth, recording };
    trial.noteSaid("pollLogin", "in its message", value?.message);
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
  for (const each of records) noteShown(trial, "pollLogin", each);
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
  const differences = [...state].filter((character, index) => character !== abandoned.state[index]);
  if (differences.length < MIN_DIFFERENCES)
    trial.report("startLogin", "weak-state", "must give a long random state each time");

  // The code comes with the callback, or in an earlier reply.
  const code = trial.scenario.login?.callback?.code;
  for (const { fields, sent } of recording.grants("authorization_code", (key) => key === "code")) {
    const hasCode = (code && sent.includes(code)) || trial.wasGiven(fields.code);
    if (!hasCode) trial.report("pollLogin", "wrong-grant", "does not send the code that it was given");
  }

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
 * @throws `invalid-argument` for a key that a scenario does not have.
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
