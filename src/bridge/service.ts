import { withDeadline } from "../core/deadline.js";
import { asError } from "../core/network.js";
import { writeDocument } from "../credential/document.js";
import { proxyToUse } from "../credential/host-keys.js";
import type { AuthHostOptions } from "../host/types.js";
import type { AuthProvider } from "../plugin/auth-types.js";
import { type ProviderPlugin, providerId } from "../plugin/define.js";
import { TOKEN_TIMEOUT_MS } from "../wire/client.js";
import { pluginSide, type Surroundings } from "../wire/handler.js";
import type { Context } from "../wire/occasion.js";
import { documentIn } from "../wire/records.js";
import type { Call, Message, Service } from "../wire/rpc.js";
import { AuthFiles } from "./auth-file.js";
import { Copies } from "./copies.js";
import { loginPlacer, pollWithCallback } from "./logins.js";
import { ModelCache } from "./model-cache.js";
import { refreshFile } from "./refresh.js";

type Transport = AuthHostOptions["transport"];

function senderOf(transport: Transport): Surroundings["send"] {
  if (!transport) return undefined;
  return async (request, { host }) => {
    const proxyUrl = proxyToUse(host?.proxyUrl);
    return transport(request, proxyUrl ? { proxyUrl } : {});
  };
}

/** The same request, with a credential's own proxy in place of the server's. Only a transport can use it. */
const withProxy = <T extends Context>(request: T, proxyUrl: string | undefined): T =>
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
  const files = new AuthFiles();
  const copies = new Copies(files);
  const side = pluginSide(plugin, { callHost, send: senderOf(transport), placeLogin: loginPlacer(files) });
  const wire = side.service as Required<Service>;
  const models = new ModelCache();
  /** The running refreshes, by the credential that the server sent. */
  const refreshes = new Map<string, Promise<Message<"AuthRefreshResponse">>>();
  let configYaml: unknown;

  async function finish(): Promise<void> {
    do {
      await Promise.allSettled(refreshes.values());
      await Promise.allSettled(files.all().map((file) => file.repair()));
    } while (refreshes.size > 0);
  }

  async function register(request: Message<"LifecycleRequest">, signal: AbortSignal | undefined) {
    const registration = await wire["plugin.register"](request, signal);
    if (request.configYaml !== configYaml) models.clear();
    configYaml = request.configYaml;
    return registration;
  }

  /** The file's text with the refreshes that it has missed, which are also written back to it. */
  function liveText({ path, json }: Message<"AuthParseRequest">): string | Uint8Array | undefined {
    if (!path) return json;
    const file = files.open(path);
    copies.noteChange(file);
    try {
      const document = file.see(json);
      const live = file.catchUp(document);
      if (live === document) return json;
      // If this fails, the server still saves the live tokens from the reply.
      file.repair().catch(() => {});
      return writeDocument(live, json as string);
    } catch {
      // The handler reports a broken file.
      return json;
    }
  }

  async function refresh(auth: AuthProvider<object>, given: Message<"AuthRefreshRequest">) {
    // When a client disconnects, the server aborts every request that carries the call's callback id.
    const request = { ...given, callbackId: undefined };
    const file = files.open(request.attributes?.path, request.id);
    const occasion = side.occasionFor(request, undefined);
    const occasionWith = (proxyUrl: string | undefined, signal: AbortSignal) =>
      side.occasionFor(withProxy(request, proxyUrl), signal);
    try {
      return await refreshFile({ auth, request, file, copies, occasion, occasionWith });
    } catch (error) {
      // The server logs this only when it is debugging.
      occasion.logError(file.name, `was not refreshed: ${asError(error).message}`);
      throw error;
    }
  }

  /** The server asks again as soon as it has given up on a call, so a repeat joins the running refresh. */
  function refreshOnce(auth: AuthProvider<object>, request: Message<"AuthRefreshRequest">) {
    const key = `${request.id}\0${request.storage}`;
    const running = refreshes.get(key) ?? refresh(auth, request).finally(() => refreshes.delete(key));
    refreshes.set(key, running);
    return running;
  }

  const authMethods = (auth: AuthProvider<object>): Service => ({
    "auth.parse": (request, signal) => wire["auth.parse"]({ ...request, json: liveText(request) }, signal),
    "auth.login.poll": (request) =>
      pollWithCallback(request, providerId(auth.identifier), (complete) =>
        withDeadline("The poll", TOKEN_TIMEOUT_MS, (signal) => wire["auth.login.poll"](complete, signal())),
      ),
    ...(auth.refresh && { "auth.refresh": (request) => refreshOnce(auth, request) }),
  });

  const staticModels = (request: Context, signal: AbortSignal | undefined) =>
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
    "plugin.shutdown": (request, signal) => finish().then(() => wire["plugin.shutdown"](request, signal)),
    ...(plugin.auth && authMethods(plugin.auth)),
    ...(plugin.models && modelMethods),
  };
  return { service, finish };
}
