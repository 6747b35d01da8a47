import { createEngine, type Engine } from "../../auth/host/engine.js";
import type { CredentialFile } from "../../auth/host/file.js";
import { readSettings } from "../../auth/host/settings.js";
import type { CredentialStore } from "../../auth/host/store.js";
import type { AuthProvider } from "../../auth/plugin/auth-types.js";
import { type ProviderPlugin, providerId } from "../../auth/plugin/define.js";
import { withDeadline } from "../../core/deadline.js";
import { type HostInfo, logged } from "../wire/call-context.js";
import { TIMEOUT_MS, TOKEN_TIMEOUT_MS } from "../wire/client.js";
import { pluginSide } from "../wire/handler.js";
import { sendThroughHost, streamThroughHost } from "../wire/host-calls.js";
import { documentIn } from "../wire/records.js";
import type { Call, Message, Service } from "../wire/rpc.js";
import { executorService } from "./chats.js";
import {
  Folders,
  loginSaver,
  MAX_BACKOFF_MS,
  parseFile,
  pollWithCallback,
  refreshFile,
  restWatcher,
  resumeAfterRestart,
} from "./credentials.js";
import type { Format } from "./formats.js";
import { ModelCache } from "./model-cache.js";
import { send, type Transport } from "./network.js";

/** As many refreshes as the server runs at once. */
const CONCURRENCY = 16;

type Answer = (request: HostInfo, signal: AbortSignal | undefined) => unknown;

interface BridgeService {
  readonly service: Service;
  /** Takes over from a process that has died. It never rejects. */
  resume(): Promise<void>;
  /** Lets the running refreshes end, and leaves every file with its live tokens. */
  finish(): Promise<void>;
}

