import { checked, optional, text } from "../../core/checks.js";
import { timeLeft } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { defined } from "../../core/json-values.js";
import { knownOptions } from "../../core/options.js";
import { isUnredacted } from "../credential/values.js";
import { callStartLogin } from "../invoke/methods.js";
import type { LoginCallback } from "../plugin/auth-types.js";
import { providerId } from "../plugin/define.js";
import { failedLogin, Login, type LoginContext } from "./login.js";
import type { AuthHost } from "./types.js";

const MAX_LENGTH = 65_536;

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
  if (String(pasted).length > MAX_LENGTH) throw invalid(`The callback is over ${MAX_LENGTH} characters`);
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
      plugins.proxyFor(proxyUrl);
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
