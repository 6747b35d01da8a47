import { untilAborted } from "../core/deadline.js";
import { type ErrorCode, isPluginKitError, PluginKitError } from "../core/error.js";
import { failureCode, readBody, toResponse } from "../core/network.js";
import { notify } from "../core/options.js";
import { type Secrets, scrubber, scrubLine, scrubValue } from "../redaction/scrub.js";
import { type HostConfig, type HostContext, type LogLevel, loggerOf } from "./host-context.js";

const MAX_BODY_BYTES = 16_777_216;
/** Token replies are small, so only the start of a body is searched for secrets. */
const SEARCHED_BYTES = 262_144;

/** What a host really provides. A plugin only meets it through {@link guard}. */
export interface Facilities {
  send(request: Request): Promise<Response>;
  log(level: LogLevel, message: string, fields: Record<string, unknown> | undefined): unknown;
  /** Called only if the plugin uses its signal or the network, since making one is slow. */
  signal(): AbortSignal;
  now(): number;
  readonly config: HostConfig;
  readonly configYaml?: string | undefined;
}

/** One call of a plugin, whose secrets stay inside it. */
export interface Guard {
  readonly host: HostContext;
  /** Makes the plugin's text safe to show. */
  line(text: string): string;
  /** Makes what the plugin threw safe to pass on. Anything but our own error is `transient`. */
  error(thrown: unknown): PluginKitError;
}

async function exchange(facilities: Facilities, secrets: Secrets, asked: Request): Promise<Response> {
  const note = (headers: Headers, body: Uint8Array) => {
    secrets.named.push(Object.fromEntries(headers));
    secrets.texts.push(new TextDecoder().decode(body.subarray(0, SEARCHED_BYTES)));
  };
  const signal = AbortSignal.any([asked.signal, facilities.signal()]);
  try {
    signal.throwIfAborted();
    const body = asked.body && (await readBody(asked, MAX_BODY_BYTES, signal));
    secrets.named.push(asked.url);
    note(asked.headers, body ?? new Uint8Array());
    const { url, method, headers, redirect } = asked;
    if (!/^https?:/.test(url))
      throw new PluginKitError("invalid-argument", "host.fetch takes only http(s) URLs");
    const response = await untilAborted(
      facilities.send(new Request(url, { method, headers, redirect, body, signal })),
      signal,
    );
    const reply = await readBody(response, MAX_BODY_BYTES, signal);
    note(response.headers, reply);
    return Object.defineProperty(toResponse(response.status, response.headers, reply), "url", {
      value: response.url || url,
    });
  } catch (error) {
    // Reading `asked` here also keeps it alive: once it is collected, its signal no longer follows the plugin's.
    if (asked.signal.aborted || signal.aborted) throw signal.reason;
    if (isPluginKitError(error)) throw error;
    throw new PluginKitError(
      "transient",
      `The request to ${new URL(asked.url).host} failed: ${failureCode(error)}`,
    );
  }
}

function describe(thrown: unknown): string {
  try {
    const { message } = Object(thrown);
    if (typeof message === "string") return message || "The plugin threw an error with no message";
    return typeof thrown === "string" ? thrown : "The plugin threw something that is not an error";
  } catch {
    return "The plugin threw something that cannot be read";
  }
}

/** Lends a plugin the facilities, and learns the secrets that pass through its `fetch`. */
export function guard(facilities: Facilities, secrets: Secrets): Guard {
  let scrub: ((text: string) => string) | undefined;
  const line = (text: string) => {
    scrub ??= scrubber(secrets);
    return scrubLine(text, scrub);
  };
  const log = loggerOf((level, message, fields) =>
    notify(() => {
      const safe = scrubValue(fields, line);
      const text = typeof message === "string" ? line(message) : JSON.stringify(scrubValue(message, line));
      return facilities.log(
        level,
        text,
        safe === undefined || (Object(safe) === safe && !Array.isArray(safe))
          ? (safe as never)
          : { value: safe },
      );
    }),
  );
  return {
    host: {
      fetch: async (input, init) => exchange(facilities, secrets, new Request(input, init)),
      log,
      now: facilities.now,
      config: facilities.config,
      configYaml: facilities.configYaml,
      get signal() {
        return facilities.signal();
      },
    },
    line,
    error(thrown) {
      const ours = isPluginKitError(thrown) ? thrown : undefined;
      const code: ErrorCode = ours?.code ?? "transient";
      const issues = ours?.issues.map((issue) => ({
        ...issue,
        path: line(issue.path),
        message: line(issue.message),
      }));
      const retryAfterMs = Number.isFinite(ours?.retryAfterMs)
        ? Math.max(0, Math.min(Math.ceil(ours?.retryAfterMs as number), Number.MAX_SAFE_INTEGER))
        : undefined;
      return new PluginKitError(code, line(describe(thrown).replaceAll("\n  ", " ")), {
        issues,
        retryAfterMs,
      });
    },
  };
}
