import { refreshTokenOf, tokensIn } from "../credential/grant.js";
import { timesIn } from "../credential/schedule.js";
import type { Caller } from "../invoke/guard.js";
import { callPollLogin, callStartLogin } from "../invoke/methods.js";
import { checkExpiry } from "./check-expiry.js";
import { checkKept, checkReadsBack } from "./check-file.js";
import type { AuthScenario, Trial } from "./trial.js";

const MAX_POLLS = 20;
/** Two random states differ in at least this many places. */
const MIN_DIFFERENCES = 12;

export async function checkLogin(trial: Trial, login: NonNullable<AuthScenario["login"]>): Promise<void> {
  const { auth, provider } = trial;
  const { redirectUrl, callback } = login;
  const starting = (call: Caller) =>
    callStartLogin(call, auth, { provider, redirectUrl, metadata: login.metadata ?? {} });
  const first = await trial.mustWork("startLogin", starting);
  const started = await trial.mustWork("startLogin", starting);
  if (!first || !started) return;

  let { state, metadata = {}, intervalMs = 1000 } = started.value;
  const differences = [...state].filter((character, index) => character !== first.value.state[index]);
  if (differences.length < MIN_DIFFERENCES)
    trial.report("startLogin", "weak-state", "must give a long random state each time");
  if (intervalMs > 0 && started.exchanges.some(({ json }) => Number(json.interval) === intervalMs))
    trial.report("startLogin", "wrong-interval", "gives intervalMs in seconds");
  trial.noteSecrets([metadata, callback]);

  for (let poll = 0; poll < MAX_POLLS; poll++) {
    trial.wait(intervalMs);
    const polled = await trial.mustWork("pollLogin", (call) =>
      callPollLogin(call, auth, { provider, state, metadata, callback }),
    );
    if (!polled) return;
    const result = polled.value;
    if (result.status === "success") {
      const reply = polled.exchanges.findLast(({ json }) => tokensIn(json).length > 0)?.json ?? {};
      const storage = result.auth[0]?.storage ?? {};
      const parsed = await checkReadsBack(trial, "pollLogin", storage);
      // A plugin that keeps the login's access token as its grant has no use for that token's lifetime.
      if (reply.access_token && refreshTokenOf(storage) === reply.access_token) return;
      checkKept(trial, "pollLogin", reply, storage);
      checkExpiry(trial, "pollLogin", reply, timesIn(parsed ? [...result.auth, parsed] : result.auth));
      return;
    }
    trial.noteSaid("pollLogin", result.message);
    if (result.status === "error") break;
    metadata = { ...metadata, ...result.metadata };
    intervalMs = result.intervalMs ?? intervalMs;
  }
  trial.report("pollLogin", "failed", "did not succeed");
}
