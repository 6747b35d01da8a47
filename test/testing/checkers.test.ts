import { generateKeyPairSync } from "node:crypto";
import { readdirSync } from "node:fs";
import { resolve } from "node:path";
import { authError } from "provider-plugin-kit";
import { memoryStore } from "provider-plugin-kit/host";
import { oauthProvider } from "provider-plugin-kit/providers";
import { checkAuthProvider, checkCredentialStore, fakeHost } from "provider-plugin-kit/testing";
import { afterEach, describe, expect, test, vi } from "vitest";
import { auth as acme } from "../../docs/examples/acme-plugin.ts";
import { providerOf, SHAPES } from "../support/provider-kinds.mjs";

const origin = "https://acme.test";
const tokenUrl = `${origin}/token`;
const file = {
  type: "acme",
  access_token: "access-1",
  refresh_token: "refresh-1",
  expired: "2099-01-01T00:00:00Z",
};
const tokens = { access_token: "access-2", refresh_token: "refresh-2", expires_in: 3600 };
const device = { device_code: "device-1", verification_uri: origin, interval: 5 };
const login = { redirectUrl: "http://localhost/cb", callback: { code: "code-1" } };
const answering =
  (reply) =>
  ({ url }) =>
    Response.json(url.endsWith("/device") ? device : reply);
const scenario = { file, fetch: answering(tokens), login };
const good = providerOf({ origin });

async function faultsOf(auth, changes = {}) {
  const issues = await checkAuthProvider(auth, { ...scenario, ...changes });
  expect(JSON.stringify(issues)).not.toMatch(/(?:access|refresh)-\w*\d/);
  return issues.map(({ path, code }) => `${path}: ${code}`);
}

afterEach(() => vi.restoreAllMocks());

// Each helper gives the methods that replace those of `good`.
const afterRefresh = (change) => ({
  refresh: async (request, host) => change(await good.refresh(request, host), request.storage, host),
});
const beforeRefresh = (change) => ({
  refresh: (request, host) =>
    good.refresh({ ...request, storage: { ...request.storage, ...change(request.storage) } }, host),
});
const onFailure = (recover) => ({
  refresh: (request, host) => good.refresh(request, host).catch(() => recover(request.storage)),
});
const withFetch = (fetchFor) => ({
  refresh: (request, host) => good.refresh(request, { ...host, fetch: fetchFor(host) }),
});
/** A refresh that first lets `judge` fail it by the reply's status. */
const onStatus = (judge) => ({
  async refresh(request, host) {
    const reply = await post(host, request.storage);
    await judge(reply.status);
    return good.refresh(request, { ...host, fetch: async () => reply });
  },
});
const afterParse = (change) => ({
  parse(request, host) {
    const result = good.parse(request, host);
    return result.handled ? { ...result, auth: change(result.auth) } : result;
  },
});
const afterStart = (change) => ({
  startLogin: async (request, host) => ({ ...(await good.startLogin(request, host)), ...change }),
});
/** A refresh that trusts any 200, and takes its times from `timesOf`. */
const naive = (timesOf) => ({
  async refresh({ storage }, host) {
    const reply = await post(host, storage);
    if (!reply.ok) throw authError(reply.status === 400 ? "revoked" : "transient", "failed");
    const { access_token, refresh_token, expires_in } = await reply.json();
    return { storage: { access_token, refresh_token }, ...timesOf(expires_in, host.now()) };
  },
});
/** A login that takes any reply for tokens. */
const trustingLogin = (more) => ({
  async pollLogin(_, host) {
    const storage = await (await post(host, {})).json();
    return { status: "success", auth: { storage, ...more(storage, host.now()) } };
  },
});

/** A refresh that sends `bodyOf(storage)`. */
const refreshingWith = (bodyOf) => ({
  refresh: (request, host) =>
    good.refresh(request, { ...host, fetch: () => postBody(host, bodyOf(request.storage)) }),
});
/** A login that sends `fields` for its tokens. */
const exchanging = (fields) => ({
  pollLogin: (request, host) =>
    good.pollLogin(request, { ...host, fetch: () => postBody(host, new URLSearchParams(fields)) }),
});
/** A refresh that lets `change` see the upstream's reply. */
const withReply = (change) => ({
  async refresh(request, host) {
    const reply = await post(host, request.storage);
    const result = await good.refresh(request, { ...host, fetch: async () => reply.clone() });
    return change(result, await reply.json(), host);
  },
});
const printing = (pick) => afterRefresh((result, storage) => console.log(pick(storage)) ?? result);

