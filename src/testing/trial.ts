import { type Cursor, report } from "../core/checks.js";
import { withDeadline } from "../core/deadline.js";
import { type Issue, isPluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import type { Caller } from "../invoke/guard.js";
import type { AuthProvider, LoginCallback, Metadata } from "../plugin/auth-types.js";
import { providerId } from "../plugin/define.js";
import { scrubbed, scrubValue } from "../redaction/scrub.js";
import { eachString, isAccountName, isErrorCode, isTokenLike } from "../redaction/secrets.js";
import { secretsOf } from "../redaction/sources.js";
import { type FakeHostOptions, fakeHost } from "./fake-host.js";

/** What a provider is tested with. Make its tokens up: they are searched for, so give each six characters or more. */
export interface AuthScenario {
  /** A valid credential file. */
  readonly file: Metadata;
  /** Stands in for an upstream that accepts the file's refresh, and the login. Needed for a provider with `refresh`. */
  readonly fetch?: FakeHostOptions["fetch"];
  /** The upstream's answer to a dead grant, if that is neither OAuth's `invalid_grant` nor a 401, 403 or 410. */
  readonly revoked?: FakeHostOptions["fetch"];
  /** Given, a login is tested too. It must succeed within 20 polls; the clock moves on between them. */
  readonly login?:
    | {
        readonly redirectUrl?: string;
        readonly metadata?: JsonObject;
        readonly callback?: LoginCallback | undefined;
      }
    | undefined;
}

/** One request of the plugin's, and its reply. */
export interface Exchange {
  readonly url: string;
  /** The body that was sent. */
  readonly request: string;
  readonly status: number;
  readonly text: string;
  /** The reply, if it is a JSON object, and otherwise an empty one. */
  readonly json: JsonObject;
}

/** How a call ended. */
export type Outcome<T> = { readonly exchanges: readonly Exchange[] } & (
  | { readonly value: T }
  | { readonly error: unknown }
);

export const isRevoked = (outcome: Outcome<unknown>): boolean =>
  "error" in outcome && isPluginKitError(outcome.error) && outcome.error.code === "revoked";

const CALL_MS = 10_000;

function jsonIn(text: string): JsonObject {
  try {
    return Object(JSON.parse(text));
  } catch {
    return {};
  }
}

/** One run of checks on one provider. Its calls are not scrubbed, so that it sees what the plugin would leak. */
export class Trial {
  readonly auth: AuthProvider<object>;
  readonly provider: string;
  readonly scenario: AuthScenario;
  readonly #at: Cursor = { path: [], issues: [] };
  readonly #secrets = new Set<string>();
  /** What the plugin logged, threw or told the operator. */
  readonly #said: { method: string; value: unknown }[] = [];
  #now = Date.now();

  constructor(auth: AuthProvider<object>, scenario: AuthScenario) {
    this.auth = auth;
    this.provider = providerId(auth.identifier);
    this.scenario = scenario;
    this.noteSecrets(scenario.file);
  }

  get now(): number {
    return this.#now;
  }

  wait(ms: number): void {
    this.#now += ms;
  }

  report(method: string, code: string, message: string): undefined {
    if (!this.#at.issues.some((issue) => issue.path === method && issue.code === code))
      report(this.#at, method, code, message);
  }

  noteSecrets(value: unknown): void {
    eachString(value, (text, isNamed, key) => {
      const isSecret = isNamed || (isTokenLike(text) && !isAccountName(key) && !isErrorCode(text));
      if (text.length >= 6 && isSecret) this.#secrets.add(text);
    });
  }

  noteSaid(method: string, value: unknown): void {
    this.#said.push({ method, value });
  }

  /** Calls the plugin with the global `fetch` replaced by one that only reports. A failure is returned, not thrown. */
  async call<T>(
    method: string,
    work: (call: Caller) => Promise<T>,
    upstream = this.scenario.fetch,
  ): Promise<Outcome<T>> {
    const exchanges: Exchange[] = [];
    const host = fakeHost({
      now: () => this.#now,
      fetch: (request) => this.#send(method, request, upstream, exchanges),
    });
    const real = globalThis.fetch;
    globalThis.fetch = async () => {
      this.report(
        method,
        "bypassed-fetch",
        "used the global fetch, which ignores the credential's proxy; use host.fetch",
      );
      throw new Error("The global fetch is off during the check");
    };
    try {
      return {
        exchanges,
        value: await withDeadline(method, CALL_MS, () => work(async (_, part) => part(host, String))),
      };
    } catch (error) {
      this.noteSaid(method, error instanceof Error ? [error.message, String(error.cause)] : error);
      return { exchanges, error };
    } finally {
      globalThis.fetch = real;
      this.noteSaid(method, host.logs);
    }
  }

  /** As `call`, and reports a failure. */
  async mustWork<T>(
    method: string,
    work: (call: Caller) => Promise<T>,
  ): Promise<{ value: T; exchanges: readonly Exchange[] } | undefined> {
    const outcome = await this.call(method, work);
    if ("value" in outcome) return outcome;
    const cause = scrubbed(secretsOf({ tokens: [...this.#secrets] }), (scrub) =>
      scrubValue(outcome.error, scrub),
    );
    return this.report(
      method,
      "failed",
      `failed: ${typeof cause === "string" ? cause : "it threw something that is not an error"}`,
    );
  }

  /** Every issue found, with the leaks. */
  finish(): Issue[] {
    const secrets = [...this.#secrets];
    for (const { method, value } of this.#said) {
      eachString(value, (text) => {
        if (secrets.some((secret) => text.includes(secret)))
          this.report(method, "leak", "put a secret in a log line, a message or the metadata");
      });
    }
    return this.#at.issues;
  }

  async #send(
    method: string,
    request: Request,
    upstream: FakeHostOptions["fetch"],
    exchanges: Exchange[],
  ): Promise<Response> {
    if (request.redirect === "follow" && request.body)
      this.report(
        method,
        "follows-redirect",
        'would send its body on to wherever a redirect points; pass redirect: "manual"',
      );
    const sent = [...request.headers.values(), await request.clone().text()].join("\n");
    const response = await upstream?.(request);
    if (!response) throw new Error("The scenario has no fetch");
    const text = await response.clone().text();
    const json = jsonIn(text);
    exchanges.push({ url: request.url, request: sent, status: response.status, text, json });
    if (response.ok && !json.error) this.noteSecrets(json);
    return response;
  }
}
