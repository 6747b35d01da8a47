import { apiKeyProvider, authorizationCodeProvider } from "provider-plugin-kit/providers";
import { describe, expect, test, vi } from "vitest";
import { thrown } from "../../support/entries.js";
import { acmeFile, HOUR, setUp } from "../../support/hosts.js";
import { jwt, refusal } from "../../support/oauth-server.js";
import { manualClock } from "../../support/server.js";

const NOW = manualClock().now();
const client = {
  identifier: "acme",
  clientId: "id",
  tokenUrl: "https://acme.test/token",
  authorizationUrl: "https://acme.test/auth",
};

/** A host whose token endpoint always gives `reply`. */
async function answering(reply, options = {}, files = undefined) {
  const transport = vi.fn(async () => (reply instanceof Response ? reply.clone() : Response.json(reply)));
  const world = await setUp({
    files,
    transport,
    plugins: [authorizationCodeProvider({ ...client, ...options })],
  });
  const start = async () =>
    (await world.host.startLogin("acme", { redirectUrl: "http://localhost/cb" })).state;
  return { ...world, transport, start };
}

describe("a refresh", () => {
  test.each([
    [{ error: "token_expired" }],
    [{ error: { code: "app_session_expired" } }],
    [{ detail: { code: "account_deactivated" } }],
    [{ code: "TOKEN_EXPIRED" }],
    [{ error: "unauthorized", code: "account_deactivated" }],
    [{ error: "plan_ended" }],
    [{ errno: 40029 }],
  ])("that gets %j is revoked", async (body) => {
    const isRevoked = (reply) => reply.error === "plan_ended" || reply.body.errno === 40029;
    const { host, eventTypes } = await answering(Response.json(body, { status: 401 }), { isRevoked });
    await expect(host.refresh("a.json")).rejects.toMatchObject({ code: "revoked" });
    expect(eventTypes()).toEqual(["revoked"]);
  });

  test.each([
    [{ accessToken: "b", refreshToken: "new", expiresIn: 900 }],
    [{ token: "b", refreshToken: "new", expires_in: 900 }],
    [{ code: 0, data: { access_token: "b", refresh_token: "new", expires_in: 900 } }],
  ])("whose reply is %j stores both tokens", async (reply) => {
    const { host } = await answering(reply);
    const storage = { access_token: "b", refresh_token: "new" };
    expect(await host.refresh("a.json")).toMatchObject({ storage, expiresAt: new Date(NOW + 900_000) });
  });

  test("whose reply has only a refresh token keeps it, and is soon due again", async () => {
    const { host } = await answering({ refresh_token: "new" });
    expect(await host.refresh("a.json")).toMatchObject({
      storage: { access_token: "at-0", refresh_token: "new" },
      expiresAt: new Date(NOW + HOUR),
      nextRefreshAfter: new Date(NOW + 30_000),
    });
  });

  const inFifteen = NOW / 1000 + 900;
  test.each([
    [{ expired_in: 900 }],
    [{ expiresIn: "900" }],
    [{ expires_in: inFifteen }],
    [{ expired_in: inFifteen * 1000 }],
    [{ expires_on: String(inFifteen) }],
    [{ expires_in: 3600, expires_at: new Date(inFifteen * 1000) }],
    [{ expires_in: 3600, access_token: jwt({ exp: inFifteen }) }],
    [{ expires_in: 900, access_token: jwt({ exp: inFifteen + 3600 }) }],
    [{ expires_in: 900, expires_at: 0, access_token: jwt({ exp: 1 }), refresh_token_expires_in: 60 }],
  ])("whose reply has %j lasts 15 minutes", async (fields) => {
    const { host } = await answering({ access_token: "b", ...fields });
    expect((await host.refresh("a.json")).expiresAt - NOW).toBe(900_000);
  });

  test.each([
    ["throws", () => Promise.reject(new Error("down"))],
    ["gives what cannot be stored", () => ({ email: "[REDACTED]", n: 1n })],
  ])("keeps its tokens when afterTokens %s", async (_, afterTokens) => {
    const { host, read, logs } = await answering(
      { access_token: "b", refresh_token: "new" },
      { afterTokens },
    );
    await host.refresh("a.json");
    expect((await read()).refresh_token).toBe("new");
    expect(logs[0].message).toContain("afterTokens");
  });
});

