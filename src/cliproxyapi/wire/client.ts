import { guarded, type HostServices, publicConfig } from "../../auth/invoke/guard.js";
import type { AuthProvider, PollLoginResult, RefreshRequest } from "../../auth/plugin/auth-types.js";
import {
  definePlugin,
  type PluginMetadata,
  type ProviderPlugin,
  providerId,
} from "../../auth/plugin/define.js";
import { type HostContext, loggerOf } from "../../auth/plugin/host-context.js";
import type { ModelInfo, ModelProvider } from "../../auth/plugin/models.js";
import { withDeadline } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import type { JsonObject } from "../../core/json.js";
import { defined, filterKeys, nonEmpty } from "../../core/json-values.js";
import { knownOptions, numberOption } from "../../core/options.js";
import type { Scrub } from "../../core/redaction/scrub.js";
import { type Secrets, secretsOf } from "../../core/redaction/sources.js";
import { authorizationIn } from "./attributes.js";
import { answerHttp, answerLog } from "./host-calls.js";
import { fromWire, isScheduleKey, recordsFromWire, splitExtras, withExtras } from "./records.js";
import { type Call, invoke, type Message, type Method, type RequestOf, type ResultOf, serve } from "./rpc.js";

/** Calls the plugin on behalf of `host`, and converts the reply. `line` makes the plugin's text safe to show. */
type Ask = <M extends Method, T>(
  method: M,
  request: RequestOf<M>,
  host: HostContext,
  secrets: Secrets,
  convert: (reply: ResultOf<M>, line: Scrub) => T,
) => Promise<T>;

function credentialMessage({ id, provider, storage, metadata, attributes }: RefreshRequest<object>) {
  // The schedule's keys are not sent, so any in the reply were set by this refresh.
  const sent = filterKeys(metadata, (key) => !isScheduleKey(key));
  return { id, provider, storage: JSON.stringify(storage), metadata: sent, attributes };
}

const credentialSecrets = ({ storage, metadata, attributes }: RefreshRequest<object>) =>
  secretsOf(storage, metadata, attributes);

function startedLoginIn(reply: Message<"AuthLoginStartResponse">) {
  const { url = "", state = "", expiresAt } = reply;
  const { metadata, userCode, intervalMs } = splitExtras(reply.metadata);
  return defined({ url, state, expiresAt, metadata: nonEmpty(metadata), userCode, intervalMs });
}

function pollResultIn(reply: Message<"AuthLoginPollResponse">, line: Scrub, now: number): PollLoginResult {
  if (reply.status === "success") return { status: "success", auth: recordsFromWire(reply, now) };
  const message = reply.message ? line(reply.message) : undefined;
  if (reply.status === "error") return { status: "error", message: message ?? "The login failed" };
  const { intervalMs, metadata } = splitExtras(reply.auth?.metadata);
  return defined({ status: "pending" as const, message, intervalMs, metadata: nonEmpty(metadata) });
}

function refreshResultIn({ auth, nextRefreshAfter: stated }: Message<"AuthRefreshResponse">, now: number) {
  const { storage, metadata, expiresAt, nextRefreshAfter } = fromWire(auth ?? {}, now);
  return defined({ storage, metadata, expiresAt, nextRefreshAfter: stated ?? nextRefreshAfter });
}

export const OPTIONAL_METHODS = ["startLogin", "pollLogin", "refresh", "authorize"] as const;

