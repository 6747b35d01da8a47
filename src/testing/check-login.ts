import type { JsonObject } from "../core/json.js";
import { timesIn } from "../credential/schedule.js";
import { refreshTokenOf } from "../credential/tokens.js";
import { callPollLogin, callStartLogin } from "../invoke/methods.js";
import type { AuthData, StartLoginResult } from "../plugin/auth-types.js";
import { checkExpiry } from "./check-expiry.js";
import { checkKept, checkReadsBack } from "./check-file.js";
import { answer, grantingIn, isOAuth, replaying, withOtherLifetime } from "./probes.js";
import type { AuthScenario, Exchange, Trial } from "./trial.js";

type Login = NonNullable<AuthScenario["login"]>;

const MAX_POLLS = 20;
/** Two random states differ in at least this many places. */
const MIN_DIFFERENCES = 12;

function start(trial: Trial, { redirectUrl, metadata = {} }: Login) {
  const { auth, provider } = trial;
  return trial.mustWork("startLogin", (call) =>
    callStartLogin(call, auth, { provider, redirectUrl, metadata }),
  );
}

/** Polls until the login ends, and gives its records if it succeeds. */
async function finish(
  trial: Trial,
  { callback }: Login,
  started: StartLoginResult,
  upstream?: AuthScenario["fetch"],
): Promise<{ records: readonly AuthData[]; exchanges: readonly Exchange[] } | undefined> {
  const { auth, provider } = trial;
  let { state, metadata = {}, intervalMs = 1000 } = started;
  trial.noteSecrets([metadata, callback]);
  for (let poll = 0; poll < MAX_POLLS; poll++) {
    trial.wait(intervalMs);
    const request = { provider, state, metadata, callback };
    const outcome = await trial.call("pollLogin", (call) => callPollLogin(call, auth, request), upstream);
    if (!("value" in outcome)) return undefined;
    const result = outcome.value;
    if (result.status === "success") return { records: result.auth, exchanges: outcome.exchanges };
    trial.noteSaid("pollLogin", result.message);
    if (result.status === "error") return undefined;
    metadata = { ...metadata, ...result.metadata };
    intervalMs = result.intervalMs ?? intervalMs;
  }
  return undefined;
}

async function checkSaved(trial: Trial, records: readonly AuthData[], reply: JsonObject): Promise<void> {
  const storage = records[0]?.storage ?? {};
  for (const { metadata, label } of records) trial.noteSaid("pollLogin", [metadata, label]);
  const parsed = await checkReadsBack(trial, "pollLogin", storage);
  // A plugin that keeps the login's access token as its grant has no use for that token's lifetime.
  if (reply.access_token && refreshTokenOf(storage) === reply.access_token) return;
  checkKept(trial, "pollLogin", reply, storage);
  const given = timesIn(records);
  const hasTimes = given.expiresAt !== undefined || given.nextRefreshAfter !== undefined;
  checkExpiry(trial, "pollLogin", reply, hasTimes || !parsed ? given : timesIn([parsed]));
}

export async function checkLogin(trial: Trial, login: Login): Promise<void> {
  const first = await start(trial, login);
  const second = await start(trial, login);
  if (!first || !second) return;
  const { state, intervalMs } = second.value;
  const differences = [...state].filter((character, index) => character !== first.value.state[index]);
  if (differences.length < MIN_DIFFERENCES)
    trial.report("startLogin", "weak-state", "must give a long random state each time");
  if (intervalMs && second.exchanges.some(({ json }) => Number(json.interval) === intervalMs))
    trial.report("startLogin", "wrong-interval", "gives intervalMs in seconds");

  const finished = await finish(trial, login, second.value);
  if (!finished) return trial.report("pollLogin", "failed", "did not succeed");
  const { records, exchanges } = finished;
  const granting = grantingIn(exchanges);
  await checkSaved(trial, records, granting?.json ?? {});
  if (!granting) return;

  async function probe(instead: () => Response | Promise<Response>) {
    const started = await start(trial, login);
    return started && finish(trial, login, started.value, replaying(exchanges, instead));
  }
  const other = withOtherLifetime(granting.json);
  const again = other && (await probe(() => Response.json(other)));
  if (again) await checkSaved(trial, again.records, other);
  for (const status of isOAuth(granting) ? [400, 503, 200] : [400, 503]) {
    if (await probe(answer(status, { error: "access_denied" })))
      trial.report(
        "pollLogin",
        "false-success",
        `succeeds when the upstream answers ${status} with an error`,
      );
  }
}
