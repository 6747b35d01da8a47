// What the handler gives Go's host so that it can serve chats, and what becomes of the files that it saves.
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { apiKeyProvider, oauthProvider } from "provider-plugin-kit/providers";
import { fakeHost } from "provider-plugin-kit/testing";
import { createPluginClient } from "provider-plugin-kit/wire";
import { describe, expect, test, vi } from "vitest";
import {
  acmePlugin,
  asGoHost,
  base64,
  behindWire,
  goFile,
  goRequest,
  metadata,
} from "../../support/plugins.js";

const baseUrl = "https://api.acme.test/v1";
const oauth = (options = {}) =>
  oauthProvider({ identifier: "acme", clientId: "c", tokenUrl: "https://acme.test/t", baseUrl, ...options });
const tokens = (n) => ({ access_token: `at-${n}`, refresh_token: `rt-${n}` });

/** Go's host, with an upstream that gives new tokens for each refresh. */
function go(auth) {
  const logs = [];
  let refreshes = 0;
  async function callHost(method, payload) {
    if (method === "host.log") logs.push(JSON.parse(payload));
    const Body = method === "host.http.do" ? base64({ ...tokens(++refreshes), expires_in: 3600 }) : "";
    return JSON.stringify({ ok: true, result: { StatusCode: 200, Body } });
  }
  const call = asGoHost({ metadata, auth }, { callHost });
  const parse = async (json) =>
    (await call("auth.parse", { FileName: "a.json", RawJSON: base64({ type: "acme", ...json }) })).result
      ?.Auth;
  const refresh = async (record) => (await call("auth.refresh", goRequest(record, "/a.json"))).result.Auth;
  return { call, parse, refresh, logs };
}

async function ourHost(plugin, json, transport = undefined) {
  const store = memoryStore(json && { "a.json": JSON.stringify(json) });
  const host = createAuthHost({ plugins: [plugin], store, transport });
  await host.load();
  return { host, file: async () => JSON.parse(await store.read("a.json")) };
}

describe("attributes", () => {
  test("a bearer token, other headers and the operator's own all follow a rotation", async () => {
    const authorize = ({ storage }) => ({
      headers: {
        Authorization: `Bearer ${storage.access_token}`,
        "X-Id": `id:${storage.access_token}`,
        "X-Org": "a",
      },
    });
    const { parse, refresh } = go(oauth({ authorize }));
    const attributes = (n) => ({
      api_key: `at-${n}`,
      base_url: baseUrl,
      auth_kind: "oauth",
      "header:x-id": `id:at-${n}`,
      "header:X-ORG": "mine",
    });
    const parsed = await parse({ ...tokens(0), headers: { "X-ORG": "mine" } });
    expect(parsed.Attributes).toEqual(attributes(0));
    expect(parsed.Metadata).toMatchObject(tokens(0));
    const refreshed = await refresh(parsed);
    expect(refreshed.Attributes).toEqual({ ...attributes(1), path: "/a.json" });
    expect(refreshed.Metadata).toMatchObject(tokens(1));
  });

  test.each([
    [undefined, "$key", { api_key: "$key" }],
    [{ header: "x-api-key" }, "k", { "header:x-api-key": "k" }],
    [{ header: "key" }, "k", { "header:authorization": "Key k" }],
    [{ header: "none" }, "k", {}],
  ])("an API key under %j is sent so, and never refreshed", async (auth, api_key, sent) => {
    const { Attributes, Metadata } = await go(apiKeyProvider({ identifier: "acme", baseUrl, auth })).parse({
      api_key,
    });
    expect(Attributes).toEqual({ ...sent, base_url: baseUrl, auth_kind: "oauth" });
    expect(Metadata).toEqual({ type: "acme" });
  });

  test.each([
    [{ baseUrl: undefined }, "gives no baseUrl"],
    [{ baseUrl: `${baseUrl}?version=1` }, "has a query"],
    [{ auth: { header: "x-api-key" } }, 'x-api-key header starts with "$"'],
    [{ authorize: ({ storage }) => ({ headers: { a: `${storage.api_key}\n` } }) }, "no header can carry"],
  ])("with %j Go can send nothing, and the log says why", async (options, cause) => {
    const { parse, logs } = go(apiKeyProvider({ identifier: "acme", baseUrl, ...options }));
    expect((await parse({ api_key: "$CANARY-0123456789" })).Attributes).toEqual({});
    expect(logs).toMatchObject([{ level: "error", message: expect.stringContaining(cause) }]);
    expect(logs[0].message).not.toContain("CANARY");
  });

  test("the prefix loses its slashes, and direct stays as it is", async () => {
    const parsed = await go(oauth()).parse({ ...tokens(0), prefix: " /team/ ", proxyUrl: "direct" });
    expect(parsed).toMatchObject({ Prefix: "team", ProxyURL: "direct" });
  });
});