describe("a login", () => {
  test.each([400, 401, 403, 404, 405, 302])("ends at once on HTTP %i, and says so", async (status) => {
    const { host, transport, start } = await answering(new Response("<html>", { status }));
    const outcome = await host.completeLogin("c", { state: await start() });
    expect(outcome).toEqual({ status: "error", message: expect.stringContaining(`HTTP ${status}`) });
    expect(transport).toHaveBeenCalledOnce();
  });

  test.each([408, 429, 503])("goes on after HTTP %i, and its expiry names that cause", async (status) => {
    const { host, clock, start } = await answering(refusal("busy", status));
    const state = await start();
    await host.submitCallback("c", { state });
    expect((await host.pollLogin(state)).status).toBe("pending");
    clock.advance(HOUR);
    expect((await host.pollLogin(state)).message).toMatch(new RegExp(`expired.*${status}`));
  });

  test.each([
    ["https://acme.test", "success"],
    ["https://other.test", "error"],
    ["https://acme.test/", "error"],
  ])("whose redirect names the issuer %s is a %s", async (iss, status) => {
    const { host, transport, start } = await answering(
      { access_token: "a" },
      { issuer: "https://acme.test" },
    );
    const outcome = await host.completeLogin(
      `/cb?${new URLSearchParams({ code: "c", state: await start(), iss })}`,
    );
    expect(outcome.status).toBe(status);
    expect(transport).toHaveBeenCalledTimes(status === "success" ? 1 : 0);
  });

  test.each([
    ["a URL", (state) => [new URL(`http://localhost/cb?code=4%2Fa%2Bb%3D&state=${state}`)]],
    ["a URL copied from a page", (state) => [` <localhost/cb?code=4%2Fa%2Bb%3D&amp;state=${state}>\r\n`]],
    ["a URL with a route in its fragment", (state) => [`/#/cb?code=4%2Fa%2Bb%3D&state=${state}`]],
    ["a query", (state) => [`state=${state}&code=4/a%2Bb=`]],
    ["code#state", (state) => [`"4/a+b=#${state}"`]],
    ["a bare code", (state) => ["4/a+b=\n", { state }]],
    ["a bare code with its escapes", (state) => ["4%2Fa%2Bb%3D", { state }]],
  ])("is completed from %s, and gives the same outcome for 5 minutes", async (_, paste) => {
    const { host, clock, transport, start } = await answering({ access_token: "a" }, {}, {});
    const state = await start();
    const outcome = await host.completeLogin(...paste(state));
    expect(outcome).toMatchObject({ status: "success", credentials: host.list() });
    expect(new URLSearchParams(await transport.mock.lastCall[0].text()).get("code")).toBe("4/a+b=");

    clock.advance(299_000);
    for (const again of [
      host.pollLogin(state),
      host.waitForLogin(state),
      host.completeLogin(...paste(state)),
    ])
      expect(await again).toEqual(outcome);
    clock.advance(2000);
    expect((await host.pollLogin(state)).status).toBe("error");
    expect(transport).toHaveBeenCalledOnce();
  });

  test("gives up on a code after a few tries, if the address answers with a web page", async () => {
    const { host, clock, transport, start } = await answering(new Response("<html>"));
    const state = await start();
    await host.submitCallback("c", { state });
    while ((await host.pollLogin(state)).status === "pending") clock.advance(1000);
    expect((await host.pollLogin(state)).message).toMatch(/6 tries.*HTTP 200/);
    expect(transport).toHaveBeenCalledTimes(6);
  });

  test("finds the file that another program wrote for its account, and keeps the operator's settings", async () => {
    const afterTokens = () => ({ account: 42, email: "a@acme.test", account_id: "42" });
    const files = { "theirs.json": acmeFile({ email: "a@acme.test", account_id: "42", prefix: "team" }) };
    const { host, start } = await answering({ access_token: "new" }, { afterTokens }, files);
    await host.completeLogin("c", { state: await start() });
    expect(host.list()).toHaveLength(1);
    expect(await host.get("theirs.json")).toMatchObject({
      account: "42",
      prefix: "team",
      storage: { access_token: "new" },
    });
  });

  test("is not ended by a wrong paste", async () => {
    const { host, start } = await answering({ access_token: "a" });
    const state = await start();
    for (const [text, message] of [
      ["https://acme.test/auth", "paste the whole address"],
      [`https://acme.test/auth?state=${state}`, "paste the whole address"],
      ["", "paste the whole address"],
      ["127.0.0.1:3000/callback", "paste the whole address"],
      [state, "paste the whole address"],
      ["c#other", "another login"],
    ]) {
      await expect(host.completeLogin(text, { state })).rejects.toThrow(message);
    }
    await expect(host.completeLogin("bare")).rejects.toThrow("needs a state");
    expect((await host.completeLogin("c", { state })).status).toBe("success");
  });
});

