import { checked, optional, quote, text } from "../core/checks.js";
import { untilAborted, withDeadline } from "../core/deadline.js";
import { PluginKitError } from "../core/error.js";
import { cloneJson, defined } from "../core/json-values.js";
import { notify } from "../core/options.js";
import type { AuthProvider, PollLoginRequest } from "../plugin/auth-types.js";
import { providerId } from "../plugin/define.js";
import { secretsOf } from "../plugin/redact.js";
import { isUnredacted, pollOnce, readStartResult } from "../plugin/results.js";
import { saveLogin } from "./adding.js";
import { afterPending, type Pace, readCallback, waitBeforePoll } from "./login-state.js";
import { callBriefly, callPlugin, proxyFor } from "./plugin-calls.js";
import { asError, assertOpen, type Runtime, track } from "./runtime.js";
import type { AuthHost, LoginOutcome, LoginStatus } from "./types.js";

interface Login {
  readonly provider: string;
  readonly auth: AuthProvider<object>;
  readonly state: string;
  readonly proxyUrl: string | undefined;
  expiresAt: number;
  pace: Pace;
  callback?: PollLoginRequest["callback"];
  polling?: Promise<void> | undefined;
  /** The plugin has succeeded, so it is too late to cancel, and it must not be asked again. */
  isGranted?: boolean;
  outcome?: LoginOutcome;
  readonly sleepers: Set<() => void>;
}

const LIFETIME_MS = 1_800_000;
/** How long an outcome waits for a caller who had timed out. */
const OUTCOME_MS = 60_000;
const MAX_LOGINS = 10_000;
const UNKNOWN = "There is no such login: it has finished, has expired, or was started by another process";
const failed = (message: string): LoginOutcome => ({ status: "error", message });

type Logins = Pick<
  AuthHost,
  "startLogin" | "submitCallback" | "pollLogin" | "waitForLogin" | "cancelLogin"
> & { dropExpired(): void; endAll(): void };

