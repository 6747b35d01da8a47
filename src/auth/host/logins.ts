import { checked, optional, text } from "../../core/checks.js";
import { timeLeft, untilAborted, waitAtMost, withDeadline } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { defined } from "../../core/json-values.js";
import { asError } from "../../core/network.js";
import { knownOptions, notify } from "../../core/options.js";
import { isUnredacted } from "../credential/values.js";
import { callPollLogin, callStartLogin } from "../invoke/methods.js";
import { OUTCOME_MS, Pacer } from "../invoke/pacer.js";
import type { Polled } from "../invoke/results.js";
import type { AuthData, LoginCallback, PollLoginRequest, StartLoginResult } from "../plugin/auth-types.js";
import { providerId } from "../plugin/define.js";
import type { Lifetime } from "./lifetime.js";
import type { CallScope, Plugins } from "./plugins.js";
import type { Settings } from "./settings.js";
import type { AuthHost, CredentialSummary, LoginOutcome, LoginStatus } from "./types.js";

/** What all the logins of one host share. */
interface LoginContext {
  readonly settings: Settings;
  readonly plugins: Plugins;
  readonly lifetime: Lifetime;
  save(scope: CallScope, records: readonly AuthData[]): Promise<CredentialSummary[]>;
}

const LIFETIME_MS = 1_800_000;
/** The longest sleep between two looks at a login, so that a clock that jumps is noticed. */
const MAX_SLEEP_MS = 1000;

const failedLogin = (message: string): LoginOutcome => ({ status: "error", message });

/** One login, from its start until its outcome is forgotten. */
export class Login {
  readonly expiresAt: Date;
  readonly #context: LoginContext;
  readonly #scope: CallScope;
  readonly #started: StartLoginResult;
  readonly #pacer: Pacer<Polled>;
  #callback: LoginCallback | undefined;
  #polling: Promise<unknown> | undefined;
  #message: string | undefined;
  /** The plugin has succeeded, so it is too late to cancel. */
  #isGranted = false;
  #outcome: LoginOutcome | undefined;
  #endedAt = 0;
  readonly #sleepers = new Set<() => void>();

  constructor(context: LoginContext, scope: CallScope, started: StartLoginResult) {
    this.#context = context;
    this.#scope = scope;
    this.#started = started;
    this.#pacer = new Pacer(started.intervalMs);
    this.expiresAt = started.expiresAt ?? new Date(context.settings.now() + LIFETIME_MS);
  }