describe("a file", () => {
  const renewed = { access_token: "at-1", refresh_token: "rt-1", expires_in: 7200 };
  const shapes = {
    "in camelCase": (n, ms) => ({ accessToken: `at-${n}`, refreshToken: `rt-${n}`, expiresAt: ms }),
    "with short names": (n, ms) => ({ access: `at-${n}`, refresh: `rt-${n}`, expires: String(ms / 1000) }),
    "called token": (n, ms) => ({
      token: `at-${n}`,
      refresh_token: `rt-${n}`,
      expiry: new Date(ms).toISOString(),
    }),
    nested: (n, ms) => ({
      oauth: { "Access-Token": `at-${n}`, refreshToken: `rt-${n}`, expires_at: ms / 1000, plan: "pro" },
    }),
  };

  test.each(Object.keys(shapes))(
    "with its tokens %s is written back as it was, and later edits count",
    async (name) => {
      const { host, read, edit, token } = await answering(
        renewed,
        {},
        { "a.json": { type: "acme", ...shapes[name](0, NOW + HOUR) } },
      );
      await host.refresh("a.json");
      const { provider_plugin_kit, last_refresh, ...file } = await read();
      expect(file).toEqual({ type: "acme", ...shapes[name](1, NOW + 2 * HOUR) });
      await edit(shapes[name](7, NOW + HOUR));
      await host.load();
      expect(await token()).toBe("at-7");
    },
  );

  test.each([[{ refreshToken: "other" }], [{ tokens: { refresh_token: "other" } }]])(
    "with a second refresh token in %j is reported, with both places",
    async (twin) => {
      const { host } = await answering(renewed, {}, { "a.json": acmeFile(twin) });
      expect(host.report.broken[0].reason).toMatch(
        /given as refresh_token and as (refreshToken|tokens\.refresh_token)/,
      );
    },
  );

  test.each([
    [{ mcp: { access_token: "other" } }],
    [{ previous: { refresh_token: "old" } }],
    [{ refresh_token: undefined, refresh: false }],
  ])("with %j beside its own tokens is served", async (rest) => {
    expect(await (await answering(renewed, {}, { "a.json": acmeFile(rest) })).token()).toBe("at-0");
  });

  test("gives its other keys in storage, but not the operator's settings", async () => {
    const other = { account_id: "a", project_id: "p", device: { id: 1 } };
    const { host } = await answering(
      renewed,
      {},
      { "a.json": acmeFile({ ...other, priority: 5, prefix: "x" }) },
    );
    const expired = new Date(NOW + HOUR).toISOString();
    expect((await host.get("a.json")).storage).toEqual({
      access_token: "at-0",
      refresh_token: "rt-0",
      expired,
      ...other,
    });
  });
});

describe("apiKeyProvider", () => {
  const authorize = (options, rest = {}) =>
    apiKeyProvider({ identifier: "acme", ...options }).authorize({ storage: { api_key: "k", ...rest } });

  test.each([
    [undefined, { authorization: "Bearer k" }],
    [{ type: "apikey", header: "bearer" }, { authorization: "Bearer k" }],
    [{ header: "Authorization" }, { authorization: "Bearer k" }],
    [{ header: "Authorization", prefix: "Bearer " }, { authorization: "Bearer k" }],
    [{ header: "Authorization", prefix: "Token" }, { authorization: "Token k" }],
    [{ header: "Authorization", prefix: "" }, { authorization: "k" }],
    [{ header: "key" }, { authorization: "Key k" }],
    [{ header: "X-Api-Key" }, { "x-api-key": "k" }],
    [{ header: "cookie", prefix: "session=" }, { cookie: "session=k" }],
    [{ header: "none" }, {}],
  ])("with the auth %j sends %j", (auth, headers) => {
    expect(authorize({ auth })).toEqual({ headers });
  });

  test("takes a base URL for all accounts, or for each", () => {
    expect(authorize({ baseUrl: "https://all.test" }).baseUrl).toBe("https://all.test");
    expect(authorize({ baseUrl: ({ base_url }) => base_url }, { base_url: "https://own.test" }).baseUrl).toBe(
      "https://own.test",
    );
    expect(authorize({ baseUrl: "https://all.test" }, { base_url: "https://own.test" }).baseUrl).toBe(
      "https://own.test",
    );
    expect(thrown(() => authorize({ baseUrl: "own.test" })).message).toContain("baseUrl");
  });
});
