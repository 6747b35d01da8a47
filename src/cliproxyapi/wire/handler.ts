import { jsonToParse } from "../../auth/credential/document.js";
import type { ParsedAuth } from "../../auth/credential/grant.js";
import { snapshotOf } from "../../auth/credential/snapshot.js";
import { changesAnything } from "../../auth/credential/update.js";
import { type Caller, guarded, type HostServices } from "../../auth/invoke/guard.js";
import {
  callModels,
  callParse,
  callPollLogin,
  callRefresh,
  callStartLogin,
  callStaticModels,
} from "../../auth/invoke/methods.js";
import { Pacers } from "../../auth/invoke/pacer.js";
import type { Polled } from "../../auth/invoke/results.js";
import type { AuthProvider } from "../../auth/plugin/auth-types.js";
import { definePlugin, modelOwner, type ProviderPlugin, providerId } from "../../auth/plugin/define.js";
import type { ModelProvider } from "../../auth/plugin/models.js";
import { PluginKitError } from "../../core/error.js";
import type { JsonObject } from "../../core/json.js";
import { nonEmpty } from "../../core/json-values.js";
import { knownOptions } from "../../core/options.js";
import { secretsOf } from "../../core/redaction/sources.js";
import { type CallContext, callContextOf, type HostInfo, logged } from "./call-context.js";
import { OPTIONAL_METHODS } from "./client.js";
import { goRecords, loginRecords, withUserCode } from "./go-records.js";
import { sendThroughHost } from "./host-calls.js";
import {
  asRecords,
  credentialIn,
  documentIn,
  splitExtras,
  toWire,
  updatedRecord,
  withExtras,
} from "./records.js";
import { type Call, invoke, type Message, type Service, serve } from "./rpc.js";

/** Gives the context of a request. */
type ContextFor = (request: HostInfo, signal: AbortSignal | undefined) => CallContext;

/** Saves a login in the host's folder, and gives its records. It gives nothing if that is left to the host. */
export type SaveLogin = (
  records: readonly ParsedAuth[],
  request: HostInfo,
  context: CallContext,
) => Promise<Message<"AuthData">[] | undefined>;

async function answerParse(
  auth: AuthProvider<object>,
  request: Message<"AuthParseRequest">,
  context: CallContext,
): Promise<Message<"AuthParseResponse">> {
  const text = request.json as string;
  const document = documentIn(request.json, "RawJSON");
  const { provider, call } = context;
  const { path = "", fileName = "" } = request;
  const parsed = await callParse(call, auth, { provider, path, fileName, json: jsonToParse(document) });
  if (!parsed) return { handled: false };
  if (!context.isGoHost)
    return { handled: true, ...asRecords(parsed.map((record) => toWire(record, context, text))) };
  const claim = { provider, hasRefresh: !!auth.refresh, parsed };
  const file = { name: fileName, snapshot: snapshotOf(document, claim, false), text };
  return { handled: true, ...asRecords(goRecords(file, context)) };
}

/** A poll's result. A finished login also has its records as they are sent, so that a later poll gets the same. */
type Answered = Polled & { readonly records?: readonly Message<"AuthData">[] };

