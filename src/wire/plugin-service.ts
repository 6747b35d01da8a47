import { checked } from "../core/checks.js";
import { filterKeys } from "../core/json-values.js";
import { readHostFields } from "../credential/host-keys.js";
import { changesAnything } from "../credential/update.js";
import type { Caller } from "../invoke/guard.js";
import {
  callModels,
  callParse,
  callPollLogin,
  callRefresh,
  callStartLogin,
  callStaticModels,
} from "../invoke/methods.js";
import { Pacers } from "../invoke/pacer.js";
import type { Polled } from "../invoke/results.js";
import type { AuthProvider, RefreshRequest } from "../plugin/auth-types.js";
import { modelOwner, type ProviderPlugin, providerId } from "../plugin/define.js";
import type { ModelProvider } from "../plugin/models.js";
import { EXTRAS_KEY, splitExtras, withExtras } from "./extras.js";
import { readStorage } from "./records.js";
import { loginReply, type Occasion, parseReply, updatedAuth, withFileNames } from "./replies.js";
import type { Message, Service } from "./rpc.js";

/** What every request says of its host. */
type Context = Message<"StaticModelRequest">;

/** Gives the way to call the plugin for one request. */
export type CallerFor = (request: Context, signal: AbortSignal | undefined) => Caller;

const nowAt = ({ clockOffsetMs = 0 }: Context) => Date.now() + clockOffsetMs;

function credentialIn(request: Message<"AuthRefreshRequest">, provider: string): RefreshRequest {
  const { id = "", metadata = {}, attributes = {} } = request;
  return { id, provider, storage: readStorage(request.storage, "StorageJSON"), metadata, attributes };
}

export function authService(auth: AuthProvider<object>, callerFor: CallerFor): Service {
  const provider = providerId(auth.identifier);
  const occasion = (request: Context): Occasion => ({
    provider,
    canRefresh: !!auth.refresh,
    now: nowAt(request),
  });
  // Go's host neither paces polls nor keeps them apart, and two at once could redeem one code twice.
  const pacers = new Pacers<Polled>();

  return {
    "auth.identifier": () => ({ identifier: provider }),

    async "auth.parse"(request, signal) {
      const { path = "", fileName = "" } = request;
      const json = filterKeys(readStorage(request.json, "RawJSON"), (key) => key !== EXTRAS_KEY);
      const fields = checked("invalid-credential", "credential", (at) => readHostFields(json, at));
      const shown = fields.type ? { ...json, type: fields.type } : json;
      const records = await callParse(callerFor(request, signal), auth, {
        provider,
        path,
        fileName,
        json: shown,
      });
      if (!records) return { handled: false };
      return parseReply(
        records,
        { name: fileName, text: request.json as string, json, fields },
        occasion(request),
      );
    },

    async "auth.login.start"(request, signal) {
      const given = {
        provider,
        redirectUrl: request.redirectUrl || undefined,
        metadata: request.metadata ?? {},
      };
      const { userCode, intervalMs, ...started } = await callStartLogin(
        callerFor(request, signal),
        auth,
        given,
      );
      pacers.forget(started.state);
      return { provider, ...started, metadata: withExtras(started.metadata, { userCode, intervalMs }) };
    },

    async "auth.login.poll"(request, signal) {
      const { state = "" } = request;
      const { metadata, callback, intervalMs } = splitExtras(request.metadata);
      const call = callerFor(request, signal);
      const pacer = pacers.of(state, intervalMs, nowAt(request));
      const result = await pacer.poll(
        { provider, state, metadata, callback },
        () => nowAt(request),
        async (paced) => {
          const polled = await callPollLogin(call, auth, paced);
          return polled.status === "success"
            ? { ...polled, auth: withFileNames(polled.auth, provider) }
            : polled;
        },
      );
      if (result.status === "success") return loginReply(result.auth, occasion(request));
      if (result.status === "error") return result;
      const extras = withExtras(result.metadata, { intervalMs: result.intervalMs });
      return { status: "pending", message: result.message, auth: extras && { metadata: extras } };
    },

    async "auth.refresh"(request, signal) {
      const before = credentialIn(request, provider);
      const update = await callRefresh(callerFor(request, signal), auth, before);
      const updated = updatedAuth(request, before, update, nowAt(request));
      return { auth: updated, nextRefreshAfter: updated.nextRefreshAfter };
    },
  };
}

export function modelService(
  plugin: ProviderPlugin,
  models: ModelProvider<object>,
  callerFor: CallerFor,
): Service {
  const provider = modelOwner(plugin);
  return {
    "model.static": async (request, signal) => ({
      provider,
      models: await callStaticModels(callerFor(request, signal), models),
    }),

    async "model.for_auth"(request, signal) {
      const before = credentialIn(request, provider);
      const found = await callModels(callerFor(request, signal), models, before);
      const authUpdate = changesAnything(found.update)
        ? updatedAuth(request, before, found.update)
        : undefined;
      return { provider, models: found.models, authUpdate };
    },
  };
}
