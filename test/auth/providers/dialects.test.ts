import { createHash } from "node:crypto";
import { authError } from "provider-plugin-kit";
import { apiKeyProvider, authorizationCodeProvider, deviceCodeProvider } from "provider-plugin-kit/providers";
import { fakeHost } from "provider-plugin-kit/testing";
import { describe, expect, test } from "vitest";
import { thrown } from "../../support/entries.js";
import { HOUR, setUp } from "../../support/hosts.js";
import { refreshRequest } from "../../support/plugins.js";
import { manualClock, serve } from "../../support/server.js";

const oauth = { identifier: "acme", clientId: "id", tokenUrl: "https://acme.test/token" };
const device = (options = {}) =>
  deviceCodeProvider({ ...oauth, deviceAuthorizationUrl: "https://acme.test/device", ...options });
const code = (options = {}) =>
  authorizationCodeProvider({ ...oauth, authorizationUrl: "https://acme.test/auth?tenant=t", ...options });
const NOW = manualClock().now();
const jwt = (exp) => `e30.${Buffer.from(JSON.stringify({ exp, name: "é?>" })).toString("base64url")}.sig`;
const toResponse = (reply) => (reply instanceof Response ? reply : Response.json(reply));
const answering = (reply) => fakeHost({ now: () => NOW, fetch: () => toResponse(reply) });
const refreshed = (reply, options) =>
  device(options).refresh(refreshRequest({ refresh_token: "r" }), answering(reply));
const parsed = (json, provider = device()) => provider.parse({ json: { type: "acme", ...json } }, fakeHost());
const sent = ({ body }) => Object.fromEntries(new URLSearchParams(body));

describe("files", () => {
  test.each([
    "1798761600",
    1798761600,
    1798761600000,
    "2027-01-01 00:00:00",
    "2027-01-01",
    "2027-01-01t01:00+0100",
    "Fri, 01 Jan 2027 00:00:00 GMT",
    "2027-01-01 08:00:00 +0800 CST",
  ])("the expiry %j is the start of 2027", (expiry) => {
    for (const key of ["expired", "expiresAt"])
      expect(parsed({ access_token: "a", [key]: expiry }).auth.expiresAt).toEqual(new Date("2027-01-01"));
  });

  test.each(["soon", "01/02/2027", "2027-02-30", "2027-01-01 00:00:00 CST", true, 1e18])(
    "the expiry %j is reported",
    (expired) => {
      expect(thrown(() => parsed({ access_token: "a", expired })).issues).toMatchObject([
        { path: "expired" },
      ]);
    },
  );

  test("with no expiry, a token's exp is used, or else it is due now", () => {
    expect(parsed({ access_token: jwt(1798761600) }).auth.expiresAt).toEqual(new Date("2027-01-01"));
    expect(parsed({ access_token: "a", refresh_token: "r" }).auth.nextRefreshAfter).toEqual(new Date(0));
  });

  test("only files of the provider's own type are claimed", () => {
    const keys = apiKeyProvider({ identifier: "Acme" });
    expect(parsed({ type: " ACME", apiKey: "k\r\n" }, keys).auth.storage).toEqual({ api_key: "k" });
    expect(thrown(() => parsed({}, keys)).message).toContain("api_key: is missing");
    for (const type of [undefined, "other"]) {
      for (const provider of [keys, device()])
        expect(parsed({ type, api_key: "k", access_token: "a" }, provider)).toEqual({ handled: false });
    }
  });
});

