import { authError } from "provider-plugin-kit";
import { memoryStore } from "provider-plugin-kit/host";
import { apiKeyProvider, authorizationCodeProvider, deviceCodeProvider } from "provider-plugin-kit/providers";
import { checkAuthProvider, checkCredentialStore } from "provider-plugin-kit/testing";
import { describe, expect, test } from "vitest";

const found = (issues) => issues.map(({ path, code }) => `${path}: ${code}`);

describe("checkAuthProvider", () => {
  const oauth = { identifier: "acme", clientId: "id", tokenUrl: "https://acme.test/token" };
  const good = deviceCodeProvider({ ...oauth, deviceAuthorizationUrl: "https://acme.test/device" });
  const scenario = {
    file: { type: "acme", access_token: "access-1", refresh_token: "refresh-1", api_key: "key-1234" },
    fetch: ({ url }) =>
      Response.json(
        url.endsWith("/device")
          ? { device_code: "device-1", verification_uri: "https://acme.test" }
          : { access_token: "access-2", refresh_token: "refresh-2" },
      ),
    login: { redirectUrl: "http://localhost/cb", callback: { code: "code-1" } },
  };
  const afterRefresh = (change) => ({
    refresh: async (request, host) => change(await good.refresh(request, host), host),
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