/** The wire's methods for a plugin that runs beside CLIProxyAPI, and so can read and write its folder. */
export function bridgeService(
  plugin: ProviderPlugin,
  callHost: Call,
  transport: Transport,
  format: Format | undefined,
): BridgeService {
  const folders = new Folders(engineOn);
  const side = pluginSide(plugin, {
    callHost,
    send: sendForPlugin,
    saveLogin: loginSaver(folders),
    hasExecutor: format !== undefined,
  });
  const wire = side.service as Required<Service>;
  const models = new ModelCache();
  const watchForRest = restWatcher(folders, callHost);
  let configYaml: unknown;
  /** The server's settings, as it last gave them. */
  let host: HostInfo["host"];

  const contextFor = (request: HostInfo) => side.contextFor(request, undefined);

  /** A chat or a retry brings no settings, so they are kept from every call that does. */
  function keepingSettings(methods: Service): Service {
    const keeping =
      (answer: Answer): Answer =>
      (request, signal) => {
        host = request.host ?? host;
        return answer(request, signal);
      };
    const entries = Object.entries(methods as Record<string, Answer>);
    return Object.fromEntries(entries.map(([method, answer]) => [method, keeping(answer)]));
  }

  function sendForPlugin(request: Request, info: HostInfo): Promise<Response> {
    const sendThroughServer = (sent: Request) => sendThroughHost(callHost, info.callbackId, sent);
    return send(request, { host: info.host, ownProxy: info.ownProxy, transport, sendThroughServer });
  }

  function sendChat(request: Request, ownProxy: string | undefined, callbackId: string | undefined) {
    const sendThroughServer = (sent: Request) => streamThroughHost(callHost, callbackId, sent);
    return send(request, { host, ownProxy, transport, sendThroughServer });
  }

  function engineOn(store: CredentialStore, authDir: string | undefined): Engine {
    const settings = readSettings({
      plugins: [plugin],
      store,
      concurrency: CONCURRENCY,
      config: { authDir },
      transport: (request, { proxyUrl }) => sendForPlugin(request, { host, ownProxy: proxyUrl }),
      onEvent({ type, id, message }) {
        if (type === "unsaved")
          contextFor({ host }).logError(id, `has a new token that is only in memory: ${message}`);
      },
    });
    return createEngine({
      ...settings,
      longTimeoutMs: TOKEN_TIMEOUT_MS,
      maxBackoffMs: MAX_BACKOFF_MS,
      // These calls carry no callback id. When a client disconnects, the server aborts every request that has one.
      callerFor: (ownProxy, signal) => side.callerFor({ host, ownProxy }, signal),
    });
  }

  async function register(request: Message<"LifecycleRequest">, signal: AbortSignal | undefined) {
    const registration = await wire["plugin.register"](request, signal);
    if (request.configYaml !== configYaml) models.clear();
    configYaml = request.configYaml;
    if (!format) return registration;
    // In any other scope, the server drops an executor whose models one of its own providers also has.
    const executor = {
      executor: true,
      modelScope: "oauth",
      inputFormats: format.names,
      outputFormats: format.names,
    };
    return { ...registration, capabilities: { ...registration.capabilities, ...executor } };
  }

  function parse(request: Message<"AuthParseRequest">, signal: AbortSignal | undefined) {
    const { path, fileName = "", json } = request;
    const file = typeof json === "string" && folders.open(path);
    if (!file) return wire["auth.parse"](request, signal);
    const context = contextFor(request);
    return parseFile(file, fileName, json, context).catch(logged(context, fileName, "cannot be read"));
  }

  async function refresh(request: Message<"AuthRefreshRequest">) {
    const context = contextFor(request);
    const onFailure = logged(context, request.id, "was not refreshed");
    const reply = await refreshFile(folders, request, context).catch(onFailure);
    watchForRest(request.attributes?.path);
    return reply;
  }

  const authMethods = (auth: AuthProvider<object>): Service => ({
    "auth.parse": parse,
    "auth.login.poll"(request) {
      return pollWithCallback(request, providerId(auth.identifier), (complete) =>
        withDeadline("The poll", TOKEN_TIMEOUT_MS, (signal) => wire["auth.login.poll"](complete, signal())),
      );
    },
    ...(auth.refresh && { "auth.refresh": refresh }),
    ...(format &&
      executorService({ provider: providerId(auth.identifier), format, folders, callHost, send: sendChat })),
  });

  /** A discovery may be retried long after the server's call, so it has a deadline of its own. */
  const timed =
    <T>(discover: (signal: AbortSignal) => T | Promise<T>) =>
    () =>
      withDeadline("Model discovery", TIMEOUT_MS, (signal) => discover(signal()));

  function staticModels(request: HostInfo, file?: CredentialFile) {
    return models.get({
      key: "static",
      file,
      discover: timed((signal) => wire["model.static"](request, signal)),
    });
  }

  function modelsForAuth(request: Message<"AuthModelRequest">) {
    const file = folders.open(request.attributes?.path)?.file;
    if (!plugin.models?.modelsForAuth) return staticModels(request, file);
    const discover = timed((signal) => {
      const { proxyUrl } = file?.snapshot ?? documentIn(request.storage, "StorageJSON").fields;
      const proxied = { ...request, host, ownProxy: proxyUrl };
      return wire["model.for_auth"](proxied, signal);
    });
    return models.get({ key: `credential ${request.id}`, version: request.storage, file, discover });
  }

  async function resume(): Promise<void> {
    if (plugin.auth)
      await resumeAfterRestart(folders, providerId(plugin.auth.identifier), callHost).catch(() => {});
  }

  function finish(): Promise<void> {
    models.clear();
    return folders.close();
  }

  const service: Service = {
    ...side.service,
    "plugin.register": register,
    "plugin.reconfigure": register,
    "plugin.shutdown": (request, signal) => finish().then(() => wire["plugin.shutdown"](request, signal)),
    ...(plugin.auth && authMethods(plugin.auth)),
    ...(plugin.models && {
      "model.static": (request) => staticModels(request),
      "model.for_auth": modelsForAuth,
    }),
  };
  return { service: keepingSettings(service), resume, finish };
}