describe("refresh", () => {
  test.each([
    [{ access_token: "b", expires_in: "120" }, 120_000, 60_000],
    [{ access_token: jwt(NOW / 1000 + 7200) }, 2 * HOUR, 2 * HOUR - 300_000],
    [{ access_token: "b", expires_in: 0, refresh_token: "" }, HOUR, HOUR - 300_000],
    [new Response("access_token=b&expires_in=120"), 120_000, 60_000],
  ])("reply %# gives its lifetime, and no refresh token that it lacks", async (reply, expiry, next) => {
    const { storage, expiresAt, nextRefreshAfter } = await refreshed(reply);
    expect(expiresAt - NOW).toEqual(expiry);
    expect(nextRefreshAfter - NOW).toEqual(next);
    expect(storage.expired).toEqual(expiresAt.toISOString());
    expect(storage).not.toHaveProperty("refresh_token");
  });

  test.each([
    [200, { error: "invalid_grant" }, "revoked"],
    [401, { error: { code: "refresh_token_reused" } }, "revoked"],
    [401, { error: "invalid_client" }, "transient"],
    [403, "Forbidden", "transient"],
    [200, { token_type: "bearer" }, "transient"],
  ])("HTTP %i with %j is %s", async (status, body, kind) => {
    await expect(
      refreshed(Response.json(body, { status, headers: { "retry-after": "7" } })),
    ).rejects.toMatchObject({ code: kind, retryAfterMs: kind === "revoked" ? undefined : 7000 });
  });

  test("options shape the request, and cannot replace the protocol's fields", async () => {
    const options = {
      clientSecret: "s:é",
      params: { audience: "api", grant_type: "x" },
      headers: { "User-Agent": "gw" },
    };
    const host = fakeHost({ fetch: () => Response.json({ access_token: "b" }) });
    for (const more of [{}, { bodyFormat: "json", clientAuth: "basic" }])
      await device({ ...options, ...more }).refresh(refreshRequest({ refresh_token: "r&1" }), host);
    const fields = { audience: "api", grant_type: "refresh_token", refresh_token: "r&1" };
    expect(sent(host.requests[0])).toEqual({ ...fields, client_id: "id", client_secret: "s:é" });
    expect(JSON.parse(host.requests[1].body)).toEqual(fields);
    expect(host.requests[1].headers).toMatchObject({
      "user-agent": "gw",
      "content-type": "application/json",
      authorization: `Basic ${btoa("id:s%3A%C3%A9")}`,
    });
  });

  test("a redirect is not followed, and only loopback may be plain HTTP", async () => {
    const paths = [];
    const origin = await serve(
      (request, response) =>
        paths.push(request.url) && response.writeHead(307, { location: "/stolen" }).end(),
    );
    const { host } = await setUp({ plugins: [device({ tokenUrl: `${origin}/token` })] });
    await expect(host.refresh("a.json")).rejects.toThrow("redirect");
    expect(paths).toEqual(["/token"]);
    for (const url of ["http://acme.test", "http://127.0.0.1.acme.test"]) {
      for (const create of [
        () => device({ tokenUrl: url }),
        () => device({ deviceAuthorizationUrl: url }),
        () => code({ authorizationUrl: url }),
      ]) {
        expect(thrown(create).message).toContain("HTTPS");
      }
    }
  });
});