function authService(
  auth: AuthProvider<object>,
  contextFor: ContextFor,
  saveLogin: SaveLogin | undefined,
): Service {
  const provider = providerId(auth.identifier);
  // Go's host neither paces polls nor keeps them apart, and two at once could redeem one code twice.
  const pacers = new Pacers<Answered>();

  async function recordsOfLogin(all: readonly ParsedAuth[], request: HostInfo, context: CallContext) {
    if (!context.isGoHost) return all.map((record) => toWire(record, context));
    return (await saveLogin?.(all, request, context)) ?? loginRecords(all, context);
  }

  return {
    "auth.identifier": () => ({ identifier: provider }),

    "auth.parse"(request, signal) {
      const context = contextFor(request, signal);
      return answerParse(auth, request, context).catch(logged(context, request.fileName, "cannot be read"));
    },

    async "auth.login.start"(request, signal) {
      const { call, isGoHost } = contextFor(request, signal);
      const { redirectUrl, metadata = {} } = request;
      const given = { provider, redirectUrl: redirectUrl || undefined, metadata };
      const { userCode, intervalMs, ...started } = await callStartLogin(call, auth, given);
      pacers.forget(started.state);
      return {
        provider,
        ...started,
        url: isGoHost ? withUserCode(started.url, userCode) : started.url,
        metadata: withExtras(started.metadata, { userCode, intervalMs }),
      };
    },

    async "auth.login.poll"(request, signal) {
      const { state = "" } = request;
      const { metadata, callback, intervalMs } = splitExtras(request.metadata);
      const context = contextFor(request, signal);
      const pacer = pacers.of(state, intervalMs, context.now());
      const result = await pacer.poll({ provider, state, metadata, callback }, context.now, async (paced) => {
        const polled = await callPollLogin(context.call, auth, paced);
        if (polled.status !== "success") return polled;
        return { ...polled, records: await recordsOfLogin(polled.auth, request, context) };
      });
      if (result.status === "success") return { status: "success", ...asRecords(result.records ?? []) };
      if (result.status === "error") return { status: "error", message: result.message };
      const extras = withExtras(result.metadata, { intervalMs: result.intervalMs });
      return { status: "pending", message: result.message, auth: extras && { metadata: extras } };
    },

    async "auth.refresh"(request, signal) {
      const context = contextFor(request, signal);
      const before = credentialIn(request, provider);
      const update = await callRefresh(context.call, auth, before);
      const updated = updatedRecord(request, before, update, context, context.now());
      return { auth: updated, nextRefreshAfter: updated.nextRefreshAfter };
    },
  };
}

function modelService(
  plugin: ProviderPlugin,
  models: ModelProvider<object>,
  contextFor: ContextFor,
): Service {
  const provider = modelOwner(plugin);
  return {
    "model.static": async (request, signal) => ({
      provider,
      models: await callStaticModels(contextFor(request, signal).call, models),
    }),

    async "model.for_auth"(request, signal) {
      const context = contextFor(request, signal);
      const before = credentialIn(request, provider);
      const found = await callModels(context.call, models, before);
      const authUpdate = changesAnything(found.update)
        ? updatedRecord(request, before, found.update, context)
        : undefined;
      return { provider, models: found.models, authUpdate };
    },
  };
}

/** Later versions change nothing for auth or models, and older hosts refuse them. */
const SCHEMA_VERSION = 1;

/** How a plugin's side of the wire reaches what is around it. */
interface HandlerOptions {
  readonly callHost?: Call | undefined;
  /** Sends the plugin's requests in place of `host.http.do`. */
  readonly send?: ((request: Request, info: HostInfo) => Promise<Response>) | undefined;
  readonly saveLogin?: SaveLogin | undefined;
  readonly hasExecutor?: boolean | undefined;
}

/** Gives the way to call the plugin for a request. */
type CallerFor = (info: HostInfo, signal: () => AbortSignal) => Caller;

/** A plugin's methods as decoded messages, for the handler and for the native bridge, which adds to them. */
export function pluginSide(
  plugin: ProviderPlugin,
  { callHost, send, saveLogin, hasExecutor = false }: HandlerOptions,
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
    const services: HostServices = {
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
        return await guarded(services, secrets, work);
      } finally {
        running--;
        if (running === 0) for (const resolve of onIdle.splice(0)) resolve();
      }
    };
  };

  const contextFor: ContextFor = (request, signal = new AbortController().signal) => {
    if (isShutDown) throw new PluginKitError("closed", "The plugin has been shut down");
    return callContextOf(
      plugin,
      request,
      callerFor(request, () => signal),
      hasExecutor,
    );
  };

  /** Calls the plugin for no credential. */
  const lifecycleCaller = (signal = new AbortController().signal) => callerFor({}, () => signal);

  async function configure(text: string, signal: AbortSignal | undefined): Promise<void> {
    const secrets = { ...secretsOf({}), texts: [text] };
    try {
      await lifecycleCaller(signal)(secrets, (host) =>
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
      await lifecycleCaller(signal)(secretsOf({}), () => plugin.shutdown?.());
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
  options?: { readonly callHost?: Call | undefined },
): Call {
  const { callHost } = knownOptions(options, ["callHost"]);
  return serve(pluginSide(plugin, { callHost }).service);
}