describe("our own client", () => {
  test("authorizes as the plugin does after each refresh, even where Go could not", async () => {
    const authorize = ({ storage }) => ({
      headers: { authorization: `Bearer ${storage.access_token}`, "x-a": "$1" },
    });
    const plugin = await behindWire({ metadata, auth: oauth({ authorize, baseUrl: undefined }) });
    const { host } = await ourHost(plugin, { type: "acme", ...tokens(0) }, () => Response.json(tokens(1)));
    expect(plugin.auth.authorize(await host.refresh("a.json"))).toEqual({
      headers: { authorization: "Bearer at-1", "x-a": "$1" },
    });
  });

  test("reads the attributes of a plugin that was written for Go, and refuses to guess without them", async () => {
    const result = {
      metadata: { Name: "a", Version: "1", Author: "a", GitHubRepository: "a" },
      identifier: "a",
    };
    const reply = JSON.stringify({ ok: true, result: { ...result, capabilities: { auth_provider: true } } });
    const { auth } = await createPluginClient(async () => reply).register();
    expect(auth.authorize({ attributes: { api_key: "k", base_url: baseUrl, "header:X-A": "1" } })).toEqual({
      headers: { authorization: "Bearer k", "x-a": "1" },
      baseUrl,
    });
    expect(() => auth.authorize({ attributes: { region: "eu" } })).toThrow("has not said");
  });
});

