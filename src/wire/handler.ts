import { PluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { nonEmpty } from "../core/json-values.js";
import { type Caller, type Facilities, guarded } from "../invoke/guard.js";
import { definePlugin, type ProviderPlugin } from "../plugin/define.js";
import { secretsOf } from "../redaction/sources.js";
import { callContextOf, type HostInfo } from "./call-context.js";
import { sendThroughHost } from "./host-calls.js";
import { authService, type ContextFor, modelService, type SaveLogin } from "./plugin-service.js";
import { OPTIONAL_METHODS } from "./remote.js";
import { type Call, invoke, type Message, type Service, serve } from "./rpc.js";

/** Later versions change nothing for auth or models, and older hosts refuse them. */
const SCHEMA_VERSION = 1;

/** How a plugin's side of the wire reaches what is around it. */
export interface HandlerOptions {
  readonly callHost?: Call | undefined;
  /** Sends the plugin's requests in place of `host.http.do`. */
  readonly send?: ((request: Request, info: HostInfo) => Promise<Response>) | undefined;
  readonly saveLogin?: SaveLogin | undefined;
}

/** Gives the way to call the plugin for a request. */
export type CallerFor = (info: HostInfo, signal: () => AbortSignal) => Caller;

/** Gives a call's signal, or else one that never aborts. That is made only on demand, since making one is slow. */
function orIdle(given: AbortSignal | undefined): () => AbortSignal {
  let signal = given;
  return () => {
    signal ??= new AbortController().signal;
    return signal;
  };
}

/** A plugin's methods as decoded messages, for the handler and for the native bridge, which adds to them. */
export function pluginSide(
  plugin: ProviderPlugin,
  { callHost, send, saveLogin }: HandlerOptions,
): { service: Service; contextFor: ContextFor; callerFor: CallerFor } {
  const { metadata, auth, models } = definePlugin(plugin);
  const lacks = auth ? OPTIONAL_METHODS.filter((name) => !auth[name]) : [];
  /** The last configuration that the plugin accepted. */
  let configYaml = "";
  /** The last call of `configure`, unless it failed. */
  let configured: { readonly text: string; readonly done: Promise<void> } | undefined;
  let isShutDown = false;
  let running = 0;
  const onIdle: (() => void)[] = [];

  const callerFor: CallerFor = (info, signal) => {
    const { host: config = {}, callbackId, clockOffsetMs = 0 } = info;
    const facilities: Facilities = {
      send: (request) => (send ? send(request, info) : sendThroughHost(callHost, callbackId, request)),
      log: (level, message, fields) =>
        callHost &&
        invoke(callHost, "host.log", { callbackId, level, message, fields: fields as JsonObject }),
      signal,
      now: () => Date.now() + clockOffsetMs,
      config,
      configYaml,
    };
    return async (secrets, work) => {
      running++;
      try {
        return await guarded(facilities, secrets, work);
      } finally {
        running--;
        if (running === 0) for (const resolve of onIdle.splice(0)) resolve();
      }
    };
  };

  const contextFor: ContextFor = (request, signal) => {
    if (isShutDown) throw new PluginKitError("closed", "The plugin has been shut down");
    return callContextOf(plugin, request, callerFor(request, orIdle(signal)));
  };

  async function configure(text: string, signal: AbortSignal | undefined): Promise<void> {
    const secrets = { ...secretsOf({}), texts: [text] };
    try {
      await callerFor({}, orIdle(signal))(secrets, (host) =>
        plugin.configure?.(text, { ...host, configYaml: text }),
      );
      configYaml = text;
    } catch (error) {
      configured = undefined;
      throw error;
    }
  }

  // Go's host expects the whole registration from both methods, and may send either one first.
  async function register(request: Message<"LifecycleRequest">, signal: AbortSignal | undefined) {
    const { configYaml: text = "" } = request;
    if (typeof text !== "string")
      throw new PluginKitError("invalid-message", "config_yaml is not UTF-8 text");
    isShutDown = false;
    // Go's host sends the same configuration again after every save of a credential.
    if (configured?.text !== text) configured = { text, done: configure(text, signal) };
    await configured.done;
    return {
      schemaVersion: SCHEMA_VERSION,
      metadata,
      lacks: nonEmpty(lacks),
      capabilities: { auth: !!auth, models: !!models },
    };
  }

  const service: Service = {
    "plugin.register": register,
    "plugin.reconfigure": register,
    async "plugin.shutdown"(_, signal) {
      if (isShutDown) return {};
      isShutDown = true;
      configured = undefined;
      if (running > 0) await new Promise<void>((resolve) => onIdle.push(resolve));
      await callerFor({}, orIdle(signal))(secretsOf({}), () => plugin.shutdown?.());
      return {};
    },
    ...(auth && authService(auth, contextFor, saveLogin)),
    ...(models && modelService(plugin, models, contextFor)),
  };
  return { service, contextFor, callerFor };
}

/**
 * The plugin's side of the wire. The result answers any method and payload with an envelope, and never
 * rejects. `callHost` carries `host.fetch` and `host.log` back; without it, the first fails and the
 * second is silent. To run a plugin inside CLIProxyAPI, use `servePlugin` instead.
 *
 * @throws `invalid-argument`, as `definePlugin` does.
 * @example
 * ```ts
 * import type { ProviderPlugin } from "provider-plugin-kit";
 * import { createPluginHandler } from "provider-plugin-kit/wire";
 *
 * declare const plugin: ProviderPlugin;
 * const handle = createPluginHandler(plugin);
 * console.log(await handle("auth.identifier", "{}")); // {"ok":true,"result":{"identifier":"acme"}}
 * ```
 */
export function createPluginHandler(
  plugin: ProviderPlugin,
  { callHost }: { readonly callHost?: Call | undefined } = {},
): Call {
  return serve(pluginSide(plugin, { callHost }).service);
}
