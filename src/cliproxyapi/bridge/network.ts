import { proxyToUse } from "../../auth/credential/host-keys.js";
import type { AuthHostOptions } from "../../auth/host/types.js";
import { PluginKitError } from "../../core/error.js";
import { isLoopback, keepAlive } from "../../core/network.js";
import type { HostInfo } from "../wire/call-context.js";

// Which client sends a request. Node's obeys `redirect` and outlives the server, but knows no proxy. The server's
// uses the server's proxy, but follows redirects and ends with the server.

export type Transport = AuthHostOptions["transport"];

/** The ways in which one request could leave. */
export interface Route extends Pick<HostInfo, "host" | "ownProxy"> {
  readonly transport: Transport;
  sendThroughServer(request: Request): Promise<Response>;
}

/** Whether Go would look for a proxy in the environment, which this process shares. `NO_PROXY` is left to it. */
function hasProxyVariable(url: URL): boolean {
  const name = url.protocol === "https:" ? "https_proxy" : "http_proxy";
  return !isLoopback(url) && Boolean(process.env[name.toUpperCase()] || process.env[name]);
}

/** @throws `proxy-unavailable` for a proxy that only a transport could use. */
function needsServer(url: URL, { host, ownProxy }: Route): boolean {
  if (proxyToUse(ownProxy) && ownProxy !== host?.proxyUrl) {
    throw new PluginKitError(
      "proxy-unavailable",
      "The credential has a proxy of its own; pass servePlugin a transport that can use it",
    );
  }
  const setting = ownProxy || host?.proxyUrl;
  if (setting) return proxyToUse(setting) !== undefined;
  // Until the server has given its settings, only it knows whether there is a proxy.
  return !host || hasProxyVariable(url);
}

async function deliver(request: Request, route: Route): Promise<Response> {
  if (route.transport) {
    const proxyUrl = proxyToUse(route.ownProxy, route.host?.proxyUrl);
    return route.transport(request, proxyUrl ? { proxyUrl } : {});
  }
  return needsServer(new URL(request.url), route) ? route.sendThroughServer(request) : fetch(request);
}

/** Sends a request by the way that its proxy calls for. A redirect would hand its secrets to whoever it names. */
export async function send(asked: Request, route: Route): Promise<Response> {
  const request = asked.redirect === "follow" ? new Request(asked, { redirect: "manual" }) : asked;
  const reply = await deliver(request, route);
  return keepAlive(asked, keepAlive(request, reply));
}
