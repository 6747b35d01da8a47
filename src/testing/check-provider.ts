import type { Issue } from "../core/error.js";
import { kindOf } from "../credential/keys.js";
import { refreshTokenOf, stringsIn, tokensIn } from "../credential/tokens.js";
import { callAuthorize } from "../invoke/methods.js";
import type { AuthProvider, RefreshRequest } from "../plugin/auth-types.js";
import { checkKept, parsing } from "./check-file.js";
import { checkLogin } from "./check-login.js";
import { checkRefresh } from "./check-refresh.js";
import { type AuthScenario, Trial } from "./trial.js";

const FOREIGN_FILES = [{}, { unrelated: true }, { type: "some-other-provider", unrelated: true }];

async function checkAuthorize(trial: Trial, credential: RefreshRequest): Promise<void> {
  const outcome = await trial.mustWork("authorize", async () => callAuthorize(trial.auth, credential));
  const words = Object.values(outcome?.value.headers ?? {}).flatMap((value) => value.split(/[ =;]/));
  const refreshToken = refreshTokenOf(credential.storage);
  const isGrant = (word: string) =>
    word === refreshToken && !tokensIn(credential.storage, "accessToken").includes(word);
  if (words.includes("undefined")) trial.report("authorize", "wrong-header", 'sends the text "undefined"');
  if (words.some(isGrant)) trial.report("authorize", "wrong-header", "sends the refresh token");
}

/**
 * Puts a provider through a credential's life, and lists what it gets wrong, such as claiming others' files,
 * dropping a token, misreading an expiry or logging a secret. `docs/testing.md` has the whole list.
 * An issue's `path` is the method.
 *
 * It replaces the global `fetch` while the provider runs, so run nothing else at the same time.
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
  const parsed = await trial.mustWork("parse", parsing(trial, scenario.file));
  const [record] = parsed?.value ?? [];
  if (parsed && !record) trial.report("parse", "failed", "does not claim the scenario's file");
  const ofAnotherType = scenario.file.type ? [{ ...scenario.file, type: "some-other-provider" }] : [];
  for (const foreign of [...FOREIGN_FILES, ...ofAnotherType]) {
    const outcome = await trial.call("parse", parsing(trial, foreign));
    if ("error" in outcome || outcome.value)
      trial.report(
        "parse",
        "claims-foreign-file",
        "must answer handled: false for a file that is not its own",
      );
  }

  if (record) {
    const { storage, metadata = {}, attributes = {} } = record;
    const request = { id: "check.json", provider: trial.provider, storage, metadata, attributes };
    checkKept(trial, "parse", scenario.file, storage);
    const refreshed = auth.refresh ? await checkRefresh(trial, record, request) : undefined;
    const statesExpiry = stringsIn(scenario.file, (key) => kindOf(key) === "expiry").length > 0;
    if (auth.refresh && statesExpiry && !record.expiresAt && !record.nextRefreshAfter)
      trial.report(
        "parse",
        "no-expiry",
        "gives no expiresAt, though the file states one, so it is never refreshed",
      );
    if (auth.authorize) await checkAuthorize(trial, { ...request, ...refreshed });
  }
  if (scenario.login) await checkLogin(trial, scenario.login);
  return trial.finish();
}
