import type { HostContext, LogLevel } from "../../auth/plugin/host-context.js";
import { toBinary, toBytes } from "../../core/bytes.js";
import { PluginKitError } from "../../core/error.js";
import { own, put } from "../../core/json-values.js";
import { toResponse } from "../../core/network.js";
import { type Call, invoke, type Message } from "./rpc.js";

// The calls that a plugin makes to its host, for HTTP and for the log, from both sides.

type HeaderMap = Readonly<Record<string, readonly string[]>>;

export function toHeaderMap(headers: Headers): HeaderMap {
  const map: Record<string, string[]> = {};
  for (const [name, value] of headers) {
    // Go looks a header up under its canonical name only.
    const canonical = name.replace(/(?:^|-)[a-z]/g, (start) => start.toUpperCase());
    if (Object.hasOwn(map, canonical)) map[canonical]?.push(value);
    else put(map, canonical, [value]);
  }
  return map;
}

/** `Headers` holds only Latin-1, so other text goes in as the UTF-8 bytes that it was on the network. */
const asBytes = (value: string) => (/[^\0-\xff]/.test(value) ? toBinary(value) : value);

export function fromHeaderMap(map: HeaderMap = {}): Headers {
  const headers = new Headers();
  for (const [name, values] of Object.entries(map)) {
    for (const value of values) headers.append(name, asBytes(value));
  }
  return headers;
}

const bodyOf = async (message: Request | Response) => new Uint8Array(await message.arrayBuffer());

async function requestMessage(request: Request, callbackId: string | undefined) {
  const { method, url, redirect } = request;
  const headers = toHeaderMap(request.headers);
  const body = request.body ? await bodyOf(request) : undefined;
  return { callbackId, method, url, headers, body, redirect: redirect === "follow" ? undefined : redirect };
}

/** The plugin's side of `host.http.do`. */
export async function sendThroughHost(
  callHost: Call | undefined,
  callbackId: string | undefined,
  request: Request,
): Promise<Response> {
  if (!callHost)
    throw new PluginKitError("unsupported", "host.fetch needs the callHost option of createPluginHandler");
  const message = await requestMessage(request, callbackId);
  const reply = await invoke(callHost, "host.http.do", message, request.signal).catch((error) => {
    // Only the upstream can revoke a grant, and its 401 arrives as a response.
    throw error?.code === "revoked" ? new PluginKitError("transient", error.message) : error;
  });
  return toResponse(reply.status ?? 0, fromHeaderMap(reply.headers), toBytes(reply.body ?? ""));
}

/** The plugin's side of `host.http.do_stream`. The host aborts it when the call that `callbackId` names is abandoned. */
export async function streamThroughHost(
  callHost: Call,
  callbackId: string | undefined,
  request: Request,
): Promise<Response> {
  const message = await requestMessage(request, callbackId);
  const { status = 0, headers, streamId } = await invoke(callHost, "host.http.do_stream", message);
  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const { payload = "", error, done } = await invoke(callHost, "host.http.stream_read", { streamId });
      if (error) throw new PluginKitError("transient", error);
      if (done) controller.close();
      else controller.enqueue(toBytes(payload));
    },
    async cancel() {
      await invoke(callHost, "host.http.stream_close", { streamId });
    },
  });
  return toResponse(status, fromHeaderMap(headers), body);
}

/** The host's side of `host.http.do`. */
export async function answerHttp(
  message: Message<"HostHTTPRequest">,
  host: HostContext,
): Promise<Message<"HTTPResponse">> {
  const { method, url = "", headers, body } = message.request ?? message;
  const response = await host.fetch(url, {
    method: method?.trim() || "GET",
    headers: fromHeaderMap(headers),
    body: body?.length ? toBytes(body) : null,
    redirect: message.redirect === "manual" || message.redirect === "error" ? message.redirect : "follow",
  });
  return { status: response.status, headers: toHeaderMap(response.headers), body: await bodyOf(response) };
}

const LOG_LEVELS: Readonly<Record<string, LogLevel>> = {
  info: "info",
  warn: "warn",
  warning: "warn",
  error: "error",
};

/** The host's side of `host.log`. As in Go, a level that is not known means `debug`. */
export function answerLog(
  { level = "", message, fields }: Message<"HostLogRequest">,
  host: HostContext,
): void {
  const known = own(LOG_LEVELS, level.trim().toLowerCase());
  host.log[known ?? "debug"](message?.trim() ? message : "plugin log", fields);
}
