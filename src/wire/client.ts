import { withDeadline } from "../core/deadline.js";
import { PluginKitError } from "../core/error.js";
import { numberOption } from "../core/options.js";
import { type Facilities, guarded, publicConfig } from "../invoke/guard.js";
import { definePlugin, type PluginMetadata, type ProviderPlugin, providerId } from "../plugin/define.js";
import { type HostContext, loggerOf } from "../plugin/host-context.js";
import { secretsOf } from "../redaction/sources.js";
import { answerHttp, answerLog } from "./host-calls.js";
import { type Ask, remoteAuth, remoteModels } from "./remote.js";
import { type Call, invoke, serve } from "./rpc.js";

/** The host's side of the wire, for one plugin. Failures are `revoked`, `transient`, `unsupported` or `invalid-…`. */
export interface PluginClient {
  /** Registers the plugin, with its block of the host's configuration as YAML, and returns it as an ordinary plugin. */
  register(options?: { readonly configYaml?: string | undefined }): Promise<ProviderPlugin>;
  /** The same, after the configuration has changed. */
  reconfigure(options?: { readonly configYaml?: string | undefined }): Promise<ProviderPlugin>;
  /** Asks the plugin to finish its running calls and refuse new ones. Closing the transport is up to you. */
  shutdown(): Promise<void>;
  /** Give it the plugin's `host.http.do` and `host.log` calls. It never rejects. */
  readonly handleHostCall: Call;
}

const SCHEMA_VERSION = 3;
const TIMEOUT_MS = 30_000;
/** A reply that is given up on may hold the only live token, so these wait longer than any host holds a lock. */
const TOKEN_TIMEOUT_MS = 600_000;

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
 */
export function createPluginClient(
  call: Call,
  options: { readonly timeoutMs?: number | undefined } = {},
): PluginClient {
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
      clockOffsetMs: Math.abs(offset) > 20 ? offset : undefined,
    };
    let signal = host.signal;
    const facilities: Facilities = {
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
    return guarded(facilities, secrets, async (lent, line) => {
      calls.set(callbackId, lent);
      return convert(await withDeadline(method, ms, send, host.signal), line);
    }).finally(() => calls.delete(callbackId));
  };

  async function register(
    method: "plugin.register" | "plugin.reconfigure",
    configYaml = "",
  ): Promise<ProviderPlugin> {
    const secrets = { ...secretsOf({}), texts: [configYaml] };
    const host = noHost();
    const {
      schemaVersion = 1,
      metadata = {},
      capabilities,
      lacks = [],
    } = await ask(method, { configYaml, schemaVersion: SCHEMA_VERSION }, host, secrets, (reply) => reply);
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
    // With no identifier, only the static list says whose models these are.
    const owner =
      capabilities?.models && identifier === undefined
        ? await ask("model.static", { plugin: about }, host, secrets, (reply) => reply.provider).catch(
            () => undefined,
          )
        : identifier;
    return definePlugin({
      metadata: about,
      ...(identifier !== undefined && { auth: remoteAuth(identifier, lacks, ask) }),
      ...(capabilities?.models && { models: remoteModels(about, owner || undefined, ask) }),
    });
  }

  return {
    register: (given) => register("plugin.register", given?.configYaml),
    reconfigure: (given) => register("plugin.reconfigure", given?.configYaml),
    async shutdown() {
      await ask("plugin.shutdown", {}, noHost(), secretsOf({}), () => {}).catch((error: PluginKitError) => {
        // Plugins written for Go's host have never been sent it.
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
        const [only] = !request.callbackId && calls.size === 1 ? calls.values() : [];
        const lent = calls.get(request.callbackId) ?? only;
        if (lent) answerLog(request, lent);
        return {};
      },
    }),
  };
}
