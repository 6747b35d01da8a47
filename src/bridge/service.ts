import { withDeadline } from "../core/deadline.js";
import { proxyToUse } from "../credential/host-keys.js";
import { createEngine, type Engine } from "../host/engine.js";
import { readSettings } from "../host/settings.js";
import type { CredentialStore } from "../host/store.js";
import type { AuthHostOptions } from "../host/types.js";
import type { AuthProvider } from "../plugin/auth-types.js";
import { type ProviderPlugin, providerId } from "../plugin/define.js";
import { type CallContext, type HostInfo, logged } from "../wire/call-context.js";
import { TOKEN_TIMEOUT_MS } from "../wire/client.js";
import { type HandlerOptions, pluginSide } from "../wire/handler.js";
import { sendThroughHost } from "../wire/host-calls.js";
import { documentIn } from "../wire/records.js";
import type { Call, Message, Service } from "../wire/rpc.js";
import { Folders, loginSaver, parseFile, pollWithCallback, refreshFile } from "./credentials.js";
import { ModelCache } from "./model-cache.js";

type Transport = AuthHostOptions["transport"];

/** As many refreshes as the server runs at once. */
const CONCURRENCY = 16;

function senderOf(transport: Transport): HandlerOptions["send"] {
  if (!transport) return undefined;
  return async (request, { host }) => {
    const proxyUrl = proxyToUse(host?.proxyUrl);
    return transport(request, proxyUrl ? { proxyUrl } : {});
  };
}

/** The same request, with a credential's own proxy in place of the server's. Only a transport can use it. */
const withProxy = <T extends HostInfo>(request: T, proxyUrl: string | undefined): T =>
  proxyUrl ? { ...request, host: { ...request.host, proxyUrl } } : request;

/**
 * The wire's methods for a plugin that runs beside CLIProxyAPI, and so can read and write its folder. `finish`
 * lets the running refreshes end, and leaves every file with its live tokens.
 */
export function bridgeService(
  plugin: ProviderPlugin,
  callHost: Call,
  transport: Transport,
): { service: Service; finish(): Promise<void> } {
  const folders = new Folders(engineOn);
  const side = pluginSide(plugin, { callHost, send: senderOf(transport), saveLogin: loginSaver(folders) });
  const wire = side.service as Required<Service>;
  const models = new ModelCache();
  let configYaml: unknown;
  /** The server's settings, as it last gave them. */
  let host: HostInfo["host"];

  function contextFor(request: HostInfo): CallContext {
    host = request.host;
    return side.contextFor(request, undefined);
  }

  function engineOn(store: CredentialStore, authDir: string | undefined): Engine {
    const settings = readSettings({
      plugins: [plugin],
      store,
      concurrency: CONCURRENCY,
      config: { authDir },
      transport: transport ?? ((request) => sendThroughHost(callHost, undefined, request)),
      onEvent({ type, id, message }) {
        if (type === "unsaved")
          contextFor({ host }).logError(id, `has a new token that is only in memory: ${message}`);
      },
    });
    return createEngine({
      ...settings,
      longTimeoutMs: TOKEN_TIMEOUT_MS,
      // These calls carry no callback id. When a client disconnects, the server aborts every request that has one.
      callerFor: (ownProxy, signal) => side.callerFor(withProxy({ host }, ownProxy), signal),
    });
  }

  async function register(request: Message<"LifecycleRequest">, signal: AbortSignal | undefined) {
    const registration = await wire["plugin.register"](request, signal);
    if (request.configYaml !== configYaml) models.clear();
    configYaml = request.configYaml;
    return registration;
  }

  function parse(request: Message<"AuthParseRequest">, signal: AbortSignal | undefined) {
    const { path, fileName = "", json } = request;
    const file = typeof json === "string" && folders.open(path);
    if (!file) return wire["auth.parse"](request, signal);
    const context = contextFor(request);
    return parseFile(file, fileName, json, context).catch(logged(context, fileName, "cannot be read"));
  }

  function refresh(request: Message<"AuthRefreshRequest">) {
    const context = contextFor(request);
    return refreshFile(folders, request, context).catch(logged(context, request.id, "was not refreshed"));
  }

  const authMethods = (auth: AuthProvider<object>): Service => ({
    "auth.parse": parse,
    "auth.login.poll": (request) =>
      pollWithCallback(request, providerId(auth.identifier), (complete) =>
        withDeadline("The poll", TOKEN_TIMEOUT_MS, (signal) => wire["auth.login.poll"](complete, signal())),
      ),
    ...(auth.refresh && { "auth.refresh": refresh }),
  });

  const staticModels = (request: HostInfo, signal: AbortSignal | undefined) =>
    models.get("static", undefined, async () => wire["model.static"](request, signal));

  const modelMethods: Service = {
    "model.static": staticModels,
    "model.for_auth"(request, signal) {
      if (!plugin.models?.modelsForAuth) return staticModels(request, signal);
      return models.get(`credential ${request.id}`, request.storage, async () => {
        const { proxyUrl } = documentIn(request.storage, "StorageJSON").fields;
        return wire["model.for_auth"](withProxy(request, proxyUrl), signal);
      });
    },
  };

  const service: Service = {
    ...side.service,
    "plugin.register": register,
    "plugin.reconfigure": register,
    "plugin.shutdown": (request, signal) =>
      folders.close().then(() => wire["plugin.shutdown"](request, signal)),
    ...(plugin.auth && authMethods(plugin.auth)),
    ...(plugin.models && modelMethods),
  };
  return { service, finish: () => folders.close() };
}