const post = (host, { refresh_token }) =>
  postBody(host, new URLSearchParams({ grant_type: "refresh_token", refresh_token }));
function postBody(host, body) {
  return host.fetch(tokenUrl, { method: "POST", body, redirect: "manual" });
}
const fail = (kind, details) => Promise.reject(authError(kind, "failed", details));
const withStorage = (result, changes) => ({ ...result, storage: { ...result.storage, ...changes } });
const inAnHour = (now) => new Date(now + 3_600_000);
/** A function that keeps giving its first result. */
function cached(work) {
  let first;
  return (...values) => {
    first ??= work(...values);
    return first;
  };
}
const sending = (header) => ({
  authorize: ({ storage }) => ({ headers: { authorization: header(storage) } }),
});
const withQuery = (keyOf) => ({
  prepare: (request, { storage }) => new Request(`${request.url}?key=${keyOf(storage)}`, request),
});
const lookUpProfile = (host) => host.fetch(`${origin}/profile`);
const declared = providerOf({ origin, kind: "declared" });
const ticketFile = { type: "acme", pass: "access-1", ticket: "refresh-1" };

/** Each row is a bug, what must be reported, the methods that have it, and any changes to the scenario. */
const BUGS = [
  [
    "claims every file",
    "parse: claims-foreign-file",
    { parse: ({ json }) => ({ handled: true, auth: { storage: json } }) },
  ],
  [
    "claims a file by its keys",
    "parse: claims-foreign-file",
    { parse: ({ json }) => ({ handled: "access_token" in json, auth: { storage: json } }) },
  ],
  ["declines its own file", "parse: failed", { parse: () => ({ handled: false }) }],
  [
    "does not read the refresh token",
    "parse: dropped-token",
    afterParse((auth) => withStorage(auth, { refresh_token: undefined })),
  ],
  ["does not read the expiry", "parse: no-expiry", afterParse(({ storage }) => ({ storage }))],
  [
    "reads the expiry as seconds",
    "parse: wrong-expiry",
    afterParse((auth) => ({ ...auth, expiresAt: new Date(auth.expiresAt / 1000) })),
  ],
  ["has a grant method that is asynchronous", "grant: failed", { grant: async () => "grant" }],

  [
    "sends its access token as the refresh token",
    "refresh: wrong-grant",
    beforeRefresh((storage) => ({ refresh_token: storage.access_token })),
  ],
  [
    "misspells the refresh token's key",
    "refresh: wrong-grant",
    beforeRefresh((storage) => ({ refresh_token: `${storage.refreshToken}` })),
  ],
  [
    "leaves the refresh token out of its grant",
    "refresh: wrong-grant",
    refreshingWith(() => "grant_type=refresh_token&client_secret=secret-1"),
    { file: { ...file, client_secret: "secret-1" } },
  ],
  [
    "sends refreshToken=undefined",
    "refresh: wrong-grant",
    refreshingWith(({ refreshToken }) => `refreshToken=${refreshToken}`),
    { file: { ...file, client_secret: "secret-1" } },
  ],
  [
    "sends JSON with no token in it",
    "refresh: wrong-grant",
    refreshingWith(({ refreshToken }) => JSON.stringify({ refreshToken })),
    { file: { ...file, id_token: "identity-1" } },
  ],
  ["declares that a refresh uses nothing up", "refresh: wrong-grant", { grant: () => undefined }],
  [
    "declares its access token as the grant",
    "refresh: wrong-grant",
    { grant: (storage) => storage.access_token },
  ],
  [
    "sends the wrong one of two tokens with other names",
    "refresh: wrong-grant",
    {
      ...declared,
      grant: undefined,
      refresh: ({ storage }, host) => declared.refresh({ storage: { ticket: storage.pass } }, host),
    },
    { file: ticketFile, login: undefined },
  ],
  [
    "remembers its first refresh token",
    "refresh: reused-token",
    beforeRefresh(cached(({ refresh_token }) => ({ refresh_token }))),
  ],
  [
    "sends the refresh token twice",
    "refresh: reused-token",
    { refresh: (...call) => good.refresh(...call).then(() => good.refresh(...call)) },
  ],
  ["does nothing", "refresh: no-request", { refresh: () => ({}) }],
  ["always throws after the upstream rotated", "refresh: failed", afterRefresh(() => fail("transient"))],
  [
    "fails on a refused look-up",
    "refresh: dropped-token",
    afterRefresh(async (result, _, host) =>
      (await lookUpProfile(host).catch(() => ({ ok: true }))).ok ? result : fail("transient"),
    ),
  ],
  [
    "fails on an unreachable look-up",
    "refresh: dropped-token",
    afterRefresh((result, _, host) => lookUpProfile(host).then(() => result)),
  ],
  [
    "fails on a reply with no lifetime",
    "refresh: dropped-token",
    naive((seconds, now) => ({ expiresAt: new Date(new Date(now + seconds * 1000).toISOString()) })),
  ],
  [
    "drops the new refresh token",
    "refresh: dropped-token",
    afterRefresh((result) => withStorage(result, { refresh_token: undefined })),
  ],
  [
    "drops the new access token",
    "refresh: dropped-token",
    afterRefresh((result) => withStorage(result, { access_token: undefined })),
  ],
  [
    "blanks a refresh token that did not rotate",
    "refresh: dropped-token",
    afterRefresh((result) => withStorage(result, { refresh_token: "" })),
    { fetch: answering({ access_token: "access-2" }) },
  ],
  [
    "stores an omitted token as text",
    "refresh: dropped-token",
    withReply((result, reply) => withStorage(result, { refresh_token: String(reply.refresh_token) })),
  ],
  [
    "stores what it cannot parse",
    "refresh: unreadable",
    afterRefresh((result) => withStorage(result, { expired: "soon" })),
  ],

  [
    "stores the old expiry",
    "refresh: wrong-expiry",
    afterRefresh((result, { expired }) => withStorage(result, { expired })),
  ],
  [
    "stores the old expiry, which is close to the new one",
    "refresh: wrong-expiry",
    afterRefresh((result, { expired }) => withStorage(result, { expired })),
    { file: { ...file, expired: inAnHour(Date.now()).toISOString() }, login: undefined },
  ],
  [
    "returns the old expiry",
    "refresh: wrong-expiry",
    afterRefresh((result, { expired }) => ({ ...result, expiresAt: new Date(expired) })),
  ],
  [
    "takes the lifetime for milliseconds",
    "refresh: wrong-expiry",
    naive((seconds, now) => ({ expiresAt: new Date(now + seconds) })),
  ],
  [
    "takes the lifetime for minutes",
    "refresh: wrong-expiry",
    naive((seconds, now) => ({ expiresAt: new Date(now + seconds * 60_000) })),
  ],
  ["assumes an hour", "refresh: wrong-expiry", naive((_, now) => ({ expiresAt: inAnHour(now) }))],
  [
    "always refreshes after 55 minutes",
    "refresh: wrong-expiry",
    naive((_, now) => ({ nextRefreshAfter: new Date(now + 3_300_000) })),
  ],
  [
    "refreshes after the expiry",
    "refresh: wrong-expiry",
    afterRefresh((result) => ({ ...result, nextRefreshAfter: new Date(result.expiresAt * 2) })),
  ],
  [
    "gives a Date seconds",
    "refresh: expired",
    afterRefresh((result) => ({ ...result, expiresAt: new Date(result.expiresAt / 1000) })),
  ],
  ["gives no expiry", "refresh: no-expiry", naive(() => ({}))],

  ["swallows failures", "refresh: false-success", onFailure(() => ({}))],
  ["trusts any 200", "refresh: false-success", naive((_, now) => ({ expiresAt: new Date(now + 60_000) }))],
  ["revokes on any failure", "refresh: false-revocation", onFailure(() => fail("revoked"))],
  ["revokes on a 429", "refresh: false-revocation", onStatus((status) => status === 429 && fail("revoked"))],
  ["revokes on a 500", "refresh: false-revocation", onStatus((status) => status === 500 && fail("revoked"))],
  ["revokes on a 504", "refresh: false-revocation", onStatus((status) => status === 504 && fail("revoked"))],
  ["never revokes", "refresh: never-revoked", onFailure(() => fail("transient"))],
  [
    "gives Retry-After in seconds",
    "refresh: wrong-retry-after",
    onStatus((status) => status === 429 && fail("transient", { retryAfterMs: 120 })),
  ],

  ["uses the global fetch", "refresh: bypassed-fetch", withFetch(() => fetch)],
  [
    "follows redirects",
    "refresh: follows-redirect",
    withFetch((host) => (url, init) => host.fetch(url, { ...init, redirect: "follow" })),
  ],
  [
    "logs its tokens",
    "refresh: leak",
    afterRefresh((result, _, host) => host.log.debug("got", result) && result),
  ],
  ["prints its tokens", "refresh: leak", afterRefresh((result) => console.log("got", result) ?? result)],
  ["prints a form", "refresh: leak", printing((storage) => new URLSearchParams(storage))],
  ["prints headers", "refresh: leak", printing((storage) => ({ headers: new Headers(storage) }))],
  ["prints a Map", "refresh: leak", printing((storage) => new Map(Object.entries(storage)))],
  ["prints a URL", "refresh: leak", printing(({ access_token }) => new URL(`${origin}?a=${access_token}`))],
  ["prints a request", "refresh: leak", printing((headers) => new Request(origin, { headers }))],
  ["prints an error's fields", "refresh: leak", printing((sent) => Object.assign(new Error("no"), { sent }))],
  ["labels a file with its token", "parse: leak", afterParse((auth) => ({ ...auth, label: "refresh-1" }))],
  [
    "puts a file's token in the metadata",
    "parse: leak",
    afterParse((auth) => ({ ...auth, metadata: { raw: auth.storage.refresh_token } })),
  ],
  [
    "throws a token",
    "refresh: leak",
    onFailure((storage) => Promise.reject(new Error(storage.refresh_token))),
  ],
  [
    "puts a token in the metadata",
    "refresh: leak",
    afterRefresh((result) => ({ ...result, metadata: { note: result.storage.refresh_token } })),
  ],

  ["caches a token", "authorize: stale-token", { authorize: cached(good.authorize) }],
  [
    "caches one account's key for the next",
    "authorize: stale-token",
    {
      ...providerOf({ origin, kind: "key" }),
      refresh: undefined,
      ...sending(cached(({ api_key }) => api_key)),
    },
    { file: { type: "acme", api_key: "key-1234" }, login: undefined },
  ],
  [
    "prints a token",
    "authorize: leak",
    sending(({ access_token }) => console.log(access_token) ?? access_token),
  ],
  ["is asynchronous", "authorize: failed", { authorize: async () => ({ headers: {} }) }],
  ["misspells the token's key", "authorize: wrong-header", sending(({ token }) => `Bearer ${token}`)],
  ["has a template in plain quotes", "authorize: wrong-header", sending(() => "Bearer $" + "{access_token}")],
  [
    "sends a scheme and no token",
    "authorize: wrong-header",
    sending(() => "Bearer "),
    { fetch: answering({ ...tokens, token_type: "Bearer" }) },
  ],
  ["sends its storage as text", "authorize: wrong-header", sending((storage) => `Bearer ${storage}`)],
  [
    "never sends its API key",
    "authorize: wrong-header",
    { ...providerOf({ origin, kind: "key" }), refresh: undefined, ...sending(() => "Bearer ") },
    { file: { type: "acme", api_key: "key-1234" }, login: undefined },
  ],
  ["sends the refresh token", "authorize: wrong-header", sending(({ refresh_token }) => refresh_token)],
  [
    "returns a request whose body it has read",
    "prepare: failed",
    { prepare: (request) => request.json().then(() => request) },
  ],
  [
    "caches a token in prepare",
    "prepare: stale-token",
    withQuery(cached(({ access_token }) => access_token)),
  ],
  [
    "puts the refresh token in the URL",
    "prepare: wrong-header",
    withQuery(({ refresh_token }) => refresh_token),
  ],

  ["has one state for all logins", "startLogin: weak-state", afterStart({ state: "example-state" })],
  ["gives the interval in seconds", "startLogin: wrong-interval", afterStart({ intervalMs: 5 })],
  ["never finishes a login", "pollLogin: failed", { pollLogin: () => ({ status: "pending" }) }],
  ["sends code=undefined", "pollLogin: wrong-grant", exchanging({ code: undefined })],
  ["leaves the code out", "pollLogin: wrong-grant", exchanging({ grant_type: "authorization_code" })],
  ["takes an error for tokens", "pollLogin: false-success", trustingLogin(() => ({}))],
  [
    "assumes an hour at a login",
    "pollLogin: wrong-expiry",
    trustingLogin((_, now) => ({ expiresAt: inAnHour(now) })),
  ],
  [
    "drops a login's refresh token",
    "pollLogin: dropped-token",
    trustingLogin(({ access_token }) => ({ storage: { access_token } })),
  ],
  [
    "stores a login that it cannot parse",
    "pollLogin: unreadable",
    trustingLogin(() => ({ storage: { note: "hello" } })),
  ],
  ["puts a login's tokens in the metadata", "pollLogin: leak", trustingLogin((metadata) => ({ metadata }))],
  [
    "needs a key that only its file has",
    "authorize: wrong-header",
    sending(({ access_token, org }) => `Bearer ${access_token} ${org}`),
    { file: { ...file, org: "acme" } },
  ],
];

