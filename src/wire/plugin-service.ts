import { checked } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { cloneJson, defined, filterKeys } from "../core/json-values.js";
import type { AuthProvider, Awaitable, RefreshRequest } from "../plugin/auth-types.js";
import { modelOwner, type ProviderPlugin, providerId } from "../plugin/define.js";
import { changesAnything, deltaOf, warnOfIssues } from "../plugin/delta.js";
import { jsonForParse, readHostFields } from "../plugin/file.js";
import type { Guard } from "../plugin/guard.js";
import { discoverModels, type ModelProvider } from "../plugin/models.js";
import { secretsOf } from "../plugin/redact.js";
import { pollOnce, readParseResult, readStartResult } from "../plugin/results.js";
import type { Secrets } from "../redaction/scrub.js";
import { EXTRAS_KEY, splitExtras, withExtras } from "./extras.js";
import { readStorage } from "./records.js";
import { loginReply, type Occasion, parseReply, updatedAuth } from "./replies.js";
import type { Message, Service } from "./rpc.js";

/** Runs part of the plugin for one request, with its secrets guarded. */
export type Run = <T>(
  request: Message<"StaticModelRequest">,
  signal: AbortSignal | undefined,
  secrets: Secrets,
  work: (guard: Guard) => Awaitable<T>,
) => Promise<T>;

/** The credential in a request, and the plugin's own copy of it. */
function credentialOf(request: Message<"AuthRefreshRequest">, provider: string) {
  const { id = "", metadata = {}, attributes = {} } = request;
  const before = { storage: readStorage(request.storage, "StorageJSON"), metadata };
  const given: RefreshRequest = {
    id,
    provider,
    storage: cloneJson(before.storage),
    metadata: cloneJson(metadata),
    attributes: { ...attributes },
  };
  return { before, given, secrets: secretsOf(before.storage, given.storage, metadata, attributes) };
}

export function authService(auth: AuthProvider<object>, run: Run): Service {
  const provider = providerId(auth.identifier);
  const occasion = ({ host }: Guard): Occasion => ({ provider, canRefresh: !!auth.refresh, now: host.now() });
  const polls = new Map<string, Promise<Message<"AuthLoginPollResponse">>>();

  return {
    "auth.identifier": () => ({ identifier: provider }),

    "auth.parse"(request, signal) {
      const json = filterKeys(readStorage(request.json, "RawJSON"), (key) => key !== EXTRAS_KEY);
      const fields = checked("invalid-credential", "credential", (at) => readHostFields(json, at));
      const { path = "", fileName = "" } = request;
      return run(request, signal, secretsOf(json), async (guard) => {
        const given = { provider, path, fileName, json: jsonForParse(json, fields) };
        const records = readParseResult(await auth.parse(given, guard.host));
        if (!records) return { handled: false };
        return parseReply(
          records,
          { name: fileName, text: request.json as string, json, fields },
          occasion(guard),
        );
      });
    },

    "auth.login.start"(request, signal) {
      const { metadata = {}, redirectUrl } = request;
      return run(request, signal, secretsOf({}, metadata), async ({ host }) => {
        if (!auth.startLogin) throw new PluginKitError("unsupported", `${provider} has no login`);
        const given = defined({ provider, redirectUrl: redirectUrl || undefined, metadata });
        const { userCode, intervalMs, ...started } = readStartResult(await auth.startLogin(given, host));
        return { provider, ...started, metadata: withExtras(started.metadata, { userCode, intervalMs }) };
      });
    },

    // Go's host does not keep polls apart, and two at once could redeem one code twice.
    "auth.login.poll"(request, signal) {
      const { state = "" } = request;
      const { metadata, callback } = splitExtras(request.metadata);
      const poll =
        polls.get(state) ??
        run(request, signal, secretsOf(metadata, callback), async (guard) => {
          const result = await pollOnce(auth, defined({ provider, state, metadata, callback }), guard);
          if (result.status === "success") return loginReply(result.auth, occasion(guard));
          if (result.status === "error") return result;
          const extras = withExtras(result.metadata, { intervalMs: result.intervalMs });
          return { status: "pending", message: result.message, auth: extras && { metadata: extras } };
        }).finally(() => polls.delete(state));
      polls.set(state, poll);
      return poll;
    },

    "auth.refresh"(request, signal) {
      const { before, given, secrets } = credentialOf(request, provider);
      return run(request, signal, secrets, async ({ host }) => {
        const delta = warnOfIssues(deltaOf(before, await auth.refresh?.(given, host)), host);
        const updated = updatedAuth(request, before, delta, host.now());
        return { auth: updated, nextRefreshAfter: updated.nextRefreshAfter };
      });
    },
  };
}

export function modelService(plugin: ProviderPlugin, models: ModelProvider<object>, run: Run): Service {
  const provider = modelOwner(plugin);
  return {
    "model.static": (request, signal) =>
      run(request, signal, secretsOf({}), async ({ host }) => ({
        provider,
        models: (await discoverModels(models, undefined, host)).models,
      })),

    "model.for_auth"(request, signal) {
      const { before, given, secrets } = credentialOf(request, provider);
      return run(request, signal, secrets, async ({ host }) => {
        const found = await discoverModels(models, given, host);
        const delta = warnOfIssues(deltaOf(before, found.authUpdate), host);
        return {
          provider,
          models: found.models,
          authUpdate: changesAnything(delta) ? updatedAuth(request, before, delta) : undefined,
        };
      });
    },
  };
}
