import { type Cursor, report } from "../core/checks.js";
import { withDeadline } from "../core/deadline.js";
import type { JsonObject } from "../core/json.js";
import type { AuthProvider, PollLoginRequest } from "../plugin/auth-types.js";
import type { HostContext } from "../plugin/host-context.js";
import { scrubbed, scrubValue } from "../redaction/scrub.js";
import { eachString, isTokenLike } from "../redaction/secrets.js";
import { secretsOf } from "../redaction/sources.js";
import { type FakeHostOptions, fakeHost } from "./fake-host.js";

/** What a provider is tested with. Make its tokens up: they are searched for, so give each six characters or more. */
export interface AuthScenario {
  /** A valid credential file. */
  readonly file: JsonObject;
  /** Stands in for an upstream that accepts the file's refresh, and the login. Needed for a provider with `refresh`. */
  readonly fetch?: FakeHostOptions["fetch"];
  /** Given, a login is tested too. It must succeed within 20 polls; the clock moves on between them. */
  readonly login?:
    | {
        readonly redirectUrl?: string;
        readonly metadata?: JsonObject;
        readonly callback?: PollLoginRequest["callback"];
      }
    | undefined;
}

/** One run of checks on one provider. */
export interface Trial {
  readonly auth: AuthProvider<object>;
  readonly provider: string;
  readonly scenario: AuthScenario;
  readonly at: Cursor;
  readonly secrets: Set<string>;
  /** By method: what the plugin logged, threw or told the operator. */
  readonly said: [string, unknown][];
  /** The JSON that the upstream has sent. */
  readonly replies: unknown[];
  time: number;
}

const CALL_MS = 10_000;

export function noteSecrets({ secrets }: Trial, value: unknown): void {
  eachString(
    value,
    (text, isNamed) => text.length >= 6 && (isNamed || isTokenLike(text)) && secrets.add(text),
  );
}

/** Calls the plugin with the global `fetch` replaced by one that only reports. A failure is returned, not thrown. */
export async function call<T>(
  trial: Trial,
  method: string,
  work: (host: HostContext) => Promise<T>,
  upstream = trial.scenario.fetch,
): Promise<{ value: T } | { error: unknown }> {
  const fetch = async (request: Request) => {
    if (request.redirect === "follow" && request.body) {
      report(
        trial.at,
        method,
        "follows-redirect",
        'would send its body on to wherever a redirect points; pass redirect: "manual"',
      );
    }
    const response = await upstream?.(request);
    if (!response) throw new Error("The scenario has no fetch");
    trial.replies.push(
      await response
        .clone()
        .json()
        .catch(() => {}),
    );
    if (response.ok) noteSecrets(trial, trial.replies.at(-1));
    return response;
  };
  const host = fakeHost({ fetch, now: () => trial.time });
  const real = globalThis.fetch;
  globalThis.fetch = async () => {
    report(
      trial.at,
      method,
      "bypassed-fetch",
      "used the global fetch, which ignores the credential's proxy; use host.fetch",
    );
    throw new Error("The global fetch is off during the check");
  };
  try {
    return { value: await withDeadline(method, CALL_MS, () => work(host)) };
  } catch (error) {
    trial.said.push([method, error instanceof Error ? [error.message, String(error.cause)] : error]);
    return { error };
  } finally {
    globalThis.fetch = real;
    trial.said.push([method, host.logs]);
  }
}

export async function mustWork<T>(
  trial: Trial,
  method: string,
  work: (host: HostContext) => Promise<T>,
): Promise<{ value: T } | undefined> {
  const outcome = await call(trial, method, work);
  if ("value" in outcome) return outcome;
  const cause = scrubbed(secretsOf({ tokens: [...trial.secrets] }), (scrub) =>
    scrubValue(outcome.error, scrub),
  );
  return report(
    trial.at,
    method,
    "failed",
    `failed: ${typeof cause === "string" ? cause : "it threw something that is not an error"}`,
  );
}
