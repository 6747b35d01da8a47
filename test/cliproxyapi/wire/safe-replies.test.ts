import { authError } from "provider-plugin-kit";
import { describe, expect, test, vi } from "vitest";
import { acmePlugin, asGoHost, base64, gate, goFile } from "../../support/plugins.js";

const HOUR = 3_600_000;

describe("refresh", () => {
  const Metadata = {
    access_token: "at-old",
    accessToken: "at-old",
    headers: { Authorization: "Bearer at-old" },
    disabled: true,
    priority: 5,
    expired: "2001-01-01T00:00:00Z",
  };
  const request = {
    AuthID: "a.json",
    AuthProvider: "acme",
    StorageJSON: base64({ refresh_token: "rt-old", ...Metadata, headers: undefined, accessToken: undefined }),
    Metadata,
    Attributes: { path: "/a.json" },
  };
  const refreshed = async (refresh, sent = request) =>
    (await asGoHost(acmePlugin({ refresh }))("auth.refresh", sent)).result;

  test("merges the storage, keeps Disabled and the attributes, and leaves no stale token", async () => {
    const { Auth } = await refreshed(() => ({
      storage: { access_token: "at-new", refresh_token: "", disabled: false },
      attributes: { path: "/etc" },
    }));
    expect(goFile(Auth)).toMatchObject({
      access_token: "at-new",
      refresh_token: "rt-old",
      priority: 5,
      disabled: true,
    });
    expect(JSON.stringify(goFile(Auth))).not.toContain("at-old");
    expect(Auth).toMatchObject({ ID: "a.json", Attributes: request.Attributes });
    expect(Auth.Metadata).not.toHaveProperty("expired");
  });

  test("a plugin that changes its request in place, and echoes old metadata, still rotates", async () => {
    const { Auth } = await refreshed(({ storage, metadata }) => ({
      storage: Object.assign(storage, { access_token: "at-new" }),
      metadata,
    }));
    expect(goFile(Auth).access_token).toBe("at-new");
  });

  test.each([
    [{ expiresAt: HOUR }, 1800],
    [{ expiresAt: HOUR, nextRefreshAfter: HOUR / 6 }, 600],
    [{ nextRefreshAfter: HOUR }, 3600],
  ])("publishes %j as an interval of %i s", async (offsets, seconds) => {
    const refresh = (_, host) =>
      Object.fromEntries(Object.entries(offsets).map(([key, ms]) => [key, new Date(host.now() + ms + 999)]));
    const { Auth, NextRefreshAfter } = await refreshed(refresh);
    expect(Auth.Metadata.refresh_interval_seconds).toBeCloseTo(seconds, -1);
    expect(Date.parse(Auth.Metadata.last_refresh)).toBeCloseTo(Date.now(), -5);
    expect("expired" in Auth.Metadata, "has an expiry").toBe("expiresAt" in offsets);
    expect(NextRefreshAfter !== undefined, "has a refresh time").toBe("nextRefreshAfter" in offsets);
  });

  test("a bad part of a result does not cost the token, and large integers keep their digits", async () => {
    const sent = {
      StorageJSON: base64('{"uid":9007199254740993,"ids":[9007199254740993,9007199254740992]}'),
    };
    const { Auth } = await refreshed(
      () => ({ storage: { access_token: "new", big: 1n }, metadata: 7, expiresAt: new Date(Number.NaN) }),
      sent,
    );
    expect(atob(Auth.StorageJSON)).toBe(
      '{"uid":9007199254740993,"ids":[9007199254740993,9007199254740992],"access_token":"new"}',
    );
  });

  test("a mirror that Go has merged into the storage follows the token, but a token in another role does not", async () => {
    const merged = {
      accessToken: "old",
      access_token: "old",
      nested: { copy: "old" },
      expired: 1,
      refresh_interval_seconds: 1,
    };
    const sent = (more) => ({ StorageJSON: base64({ ...merged, ...more }), Metadata: merged });
    const { Auth } = await refreshed(() => ({ storage: { accessToken: "new" } }), sent());
    expect(goFile(Auth)).toMatchObject({
      access_token: "new",
      nested: { copy: "new" },
      refresh_interval_seconds: 3600,
    });
    const both = await refreshed(
      () => ({ accessToken: "new", expiresAt: new Date(4e12) }),
      sent({ refresh_token: "old" }),
    );
    expect(goFile(both.Auth)).toMatchObject({ accessToken: "new", refresh_token: "old", expired: 4e9 });
  });

  test("only a dead grant looks dead to Go", async () => {
    const failure = async (error) =>
      (await asGoHost(acmePlugin({ refresh: () => Promise.reject(error) }))("auth.refresh", request)).error;
    expect((await failure(authError("revoked", "invalid_grant"))).http_status).toBe(401);
    const passing = await failure(new Error("proxy said status 401 Unauthorized"));
    expect(passing.http_status).toBeUndefined();
    expect(passing.message).not.toMatch(/status 401|401 unauthorized/i);
  });
});

