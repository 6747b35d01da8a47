import { jsonToParse } from "../credential/document.js";
import type { ParsedAuth } from "../credential/grant.js";
import { snapshotOf } from "../credential/snapshot.js";
import { changesAnything } from "../credential/update.js";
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
import type { AuthProvider } from "../plugin/auth-types.js";
import { modelOwner, type ProviderPlugin, providerId } from "../plugin/define.js";
import type { ModelProvider } from "../plugin/models.js";
import { type CallContext, type HostInfo, logged } from "./call-context.js";
import { splitExtras, withExtras } from "./extras.js";
import { loginRecords, withUserCode } from "./go-logins.js";
import { goRecords } from "./go-records.js";
import { asRecords, documentIn, toWire } from "./records.js";
import type { Message, Service } from "./rpc.js";
import { credentialIn, updatedRecord } from "./updates.js";

/** Gives the context of a request. */
export type ContextFor = (request: HostInfo, signal: AbortSignal | undefined) => CallContext;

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

export function authService(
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

export function modelService(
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
