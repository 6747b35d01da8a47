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
  await once(
    request.on("data", (chunk) => chunks.push(chunk)),
    "end",
  );
  return JSON.parse(Buffer.concat(chunks).toString());
}

/** Writes a reply as it arrives, and no faster than the caller reads it. */
async function relay(reply, response, signal) {
  for (const name of ["content-type", "retry-after", "etag", "cache-control"]) {
    if (reply.headers.has(name)) response.setHeader(name, reply.headers.get(name));
  }
  response.statusCode = reply.status;
  for await (const chunk of reply.body ?? []) {
    if (!response.write(chunk)) await once(response, "drain", { signal });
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

  function chat(body, { session_id }, signal) {
    const found = models.resolve(String(body.model));
    if (found.status !== "found") return refuse(404, `The model is ${found.status}`);
    if (found.provider.format !== "openai") return refuse(400, "The model's provider has another format");
    const url = chatUrl(found.provider);
    // An account's own API address, if it has one, replaces the part before the operation.
    const pool = host.pool({ provider: found.provider.id, baseUrl: url.replace(/\/chat\/completions$/, "") });
    const upstreamBody = JSON.stringify({ ...body, model: found.upstreamModel });
    const headers = { "content-type": "application/json", ...(session_id && { session_id }) };
    return pool.fetch(url, { method: "POST", headers, body: upstreamBody, signal });
  }

  async function answer(request, signal) {
    const { pathname } = new URL(request.url, origin);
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