describe("logins", () => {
  const START = {
    device_code: "d",
    user_code: "AB-CD",
    verification_url: "https://acme.test/go",
    interval: "5",
    expires_in: "600",
  };

  test("a host that polls every 100 ms and forgets the metadata still keeps the upstream's pace", async () => {
    const [clock, provider, times] = [manualClock(), device(), []];
    const replies = [
      { error: "authorization_pending" },
      { error: "slow_down" },
      { error: "authorization_pending" },
      new Response("", { status: 503 }),
      { access_token: "a" },
    ];
    const host = fakeHost({
      now: clock.now,
      fetch: ({ url }) =>
        toResponse(url.endsWith("/device") ? START : replies[times.push(clock.now() - NOW) - 1]),
    });
    const login = await provider.startLogin({}, host);
    expect(login).toMatchObject({
      url: START.verification_url,
      userCode: "AB-CD",
      intervalMs: 5000,
      state: expect.stringMatching(/^[\da-f]{48}$/),
    });
    while ((await provider.pollLogin(login, host)).status === "pending") clock.advance(100);
    expect(times).toEqual([0, 5000, 15_000, 25_000, 45_000]);
    clock.advance(60_000);
    expect((await provider.pollLogin(login, host)).status).toBe("success");
    expect(times).toHaveLength(5);
  });

  test("the code is redeemed once, with the verifier of the challenge", async () => {
    const [provider, host] = [
      code({ scopes: ["a", "b"], params: { prompt: "consent", state: "fixed" } }),
      answering({ access_token: "a" }),
    ];
    const login = await provider.startLogin({ redirectUrl: "http://localhost:1/cb" }, host);
    const query = Object.fromEntries(new URL(login.url).searchParams);
    expect(query).toMatchObject({
      tenant: "t",
      scope: "a b",
      prompt: "consent",
      state: login.state,
      code_challenge_method: "S256",
    });
    expect((await provider.pollLogin(login, host)).status).toBe("pending");
    const poll = () => provider.pollLogin({ ...login, callback: { code: "c" } }, host);
    expect([...(await Promise.all([poll(), poll()])), await poll()].map(({ status }) => status)).toEqual([
      "success",
      "success",
      "success",
    ]);
    const [{ code_verifier, ...rest }, ...others] = host.requests.map(sent);
    expect(createHash("sha256").update(code_verifier).digest("base64url")).toBe(query.code_challenge);
    expect(rest).toMatchObject({ code: "c", redirect_uri: "http://localhost:1/cb" });
    expect(others).toEqual([]);
  });

  test.each([{}, { redirectUrl: "https://gateway.test/callback" }])(
    "a fixed redirectUrl wins over the host's %j",
    async (given) => {
      const redirectUrl = "http://localhost:1455";
      const provider = code({ redirectUrl });
      const host = answering({ access_token: "a" });
      const login = await provider.startLogin(given, host);
      await provider.pollLogin({ ...login, callback: { code: "c" } }, host);
      expect(new URL(login.url).searchParams.get("redirect_uri")).toBe(redirectUrl);
      expect(sent(host.requests[0]).redirect_uri).toBe(redirectUrl);
    },
  );

  test.each(["http://gateway.test/callback", "", 1455])(
    "the fixed redirectUrl %j is refused at once",
    (redirectUrl) => {
      expect(thrown(() => code({ redirectUrl }))).toMatchObject({
        code: "invalid-argument",
        message: expect.stringContaining("redirectUrl"),
      });
    },
  );

  test("an account's own client is in the authorization URL and in the Basic header", async () => {
    const provider = code({
      initialStorage: async () => ({ client_id: "own", client_secret: "s3cret" }),
      clientId: ({ client_id }) => client_id,
      clientSecret: ({ client_secret }) => client_secret,
      clientAuth: "basic",
    });
    const host = answering({ access_token: "a" });
    const login = await provider.startLogin({ redirectUrl: "http://localhost:1/cb" }, host);
    await provider.pollLogin({ ...login, callback: { code: "c" } }, host);
    expect(new URL(login.url).searchParams.get("client_id")).toBe("own");
    expect(new Headers(host.requests[0].headers).get("authorization")).toBe(`Basic ${btoa("own:s3cret")}`);
  });

  describe.each([device, code])("a hook that throws revoked, in the $name flow,", (provider) => {
    async function logInWith(hooks) {
      let issued = 0;
      const transport = async ({ url }) =>
        Response.json(
          url.endsWith("/device") ? START : { access_token: "a", refresh_token: `r-${++issued}` },
        );
      const world = await setUp({ files: {}, plugins: [provider(hooks)], transport });
      const { state } = await world.host.startLogin("acme", { redirectUrl: "http://localhost:1/cb" });
      const outcome = await world.host.completeLogin(`?code=c&state=${state}`);
      return { ...world, outcome, issued };
    }
    const refuse = () => Promise.reject(authError("revoked", "This plan has no API access"));

    test.each(["afterTokens", "identify"])("refuses the login from %s, and stores nothing", async (hook) => {
      const { outcome, disk, issued } = await logInWith({ [hook]: refuse });
      expect(outcome).toMatchObject({ status: "error", message: "This plan has no API access" });
      expect(await disk.list()).toEqual([]);
      expect(issued).toBe(1);
    });

    test("does not cost a refresh its tokens", async () => {
      const afterTokens = ({ step }) => (step === "refresh" ? refuse() : undefined);
      const { host, outcome, read } = await logInWith({ afterTokens });
      const [{ id }] = outcome.credentials;
      await host.refresh(id);
      expect((await read(id)).refresh_token).toBe("r-2");
    });
  });

  test.each([
    ["no identify", undefined, 5],
    ["an identify that throws", () => Promise.reject(new Error("down")), 5],
    ["identify", ({ account }) => ({ account, label: "one@acme.test" }), 4],
  ])("with %s, two accounts never share a file", async (_, identify, files) => {
    const accounts = ["org/a", "org_a", "ORG_A", "../org", "org/a"];
    const transport = async ({ url }) =>
      Response.json(url.endsWith("/device") ? START : { access_token: "a", account: accounts.pop() });
    const { host, disk } = await setUp({ files: {}, plugins: [device({ identify })], transport });
    while (accounts.length > 0)
      expect((await host.waitForLogin((await host.startLogin("acme")).state)).status).toBe("success");
    expect(new Set((await disk.list()).map((name) => name.toLowerCase())).size).toBe(files);
  });
});
