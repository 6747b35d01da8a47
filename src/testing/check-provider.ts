import { newCursor, report } from "../core/checks.js";
import { type Issue, isPluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { cloneJson, someLeaf } from "../core/json-values.js";
import { tokensIn } from "../credential/grant.js";
import { applyUpdate } from "../credential/merge.js";
import { readUpdate } from "../credential/update.js";
import { readParseResult, readPollResult, readStartResult } from "../invoke/results.js";
import type { AuthData, AuthProvider } from "../plugin/auth-types.js";
import { providerId } from "../plugin/define.js";
import type { HostContext } from "../plugin/host-context.js";
import { eachString } from "../redaction/secrets.js";
import { type AuthScenario, call, mustWork, noteSecrets, type Trial } from "./trial.js";

const MAX_POLLS = 20;

const parsing =
  ({ auth, provider }: Trial, json: JsonObject) =>
  async (host: HostContext) =>
    readParseResult(
      await auth.parse({ provider, path: "check.json", fileName: "check.json", json: cloneJson(json) }, host),
    );

const refreshTokensIn = (value: unknown) => tokensIn(value, "refreshToken");

function checkKept(trial: Trial, method: string, token: string | undefined, storage: unknown): void {
  if (token && !someLeaf(storage, (leaf) => leaf === token))
    report(trial.at, method, "dropped-token", "does not keep the newest refresh token in its storage");
}

/** After a restart the host has only the file, so what is stored must parse to the same grant. */
async function checkReadsBack(
  trial: Trial,
  method: string,
  file: JsonObject,
  token: string | undefined,
): Promise<void> {
  const again = await call(trial, "parse", parsing(trial, { ...file, type: trial.provider }));
  if (!("value" in again && again.value))
    report(trial.at, method, "unreadable", "stores something that parse does not accept");
  else checkKept(trial, method, token, again.value[0]?.storage);
}

async function checkRefresh(trial: Trial, record: AuthData): Promise<void> {
  const before = { storage: record.storage, metadata: record.metadata ?? {} };
  const request = {
    id: "check.json",
    provider: trial.provider,
    ...before,
    attributes: record.attributes ?? {},
  };
  const refreshing = async (host: HostContext) => trial.auth.refresh?.(cloneJson(request), host);
  trial.replies.length = 0;
  const outcome = await mustWork(trial, "refresh", refreshing);
  if (outcome) {
    const update = readUpdate(before, outcome.value);
    for (const { path, message } of update.issues)
      report(trial.at, "refresh", "failed", `returned a bad result: ${path} ${message}`);
    const { storage, metadata } = applyUpdate(before, update);
    const access = tokensIn(trial.replies, "accessToken").at(-1);
    const stored = tokensIn(storage, "accessToken");
    if (trial.replies.length === 0) report(trial.at, "refresh", "no-request", "did not ask the upstream");
    if (
      access &&
      !(stored.length > 0 ? stored.includes(access) : someLeaf(storage, (leaf) => leaf === access))
    ) {
      report(trial.at, "refresh", "dropped-token", "does not store the new access token");
    }
    if ((update.expiresAt ?? trial.time) < trial.time)
      report(trial.at, "refresh", "expired", "gives an expiresAt in the past; a Date takes milliseconds");
    trial.said.push(["refresh", metadata]);
    const token = refreshTokensIn([before.storage, trial.replies]).at(-1);
    // The plain merge is what a host that is less careful than ours would store.
    const patch = Object.entries(outcome.value?.storage ?? {}).filter(([, value]) => value !== undefined);
    checkKept(trial, "refresh", token, { ...before.storage, ...Object.fromEntries(patch) });
    await checkReadsBack(trial, "refresh", { ...trial.scenario.file, ...storage }, token);
  }
  for (const upstream of [
    () => new Response("Busy", { status: 503 }),
    () => Promise.reject(new TypeError("fetch failed")),
  ]) {
    const failed = await call(trial, "refresh", refreshing, upstream);
    if ("value" in failed) report(trial.at, "refresh", "false-success", "succeeds when the upstream is down");
    else if (isPluginKitError(failed.error) && failed.error.code === "revoked") {
      report(
        trial.at,
        "refresh",
        "false-revocation",
        "says that the grant is revoked when the upstream is only down",
      );
    }
  }
}

async function checkLogin(
  trial: Trial,
  { redirectUrl, metadata: hints = {}, callback }: NonNullable<AuthScenario["login"]>,
): Promise<void> {
  const { auth, provider } = trial;
  const starting = async (host: HostContext) =>
    readStartResult(await auth.startLogin?.({ provider, redirectUrl, metadata: hints }, host));
  const [first, started] = [
    await mustWork(trial, "startLogin", starting),
    await mustWork(trial, "startLogin", starting),
  ];
  if (!first || !started) return;
  let { state, metadata = {}, intervalMs = 1000 } = started.value;
  if ([...state].filter((character, index) => character !== first.value.state[index]).length < 12)
    report(trial.at, "startLogin", "weak-state", "must give a long random state each time");
  noteSecrets(trial, [metadata, callback]);
  trial.replies.length = 0;
  for (let poll = 0; poll < MAX_POLLS; poll++) {
    trial.time += intervalMs;
    const result = (
      await mustWork(trial, "pollLogin", async (host) =>
        readPollResult(await auth.pollLogin?.({ provider, state, metadata, callback }, host), String),
      )
    )?.value;
    if (!result) return;
    if (result.status === "success")
      return checkReadsBack(
        trial,
        "pollLogin",
        result.auth[0]?.storage ?? {},
        refreshTokensIn(trial.replies).at(-1),
      );
    trial.said.push(["pollLogin", result.message]);
    if (result.status === "error") break;
    [metadata, intervalMs] = [{ ...metadata, ...result.metadata }, result.intervalMs ?? intervalMs];
  }
  report(trial.at, "pollLogin", "failed", "did not succeed");
}

/**
 * Puts a provider through a credential's life, and lists what it gets wrong, such as claiming others' files,
 * dropping a token, bypassing `host.fetch` or logging a secret. `docs/testing.md` has the whole list.
 * An issue's `path` is the method.
 *
 * It replaces the global `fetch` while the provider runs, so run nothing else at the same time.
 */
export async function checkAuthProvider(
  auth: AuthProvider<object>,
  scenario: AuthScenario,
): Promise<Issue[]> {
  const trial: Trial = {
    auth,
    provider: providerId(auth.identifier),
    scenario,
    at: newCursor(),
    secrets: new Set(),
    said: [],
    replies: [],
    time: Date.now(),
  };
  noteSecrets(trial, scenario.file);

  const parsed = await mustWork(trial, "parse", parsing(trial, scenario.file));
  const [record] = parsed?.value ?? [];
  if (parsed && !record) report(trial.at, "parse", "failed", "does not claim the scenario's file");
  for (const foreign of [{}, { unrelated: true }, { type: "some-other-provider", unrelated: true }]) {
    const outcome = await call(trial, "parse", parsing(trial, foreign));
    if ("error" in outcome || outcome.value)
      report(
        trial.at,
        "parse",
        "claims-foreign-file",
        "must answer handled: false for a file that is not its own",
      );
  }
  if (record) checkKept(trial, "parse", refreshTokensIn(scenario.file).at(-1), record.storage);
  if (record && auth.refresh) await checkRefresh(trial, record);
  if (scenario.login) await checkLogin(trial, scenario.login);

  for (const [method, said] of trial.said) {
    let isLeak = false;
    eachString(said, (text) => {
      isLeak ||= [...trial.secrets].some((secret) => text.includes(secret));
    });
    if (isLeak) report(trial.at, method, "leak", "put a secret in a log line, a message or the metadata");
  }
  return [...new Map(trial.at.issues.map((issue) => [issue.path + issue.code, issue])).values()];
}
