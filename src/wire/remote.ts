import type { JsonObject } from "../core/json.js";
import { defined, filterKeys, nonEmpty } from "../core/json-values.js";
import type { AuthProvider, RefreshRequest } from "../plugin/auth-types.js";
import type { PluginMetadata } from "../plugin/define.js";
import type { HostContext } from "../plugin/host-context.js";
import type { ModelInfo, ModelProvider } from "../plugin/models.js";
import { type Secrets, secretsOf } from "../redaction/sources.js";
import { authorizationIn } from "./attributes.js";
import { splitExtras, withExtras } from "./extras.js";
import { fromWire, isScheduleKey, recordsFromWire } from "./records.js";
import type { Message, Method, RequestOf, ResultOf } from "./rpc.js";

/** Calls the plugin on behalf of `host`, and converts the reply. `line` makes the plugin's text safe to show. */
export type Ask = <M extends Method, T>(
  method: M,
  request: RequestOf<M>,
  host: HostContext,
  secrets: Secrets,
  convert: (reply: ResultOf<M>, line: (text: string) => string) => T,
) => Promise<T>;

function credentialMessage({ id, provider, storage, metadata, attributes }: RefreshRequest<object>) {
  // The schedule's keys are not sent, so any in the reply were set by this refresh.
  const sent = filterKeys(metadata, (key) => !isScheduleKey(key));
  return { id, provider, storage: JSON.stringify(storage), metadata: sent, attributes };
}

const credentialSecrets = ({ storage, metadata, attributes }: RefreshRequest<object>) =>
  secretsOf(storage, metadata, attributes);

export const OPTIONAL_METHODS = ["startLogin", "pollLogin", "refresh", "authorize"] as const;

export function remoteAuth(identifier: string, lacks: readonly string[], ask: Ask): AuthProvider<object> {
  const auth: AuthProvider<object> = {
    identifier,

    parse: ({ json, ...request }, host) =>
      ask("auth.parse", { ...request, json: JSON.stringify(json) }, host, secretsOf(json), (reply) =>
        reply.handled ? { handled: true, auth: recordsFromWire(reply, host.now()) } : { handled: false },
      ),

    startLogin: (request, host) =>
      ask(
        "auth.login.start",
        request,
        host,
        secretsOf({}, request.metadata),
        ({ url = "", state = "", expiresAt, metadata: all }) => {
          const { metadata, userCode, intervalMs } = splitExtras(all);
          return defined({ url, state, expiresAt, metadata: nonEmpty(metadata), userCode, intervalMs });
        },
      ),

    pollLogin: ({ provider, state, metadata, callback }, host) =>
      ask(
        "auth.login.poll",
        { provider, state, metadata: withExtras(metadata, { callback }) },
        host,
        secretsOf([metadata, callback]),
        (reply, line) => {
          const message = reply.message ? line(reply.message) : undefined;
          if (reply.status === "success")
            return { status: "success", auth: recordsFromWire(reply, host.now()) };
          if (reply.status === "error") return { status: "error", message: message ?? "The login failed" };
          const later = splitExtras(reply.auth?.metadata);
          return defined({
            status: "pending" as const,
            message,
            intervalMs: later.intervalMs,
            metadata: nonEmpty(later.metadata),
          });
        },
      ),

    refresh: (request, host) =>
      ask("auth.refresh", credentialMessage(request), host, credentialSecrets(request), (reply) => {
        const wire = {
          ...reply.auth,
          nextRefreshAfter: reply.nextRefreshAfter ?? reply.auth?.nextRefreshAfter,
        };
        const { storage, metadata, expiresAt, nextRefreshAfter } = fromWire(wire, host.now());
        return defined({ storage, metadata, expiresAt, nextRefreshAfter });
      }),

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

export function remoteModels(
  plugin: PluginMetadata,
  provider: string | undefined,
  ask: Ask,
): ModelProvider<object> {
  return {
    provider,
    staticModels: (host) => ask("model.static", { plugin }, host, secretsOf({}), modelsOf),
    modelsForAuth: (request, host) =>
      ask(
        "model.for_auth",
        { plugin, ...credentialMessage(request) },
        host,
        credentialSecrets(request),
        (reply) => {
          const { storage, metadata } = fromWire(reply.authUpdate ?? {}, host.now());
          const authUpdate = nonEmpty(storage) || metadata ? defined({ storage, metadata }) : undefined;
          return defined({ models: modelsOf(reply), authUpdate });
        },
      ),
  };
}
