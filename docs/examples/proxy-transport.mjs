// A host `transport` for HTTP and HTTPS proxies on Node. Install `undici`: version 6 fits Node 20 to 24.
import { ProxyAgent } from "undici";

/** One agent per proxy, so that connections are reused. */
const agents = new Map();

export function transport(request, { proxyUrl }) {
  if (!proxyUrl) return fetch(request);
  // The error for a URL that does not parse would quote its password.
  if (!/^https?:/i.test(proxyUrl) || !URL.canParse(proxyUrl))
    throw new Error("The proxy is not an HTTP or HTTPS URL");
  if (!agents.has(proxyUrl)) agents.set(proxyUrl, new ProxyAgent(proxyUrl));
  return fetch(request, { dispatcher: agents.get(proxyUrl) });
}