  /** How it ended, if it has. */
  get outcome(): LoginOutcome | undefined {
    if (!this.#polling && this.#context.settings.now() >= this.expiresAt.getTime())
      this.cancel(`The login has expired${this.#message ? `. The last answer was: ${this.#message}` : ""}`);
    return this.#outcome;
  }

  /** Whether its outcome has been kept for long enough. */
  get isStale(): boolean {
    return this.outcome !== undefined && Math.abs(this.#context.settings.now() - this.#endedAt) > OUTCOME_MS;
  }

  /** Whether this very callback has been given before, as it is when a browser reloads the page. */
  hasCallback({ code, error }: LoginCallback): boolean {
    return this.#callback !== undefined && this.#callback.code === code && this.#callback.error === error;
  }

  /** @throws `conflict` */
  giveCallback(callback: LoginCallback): void {
    if (this.#callback) throw new PluginKitError("conflict", "This login has already had its callback");
    this.#callback = callback;
    for (const wake of this.#sleepers) wake();
  }

  cancel(message: string): void {
    if (!this.#isGranted) this.#end(failedLogin(message));
  }

  /** Checks once. A poll that outlasts its caller goes on, and what it brings is saved. */
  async poll(): Promise<LoginStatus> {
    const { settings, lifetime } = this.#context;
    if (!this.outcome && !this.#polling && !lifetime.isClosed) {
      this.#polling = lifetime.track(this.#pollOnce()).finally(() => {
        this.#polling = undefined;
      });
    }
    if (this.#polling && !this.#outcome) await waitAtMost(settings.timeoutMs, this.#polling);
    return this.#outcome ?? defined({ status: "pending" as const, message: this.#message });
  }

  async wait(signal: AbortSignal | undefined): Promise<LoginOutcome> {
    for (;;) {
      signal?.throwIfAborted();
      const status = await untilAborted(this.poll(), signal);
      if (status.status !== "pending") return status;
      await this.#sleep(signal);
    }
  }

  async #pollOnce(): Promise<void> {
    const { settings } = this.#context;
    const { provider } = this.#scope;
    const { state, metadata = {} } = this.#started;
    const request = { provider, state, metadata, callback: this.#callback };
    const result = await this.#pacer.poll(request, settings.now, (paced) => this.#ask(paced));
    if (result.status === "error") this.cancel(result.message);
    if (result.status !== "pending" || result.message === this.#message) return;
    this.#message = result.message;
    // Nobody sees a pending message while waitForLogin runs, and it may be the plugin's own error.
    if (result.message)
      notify(() => settings.log?.info?.(`A login is pending: ${result.message}`, { provider }));
  }

  /** Asks the plugin, and saves a success however late it comes. */
  #ask(request: PollLoginRequest): Promise<Polled> {
    const { settings, plugins } = this.#context;
    const asking = withDeadline("The poll", settings.longTimeoutMs, async (signal) => {
      const result = await callPollLogin(
        plugins.caller(this.#scope, signal),
        plugins.auth(request.provider),
        request,
      );
      if (result.status === "success") await this.#save(result.auth);
      return result;
    });
    return asking.catch((error) => ({ status: "pending", message: asError(error).message }));
  }

  async #save(records: readonly AuthData[]): Promise<void> {
    if (this.#outcome || this.#isGranted) return;
    this.#isGranted = true;
    try {
      const credentials = await this.#context.lifetime.track(this.#context.save(this.#scope, records));
      this.#end({ status: "success", credentials });
    } catch (error) {
      this.#end(failedLogin(asError(error).message));
    }
  }

  #end(outcome: LoginOutcome): void {
    if (this.#outcome) return;
    this.#outcome = outcome;
    this.#endedAt = this.#context.settings.now();
    for (const wake of this.#sleepers) wake();
  }

  /** Sleeps until the next poll, a callback or the end. */
  async #sleep(signal: AbortSignal | undefined): Promise<void> {
    let wake = () => {};
    const woken = new Promise<void>((resolve) => {
      wake = resolve;
    });
    const ms = this.#pacer.waitMs(this.#context.settings.now(), this.#callback) ?? MAX_SLEEP_MS;
    this.#sleepers.add(wake);
    await untilAborted(waitAtMost(Math.min(Math.max(ms, 10), MAX_SLEEP_MS), woken), signal).finally(() => {
      wake();
      this.#sleepers.delete(wake);
    });
  }
}

const MAX_CALLBACK_LENGTH = 65_536;

const invalid = (message: string) => new PluginKitError("invalid-argument", message);

/** The parameters in a URL, a path, a bare query, `code#state` or a bare code. */
function parametersIn(text: string): URLSearchParams {
  if (/(?:^|[?#&])(?:code|error|state)=[^=]/.test(text)) {
    const afterPath = /^[\w-]+=/.test(text) ? text : text.replace(/^[^?#]*(?:#[^?=]*\?|[?#])/, "");
    return new URLSearchParams(afterPath.replace("#", "&").replaceAll("&amp;", "&"));
  }
  // An address without the parameters is not a code, and sending it as one would end the login.
  if (/^(?:[a-z][\w+.-]*:)?\/|^(?:localhost\b|[\w.-]+:\d+\/)|\?/i.test(text)) return new URLSearchParams();
  const [code = "", state = ""] = text.split("#");
  // A code that was copied out of an address still has its escapes. A "+" in it is not a space.
  return new URLSearchParams(`code=${code.replace(/[+&]/g, encodeURIComponent)}&state=${state}`);
}

/**
 * Reads a redirect as people paste it, perhaps in quotes or wrapped over lines. `knownState` is the state of
 * the login that the text is for, if the caller knows it.
 *
 * @throws `invalid-argument`
 */
function readCallback(
  pasted: string | URL,
  knownState: string | undefined,
): { state: string; callback: LoginCallback } {
  if (String(pasted).length > MAX_CALLBACK_LENGTH)
    throw invalid(`The callback is over ${MAX_CALLBACK_LENGTH} characters`);
  const text = String(pasted)
    .replace(/[\s\p{Cf}]/gu, "")
    .replace(/^["'`<“]{1,4}|["'`>”]{1,4}$/g, "");
  const parameters = parametersIn(text);
  const read = (name: string) => {
    // RFC 6749, section 3.1.
    if (parameters.getAll(name).length > 1) throw invalid(`The callback has more than one ${name}`);
    return parameters.get(name) || undefined;
  };
  const callback = defined({ code: read("code"), error: read("error"), iss: read("iss") });
  const state = read("state") ?? knownState;
  if (!state || !(callback.code || callback.error) || callback.code === state)
    throw invalid("The callback needs a state, and a code or an error; paste the whole address");
  if (knownState !== undefined && state !== knownState) throw invalid("The callback is for another login");
  return { state, callback };
}

const MAX_LOGINS = 10_000;
const UNKNOWN = "There is no such login: it has finished, has expired, or was started by another process";

type LoginMethods = Pick<
  AuthHost,
  "startLogin" | "submitCallback" | "completeLogin" | "pollLogin" | "waitForLogin" | "cancelLogin"
>;

/** A host's login methods, over the logins in progress by their state. */
export function createLogins(context: LoginContext): { methods: LoginMethods; cancelAll(): void } {
  const { settings, plugins, lifetime } = context;
  const logins = new Map<string, Login>();
  let sweptAt: number | undefined;

  function find(state: string): Login | undefined {
    lifetime.assertOpen();
    if (logins.get(state)?.isStale) logins.delete(state);
    return logins.get(state);
  }

  /** Forgets old outcomes, and all outcomes when there is no room for a new login. */
  function sweep(): void {
    if (timeLeft(sweptAt, 1000, settings.now()) > 0 && logins.size < MAX_LOGINS) return;
    sweptAt = settings.now();
    for (const [state, login] of logins) {
      if (login.isStale || (logins.size >= MAX_LOGINS && login.outcome)) logins.delete(state);
    }
  }

  const methods: LoginMethods = {
    async startLogin(name, options) {
      const {
        redirectUrl,
        metadata = {},
        proxyUrl,
      } = knownOptions(options, ["redirectUrl", "metadata", "proxyUrl"]);
      lifetime.assertOpen();
      const provider = providerId(String(name));
      const auth = plugins.auth(provider);
      checked("invalid-argument", "login options", (at) =>
        isUnredacted(optional(text, proxyUrl, at, "proxyUrl"), at, "proxyUrl"),
      );
      plugins.assertCanSend(proxyUrl);
      sweep();
      if (logins.size >= MAX_LOGINS)
        throw new PluginKitError("transient", `${MAX_LOGINS} logins are already in progress`);

      const scope = { provider, proxyUrl };
      const started = await callStartLogin(plugins.timedCaller(scope, "startLogin"), auth, {
        provider,
        redirectUrl,
        metadata,
      });
      const { url, state, userCode } = started;
      const other = logins.get(state);
      if (other && !other.outcome)
        throw new PluginKitError("conflict", `${provider} gave a state that another login is using`);
      const login = new Login(context, scope, started);
      logins.set(state, login);
      return defined({ url, state, userCode, expiresAt: new Date(login.expiresAt) });
    },

    async submitCallback(pasted, options) {
      const { state, callback } = readCallback(pasted, knownOptions(options, ["state"]).state);
      const login = find(state);
      if (!login || login.outcome) throw new PluginKitError("not-found", UNKNOWN);
      login.giveCallback(callback);
    },

    async completeLogin(pasted, options) {
      const { state, callback } = readCallback(pasted, knownOptions(options, ["state", "signal"]).state);
      const login = find(state);
      if (!login) return failedLogin(UNKNOWN);
      const isOver = login.outcome?.status === "error";
      if (!isOver && !login.hasCallback(callback)) login.giveCallback(callback);
      return login.wait(options?.signal);
    },

    pollLogin: async (state) => find(state)?.poll() ?? failedLogin(UNKNOWN),

    async waitForLogin(state, options) {
      const { signal } = knownOptions(options, ["signal"]);
      return find(state)?.wait(signal) ?? failedLogin(UNKNOWN);
    },

    cancelLogin: (state) => logins.get(state)?.cancel("The login was cancelled"),
  };

  return {
    methods,
    cancelAll() {
      for (const login of logins.values()) login.cancel("The auth host is closed");
    },
  };
}
