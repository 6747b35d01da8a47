import type { Caller } from "../auth/invoke/guard.js";
import type { AuthProvider, Awaitable, LoginCallback, Metadata } from "../auth/plugin/auth-types.js";
import { providerId } from "../auth/plugin/define.js";
import { withDeadline } from "../core/deadline.js";
import type { Issue } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { eachLeaf, someLeaf } from "../core/json-values.js";
import { knownOptions } from "../core/options.js";
import { scrubbed, scrubValue } from "../core/redaction/scrub.js";
import { isSecretPair } from "../core/redaction/secrets.js";
import { secretsOf } from "../core/redaction/sources.js";
import { fakeHost } from "./fake-host.js";
import { Recording, type Upstream, withNewTokens } from "./upstream.js";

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

/** `Bearer` is a reply's `token_type`, and all that is left of a header whose token is blank. */
const isSecret = (key: string, text: string) =>
  text.length >= 6 && isSecretPair(key, text) && !/^bearer$/i.test(text);

/** The parts of an object that a console shows. */
function partsShown(value: object): unknown[] {
  if (value instanceof Error) return [value.message, value.cause, { ...value }];
  if (value instanceof Request || value instanceof Response) return [value.url, value.headers];
  if (value instanceof URL) return [value.href];
  // This is a collection, such as Headers. An iterator has no `entries`, and would be used up.
  if ("entries" in value && Symbol.iterator in value) return [...(value as Iterable<unknown>)];
  return Object.values(value);
}

/** One run of checks on one provider. Its calls are not scrubbed, so that it sees what the plugin would leak. */
export class Trial {
  readonly provider: string;
  now = Date.now();
  readonly #issues: Issue[] = [];
  /** Each text that the plugin was given, and where it came from. */
  readonly #origins = new Map<string, string>();
  /** Those of the texts that have a secret's name, or were sent under one. */
  readonly #secrets = new Set<string>();
  /** The secrets that the credential held once, and has had replaced. */
  readonly #replaced = new Set<string>();
  /** What the plugin logged, printed, threw or told the operator. */
  readonly #said: { method: string; place: string; text: string }[] = [];
  #renewals = 0;

  constructor(
    readonly auth: AuthProvider<object>,
    readonly scenario: AuthScenario,
  ) {
    knownOptions(scenario, ["file", "fetch", "revoked", "login"]);
    knownOptions(scenario.login, ["redirectUrl", "metadata", "callback"]);
    this.provider = providerId(auth.identifier);
    this.noteGiven("the file", scenario.file);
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

  withNewTokens(json: JsonObject, kept?: ReadonlySet<unknown>): JsonObject {
    return withNewTokens(json, ++this.#renewals, kept);
  }

  noteGiven(source: string, json: unknown): void {
    eachLeaf(json, (leaf, key) => {
      if (typeof leaf === "string" && !this.#origins.has(leaf))
        this.#origins.set(leaf, `"${key}" of ${source}`);
    });
    this.noteSecrets(json);
  }

  wasGiven(value: unknown): boolean {
    return typeof value === "string" && this.#origins.has(value);
  }

  /** Takes for a secret each given text that stands under a secret's name, alone or after a scheme such as `Bearer`. */
  noteSecrets(fields: unknown): void {
    eachLeaf(fields, (leaf, key) => {
      const texts = [String(leaf), String(leaf).replace(/^\w+ /, "")].filter((text) => this.wasGiven(text));
      for (const text of texts) if (isSecret(key, text)) this.#secrets.add(text);
    });
  }

  secretsIn(json: unknown): string[] {
    return [...this.#secrets].filter((secret) => holds(json, secret));
  }

  noteReplaced(before: JsonObject, after: JsonObject): void {
    for (const secret of this.secretsIn(before)) if (!holds(after, secret)) this.#replaced.add(secret);
  }

  /** Whether `text` has a token that was replaced, and that `storage` does not hold. */
  hasStaleToken(text: string, storage: JsonObject): boolean {
    return [...this.#replaced].some((token) => text.includes(token) && !holds(storage, token));
  }

  noteSaid(method: string, place: string, said: unknown): void {
    const shown = new Set([said]);
    for (const value of shown) {
      if (typeof value === "string") this.#said.push({ method, place, text: value });
      else if (value && typeof value === "object") for (const part of partsShown(value)) shown.add(part);
    }
  }

  /** Calls the plugin, and watches what it sends and says. A failure is returned, not thrown. */
  async call<T>(method: string, work: (call: Caller) => Awaitable<T>, upstream = this.scenario.fetch) {
    const recording = new Recording();
    const fetch: Upstream = async (request) => {
      if (!upstream) throw new Error("The scenario has no fetch");
      if (request.redirect === "follow" && request.body)
        this.report(method, "follows-redirect", 'lets its body follow a redirect; pass redirect: "manual"');
      const { fields, response, json } = await recording.send(request, upstream);
      this.noteSecrets(fields);
      if (response.ok && !json.error) this.noteGiven("a reply", json);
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
    this.noteSaid(method, "in an error", outcome.error);
    this.noteSaid(method, "in a log", host.logs);
    return outcome;
  }

  /** Every issue found, with the leaks. */
  finish(): Issue[] {
    for (const { method, place, text } of this.#said) {
      const [secret] = this.secretsIn(text);
      if (secret) this.report(method, "leak", `puts the ${this.#origins.get(secret)} ${place}`);
    }
    return this.#issues;
  }

  /** Notes what is printed, and turns the global `fetch` off, until the returned function is called. */
  #watchGlobals(method: string): () => void {
    const real = { console: { ...console }, fetch };
    for (const name of ["debug", "dir", "error", "info", "log", "table", "trace", "warn"] as const) {
      console[name] = (...values: unknown[]) => {
        this.noteSaid(method, "on the console", values);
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
