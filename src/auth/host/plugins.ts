import { checked, list, object, quote, report } from "../../core/checks.js";
import { withDeadline } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { keepAlive } from "../../core/network.js";
import { type Document, jsonToParse } from "../credential/document.js";
import { proxyToUse } from "../credential/host-keys.js";
import type { Claim } from "../credential/snapshot.js";
import { type Caller, guarded, type HostServices } from "../invoke/guard.js";
import { callParse } from "../invoke/methods.js";
import type { AuthProvider } from "../plugin/auth-types.js";
import { checkAuthProviderShape, modelOwner, type ProviderPlugin, providerId } from "../plugin/define.js";
import type { ModelProvider } from "../plugin/models.js";
import type { Settings } from "./settings.js";

/** For whom a plugin is called. */
export interface CallScope {
  readonly provider: string;
  readonly proxyUrl: string | undefined;
  /** The whole credential file, whose secrets the plugin may have seen. */
  readonly json?: unknown;
}

/** A host's plugins, and the network and log that it lends them. */
export class Plugins {
  readonly #settings: Settings;
  readonly #auth = new Map<string, AuthProvider<object>>();
  readonly #models = new Map<string, ModelProvider<object>>();

  /** @throws `invalid-argument` */
  constructor(settings: Settings) {
    this.#settings = settings;
    checked("invalid-argument", "host options", (at) => {
      for (const item of list(object, settings.plugins, at, "plugins") ?? []) {
        // An item is a whole plugin, or only its auth provider.
        const isPlugin = !("identifier" in item) && ("auth" in item || "models" in item);
        const plugin = (isPlugin ? item : { auth: item }) as unknown as ProviderPlugin;
        if (plugin.auth) {
          checkAuthProviderShape(plugin.auth);
          const id = providerId(plugin.auth.identifier);
          if (this.#auth.has(id))
            report(at, "plugins", "duplicate-id", `two have the identifier ${quote(id)}`);
          this.#auth.set(id, plugin.auth);
        }
        if (plugin.models && !this.#models.has(modelOwner(plugin)))
          this.#models.set(modelOwner(plugin), plugin.models);
      }
    });
  }

  /** @throws `not-found` */
  auth(provider: string): AuthProvider<object> {
    const auth = this.#auth.get(provider);
    if (auth) return auth;
    throw new PluginKitError("not-found", `No plugin has the identifier ${quote(provider)}`);
  }

  models(provider: string): ModelProvider<object> | undefined {
    return this.#models.get(provider);
  }

  /** @throws `proxy-unavailable` for a proxy with no transport. A direct connection is never made instead. */
  assertCanSend(ownProxy: string | undefined): void {
    const { transport, config } = this.#settings;
    if (transport || !proxyToUse(ownProxy, config?.proxyUrl)) return;
    throw new PluginKitError(
      "proxy-unavailable",
      "A proxy is set, and the host has no transport option that could use it",
    );
  }

  /** Sends a request through the host's transport, with a credential's proxy. */
  async send(
    input: string | Request,
    init: RequestInit | undefined,
    ownProxy: string | undefined,
  ): Promise<Response> {
    this.assertCanSend(ownProxy);
    const { transport, config } = this.#settings;
    if (!transport) return fetch(input, init);
    const proxyUrl = proxyToUse(ownProxy, config?.proxyUrl);
    const request = input instanceof Request && !init ? input : new Request(input, init);
    return keepAlive(request, await transport(request, proxyUrl ? { proxyUrl } : {}));
  }

  /** Calls a plugin with no deadline but the one behind `signal`. */
  caller({ provider, proxyUrl, json }: CallScope, signal: () => AbortSignal): Caller {
    const { log, now, callerFor, config = {} } = this.#settings;
    const services: HostServices = {
      send: (request) => this.send(request, undefined, proxyUrl),
      log: (level, message, fields) => log?.[level]?.(message, { provider, ...fields }),
      signal,
      now,
      config,
    };
    const call: Caller =
      callerFor?.(proxyUrl, signal) ?? ((secrets, work) => guarded(services, secrets, work));
    return (secrets, work) => {
      secrets.stored.push(json);
      secrets.named.push(proxyUrl);
      return call(secrets, work);
    };
  }

  /** Calls a plugin for something that is safe to abandon after `ms`. */
  timedCaller(scope: CallScope, what: string, ms = this.#settings.timeoutMs): Caller {
    return (secrets, work) =>
      withDeadline(`${scope.provider}: ${what}`, ms, (signal) => this.caller(scope, signal)(secrets, work));
  }

  /** Asks the plugin that a file's `type` names, or with no type each in turn. One's error does not stop the rest. */
  async claim(fileName: string, document: Document, ms?: number): Promise<Claim | undefined> {
    const { json, fields } = document;
    const { authDir } = this.#settings.config ?? {};
    const path = authDir ? `${authDir}/${fileName}` : fileName;
    const shown = jsonToParse(document);
    let failure: unknown;
    for (const provider of fields.type ? [fields.type] : this.#auth.keys()) {
      const auth = this.#auth.get(provider);
      if (!auth) continue;
      try {
        const call = this.timedCaller({ provider, proxyUrl: fields.proxyUrl }, "parse", ms);
        const parsed = await callParse(call, auth, { provider, path, fileName, json: shown });
        if (!parsed) continue;
        return { provider, hasRefresh: auth.refresh !== undefined, parsed, json };
      } catch (error) {
        failure ??= error;
      }
    }
    if (failure) throw failure;
    return undefined;
  }
}
