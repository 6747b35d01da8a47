import { generateKeyPairSync } from "node:crypto";
import { readdirSync } from "node:fs";
import { resolve } from "node:path";
import { authError } from "provider-plugin-kit";
import { memoryStore } from "provider-plugin-kit/host";
import { apiKeyProvider, authorizationCodeProvider, deviceCodeProvider } from "provider-plugin-kit/providers";
import { checkAuthProvider, checkCredentialStore } from "provider-plugin-kit/testing";
import { describe, expect, test } from "vitest";
import { auth as acme } from "../../docs/examples/acme-plugin.ts";

const found = (issues) => issues.map(({ path, code }) => `${path}: ${code}`);

describe("checkAuthProvider", () => {
  const oauth = { identifier: "acme", clientId: "id", tokenUrl: "https://acme.test/token" };
  const good = deviceCodeProvider({ ...oauth, deviceAuthorizationUrl: "https://acme.test/device" });
  const scenario = {
    file: { type: "acme", access_token: "access-1", refresh_token: "refresh-1", api_key: "key-1234" },
    fetch: ({ url }) =>
      Response.json(
        url.endsWith("/device")
          ? { device_code: "device-1", verification_uri: "https://acme.test", interval: 5 }
          : { access_token: "access-2", refresh_token: "refresh-2" },
      ),
    login: { redirectUrl: "http://localhost/cb", callback: { code: "code-1" } },
  };
  const afterRefresh = (change) => ({
    refresh: async (request, host) => change(await good.refresh(request, host), host),
  });

  const afterParse = (change) => ({
    parse(request, host) {
      const result = good.parse(request, host);
      return result.handled ? { ...result, auth: change(result.auth) } : result;
    },
  });
  const fail = (kind, details) => Promise.reject(authError(kind, "failed", details));
  const postRefresh = (host) =>
    host.fetch(oauth.tokenUrl, { method: "POST", body: "grant_type=refresh_token", redirect: "manual" });
  /** A refresh that first lets `judge` fail it by the reply. */
  const onReply = (judge) => ({
    async refresh(request, host) {
      const reply = await postRefresh(host);
      await judge(reply);
      return good.refresh(request, { ...host, fetch: async () => reply });
    },
  });
  /** A refresh that trusts any 200, and takes its times from `timesOf`. */
  const naive = (timesOf) => ({
    async refresh(_, host) {
      const reply = await postRefresh(host);
      if (!reply.ok) throw authError(reply.status === 400 ? "revoked" : "transient", "failed");
      const { access_token, refresh_token, ...rest } = await reply.json();
      return { storage: { access_token, refresh_token }, ...timesOf(rest, host.now()) };
    },
  });

  /** A login that takes any reply for tokens. */
  const trustingLogin = (more) => ({
    async pollLogin(_, host) {
      const storage = await (
        await host.fetch(oauth.tokenUrl, { method: "POST", body: "grant_type=x", redirect: "manual" })
      ).json();
      return { status: "success", auth: { storage, ...more(storage, host.now()) } };
    },
  });

  test.each([
    [
      "stops 15 minutes early",
      afterRefresh(({ storage, expiresAt }) => ({ storage, expiresAt: new Date(expiresAt - 900_000) })),
    ],
    ["signs its own tokens", { refresh: () => ({ storage: { access_token: crypto.randomUUID() } }) }],
    [
      "looks its endpoint up first",
      {
        refresh: async (request, host) =>
          (await host.fetch("https://acme.test/device")).ok ? good.refresh(request, host) : fail("transient"),
      },
    ],
  ])("passes a plugin that %s", async (_, unusual) => {
    expect(await checkAuthProvider({ ...good, ...unusual }, scenario)).toEqual([]);
  });

  test("passes the ready-made providers", async () => {
    expect(await checkAuthProvider(good, scenario)).toEqual([]);
    expect(
      await checkAuthProvider(
        authorizationCodeProvider({ ...oauth, authorizationUrl: "https://acme.test/auth" }),
        scenario,
      ),
    ).toEqual([]);
    expect(
      await checkAuthProvider(apiKeyProvider(oauth), { file: { type: "acme", api_key: "key-1234" } }),
    ).toEqual([]);
  });

  test("passes the manual's plugins", async () => {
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
    const device = {
      device_code: "device-1",
      verification_uri: "https://acme.test",
      device_auth_id: "device-1",
      user_code: "AB",
      interval: "5",
    };
    const fetch = ({ url }) => {
      if (url.endsWith("/deviceauth/token"))
        return Response.json({ authorization_code: "code-1", code_verifier: "verifier-1" });
      return Response.json(/\/(?:device|usercode)$/.test(url) ? device : reply);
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

  test("takes an upstream's own answer for a dead grant", async () => {
    const auth = {
      ...good,
      ...onReply((reply) => !reply.ok && fail(reply.status === 418 ? "revoked" : "transient")),
    };
    expect(
      await checkAuthProvider(auth, { ...scenario, revoked: () => new Response("", { status: 418 }) }),
    ).toEqual([]);
  });

  test.each([
    ["parse: claims-foreign-file", { parse: ({ json }) => ({ handled: true, auth: { storage: json } }) }],
    ["refresh: leak", afterRefresh((result, host) => host.log.debug("got", result) && result)],
    [
      "refresh: leak",
      {
        refresh: (request, host) =>
          good.refresh(request, host).catch(() => Promise.reject(new Error(request.storage.refresh_token))),
      },
    ],
    ["refresh: bypassed-fetch", { refresh: (request, host) => good.refresh(request, { ...host, fetch }) }],
    [
      "refresh: dropped-token",
      afterRefresh(({ storage }) => ({ storage: { access_token: storage.access_token } })),
    ],
    ["refresh: unreadable", afterRefresh(({ storage }) => ({ storage: { ...storage, expired: "soon" } }))],
    [
      "refresh: false-revocation",
      {
        refresh: (request, host) =>
          good.refresh(request, host).catch(() => Promise.reject(authError("revoked", "failed"))),
      },
    ],
    [
      "startLogin: weak-state",
      {
        startLogin: async (request, host) => ({
          ...(await good.startLogin(request, host)),
          state: "example-state",
        }),
      },
    ],
    ["refresh: no-request", { refresh: () => ({}) }],
    [
      "refresh: dropped-token",
      afterRefresh(({ storage }) => ({ storage: { refresh_token: storage.refresh_token } })),
    ],
    ["refresh: false-success", { refresh: (request, host) => good.refresh(request, host).catch(() => ({})) }],
    [
      "refresh: expired",
      afterRefresh((result) => ({ ...result, expiresAt: new Date(result.expiresAt / 1000) })),
    ],
    [
      "refresh: leak",
      afterRefresh((result) => ({ ...result, metadata: { note: result.storage.refresh_token } })),
    ],
    [
      "refresh: follows-redirect",
      {
        refresh: (request, host) =>
          good.refresh(request, {
            ...host,
            fetch: (url, init) => host.fetch(url, { ...init, redirect: "follow" }),
          }),
      },
    ],
    ["refresh: false-revocation", onReply((reply) => reply.status === 429 && fail("revoked"))],
    ["refresh: false-revocation", onReply((reply) => reply.status === 500 && fail("revoked"))],
    ["refresh: never-revoked", onReply((reply) => !reply.ok && fail("transient"))],
    [
      "refresh: wrong-retry-after",
      onReply((reply) => reply.status === 429 && fail("transient", { retryAfterMs: 120 })),
    ],
    [
      "refresh: false-success",
      naive(({ expires_in = 3600 }, now) => ({ expiresAt: new Date(now + expires_in * 1000) })),
    ],
    [
      "refresh: wrong-expiry",
      naive(({ expires_in = 3600 }, now) => ({ expiresAt: new Date(now + expires_in) })),
    ],
    [
      "refresh: wrong-expiry",
      naive(({ expires_in = 3600 }, now) => ({ expiresAt: new Date(now + expires_in * 60_000) })),
    ],
    ["refresh: wrong-expiry", naive((_, now) => ({ expiresAt: new Date(now + 3_600_000) }))],
    ["refresh: wrong-expiry", naive((_, now) => ({ nextRefreshAfter: new Date(now + 3_300_000) }))],
    ["refresh: no-expiry", naive(() => ({}))],
    [
      "parse: wrong-expiry",
      afterParse((auth) => ({ ...auth, expiresAt: auth.expiresAt && new Date(auth.expiresAt / 1000) })),
    ],
    ["authorize: failed", { authorize: async () => ({ headers: {} }) }],
    [
      "startLogin: wrong-interval",
      { startLogin: async (...call) => ({ ...(await good.startLogin(...call)), intervalMs: 5 }) },
    ],
    ["refresh: false-revocation", onReply((reply) => reply.status === 504 && fail("revoked"))],
    [
      "refresh: reused-token",
      { refresh: (...call) => good.refresh(...call).then(() => good.refresh(...call)) },
    ],
    [
      "refresh: wrong-expiry",
      afterRefresh((result) => ({ ...result, nextRefreshAfter: new Date(result.expiresAt * 2) })),
    ],
    [
      "parse: claims-foreign-file",
      { parse: ({ json }) => ({ handled: "access_token" in json, auth: { storage: json } }) },
    ],
    [
      "authorize: wrong-header",
      { authorize: ({ storage }) => ({ headers: { authorization: `Bearer ${storage.token}` } }) },
    ],
    [
      "authorize: wrong-header",
      { authorize: ({ storage }) => ({ headers: { "x-key": storage.refresh_token } }) },
    ],
    ["pollLogin: false-success", trustingLogin(() => ({}))],
    ["pollLogin: wrong-expiry", trustingLogin((_, now) => ({ expiresAt: new Date(now + 3_600_000) }))],
    ["pollLogin: leak", trustingLogin((storage) => ({ metadata: storage }))],
    ["pollLogin: failed", { pollLogin: () => ({ status: "pending" }) }],
  ])("finds %s", async (expected, fault) => {
    const real = fetch;
    const issues = await checkAuthProvider({ ...good, ...fault }, scenario);
    expect(found(issues)).toContain(expected);
    expect([JSON.stringify(issues), fetch]).toEqual([expect.not.stringContaining("refresh-1"), real]);
  });
});

describe("checkCredentialStore", () => {
  test("passes memoryStore, and leaves it as it was", async () => {
    const store = memoryStore({ "mine.json": "{}" });
    expect([await checkCredentialStore(() => store), await store.list()]).toEqual([[], ["mine.json"]]);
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