describe("checkAuthProvider finds a plugin that", () => {
  for (const [bug, fault, methods, changes] of BUGS) {
    test(bug, async () => {
      vi.spyOn(console, "log").mockReturnValue(undefined);
      const globals = { fetch, log: console.log };
      expect(await faultsOf({ ...good, ...methods }, changes)).toContain(fault);
      expect({ fetch, log: console.log }).toEqual(globals);
    });
  }
});

describe("checkAuthProvider", () => {
  test("names a leaked secret's key, and where it appeared", async () => {
    const logging = withReply((result, reply, host) => host.log.info(reply.access_token) && result);
    const issues = await checkAuthProvider({ ...good, ...logging }, scenario);
    expect(issues.map(({ message }) => message)).toEqual(['puts the "access_token" of a reply in a log']);
  });

  test("takes what was sent as a credential for a secret, whatever its name", async () => {
    const auth = {
      identifier: "acme",
      parse: ({ json }) => ({ handled: json.type === "acme", auth: { storage: json, label: json.licence } }),
      ...sending(({ licence }) => `Bearer ${licence}`),
    };
    const issues = await checkAuthProvider(auth, { file: { type: "acme", licence: "made-up-1" } });
    expect(issues.map(({ message }) => message)).toEqual(['puts the "licence" of the file in the label']);
  });

  test("makes up the same tokens in each run, and none holds another", async () => {
    async function tokensSeen() {
      const seen = new Set();
      const watching = afterRefresh((result) => seen.add(result.storage.access_token) && result);
      await checkAuthProvider({ ...good, ...watching }, scenario);
      return [...seen];
    }
    const seen = await tokensSeen();
    expect(seen.length).toBeGreaterThan(10);
    expect(await tokensSeen()).toEqual(seen);
    for (const token of seen) expect(seen.filter((other) => other.includes(token))).toEqual([token]);
  });

  test("refuses a misspelled key, as fakeHost does", async () => {
    const refusal = (key) => ({ code: "invalid-argument", message: expect.stringContaining(key) });
    await expect(faultsOf(good, { logins: login })).rejects.toMatchObject(refusal("logins"));
    await expect(faultsOf(good, { login: { callbak: {} } })).rejects.toMatchObject(refusal("callbak"));
    expect(() => fakeHost({ fech: fetch })).toThrow("fech");
  });
});

