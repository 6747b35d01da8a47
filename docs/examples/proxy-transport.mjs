// A host `transport` for Node. It uses HTTP and HTTPS proxies, and costs a pool far less than Node's own `fetch` does.
// Install `undici`: version 6 fits Node 20 to 24.
import { Agent, ProxyAgent } from "undici";

/** One agent per proxy, so that connections are reused. */
const agents = new Map([[undefined, new Agent()]]);

function agentFor(proxyUrl) {
  if (agents.has(proxyUrl)) return agents.get(proxyUrl);
  // The error for a URL that does not parse would quote its password.
  if (!/^https?:/i.test(proxyUrl) || !URL.canParse(proxyUrl))
    throw new Error("The proxy is not an HTTP or HTTPS URL");
  agents.set(proxyUrl, new ProxyAgent(proxyUrl));
  return agents.get(proxyUrl);
}

async function bytesOf(stream) {
  const reader = stream.getReader();
  const chunks = [];
  for (let read = await reader.read(); !read.done; read = await reader.read()) chunks.push(read.value);
  return chunks.length === 1 ? chunks[0] : Buffer.concat(chunks);
}

/** It takes data only as fast as it is read, and cancelling it frees the connection. */
function webStreamOf(body) {
  function pull(controller) {
    const chunk = controller.desiredSize > 0 && body.read();
    if (chunk) controller.enqueue(chunk);
  }
  function start(controller) {
    body.on("readable", () => pull(controller));
    body.on("end", () => body.errored || controller.close());
    body.on("error", (error) => controller.error(error));
  }
  return new ReadableStream({ start, pull, cancel: () => void body.destroy(new Error("Cancelled")) });
}

export async function transport(request, { proxyUrl }) {
  const agent = agentFor(proxyUrl);
  // Following redirects and undoing compression are left to `fetch`. A pool's requests need neither.
  if (request.redirect !== "manual" || request.headers.has("accept-encoding"))
    return fetch(request, { dispatcher: agent });
  const { origin, pathname, search } = new URL(request.url);
  const reply = await agent.request({
    origin,
    path: pathname + search,
    method: request.method,
    headers: { ...Object.fromEntries(request.headers), "accept-encoding": "identity" },
    body: request.body && (await bytesOf(request.body)),
    signal: request.signal,
  });
  const status = reply.statusCode;
  const isEmpty = status === 204 || status === 205 || status === 304;
  const response = new Response(isEmpty ? null : webStreamOf(reply.body), { status });
  for (const [name, value] of Object.entries(reply.headers)) response.headers.append(name, value);
  return response;
}