export function createLogins(runtime: Runtime): Logins {
  const logins = new Map<string, Login>();
  let sweptAt = 0;

  function end(login: Login, outcome: LoginOutcome): void {
    login.outcome ??= outcome;
    login.expiresAt = runtime.now() + OUTCOME_MS;
    for (const wake of login.sleepers) wake();
  }

  function drop(login: Login, message: string): void {
    if (!login.isGranted) end(login, failed(message));
    if (logins.get(login.state) === login) logins.delete(login.state);
  }

  const hasExpired = (login: Login) => !login.polling && runtime.now() >= login.expiresAt;

  function dropExpired(): void {
    if (Math.abs(runtime.now() - sweptAt) < 1000) return;
    sweptAt = runtime.now();
    for (const login of logins.values()) if (hasExpired(login)) drop(login, "The login has expired");
  }

  async function ask(login: Login, signal: () => AbortSignal): Promise<void> {
    const { provider, state, proxyUrl, callback } = login;
    const request = cloneJson(defined({ provider, state, metadata: login.pace.metadata, callback }));
    const scope = { provider, proxyUrl, secrets: secretsOf(login.pace.metadata, callback) };
    const result = await callPlugin(runtime, scope, signal, (guard) => pollOnce(login.auth, request, guard));
    if (login.outcome || login.isGranted) return;
    if (result.status === "error") return end(login, result);
    if (result.status === "pending") {
      // Nobody sees a pending message while waitForLogin runs, and it may be the plugin's own error.
      if (result.message && result.message !== login.pace.message) {
        notify(() => runtime.options.log?.info?.(`A login is pending: ${result.message}`, { provider }));
      }
      // A callback that came during this poll is worth another at once.
      login.pace = {
        ...afterPending(login.pace, result, runtime.now()),
        ...(login.callback !== callback && { polledAt: undefined }),
      };
      return;
    }
    login.isGranted = true;
    const saving = track(runtime, saveLogin(runtime, login, result.auth, proxyUrl));
    end(
      login,
      await saving.then(
        (credentials) => ({ status: "success", credentials }),
        (error) => failed(asError(error).message),
      ),
    );
  }

  async function poll(login: Login): Promise<LoginStatus> {
    if (hasExpired(login) && !login.outcome) drop(login, "The login has expired");
    if (
      !login.outcome &&
      !login.isGranted &&
      !login.polling &&
      waitBeforePoll(login.pace, runtime.now()) === 0
    ) {
      const asked = withDeadline("The poll", runtime.patienceMs, (signal) => ask(login, signal));
      login.polling = track(runtime, asked)
        .catch(() => {})
        .finally(() => {
          login.polling = undefined;
        });
    }
    // A poll that outlasts its caller goes on, and what it brings is saved.
    if (login.polling && !login.outcome)
      await withDeadline("", runtime.timeoutMs, () => login.polling).catch(() => {});
    if (!login.outcome) return defined({ status: "pending" as const, message: login.pace.message });
    drop(login, "");
    return login.outcome;
  }

  /** Sleeps until the next poll, a callback or the end. It wakes early to notice a clock that jumps. */
  async function pause(login: Login, signal: AbortSignal | undefined): Promise<void> {
    let wake = () => {};
    const woken = new Promise<void>((resolve) => {
      wake = resolve;
    });
    const wait = login.pace.intervalMs === undefined ? 1000 : waitBeforePoll(login.pace, runtime.now());
    const timer = setTimeout(
      wake,
      login.pace.polledAt === undefined ? 1 : Math.min(Math.max(wait, 10), 1000),
    );
    login.sleepers.add(wake);
    await untilAborted(woken, signal).finally(() => {
      clearTimeout(timer);
      login.sleepers.delete(wake);
    });
  }

  return {
    dropExpired,
    endAll() {
      for (const login of logins.values()) drop(login, "The auth host is closed");
    },

    async startLogin(name, { redirectUrl, metadata = {}, proxyUrl } = {}) {
      assertOpen(runtime);
      const provider = providerId(String(name));
      const auth = runtime.providers.get(provider)?.auth;
      if (!auth) throw new PluginKitError("not-found", `No plugin has the identifier ${quote(provider)}`);
      if (!auth.startLogin) throw new PluginKitError("unsupported", `${provider} has no login`);
      checked("invalid-argument", "login options", (at) =>
        isUnredacted(optional(text, proxyUrl, at, "proxyUrl"), at, "proxyUrl"),
      );
      dropExpired();
      if (logins.size >= MAX_LOGINS)
        throw new PluginKitError("transient", `${MAX_LOGINS} logins are already in progress`);

      const scope = { provider, proxyUrl: proxyFor(runtime, proxyUrl), secrets: secretsOf({}, metadata) };
      const started = await callBriefly(runtime, scope, "startLogin", async ({ host }) =>
        readStartResult(await auth.startLogin?.(defined({ provider, redirectUrl, metadata }), host)),
      );
      const { url, state, userCode, intervalMs, expiresAt = new Date(runtime.now() + LIFETIME_MS) } = started;
      if (logins.has(state))
        throw new PluginKitError("conflict", `${provider} gave a state that another login is using`);
      const pace = { metadata: started.metadata ?? {}, intervalMs, polledAt: undefined, message: undefined };
      logins.set(state, {
        provider,
        auth,
        state,
        proxyUrl,
        expiresAt: expiresAt.getTime(),
        pace,
        sleepers: new Set(),
      });
      return defined({ url, state, userCode, expiresAt });
    },

    async submitCallback(url) {
      assertOpen(runtime);
      const { state, callback } = readCallback(url);
      const login = logins.get(state);
      if (!login || login.outcome || hasExpired(login)) throw new PluginKitError("not-found", UNKNOWN);
      if (login.callback) throw new PluginKitError("conflict", "This login has already had its callback");
      login.callback = callback;
      login.pace = { ...login.pace, polledAt: undefined };
      for (const wake of login.sleepers) wake();
    },

    async pollLogin(state) {
      assertOpen(runtime);
      const login = logins.get(state);
      return login ? poll(login) : failed(UNKNOWN);
    },

    async waitForLogin(state, { signal } = {}) {
      assertOpen(runtime);
      const login = logins.get(state);
      if (!login) return failed(UNKNOWN);
      for (;;) {
        signal?.throwIfAborted();
        const status =
          runtime.isClosed && !login.polling
            ? (login.outcome ?? failed("The auth host is closed"))
            : await untilAborted(poll(login), signal);
        if (status.status !== "pending") return status;
        await pause(login, signal);
      }
    },

    cancelLogin(state) {
      const login = logins.get(state);
      if (login) drop(login, "The login was cancelled");
    },
  };
}
