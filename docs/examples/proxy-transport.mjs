// A host `transport` for HTTP and HTTPS proxies on Node. Install `undici`: version 6 fits Node 20 to 24.
import { ProxyAgent } from "undici";

/** One agent per proxy, so that connections are reused. */
const agents = new Map();

export function transport(request, { proxyUrl }) {
  if (!proxyUrl) return fetch(request);
  if (!/^https?:/i.test(proxyUrl)) throw new Error("This transport supports only HTTP and HTTPS proxies");
  if (!agents.has(proxyUrl)) agents.set(proxyUrl, new ProxyAgent(proxyUrl));
  return fetch(request, { dispatcher: agents.get(proxyUrl) });
}
