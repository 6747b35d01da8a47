import { withDeadline } from "../core/deadline.js";
import type { Issue } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { someLeaf } from "../core/json-values.js";
import type { Caller } from "../invoke/guard.js";
import type { AuthProvider, Awaitable, LoginCallback, Metadata } from "../plugin/auth-types.js";
import { providerId } from "../plugin/define.js";
import { scrubbed, scrubValue } from "../redaction/scrub.js";
import { eachString, isAccountName, isErrorCode, isTokenLike } from "../redaction/secrets.js";
import { secretsOf } from "../redaction/sources.js";
import { fakeHost } from "./fake-host.js";
import { Recording, type Upstream } from "./upstream.js";

/** What a provider is tested with. Make its tokens up: they are searched for, so give each six characters or more. */
export interface AuthScenario {
  /** A valid credential file. */
  readonly file: Metadata;
  /** Stands in for an upstream that accepts the file's first refresh, and the login. Needed for a provider with `refresh`. */
  readonly fetch?: Upstream | undefined;
  /** The upstream's answer to a dead grant, if that is neither OAuth's `invalid_grant` nor a 401, 403 or 410. */
  readonly revoked?: Upstream | undefined;
  /** Given, a login is tested too. It must succeed within 20 polls; the clock moves on between them. */
  readonly login?:
    | {
        readonly redirectUrl?: string;
        readonly metadata?: JsonObject;
        readonly callback?: LoginCallback | undefined;
      }
    | undefined;
}

/** How a call ended: with a `value` or an `error`. */
export interface Outcome<T> {
  readonly method: string;
  readonly recording: Recording;
  readonly value?: T;
  readonly error?: unknown;
}

const CALL_MS = 10_000;

/** Whether any text in the JSON has the token in it. */
export const holds = (json: unknown, token: string): boolean =>
  someLeaf(json, (leaf) => typeof leaf === "string" && leaf.includes(token));

/** One run of checks on one provider. Its calls are not scrubbed, so that it sees what the plugin would leak. */
export class Trial {
  readonly provider: string;
  now = Date.now();
  readonly #issues: Issue[] = [];
  readonly #secrets = new Set<string>();
  /** The secrets that the credential held once, and has had replaced. */
  readonly #replaced = new Set<string>();
  /** What the plugin logged, printed, threw or told the operator. */
  readonly #said: { method: string; text: string }[] = [];

  constructor(
    readonly auth: AuthProvider<object>,
    readonly scenario: AuthScenario,
  ) {
    this.provider = providerId(auth.identifier);
    this.noteSecrets(scenario.file);
  }

  report(method: string, code: string, message: string): undefined {
    if (this.#issues.some((issue) => issue.path === method && issue.code === code)) return;
    this.#issues.push({ severity: "error", code, path: method, message });
  }

  /** The value of a call that should have worked. A failure is reported. */
  resultOf<T>({ method, value, error }: Outcome<T>): T | undefined {
    if (error === undefined) return value;
    const cause = scrubbed(secretsOf({ tokens: [...this.#secrets] }), (scrub) => scrubValue(error, scrub));
    return this.report(method, "failed", `failed: ${typeof cause === "string" ? cause : "with no Error"}`);
  }

  noteSecrets(value: unknown): void {
    eachString(value, (text, isNamed, key) => {
      const isSecret = isNamed || (isTokenLike(text) && !isAccountName(key) && !isErrorCode(text));
      if (text.length >= 6 && isSecret) this.#secrets.add(text);
    });
  }

  noteReplaced(before: JsonObject, after: JsonObject): void {
    for (const key of this.#secrets) if (holds(before, key) && !holds(after, key)) this.#replaced.add(key);
  }

  /** Whether `text` has a token that was replaced, and that `storage` does not hold. */
  hasStaleToken(text: string, storage: JsonObject): boolean {
    return [...this.#replaced].some((token) => text.includes(token) && !holds(storage, token));
  }

  noteSaid(method: string, ...values: unknown[]): void {
    const shown = values.map((value) => (value instanceof Error ? [`${value}`, `${value.cause}`] : value));
    eachString(shown, (text) => this.#said.push({ method, text }));
  }

  /** Calls the plugin, and watches what it sends and says. A failure is returned, not thrown. */
  async call<T>(method: string, work: (call: Caller) => Awaitable<T>, upstream = this.scenario.fetch) {
    const recording = new Recording();
    const fetch: Upstream = async (request) => {
      if (!upstream) throw new Error("The scenario has no fetch");
      if (request.redirect === "follow" && request.body)
        this.report(method, "follows-redirect", 'lets its body follow a redirect; pass redirect: "manual"');
      const { response, json } = await recording.send(request, upstream);
      if (response.ok && !json.error) this.noteSecrets(json);
      return response;
    };
    const host = fakeHost({ now: () => this.now, fetch });
    const caller: Caller = async (_, part) => part(host, String);
    const restoreGlobals = this.#watchGlobals(method);
    const outcome: Outcome<T> = await withDeadline(method, CALL_MS, () => work(caller)).then(
      (value) => ({ method, recording, value }),
      (error) => ({ method, recording, error: error ?? "it threw nothing" }),
    );
    restoreGlobals();
    this.noteSaid(method, outcome.error, host.logs);
    return outcome;
  }

  /** Every issue found, with the leaks. */
  finish(): Issue[] {
    for (const { method, text } of this.#said) {
      if ([...this.#secrets].some((secret) => text.includes(secret)))
        this.report(method, "leak", "put a secret on the console, or in a log, an error or the metadata");
    }
    return this.#issues;
  }

  /** Notes what is printed, and turns the global `fetch` off, until the returned function is called. */
  #watchGlobals(method: string): () => void {
    const real = { console: { ...console }, fetch };
    for (const name of ["debug", "dir", "error", "info", "log", "table", "trace", "warn"] as const) {
      console[name] = (...values: unknown[]) => {
        this.noteSaid(method, ...values);
        Reflect.apply(real.console[name], console, values);
      };
    }
    globalThis.fetch = async () => {
      this.report(method, "bypassed-fetch", "used the global fetch, which has no proxy; use host.fetch");
      throw new Error("The global fetch is off during the check");
    };
    return () => {
      Object.assign(console, real.console);
      globalThis.fetch = real.fetch;
    };
  }
}
