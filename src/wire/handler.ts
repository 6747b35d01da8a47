import { PluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { nonEmpty } from "../core/json-values.js";
import { type Facilities, guarded } from "../invoke/guard.js";
import { definePlugin, type ProviderPlugin } from "../plugin/define.js";
import { secretsOf } from "../redaction/sources.js";
import { sendThroughHost } from "./host-calls.js";
import { authService, type CallerFor, modelService } from "./plugin-service.js";
import { OPTIONAL_METHODS } from "./remote.js";
import { type Call, invoke, type Service, serve } from "./rpc.js";

/** Later versions change nothing for auth or models, and older hosts refuse them. */
const SCHEMA_VERSION = 1;

/**
 * The plugin's side of the wire. The result answers any method and payload with an envelope, and never
 * rejects. `callHost` carries `host.fetch` and `host.log` back; without it, the first fails and the
 * second is silent.
 *
 * @throws `invalid-argument`, as `definePlugin` does.
 */
export function createPluginHandler(
  plugin: ProviderPlugin,
  { callHost }: { readonly callHost?: Call | undefined } = {},
): Call {
  const { metadata, auth, models } = definePlugin(plugin);
  const lacks = auth ? OPTIONAL_METHODS.filter((name) => !auth[name]) : [];
  let configYaml = "";
  let isShutDown = false;
  let running = 0;
  const onIdle: (() => void)[] = [];

  const callerFor: CallerFor = ({ host: config = {}, callbackId, clockOffsetMs = 0 }, given) => {
    let signal = given;
    const facilities: Facilities = {
      send: (request) => sendThroughHost(callHost, callbackId, request),
      log: (level, message, fields) =>
        callHost &&
        invoke(callHost, "host.log", { callbackId, level, message, fields: fields as JsonObject }),
      signal() {
        signal ??= new AbortController().signal;
        return signal;
      },
      now: () => Date.now() + clockOffsetMs,
      config,
      configYaml,
    };
    return async (secrets, work) => {
      secrets.named.push(config.proxyUrl);
      secrets.texts.push(configYaml);
      running++;
      try {
        return await guarded(facilities, secrets, work);
      } finally {
        if (--running === 0) while (onIdle.length > 0) onIdle.pop()?.();
      }
    };
  };

  const callerIfOpen: CallerFor = (request, signal) => {
    if (isShutDown) throw new PluginKitError("closed", "The plugin has been shut down");
    return callerFor(request, signal);
  };

  // Go's host expects the whole registration from both methods, and may send either one first.
  const register: Service["plugin.register"] & object = async ({ configYaml: text = "" }, signal) => {
    if (typeof text !== "string")
      throw new PluginKitError("invalid-message", "config_yaml is not UTF-8 text");
    isShutDown = false;
    const secrets = { ...secretsOf({}), texts: [text] };
    await callerFor({}, signal)(secrets, (host) => plugin.configure?.(text, { ...host, configYaml: text }));
    configYaml = text;
    return {
      schemaVersion: SCHEMA_VERSION,
      metadata,
      lacks: nonEmpty(lacks),
      capabilities: { auth: !!auth, models: !!models },
    };
  };

  return serve({
    "plugin.register": register,
    "plugin.reconfigure": register,
    async "plugin.shutdown"(_, signal) {
      if (isShutDown) return {};
      isShutDown = true;
      if (running > 0) await new Promise<void>((resolve) => onIdle.push(resolve));
      await callerFor({}, signal)(secretsOf({}), () => plugin.shutdown?.());
      return {};
    },
    ...(auth && authService(auth, callerIfOpen)),
    ...(models && modelService(plugin, models, callerIfOpen)),
  });
}
