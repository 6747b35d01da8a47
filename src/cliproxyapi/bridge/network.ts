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

const variable = (name: string) => process.env[name.toUpperCase()] || process.env[name];

/** Whether an entry of `NO_PROXY` covers a URL. As in Go, a name covers its subdomains, and `.name` only those. */
function isExempt(url: URL, entry: string): boolean {
  const port = url.port || (url.protocol === "https:" ? 443 : 80);
  const suffix = entry.replace(/^(?:\*?\.)?/, ".");
  const covers = (name: string) => name === entry || name.endsWith(suffix);
  return entry === "*" || covers(url.hostname) || covers(`${url.hostname}:${port}`);
}

/** The proxy that Go would find in the environment, which this process shares. */
function proxyInEnvironment(url: URL): string | undefined {
  const proxy = variable(url.protocol === "https:" ? "https_proxy" : "http_proxy");
  const exempt =
    variable("no_proxy")
      ?.toLowerCase()
      .match(/[^\s,]+/g) ?? [];
  if (!proxy || isLoopback(url) || exempt.some((entry) => isExempt(url, entry))) return undefined;
  return proxy.includes("://") ? proxy : `http://${proxy}`;
}

/** @throws `proxy-unavailable` for a proxy that only a transport could use. */
async function deliver(request: Request, route: Route): Promise<Response> {
  const { host, ownProxy, transport, sendThroughServer } = route;
  // Until the server has given its settings, only it knows whether there is a proxy.
  if (!host && !ownProxy) return sendThroughServer(request);
  const setting = ownProxy || host?.proxyUrl;
  const proxyUrl = setting ? proxyToUse(setting) : proxyInEnvironment(new URL(request.url));

  if (transport) return transport(request, proxyUrl ? { proxyUrl } : {});
  if (!proxyUrl) return fetch(request);
  if (!ownProxy || ownProxy === host?.proxyUrl) return sendThroughServer(request);
  throw new PluginKitError(
    "proxy-unavailable",
    "The credential has a proxy of its own; pass servePlugin a transport that can use it",
  );
}

/** Sends a request by the way that its proxy calls for. A redirect would hand its secrets to whoever it names. */
export async function send(asked: Request, route: Route): Promise<Response> {
  const request = asked.redirect === "follow" ? new Request(asked, { redirect: "manual" }) : asked;
  const reply = await deliver(request, route);
  return keepAlive(asked, keepAlive(request, reply));
}