describe("checkAuthProvider passes", () => {
  test.each(["device", "code", "key", "trade", "scoped", "fussy"])(
    "the ready-made provider %s",
    async (kind) => {
      const auth = providerOf({ origin, kind });
      const changes = {
        file: { ...file, api_key: "key-1234", scope: "chat" },
        login: auth.startLogin && login,
      };
      expect(await faultsOf(auth, changes)).toEqual([]);
    },
  );

  // These stand-ins claim every file and never look at a status, but they keep their tokens correctly.
  const SHORTCUTS = /claims-foreign-file|follows-redirect|false-success|never-revoked/;
  test.each([
    ...SHAPES,
    { shape: "a record for each region", kind: "regions", reshape: (json) => json },
    {
      shape: "a list of records",
      kind: "several",
      reshape: ({ type, expired, ...one }) => ({ type, accounts: [one] }),
    },
  ])("the life of $shape", async ({ kind, reshape }) => {
    const faults = await faultsOf(providerOf({ origin, kind }), { file: reshape(file), login: undefined });
    expect(faults.filter((fault) => kind === "device" || !SHORTCUTS.test(fault))).toEqual([]);
  });

  test("the manual's plugins", async () => {
    const session = { session_token: "session-1", refresh_token: "refresh-1" };
    const acmeScenario = {
      file: { type: "acme", ...session, expired: "2030-01-01T00:00:00Z" },
      fetch: () => Response.json({ session_token: "session-2", refresh_token: "refresh-2", ttl: 3600 }),
      login: scenario.login,
    };
    expect(await checkAuthProvider(acme, acmeScenario)).toEqual([]);

    const reply = {
      access_token: "access-2",
      refresh_token: "refresh-2",
      expires_in: 3600,
      email: "a@acme.test",
      project: "p",
    };
    const userCode = { ...device, device_auth_id: "device-1", user_code: "AB", interval: "5" };
    const fetch = ({ url }) => {
      if (url.endsWith("/deviceauth/token"))
        return Response.json({ authorization_code: "code-1", code_verifier: "verifier-1" });
      return Response.json(/\/(?:device|usercode)$/.test(url) ? userCode : reply);
    };
    const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
    const service_account = {
      client_email: "a@acme.test",
      private_key: privateKey.export({ type: "pkcs8", format: "pem" }),
    };
    for (const name of readdirSync("docs/examples/upstreams")) {
      const { provider, application } = await import(resolve("docs/examples/upstreams", name));
      for (const auth of [provider, application].filter(Boolean)) {
        const file = {
          ...scenario.file,
          type: auth.identifier,
          service_account,
          client_id: "app",
          client_secret: "secret-1",
        };
        expect(
          await checkAuthProvider(auth, { file, fetch, login: auth.startLogin && scenario.login }),
          name,
        ).toEqual([]);
      }
    }
  });

  const jwt = (claims) => `e30.${Buffer.from(JSON.stringify(claims)).toString("base64url")}.signature`;
  const soon = Math.floor(Date.now() / 1000) + 3600;
  test.each(
    [
      [
        "stops 15 minutes early",
        afterRefresh(({ storage, expiresAt }) => ({ storage, expiresAt: new Date(expiresAt - 900_000) })),
      ],
      ["signs its own tokens", { refresh: () => ({ storage: { access_token: crypto.randomUUID() } }) }],
      [
        "looks its endpoint up first",
        {
          refresh: async (request, host) =>
            (await host.fetch(`${origin}/device`)).ok ? good.refresh(request, host) : fail("transient"),
        },
      ],
      [
        "outlasts a failed look-up",
        afterRefresh((result, _, host) =>
          lookUpProfile(host).then(
            () => result,
            () => result,
          ),
        ),
      ],
      ["encodes its token", sending(({ access_token }) => `Basic ${btoa(access_token)}`)],
      [
        "sends its token only in prepare",
        { authorize: () => ({ headers: {} }), ...withQuery(({ access_token }) => access_token) },
      ],
      [
        "shows a reply's long public values",
        withReply((result, { plan, organization, scope, request_id }, host) => {
          host.log.info("refreshed", { request_id });
          return { ...result, metadata: { plan, scope, org: organization?.uuid } };
        }),
        {
          fetch: answering({
            ...tokens,
            plan: "default_claude_max_20x",
            organization: { uuid: "123e4567-e89b-12d3-a456-426614174000" },
            scope: "api.connectors.read",
            request_id: "req_0123456789abcdef",
          }),
        },
      ],
      [
        "logs its client and account ids",
        afterRefresh((result, _, host) => host.log.info("app_0123456789abcdef, account-1") && result),
        { file: { ...file, client_id: "app_0123456789abcdef", tokens: { account_id: "account-1" } } },
      ],
      ["puts its token in the URL", withQuery(({ access_token }) => access_token)],
      ["has tokens that a form must encode", {}, { file: { ...file, refresh_token: "1//a+b=c" } }],
      [
        "has a refresh token that never rotates",
        {},
        { fetch: answering({ ...tokens, refresh_token: "refresh-1" }) },
      ],
      ["gets no refresh token from a refresh", {}, { fetch: answering({ access_token: "access-2" }) }],
      [
        "reads the expiry from a JWT",
        {},
        { fetch: answering({ ...tokens, access_token: jwt({ exp: soon }), expires_in: undefined }) },
      ],
      [
        "has its own answer for a dead grant",
        onStatus((status) => status > 200 && fail(status === 418 ? "revoked" : "transient")),
        { revoked: () => new Response("", { status: 418 }) },
      ],
    ].map(([trait, methods, changes]) => ({ trait, methods, changes })),
  )("a plugin that $trait", async ({ methods, changes }) => {
    expect(await faultsOf({ ...good, ...methods }, changes)).toEqual([]);
  });

  const trading = oauthProvider({
    identifier: "acme",
    tokenUrl,
    tokenRequest: ({ api_key }) => ({ api_key }),
  });
  const withoutPlaceholder = {
    parse: (request, host) =>
      trading.parse({ ...request, json: { ...request.json, refresh_token: undefined } }, host),
    refresh: async (...call) => withStorage(await trading.refresh(...call), { refresh_token: undefined }),
  };
  test.each([
    ["is ready-made", {}],
    ["has no grant method", { grant: undefined }],
    ["declares no grant", { grant: () => undefined }],
    ["has no grant method, and does not read it", { grant: undefined, ...withoutPlaceholder }],
    ["declares no grant, and does not read it", { grant: () => undefined, ...withoutPlaceholder }],
  ])("a placeholder for a refresh token, with a plugin that %s", async (_, methods) => {
    const changes = {
      file: { type: "acme", api_key: "key-1234", refresh_token: "unused" },
      login: undefined,
    };
    expect(await faultsOf({ ...trading, ...methods }, changes)).toEqual([]);
  });

  test.each([[undefined], ["unused"]])(
    "a key in the plugin's settings, with the refresh token %s",
    async (refresh_token) => {
      const auth = oauthProvider({ identifier: "acme", tokenUrl, tokenRequest: () => ({ key: "key-1234" }) });
      expect(await faultsOf(auth, { file: { ...file, refresh_token }, login: undefined })).toEqual([]);
    },
  );

  test("a scenario that takes each of its grants only once", async () => {
    const unspent = new Set(["refresh-1", "device-1"]);
    async function fetch(request) {
      const form = new URLSearchParams(await request.text());
      if (request.url === tokenUrl)
        expect(unspent.delete(form.get("refresh_token") ?? form.get("device_code"))).toBe(true);
      return scenario.fetch(request);
    }
    expect(await faultsOf(good, { fetch })).toEqual([]);
    expect(unspent.size).toBe(0);
  });
});

