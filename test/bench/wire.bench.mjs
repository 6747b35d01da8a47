import { createPluginClient, createPluginHandler } from "provider-plugin-kit/wire";
import { hasShared, sharedText } from "../support/shared.mjs";
import { compare } from "./measure.mjs";

const request = (storage) =>
  JSON.stringify({
    AuthID: "acme.json",
    AuthProvider: "acme",
    StorageJSON: Buffer.from(JSON.stringify({ type: "acme", access_token: "old", ...storage })).toString(
      "base64",
    ),
    Metadata: { disabled: false, type: "acme" },
    Attributes: { path: "/auths/acme.json" },
    Host: {
      AuthDir: "/auths",
      ProxyURL: "",
      ForceModelPrefix: false,
      OAuthModelAlias: null,
      ExcludedModels: null,
    },
    host_callback_id: "1",
  });

const later = new Date("2031-01-01T00:00:00Z");
const refresh = ({ storage }) => ({
  storage: { access_token: `${storage.access_token.slice(0, -1)}B` },
  nextRefreshAfter: later,
});
const parse = ({ json }) => ({ handled: true, auth: { storage: json } });
const handlerOf = (methods) =>
  createPluginHandler({
    metadata: { name: "acme", version: "1", author: "acme", repository: "https://acme.test" },
    auth: { identifier: "acme", parse, refresh, ...methods },
  });
const handle = handlerOf({});
const handleWithAuthorize = handlerOf({
  authorize: ({ storage }) => ({
    headers: { authorization: `Bearer ${storage.access_token}` },
    baseUrl: "https://acme.test/v1",
  }),
});

/** The same work with no checks, no scrubbing and no care for Go's merging. */
async function unchecked(payload) {
  const { AuthID, AuthProvider, StorageJSON, Metadata, Attributes } = JSON.parse(payload);
  const storage = JSON.parse(Buffer.from(StorageJSON, "base64").toString());
  const result = await refresh({ storage });
  const merged = Buffer.from(JSON.stringify({ ...storage, ...result.storage })).toString("base64");
  const Auth = { Provider: AuthProvider, ID: AuthID, StorageJSON: merged, Metadata, Attributes };
  return JSON.stringify({ ok: true, result: { Auth, NextRefreshAfter: result.nextRefreshAfter } });
}

// Writing a reply out flattens it, which is a cost that concatenated text would otherwise hide.
const written = (reply) => Buffer.byteLength(reply);

export default async function* () {
  const typical = hasShared
    ? sharedText("bench-refresh-request.json")
    : request({ id_token: "x".repeat(1800) });
  for (const [input, payload, target] of [
    ["a 60-byte credential", request({ refresh_token: "r" })],
    ["a 2 KB credential", typical, 1.3],
    ["a 1 MB credential", request({ certificate: "x".repeat(1e6) }), 1.3],
    ["a 1 MB credential, not ASCII", request({ note: "é".repeat(5e5) })],
  ]) {
    if (!JSON.parse(await handle("auth.refresh", payload)).ok) throw new Error("The refresh failed");
    yield compare({
      path: "`auth.refresh`, handler",
      input,
      against: "the same work unchecked",
      ours: async () => written(await handle("auth.refresh", payload)),
      baseline: async () => written(await unchecked(payload)),
      target,
    });
  }

  yield compare({
    path: "`auth.refresh` and `authorize`, handler",
    input: "a 2 KB credential",
    against: "the refresh unchecked",
    ours: async () => written(await handleWithAuthorize("auth.refresh", typical)),
    baseline: async () => written(await unchecked(typical)),
  });

  const file = JSON.stringify({ FileName: "acme.json", RawJSON: JSON.parse(typical).StorageJSON });
  yield compare({
    path: "`auth.parse`, handler",
    input: "a 2 KB credential",
    against: "the refresh unchecked",
    ours: async () => written(await handle("auth.parse", file)),
    baseline: async () => written(await unchecked(typical)),
  });

  const { auth } = await createPluginClient(handle).register();
  const host = { fetch, log: console, signal: new AbortController().signal, config: {}, now: Date.now };
  const storage = JSON.parse(Buffer.from(JSON.parse(typical).StorageJSON, "base64").toString());
  yield compare({
    path: "`refresh`, client and handler",
    input: "a 2 KB credential",
    against: "the refresh unchecked",
    ours: () =>
      auth.refresh({ id: "acme.json", provider: "acme", storage, metadata: {}, attributes: {} }, host),
    baseline: () => unchecked(typical),
  });
}