test("parse copies the operator's fields, keeps unknown keys and gives each record an id", async () => {
  const file = {
    type: " Acme ",
    token: "t",
    prefix: "team",
    "proxy-url": "http://p.test",
    priority: 5,
    disabled: true,
    note: "mine",
  };
  const parse = ({ json }) => ({
    handled: json.type === "acme",
    auth: [1, 2].map((n) => ({ storage: { token: json.token, n } })),
  });
  const { result } = await asGoHost(acmePlugin({ parse }))("auth.parse", {
    FileName: "a.json",
    RawJSON: base64(`\ufeff${JSON.stringify(file)}\r\n`),
  });
  expect(result.Auths.map(({ ID }) => ID)).toEqual(["a.json#1", "a.json#2"]);
  expect(result.Auths[0]).toMatchObject({
    Provider: "acme",
    Prefix: "team",
    ProxyURL: "http://p.test",
    Attributes: { priority: "5" },
  });
  const { "proxy-url": proxy_url, ...others } = file;
  expect(goFile(result.Auths[0])).toEqual({ ...others, type: "acme", proxy_url, n: 1 });
});

describe("login", () => {
  const go = (pollLogin, startLogin = () => {}) => asGoHost(acmePlugin({ startLogin, pollLogin }));

  test("repeats the keys that Go would take from an older file, under a safe file name", async () => {
    const auth = { storage: { access_token: "a", apiKey: "k" }, fileName: "../x", proxyUrl: "http://p.test" };
    const { Auth } = (await go(() => ({ status: "success", auth }))("auth.login.poll")).result;
    expect(Auth).toMatchObject({
      Provider: "acme",
      FileName: expect.stringMatching(/^_\._x-\w+\.json$/),
      Metadata: { apiKey: "k", proxy_url: "http://p.test" },
    });
  });

  test("no two grants get one file, and one grant gets no second", async () => {
    const records = [
      ["张三", "1"],
      ["李四", "2"],
      ["a", "3"],
      ["a", "4"],
      [undefined, "5"],
      [undefined, "5"],
    ];
    const auth = records.map(([fileName, refresh_token], n) => ({
      id: `p${n}`,
      fileName,
      storage: { refresh_token },
    }));
    const { Auths } = (await go(() => ({ status: "success", auth }))("auth.login.poll")).result;
    expect(new Set(Auths.map(({ FileName }) => FileName)).size).toBe(5);
  });

  test("a passing failure is pending, and overlapping polls make one call", async () => {
    const held = gate();
    const pollLogin = vi.fn(() => held.then(() => Promise.reject(new Error("blip"))));
    const call = go(pollLogin);
    const both = Promise.all([
      call("auth.login.poll", { State: "s" }),
      call("auth.login.poll", { State: "s" }),
    ]);
    held.open();
    expect((await both).map(({ result }) => result.Status)).toEqual(["pending", "pending"]);
    expect(pollLogin).toHaveBeenCalledOnce();
  });

  test("a state that Go would refuse is named", async () => {
    const { error } = await go(
      () => {},
      () => ({ url: "https://acme.test", state: "YQ==" }),
    )("auth.login.start");
    expect(error.message).toContain("state: must be");
  });
});

test("reconfigure works as a first call, and gives the whole registration", async () => {
  const { result } = await asGoHost(acmePlugin())("plugin.reconfigure", { schema_version: 3 });
  expect(result).toEqual({
    schema_version: 1,
    lacks: ["startLogin", "pollLogin", "refresh", "authorize"],
    metadata: {
      Name: "acme-auth",
      Version: "1.0.0",
      Author: "Acme",
      GitHubRepository: "https://git.test/acme",
    },
    capabilities: { auth_provider: true, model_provider: false },
  });
});