describe("checkCredentialStore", () => {
  test("passes memoryStore, and leaves it as it was", async () => {
    const store = memoryStore({ "mine.json": "{}" });
    expect(await checkCredentialStore(() => store)).toEqual([]);
    expect(await store.list()).toEqual(["mine.json"]);
  });

  const tick = () => new Promise((resolve) => setTimeout(resolve, 5));
  test.each([
    ["exclude", () => ({ withLock: (_, work) => work() })],
    [
      "result or error",
      (store) => ({ withLock: (name, work) => store.withLock(name, work).catch(() => {}) }),
    ],
    [
      "part of a file",
      (store) => ({
        write: (name, text) =>
          store
            .write(name, "")
            .then(tick)
            .then(() => store.write(name, text)),
      }),
    ],
    ["exactly", (store) => ({ write: (name, text) => store.write(name, text.trim()) })],
    ["undefined", (store) => ({ read: async (name) => (await store.read(name)) ?? null })],
    ["name once", () => ({ list: async () => [] })],
    ["delete", () => ({ remove: async () => {} })],
  ])("finds a store that breaks the rule on: %s", async (rule, fault) => {
    const issues = await checkCredentialStore(() => {
      const store = memoryStore();
      return { ...store, ...fault(store) };
    });
    expect(issues.map(({ message }) => message).join()).toContain(rule);
  });
});
