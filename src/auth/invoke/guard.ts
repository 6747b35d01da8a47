import { untilAborted } from "../../core/deadline.js";
import { isPluginKitError, PluginKitError } from "../../core/error.js";
import { failureCode, readBody, toResponse } from "../../core/network.js";
import { notify } from "../../core/options.js";
import { oneLine, type Scrub, scrubbed, scrubValue } from "../../core/redaction/scrub.js";
import { REDACTED, redactProxy } from "../../core/redaction/secrets.js";
import { noteHeaders, noteUrl, type Secrets } from "../../core/redaction/sources.js";
import type { Awaitable } from "../plugin/auth-types.js";
import { type HostConfig, type HostContext, type LogLevel, loggerOf } from "../plugin/host-context.js";

const MAX_BODY_BYTES = 16_777_216;
/** Token replies are small, so only the start of a body is searched for secrets. */
const SEARCHED_BYTES = 262_144;

/** What a host really provides. A plugin only meets it through {@link guarded}. */
export interface HostServices {
  send(request: Request): Promise<Response>;
  log(level: LogLevel, message: string, fields: Record<string, unknown> | undefined): unknown;
  /** Called only if the plugin uses its signal or the network, since making one is slow. */
  signal(): AbortSignal;
  now(): number;
  readonly config: HostConfig;
  readonly configYaml?: string | undefined;
}

/** Part of a plugin's work. `line` makes the plugin's text safe to show. */
export type Work<T> = (host: HostContext, line: Scrub) => Awaitable<T>;

/** A host's way of calling one plugin. It adds its own secrets to the call's, and ends in {@link guarded}. */
export type Caller = <T>(secrets: Secrets, work: Work<T>) => Promise<T>;

/** The host's configuration as plugins may see it: without the proxy's password. */
export const publicConfig = (config: HostConfig): HostConfig =>
  config.proxyUrl
    ? { ...config, proxyUrl: redactProxy(config.proxyUrl).replace(`${REDACTED}@`, "") }
    : config;

/** Sends a plugin's request, and notes the secrets in it and in the reply. */
async function exchange(services: HostServices, secrets: Secrets, asked: Request): Promise<Response> {
  const note = (headers: Headers, body: Uint8Array | null) => {
    noteHeaders(secrets, headers);
    if (body) secrets.texts.push(new TextDecoder().decode(body.subarray(0, SEARCHED_BYTES)));
  };
  const { url, method, headers, redirect } = asked;
  const signal = AbortSignal.any([asked.signal, services.signal()]);
  try {
    signal.throwIfAborted();
    noteUrl(secrets, url);
    const body = asked.body && (await readBody(asked, MAX_BODY_BYTES, signal));
    note(headers, body);
    if (!/^https?:/.test(url))
      throw new PluginKitError("invalid-argument", "host.fetch takes only http(s) URLs");
    const request = new Request(url, { method, headers, redirect, body, signal });
    const response = await untilAborted(services.send(request), signal);
    const reply = await readBody(response, MAX_BODY_BYTES, signal);
    note(response.headers, reply);
    const buffered = toResponse(response.status, response.headers, reply);
    return Object.defineProperty(buffered, "url", { value: response.url || url });
  } catch (error) {
    // Reading `asked` here also keeps it alive: once it is collected, its signal no longer follows the plugin's.
    if (asked.signal.aborted || signal.aborted) throw signal.reason;
    if (isPluginKitError(error)) throw error;
    throw new PluginKitError(
      "transient",
      `The request to ${new URL(url).host} failed: ${failureCode(error)}`,
    );
  }
}

function messageOf(thrown: unknown): string {
  try {
    const { message } = Object(thrown);
    if (typeof message === "string") return message || "The plugin threw an error with no message";
    return typeof thrown === "string" ? thrown : "The plugin threw something that is not an error";
  } catch {
    return "The plugin threw something that cannot be read";
  }
}

/** Makes what a plugin threw safe to pass on. Anything but our own error is `transient`. */
export function safeError(thrown: unknown, secrets: Secrets): PluginKitError {
  const ours = isPluginKitError(thrown) ? thrown : undefined;
  const text = messageOf(thrown).replaceAll("\n  ", " ");
  const { message, issues } = scrubbed(secrets, (scrub) => ({
    message: oneLine(text, scrub),
    issues: ours?.issues.map((issue) => ({
      ...issue,
      path: oneLine(issue.path, scrub),
      message: oneLine(issue.message, scrub),
    })),
  }));
  const asked = ours?.retryAfterMs ?? Number.NaN;
  const retryAfterMs = Number.isFinite(asked)
    ? Math.max(0, Math.min(Math.ceil(asked), Number.MAX_SAFE_INTEGER))
    : undefined;
  return new PluginKitError(ours?.code ?? "transient", message, { issues, retryAfterMs });
}

function safeLog(
  services: HostServices,
  secrets: Secrets,
  level: LogLevel,
  message: unknown,
  fields: unknown,
) {
  const [text, safe] = scrubbed(secrets, (scrub) => {
    const line: Scrub = (part) => oneLine(part, scrub);
    return [scrubValue(message, line), scrubValue(fields, line)];
  });
  const isFields = safe === undefined || (Object(safe) === safe && !Array.isArray(safe));
  const named = isFields ? (safe as Record<string, unknown> | undefined) : { value: safe };
  return services.log(level, typeof text === "string" ? text : JSON.stringify(text), named);
}

/**
 * The one place where a plugin runs. Whatever it logs or throws is scrubbed of the call's secrets, the
 * configuration's, and those that pass through its `fetch`.
 */
export async function guarded<T>(services: HostServices, secrets: Secrets, work: Work<T>): Promise<T> {
  const { config, configYaml } = services;
  secrets.named.push(config.proxyUrl);
  if (configYaml) secrets.texts.push(configYaml);
  const host: HostContext = {
    fetch: async (input, init) => exchange(services, secrets, new Request(input, init)),
    log: loggerOf((level, message, fields) =>
      notify(() => safeLog(services, secrets, level, message, fields)),
    ),
    now: services.now,
    config: publicConfig(config),
    configYaml,
    get signal() {
      return services.signal();
    },
  };
  try {
    return await work(host, (text) => scrubbed(secrets, (scrub) => oneLine(text, scrub)));
  } catch (thrown) {
    throw safeError(thrown, secrets);
  }
}
