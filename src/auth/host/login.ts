import { untilAborted, waitAtMost, withDeadline } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { defined } from "../../core/json-values.js";
import { asError } from "../../core/network.js";
import { notify } from "../../core/options.js";
import { callPollLogin } from "../invoke/methods.js";
import { OUTCOME_MS, Pacer } from "../invoke/pacer.js";
import type { Polled } from "../invoke/results.js";
import type { AuthData, LoginCallback, PollLoginRequest, StartLoginResult } from "../plugin/auth-types.js";
import type { Lifetime } from "./lifetime.js";
import type { CallScope, Plugins } from "./plugins.js";
import type { Settings } from "./settings.js";
import type { CredentialSummary, LoginOutcome, LoginStatus } from "./types.js";

/** What all the logins of one host share. */
export interface LoginContext {
  readonly settings: Settings;
  readonly plugins: Plugins;
  readonly lifetime: Lifetime;
  save(scope: CallScope, records: readonly AuthData[]): Promise<CredentialSummary[]>;
}

const LIFETIME_MS = 1_800_000;
/** The longest sleep between two looks at a login, so that a clock that jumps is noticed. */
const MAX_SLEEP_MS = 1000;

export const failedLogin = (message: string): LoginOutcome => ({ status: "error", message });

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