function remoteAuth(identifier: string, lacks: readonly string[], ask: Ask): AuthProvider<object> {
  const auth: AuthProvider<object> = {
    identifier,

    parse: ({ json, ...request }, host) =>
      ask("auth.parse", { ...request, json: JSON.stringify(json) }, host, secretsOf(json), (reply) =>
        reply.handled ? { handled: true, auth: recordsFromWire(reply, host.now()) } : { handled: false },
      ),

    startLogin: (request, host) =>
      ask("auth.login.start", request, host, secretsOf({}, request.metadata), startedLoginIn),

    pollLogin({ provider, state, metadata, callback }, host) {
      const request = { provider, state, metadata: withExtras(metadata, { callback }) };
      return ask("auth.login.poll", request, host, secretsOf([metadata, callback]), (reply, line) =>
        pollResultIn(reply, line, host.now()),
      );
    },

    refresh: (request, host) =>
      ask("auth.refresh", credentialMessage(request), host, credentialSecrets(request), (reply) =>
        refreshResultIn(reply, host.now()),
      ),

    authorize: ({ attributes }) => authorizationIn(attributes),
  };
  for (const name of OPTIONAL_METHODS) if (lacks.includes(name)) delete auth[name];
  return auth;
}

/** The models in a reply, without the empty values that Go writes for what it does not know. */
const modelsOf = ({ models = [] }: Message<"ModelResponse">) =>
  models
    .filter(({ id }) => id?.trim())
    .map((model) => filterKeys(model as JsonObject, (_, value) => value) as unknown as ModelInfo);

function remoteModels(plugin: PluginMetadata, provider: string | undefined, ask: Ask): ModelProvider<object> {
  return {
    provider,
    staticModels: (host) => ask("model.static", { plugin }, host, secretsOf({}), modelsOf),
    modelsForAuth(request, host) {
      const message = { plugin, ...credentialMessage(request) };
      return ask("model.for_auth", message, host, credentialSecrets(request), (reply) => {
        const { storage, metadata } = fromWire(reply.authUpdate ?? {}, host.now());
        const authUpdate = nonEmpty(storage) || metadata ? defined({ storage, metadata }) : undefined;
        return defined({ models: modelsOf(reply), authUpdate });
      });
    },
  };
}

type RegisterOptions = { readonly configYaml?: string | undefined };

/** The host's side of the wire, for one plugin. Failures are `revoked`, `transient`, `unsupported` or `invalid-…`. */
export interface PluginClient {
  /** Registers the plugin, with its block of the host's configuration as YAML, and returns it as an ordinary plugin. */
  register(options?: RegisterOptions): Promise<ProviderPlugin>;
  /** The same, after the configuration has changed. */
  reconfigure(options?: RegisterOptions): Promise<ProviderPlugin>;
  /** Asks the plugin to finish its running calls and refuse new ones. Closing the transport is up to you. */
  shutdown(): Promise<void>;
  /** Give it the plugin's `host.http.do` and `host.log` calls. It never rejects. */
  readonly handleHostCall: Call;
}

const SCHEMA_VERSION = 3;
export const TIMEOUT_MS = 30_000;
/** A reply that is given up on may hold the only live token, so a refresh or a poll gets much longer. */
export const TOKEN_TIMEOUT_MS = 600_000;
/** Two readings of one clock differ by less than this. */
const CLOCK_JITTER_MS = 20;

/** Stands in for a host during the calls that are made for no credential. */
const noHost = (): HostContext => ({
  fetch: () => Promise.reject(new PluginKitError("unsupported", "There is no network during this call")),
  log: loggerOf(() => {}),
  signal: new AbortController().signal,
  config: {},
  now: Date.now,
});

/**
 * Drives a plugin through `call`. `timeoutMs` bounds every call, and a later reply is lost. By default
 * a refresh or a poll gets 10 minutes, and any other call 30 seconds.
 *
 * @throws `invalid-argument`
 * @example
 * ```ts
 * import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
 * import { type Call, createPluginClient } from "provider-plugin-kit/wire";
 *
 * declare const callPlugin: Call;
 * const plugin = await createPluginClient(callPlugin).register({ configYaml: "region: eu" });
 * const host = createAuthHost({ plugins: [plugin], store: memoryStore() });
 * ```
 */
