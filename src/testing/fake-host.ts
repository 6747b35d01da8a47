import { type HostConfig, type HostContext, type LogLevel, loggerOf } from "../auth/plugin/host-context.js";
import { PluginKitError } from "../core/error.js";
import { knownOptions } from "../core/options.js";

/** A request that a plugin made. */
export interface RecordedRequest {
  readonly method: string;
  readonly url: string;
  /** Names are in lower case. */
  readonly headers: Record<string, string>;
  readonly body: string;
}

/** A host for calling a plugin directly. It records what the plugin did, secrets and all. */
export interface FakeHost extends HostContext {
  readonly requests: RecordedRequest[];
  readonly logs: { readonly level: LogLevel; readonly message: string; readonly fields?: unknown }[];
}

/** What a {@link fakeHost} is made of. */
export interface FakeHostOptions {
  /** Stands in for the upstream. It is always given one `Request`. Without it, every request fails. */
  readonly fetch?: ((request: Request) => Response | Promise<Response>) | undefined;
  /** Defaults to `Date.now`. */
  readonly now?: (() => number) | undefined;
  readonly config?: HostConfig | undefined;
  readonly signal?: AbortSignal | undefined;
}

/**
 * Makes a host for unit tests. It never reaches the network by itself.
 *
 * @example
 * ```ts
 * import { fakeHost } from "provider-plugin-kit/testing";
 *
 * const host = fakeHost({ fetch: () => Response.json({ access_token: "second" }) });
 * await host.fetch("https://auth.acme.example/token");
 * console.log(host.requests);
 * ```
 */
export function fakeHost(options: FakeHostOptions = {}): FakeHost {
  const given = knownOptions(options, ["fetch", "now", "config", "signal"]);
  const { fetch, now = Date.now, config = {}, signal = new AbortController().signal } = given;
  const requests: FakeHost["requests"] = [];
  const logs: FakeHost["logs"] = [];
  return {
    requests,
    logs,
    now,
    config,
    signal,
    log: loggerOf((level, message, fields) => logs.push({ level, message, ...(fields && { fields }) })),
    async fetch(input, init) {
      const request = new Request(input, init);
      const { method, url, headers } = request;
      requests.push({
        method,
        url,
        headers: Object.fromEntries(headers),
        body: await request.clone().text(),
      });
      if (!fetch) throw new PluginKitError("transient", "This fakeHost was given no fetch");
      return fetch(request);
    },
  };
}
