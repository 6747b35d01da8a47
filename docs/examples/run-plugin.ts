// Drives the acme plugin through CLIProxyAPI's messages, against a stand-in for the upstream.
import { fakeHost } from "provider-plugin-kit/testing";
import { createPluginClient, createPluginHandler } from "provider-plugin-kit/wire";
import { plugin } from "./acme-plugin.ts";

const handle = createPluginHandler(plugin, { callHost: (...call) => client.handleHostCall(...call) });
const client = createPluginClient((method, ...rest) => {
  console.log(`-> ${method}`);
  return handle(method, ...rest);
});
const { auth } = await client.register();

const host = fakeHost({ fetch: () => Response.json({ session_token: "second", ttl: 3600 }) });
const storage = { session_token: "first", refresh_token: "long-lived", expired: "2020-01-01T00:00:00Z" };
const request = { id: "acme.json", provider: "acme", storage, metadata: {}, attributes: {} };
console.log(await auth?.refresh?.(request, host));
