// Uses only web APIs. It builds a manifest, answers a conditional request, completes a login behind the wire,
// and sends requests through a pool.
import { buildManifest } from "provider-plugin-kit";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { createManifestClient, manifestEndpoint } from "provider-plugin-kit/http";
import { apiKeyProvider, deviceCodeProvider } from "provider-plugin-kit/providers";
import { createPluginClient, createPluginHandler } from "provider-plugin-kit/wire";
import { registry } from "../../docs/examples/registry.mjs";

function same(actual, expected) {
  if (JSON.stringify(actual) !== JSON.stringify(expected)) throw new Error(`Got ${JSON.stringify(actual)}`);
}

async function serveManifest() {
  const endpoint = manifestEndpoint(buildManifest(registry));
  const statuses = [];
  async function fetch(url, init) {
    const response = await endpoint.fetch(new Request(url, init));
    statuses.push(response.status);
    return response;
  }
  const client = createManifestClient({ url: "https://gateway.test", fetch });
  await client.get();
  same([(await client.refresh()).providers.length, statuses], [6, [200, 304]]);
}

async function logIn(store) {
  const replies = [
    { device_code: "d", verification_uri: "https://acme.test", interval: 0.01 },
    { error: "authorization_pending" },
    { access_token: "first", refresh_token: "ré", expires_in: 3600 },
    { access_token: "second", expires_in: 3600 },
    { served: true },
  ];
  const auth = deviceCodeProvider({
    identifier: "acme",
    clientId: "id",
    tokenUrl: "https://acme.test/t",
    deviceAuthorizationUrl: "https://acme.test/d",
  });
  const metadata = { name: "acme", version: "1", author: "tests", repository: "none" };
  const client = createPluginClient(
    createPluginHandler({ metadata, auth }, { callHost: (...call) => client.handleHostCall(...call) }),
  );
  const host = createAuthHost({
    plugins: [await client.register()],
    store,
    transport: async () => Response.json(replies.shift()),
  });
  host.startAutoRefresh();
  const outcome = await host.waitForLogin((await host.startLogin("acme")).state);
  same(outcome.message, undefined);
  const { storage } = await host.refresh(outcome.credentials[0].id);
  const pool = host.pool({ provider: "acme", baseUrl: "https://acme.test/v1" });
  same(await (await pool.fetch("https://acme.test/v1/chat")).json(), { served: true });
  same([storage.access_token, storage.refresh_token, await host.close()], ["second", "ré", { unsaved: [] }]);
}

async function streamPastRefusal() {
  const file = (api_key) => JSON.stringify({ type: "acme", api_key });
  async function transport(request) {
    if (request.headers.get("authorization") === "Bearer dead")
      return Response.json({ error: { message: "No credit" } }, { status: 400 });
    return new Response(`data: ${await request.text()}\n\n`, {
      headers: { "content-type": "text/event-stream" },
    });
  }
  const host = createAuthHost({
    plugins: [apiKeyProvider({ identifier: "acme", prepare: (request) => request })],
    store: memoryStore({ "a.json": file("dead"), "b.json": file("live") }),
    transport,
  });
  await host.load();
  const pool = host.pool({ provider: "acme", baseUrl: "https://acme.test" });
  const reply = await pool.fetch("https://acme.test/chat", { method: "POST", body: '{"model":"é"}' });
  same(await reply.text(), 'data: {"model":"é"}\n\n');
  same(pool.servedBy(reply), "b.json");
  same(pool.list()[0].rests[0].reason, "The upstream answered 400: No credit");
  await host.close();
}

export async function smoke(store = memoryStore()) {
  await serveManifest();
  await logIn(store);
  await streamPastRefusal();
}

// workerd's entry point.
export default { test: () => smoke() };