export function createPluginClient(
  call: Call,
  options: { readonly timeoutMs?: number | undefined } = {},
): PluginClient {
  knownOptions(options, ["timeoutMs"]);
  const timeoutMs = numberOption("timeoutMs", options.timeoutMs, TIMEOUT_MS, 1);
  const tokenTimeoutMs = options.timeoutMs ?? TOKEN_TIMEOUT_MS;
  /** The calls in progress. Each client has its own, so one plugin cannot use another's callback id. */
  const calls = new Map<string | undefined, HostContext>();
  let lastId = 0;

  const ask: Ask = async (method, request, host, secrets, convert) => {
    const callbackId = String(++lastId);
    const offset = Math.round(host.now() - Date.now());
    const context = {
      host: publicConfig(host.config),
      callbackId,
      clockOffsetMs: Math.abs(offset) > CLOCK_JITTER_MS ? offset : undefined,
      isKitHost: true,
    };
    let signal = host.signal;
    const services: HostServices = {
      send: (outgoing) => host.fetch(outgoing),
      log: (level, message, fields) => host.log[level](message, fields),
      signal: () => signal,
      now: host.now,
      config: context.host,
    };
    const ms = method === "auth.refresh" || method === "auth.login.poll" ? tokenTimeoutMs : timeoutMs;
    const send = (limit: () => AbortSignal) => {
      signal = limit();
      return invoke(call, method, { ...request, ...context }, signal);
    };
    return guarded(services, secrets, async (lent, line) => {
      calls.set(callbackId, lent);
      return convert(await withDeadline(method, ms, send, host.signal), line);
    }).finally(() => calls.delete(callbackId));
  };

  async function register(method: "plugin.register" | "plugin.reconfigure", given?: RegisterOptions) {
    const { configYaml = "" } = knownOptions(given, ["configYaml"]);
    const secrets = { ...secretsOf({}), texts: [configYaml] };
    const host = noHost();
    const request = { configYaml, schemaVersion: SCHEMA_VERSION };
    const registration = await ask(method, request, host, secrets, (reply) => reply);
    const { schemaVersion = 1, metadata = {}, capabilities, lacks = [] } = registration;
    if (schemaVersion > SCHEMA_VERSION) {
      throw new PluginKitError(
        "unsupported",
        `The plugin needs schema version ${schemaVersion}; this host speaks ${SCHEMA_VERSION}`,
      );
    }
    const { name, version, author, repository } = metadata;
    const about = { name, version, author, repository } as PluginMetadata;
    const identifier = capabilities?.auth
      ? await ask("auth.identifier", {}, host, secrets, (reply) => providerId(reply.identifier ?? ""))
      : undefined;
    let owner = identifier;
    if (capabilities?.models && identifier === undefined) {
      // With no identifier, only the static list says whose models these are.
      const listing = ask("model.static", { plugin: about }, host, secrets, (reply) => reply.provider);
      owner = await listing.catch(() => undefined);
    }
    return definePlugin({
      metadata: about,
      ...(identifier !== undefined && { auth: remoteAuth(identifier, lacks, ask) }),
      ...(capabilities?.models && { models: remoteModels(about, owner || undefined, ask) }),
    });
  }

  return {
    register: (given) => register("plugin.register", given),
    reconfigure: (given) => register("plugin.reconfigure", given),
    async shutdown() {
      await ask("plugin.shutdown", {}, noHost(), secretsOf({}), () => {}).catch((error: PluginKitError) => {
        // Go's host never sends this method, so a plugin that was written for it may not know it.
        if (error.code !== "unsupported") throw error;
      });
    },
    handleHostCall: serve({
      async "host.http.do"(request) {
        const lent = calls.get(request.callbackId);
        if (!lent)
          throw new PluginKitError("invalid-argument", "host_callback_id is not that of a call in progress");
        return answerHttp(request, lent);
      },
      "host.log"(request) {
        // A line with no id can be scrubbed only when there is no doubt about whose secrets it may hold.
        const isOfOnlyCall = !request.callbackId && calls.size === 1;
        const lent = isOfOnlyCall ? calls.values().next().value : calls.get(request.callbackId);
        if (lent) answerLog(request, lent);
        return {};
      },
    }),
  };
}