describe("files", () => {
  test.each([
    ["nested", { tokens: { ...tokens(0), expires_at: 4e9 } }],
    ["in camel case", { accessToken: "at-0", refreshToken: "rt-0" }],
    ["under short names", { access: "at-0", refresh: "rt-0" }],
  ])("tokens that are %s keep one value as Go and our host take turns", async (_, json) => {
    const { parse, refresh } = go(oauth());
    const saved = goFile(await refresh(await parse(json)));
    const { host, file } = await ourHost(oauth(), saved, () => Response.json(tokens(9)));
    await host.refresh("a.json");
    const last = goFile(await refresh(await parse(await file())));
    expect(new Set(JSON.stringify(last).match(/[ar]t-\d/g))).toEqual(new Set(["at-2", "rt-2"]));
    expect(last.provider_plugin_kit.lineage.generation).toBe(2);
  });

  test.each([
    ["another scheme", ({ pass, region }) => ({ authorization: `Zap ${pass}`, "x-region": region })],
    ["its only header", ({ pass }) => ({ "x-pass": pass })],
    ["a cookie", ({ pass }) => ({ cookie: `session=${pass}` })],
  ])(
    "Go sees a token with a name of the plugin's own change, when it is sent in %s",
    async (_, headersOf) => {
      const { parse, refresh } = go({
        identifier: "acme",
        parse: ({ json: { region, pass } }) => ({ handled: true, auth: { storage: { region, pass } } }),
        refresh: () => ({ storage: { pass: "second" } }),
        authorize: ({ storage }) => ({ headers: headersOf(storage), baseUrl }),
      });
      const parsed = await parse({ region: "eu", pass: "first" });
      const seen = [parsed, await refresh(parsed)].map(({ Metadata }) => Metadata.access_token);
      expect(seen[0]).not.toBe(seen[1]);
      // Go trims spaces but not U+FEFF, and JavaScript trims both.
      for (const text of seen) expect(text).toMatch(/^\ufeff[ \ufeff]+\ufeff$/);
    },
  );

  test("with no refresh token, Go still repairs a 401, and the plugin sees no token that it lacks", async () => {
    const provider = oauth({ tokenRequest: () => ({ grant_type: "client_credentials" }) });
    const saved = goFile(await go(provider).parse({ access_token: "at-0" }));
    expect(saved.refreshToken).toBe("\ufeff");
    expect(provider.parse({ json: saved }, fakeHost()).auth.storage).not.toHaveProperty("refresh_token");
  });

  test.each([
    ["in an object", { session: { accessToken: "at-0" } }],
    ["under a short name", { access: "at-0" }],
  ])("the blank values that Go saves do not hide an access token %s", async (_, json) => {
    const server = go(oauth({ tokenRequest: () => ({ grant_type: "client_credentials" }) }));
    const saved = { type: "acme", ...json, access_token: "\ufeff \ufeff", refreshToken: "\ufeff" };
    expect((await server.parse(saved)).Attributes.api_key).toBe("at-0");
  });

  test("a plugin whose storage is the whole file never finds the blank values in it", async () => {
    const auth = {
      identifier: "acme",
      parse: ({ json }) => ({ handled: true, auth: { storage: json } }),
      refresh: ({ storage }) => ({ storage: { pass: `${storage.access_token ?? storage.pass}+` } }),
      authorize: ({ storage }) => ({
        headers: { authorization: `Bearer ${storage.access_token ?? storage.pass}` },
        baseUrl,
      }),
    };
    const { parse, refresh } = go(auth);
    const saved = goFile(await parse({ pass: "p" }));
    const parsed = await parse(saved);
    expect(parsed.Attributes.api_key).toBe("p");
    expect((await refresh(parsed)).Attributes.api_key).toBe("p+");
    const { host } = await ourHost(auth, saved);
    expect((await host.get("a.json")).storage).not.toHaveProperty("access_token");
  });

  test("what only a login or a refresh said survives Go's saves, and opens in our host", async () => {
    const expiresAt = new Date(Date.now() + 3_600_000);
    const login = {
      storage: { pass: "p-0" },
      account: "ann",
      attributes: { region: "eu" },
      metadata: { n: 0 },
    };
    const refresh = vi.fn(() => ({ storage: { pass: "p-1" }, metadata: { n: 1 }, expiresAt }));
    const { auth } = acmePlugin({
      parse: ({ json }) => ({ handled: true, auth: { storage: { pass: json.pass } } }),
      startLogin() {},
      pollLogin: () => ({ status: "success", auth: login }),
      refresh,
      authorize: ({ storage, metadata, attributes }) => ({
        headers: { authorization: `Bearer ${storage.pass}` },
        baseUrl: `https://${attributes.region}.acme.test/${metadata.n}`,
      }),
    });
    const server = go(auth);
    const loggedIn = (await server.call("auth.login.poll")).result.Auth;
    const saved = goFile(await server.refresh(await server.parse(goFile(loggedIn))));
    expect(JSON.stringify(refresh.mock.calls[0][0])).not.toContain("provider_plugin_kit");

    const { Attributes, Metadata } = await server.parse(saved);
    expect(Attributes).toMatchObject({ api_key: "p-1", base_url: "https://eu.acme.test/1" });
    expect(Metadata.access_token).not.toBe(loggedIn.Metadata.access_token);
    expect(Metadata.refresh_interval_seconds).toBeGreaterThan(1700);
    const { host } = await ourHost(auth, saved);
    expect(await host.get("a.json")).toMatchObject({
      ...login,
      storage: { pass: "p-1" },
      metadata: { n: 1 },
    });
  });

  test("a broken one is logged, without its content", async () => {
    const { parse, logs } = go(oauth());
    await parse({ access_token: "CANARY-1", accessToken: "CANARY-2" });
    expect(logs).toMatchObject([
      { level: "error", message: expect.stringMatching(/"a.json" cannot be read/) },
    ]);
    expect(logs[0].message).not.toContain("CANARY");
  });
});

test.each([
  ["https://acme.test/device#top", "https://acme.test/device?user_code=AB-CD#top"],
  ["https://acme.test/device?code=AB-CD", "https://acme.test/device?code=AB-CD"],
])("Go's operator sees the user code of %s", async (url, shown) => {
  const startLogin = () => ({ url, state: "s", userCode: "AB-CD" });
  const { result } = await asGoHost(acmePlugin({ startLogin, pollLogin() {} }))("auth.login.start");
  expect(result.URL).toBe(shown);
});

test("configure runs again only for a new configuration, or after it has failed", async () => {
  const configure = vi.fn().mockRejectedValueOnce(new Error("not yet"));
  const call = asGoHost(acmePlugin({}, { configure }));
  const reload = (text) => call("plugin.reconfigure", { config_yaml: base64(text) });
  await reload("a");
  await Promise.all([reload("a"), reload("a")]);
  await reload("b");
  await reload("b");
  expect(configure.mock.calls.map(([text]) => text)).toEqual(["a", "a", "b"]);
});
