// A whole gateway. It serves its manifest, logs accounts in, and streams chats through a pool of them.
import { timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { buildManifest, chatUrl, indexManifest, isPluginKitError } from "provider-plugin-kit";
import { createAuthHost } from "provider-plugin-kit/host";
import { MANIFEST_PATH, manifestEndpoint } from "provider-plugin-kit/http";
import { transport } from "./proxy-transport.mjs";

const isSame = (a, b) => a.length === b.length && timingSafeEqual(a, b);
const refuse = (status, message) => Response.json({ error: { message } }, { status });

async function json(request) {
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  await once(request, "end");
  return JSON.parse(Buffer.concat(chunks).toString());
}

/** Writes a reply as it arrives, and no faster than the caller reads it. */
async function relay(reply, response, signal) {
  for (const name of ["content-type", "retry-after", "etag", "cache-control"]) {
    const value = reply.headers.get(name);
    if (value) response.setHeader(name, value);
  }
  response.statusCode = reply.status;
  const reader = reply.body?.getReader();
  for (let read = await reader?.read(); read?.value; read = await reader.read()) {
    if (!response.write(read.value)) await once(response, "drain", { signal });
  }
  response.end();
}

/** `key` is what callers must send as their bearer token. The other options are the host's. */
export async function startGateway({ registry, key, port = 0, ...hostOptions }) {
  if (!key) throw new Error("The gateway needs a key");
  const bearer = Buffer.from(`Bearer ${key}`);
  const manifest = buildManifest(registry);
  const endpoint = manifestEndpoint(manifest);
  const models = indexManifest(manifest);
  const host = createAuthHost({ transport, ...hostOptions });
  await host.load();
  host.startAutoRefresh();

  /** By provider: its pool and its URL for chats. */
  const upstreams = new Map();
  function upstreamOf(provider) {
    if (!upstreams.has(provider)) {
      const url = chatUrl(provider);
      // An account's own API address, if it has one, replaces the part before the operation.
      const baseUrl = url.replace(/\/chat\/completions$/, "");
      upstreams.set(provider, { url, pool: host.pool({ provider: provider.id, baseUrl }) });
    }
    return upstreams.get(provider);
  }

  function chat(body, { session_id }, signal) {
    const found = models.resolve(String(body.model));
    if (found.status !== "found") return refuse(404, `The model is ${found.status}`);
    if (found.provider.format !== "openai") return refuse(400, "The model's provider has another format");
    const { url, pool } = upstreamOf(found.provider);
    const upstreamBody = JSON.stringify({ ...body, model: found.upstreamModel });
    const headers = { "content-type": "application/json", ...(session_id && { session_id }) };
    return pool.fetch(url, { method: "POST", headers, body: upstreamBody, signal });
  }

  async function answer(request, signal) {
    const [pathname] = request.url.split("?");
    if (pathname === MANIFEST_PATH) {
      const { body, ...head } = await endpoint.respond(request);
      return new Response(body, head);
    }
    // The browser comes here without the key. The login's unguessable state stands in for it.
    if (pathname === "/callback") {
      const outcome = await host.completeLogin(request.url, { signal });
      return outcome.status === "success" ? new Response("You are logged in.") : refuse(400, outcome.message);
    }
    const hasKey = isSame(Buffer.from(request.headers.authorization ?? ""), bearer);
    if (!hasKey) return refuse(401, "Send the gateway's key as a bearer token");
    if (pathname === "/accounts") return Response.json(host.list());
    if (pathname === "/v1/chat/completions") return chat(await json(request), request.headers, signal);
    if (pathname !== "/login") return refuse(404, "There is no such route");

    const login = await host.startLogin((await json(request)).provider, {
      redirectUrl: `${origin}/callback`,
    });
    // A device login has no redirect, so something must poll it.
    if (login.userCode) void host.waitForLogin(login.state);
    return Response.json(login);
  }

  function explain(error) {
    if (error instanceof SyntaxError) return refuse(400, "The body is not JSON");
    if (!isPluginKitError(error)) return refuse(502, "The request failed");
    return refuse(error.code === "invalid-argument" ? 400 : 503, error.message);
  }

  const server = createServer(async (request, response) => {
    const caller = new AbortController();
    response.on("close", () => response.writableFinished || caller.abort());
    const reply = await answer(request, caller.signal).catch(explain);
    await relay(reply, response, caller.signal).catch(() => response.destroy());
  });
  await new Promise((resolve) => server.listen(port, "127.0.0.1", resolve));
  const origin = `http://127.0.0.1:${server.address().port}`;

  async function close() {
    server.close();
    server.closeAllConnections();
    return host.close();
  }
  return { origin, close };
}
