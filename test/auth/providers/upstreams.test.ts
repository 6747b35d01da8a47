import { createHash, createVerify, generateKeyPairSync } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import * as accountHeader from "../../../docs/examples/upstreams/account-header.ts";
import * as clientCredentials from "../../../docs/examples/upstreams/client-credentials.ts";
import * as customDeviceFlow from "../../../docs/examples/upstreams/custom-device-flow.ts";
import * as deviceId from "../../../docs/examples/upstreams/device-id.ts";
import * as ownHost from "../../../docs/examples/upstreams/own-host.ts";
import * as pastedCode from "../../../docs/examples/upstreams/pasted-code.ts";
import * as projectLookup from "../../../docs/examples/upstreams/project-lookup.ts";
import * as registeredClient from "../../../docs/examples/upstreams/registered-client.ts";
import * as signedAssertion from "../../../docs/examples/upstreams/signed-assertion.ts";
import * as tradedToken from "../../../docs/examples/upstreams/traded-token.ts";
import { HOUR, setUp } from "../../support/hosts.js";
import { jwt, oauthServer, refusal } from "../../support/oauth-server.js";
import { manualClock } from "../../support/server.js";

const API = "https://api.acme.test/v1";
const START = manualClock().now();

/** A host with one provider, in front of a server that speaks `dialect`. */
async function connect(provider, dialect, files = {}) {
  const server = oauthServer(dialect);
  const world = await setUp({ files, plugins: [provider], transport: server.transport });
  const { host, clock } = world;

  async function logIn(paste = (query) => `/callback?${new URLSearchParams(query)}`) {
    const login = await host.startLogin(provider.identifier, {
      redirectUrl: "http://localhost:1455/callback",
    });
    let outcome = login.userCode
      ? { status: "pending" }
      : await host.completeLogin(paste(server.approve(login.url)));
    for (let poll = 0; outcome.status === "pending" && poll < 10; poll++) {
      outcome = await host.pollLogin(login.state);
      clock.advance(5000);
    }
    expect(outcome).toMatchObject({ status: "success" });
    return outcome.credentials[0].id;
  }

  /** Two refreshes, the second after a restart, and then a request. Gives the URL that was served. */
  async function refreshTwiceAndRequest() {
    const issued = server.issued;
    for (const from of [() => host, world.another]) {
      clock.advance(HOUR);
      await (await from()).refreshDue();
    }
    const reply = await (await world.another())
      .pool({ provider: provider.identifier, baseUrl: API })
      .fetch(`${API}/chat`);
    expect(reply.status).toBe(200);
    expect(server.issued).toBe(issued + 2);
    return (await reply.json()).served;
  }

  const chat = (init = {}) =>
    host
      .pool({ provider: provider.identifier, baseUrl: API })
      .fetch(`${API}/chat`, { method: "POST", body: "{}", ...init });
  return { ...world, server, logIn, chat, refreshTwiceAndRequest };
}

function coderDialect(account = { id: "acct-1" }) {
  return {
    check({ path, fields, headers }) {
      if (path === "/token" && ("prompt" in fields || "id_token_add_organizations" in fields))
        return refusal("unknown_parameter");
      if (fields.grant_type === "refresh_token" && !fields.scope) return refusal("invalid_scope");
      if (path.startsWith("/v1") && headers["x-account-id"] !== account.id) return refusal("no_account", 403);
    },
    reply: (tokens) => ({
      ...tokens,
      id_token: jwt({ email: "a@acme.test", "https://api.coder.example/auth": { account_id: account.id } }),
    }),
  };
}

test("an account in the id_token goes into the file and a header, and one person's two accounts get two files", async () => {
  const account = { id: "acct-1" };
  const { host, server, read, logIn, refreshTwiceAndRequest } = await connect(
    accountHeader.provider,
    coderDialect(account),
  );
  const id = await logIn((query) => {
    expect(server.approval).toMatchObject({
      prompt: "login",
      id_token_add_organizations: "true",
      redirect_uri: "http://localhost:1455/auth/callback",
    });
    return `?${new URLSearchParams(query)}`;
  });
  await refreshTwiceAndRequest();
  expect(await read(id)).toMatchObject({ account_id: "acct-1", email: "a@acme.test", refresh_token: "rt-3" });
  expect(await logIn()).toBe(id);
  account.id = "acct-2";
  await logIn();
  expect(host.list()).toHaveLength(2);
});

test("a device flow that is not RFC 8628", async () => {
  const pending = [403, 404];
  const { check, reply } = coderDialect();
  function checkDevice(call, server) {
    if (!call.path.startsWith("/deviceauth")) return check(call);
    if (call.headers["content-type"] !== "application/json") return refusal("invalid_request", 415);
    if (call.path.endsWith("usercode"))
      return Response.json({ device_auth_id: "dev-1", user_code: "AB-CD", interval: "5" });
    if (call.fields.device_auth_id !== "dev-1" || call.fields.user_code !== "AB-CD")
      return refusal("invalid_request");
    if (pending.length > 0) return new Response("", { status: pending.pop() });
    const code_challenge = createHash("sha256").update("the-verifier").digest("base64url");
    server.approval = { code_challenge, redirect_uri: "https://auth.coder.example/deviceauth/callback" };
    return Response.json({ authorization_code: "the-code", code_verifier: "the-verifier" });
  }
  const { logIn, refreshTwiceAndRequest } = await connect(customDeviceFlow.provider, {
    check: checkDevice,
    reply,
  });
  await logIn();
  await refreshTwiceAndRequest();
  expect(pending).toEqual([]);
});

test("a JSON token request that repeats the state, from a pasted code#state, and a beta header", async () => {
  const { server, read, logIn, chat, refreshTwiceAndRequest } = await connect(pastedCode.provider, {
    isJson: true,
    check({ path, fields, headers }, { approval }) {
      if (fields.code && fields.state !== approval.state) return refusal("invalid_request");
      if (path.startsWith("/v1") && !headers["anthropic-beta"]?.includes("your-oauth-beta"))
        return refusal("no_oauth", 401);
    },
    reply: (tokens) => ({
      ...tokens,
      account: { uuid: "u-1", email_address: "a@acme.test" },
      organization: { uuid: "o-1" },
    }),
  });
  const id = await logIn(({ code, state }) => {
    expect(server.approval).toMatchObject({
      code: "true",
      redirect_uri: "https://console.quill.example/show-code",
    });
    return ` ${code}#${state}\n`;
  });
  await refreshTwiceAndRequest();
  expect(await read(id)).toMatchObject({
    email: "a@acme.test",
    account_uuid: "u-1",
    organization_uuid: "o-1",
  });
  expect((await chat({ headers: { "anthropic-beta": "the-callers" } })).status).toBe(200);
  expect(server.requests.at(-1).headers["anthropic-beta"]).toContain("the-callers");
});

test("a token that is traded by GET, where a failed trade does not lose the login", async () => {
  let tradeStatus = 503;
  const { host, clock, read, logIn, refreshTwiceAndRequest, status } = await connect(tradedToken.provider, {
    check(call, server) {
      if (call.path !== "/internal/token") return undefined;
      if (call.method !== "GET" || call.headers.authorization !== "token at-1")
        return refusal("not_found", 404);
      return tradeStatus === 200 ? server.issue(call) : new Response("", { status: tradeStatus });
    },
    reply: ({ access_token }, { method }) =>
      method === "GET"
        ? { token: `tid=${access_token};exp=1`, expires_at: clock.now() / 1000 + 1800 }
        : { access_token },
  });
  const id = await logIn();
  await expect(host.get(id)).rejects.toThrow("503");
  expect((await read(id)).refresh_token).toBe("at-1");
  tradeStatus = 200;
  await refreshTwiceAndRequest();
  tradeStatus = 401;
  await expect(host.refresh(id)).rejects.toMatchObject({ code: "revoked" });
  expect(status()).toBe("revoked");
});

/** A refresh token comes only with a consent: the account's first, or one that was asked for again. */
function twinDialect({ hasConsented = false, obeysPrompt = true } = {}) {
  let isConsenting = false;
  return {
    check({ path, fields }, { approval }) {
      if (path !== "/token") return undefined;
      const isPrompted = obeysPrompt && approval?.prompt === "consent";
      isConsenting = approval?.access_type === "offline" && (isPrompted || !hasConsented);
      hasConsented = true;
      return fields.client_secret !== "your-client-secret" && refusal("invalid_client", 401);
    },
    reply: ({ refresh_token, ...tokens }) => (isConsenting ? { ...tokens, refresh_token } : tokens),
  };
}

test("an account that has consented before gets a refresh token, and later calls name it", async () => {
  const { host, logIn, refreshTwiceAndRequest } = await connect(
    projectLookup.provider,
    twinDialect({ hasConsented: true }),
  );
  const id = await logIn();
  await refreshTwiceAndRequest();
  expect((await host.get(id)).storage).toMatchObject({
    refresh_token: "rt-1",
    email: "a@acme.test",
    project_id: "p-1",
  });
});

test("a second login that brings no refresh token keeps the first one's", async () => {
  const { read, logIn, refreshTwiceAndRequest } = await connect(
    projectLookup.provider,
    twinDialect({ obeysPrompt: false }),
  );
  const id = await logIn();
  expect(await logIn()).toBe(id);
  await refreshTwiceAndRequest();
  expect((await read(id)).refresh_token).toBe("rt-1");
});

test("the account's project goes into each request's body", async () => {
  const { server, logIn, chat } = await connect(projectLookup.provider, twinDialect());
  await logIn();
  expect((await chat({ body: JSON.stringify({ model: "large", project: "the caller's" }) })).status).toBe(
    200,
  );
  expect(server.requests.at(-1).fields).toEqual({ model: "large", project: "p-1" });
});

const kept = { provider_plugin_kit: expect.anything(), last_refresh: expect.any(String) };
const LAST_EXPIRY = START + 3 * HOUR;

test("a file that nests its tokens, as CLIProxyAPI's does, is written back in that shape", async () => {
  const token = {
    access_token: "at-0",
    refresh_token: "rt-0",
    expiry: "2030-01-01T02:00:00.5+01:00",
    token_type: "Bearer",
  };
  const file = { type: "twin", email: "a@acme.test", project_id: "p-9", token };
  const { server, read, refreshTwiceAndRequest } = await connect(projectLookup.provider, twinDialect(), {
    "a.json": file,
  });
  server.refreshToken = "rt-0";
  await refreshTwiceAndRequest();
  const expiry = new Date(LAST_EXPIRY).toISOString();
  expect(await read()).toEqual({ ...file, ...kept, token: { ...token, access_token: "at-2", expiry } });
});

test("another tool's flat file is claimed by its name, and keeps its expiry in milliseconds", async () => {
  const file = { access_token: "at-0", refresh_token: "rt-0", expiry_date: START + HOUR };
  const files = { "oauth_creds.json": file, "other.json": file };
  const { host, server, read, refreshTwiceAndRequest } = await connect(
    projectLookup.provider,
    twinDialect(),
    files,
  );
  expect(host.report.unclaimed).toEqual(["other.json"]);
  server.refreshToken = "rt-0";
  await refreshTwiceAndRequest();
  expect(await read("oauth_creds.json")).toMatchObject({ access_token: "at-2", expiry_date: LAST_EXPIRY });
  expect(await read("oauth_creds.json")).not.toHaveProperty("expired");
});

test("another tool's nested file is served where it lies while borrowed, and written back in its shape if not", async () => {
  const tokens = { id_token: jwt({}), access_token: "at-0", refresh_token: "rt-0", account_id: "acct-1" };
  const files = {
    "auth.json": { OPENAI_API_KEY: null, tokens, last_refresh: new Date(START).toISOString() },
  };
  const { another, server, read, refreshTwiceAndRequest } = await connect(
    accountHeader.provider,
    coderDialect(),
    files,
  );
  Object.assign(server, { accessToken: "at-0", refreshToken: "rt-0" });
  const borrower = await another({ borrowed: () => true });
  expect((await borrower.pool({ provider: "coder", baseUrl: API }).fetch(`${API}/chat`)).status).toBe(200);
  expect(await read("auth.json")).toEqual(files["auth.json"]);

  await refreshTwiceAndRequest();
  const file = await read("auth.json");
  expect(file.tokens).toEqual({
    ...tokens,
    id_token: expect.stringMatching(/^e30\.\w{20}/),
    access_token: "at-2",
    refresh_token: "rt-2",
  });
  expect(Object.keys(file).filter((key) => key.endsWith("_token"))).toEqual([]);
});

test("a device id that is made at the login and sent on every request, and a bare 403 that is a dead grant", async () => {
  let known;
  const { host, read, logIn, refreshTwiceAndRequest } = await connect(deviceId.provider, {
    check({ path, headers }) {
      if (path === "/device") known = headers["x-device-id"];
      if (!known || headers["x-device-id"] !== known) return new Response("", { status: 403 });
    },
  });
  const id = await logIn();
  await refreshTwiceAndRequest();
  expect((await read(id)).device_id).toBe(known);
  known = "forgotten";
  await expect(host.refresh(id)).rejects.toMatchObject({ code: "revoked" });
});

test("a signed assertion, with no login and no refresh token", async () => {
  const { privateKey, publicKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const service_account = {
    type: "service_account",
    client_email: "sa@acme.test",
    private_key: privateKey.export({ type: "pkcs8", format: "pem" }),
  };
  const file = { type: "apex", project_id: "p-1", service_account };
  const dialect = {
    check(call, server) {
      if (call.path !== "/token") return undefined;
      const [header, claims, signature] = call.fields.assertion.split(".");
      const { iss, aud, iat } = JSON.parse(Buffer.from(claims, "base64url"));
      const isSigned = createVerify("RSA-SHA256")
        .update(`${header}.${claims}`)
        .verify(publicKey, signature, "base64url");
      const isValid =
        isSigned && iss === "sa@acme.test" && aud === call.url.href && iat * 1000 === clock.now();
      return isValid && call.fields.grant_type.endsWith(":jwt-bearer")
        ? server.issue(call)
        : refusal("invalid_grant");
    },
    reply: ({ refresh_token, ...tokens }) => tokens,
  };
  const { clock, read, refreshTwiceAndRequest } = await connect(signedAssertion.provider, dialect, {
    "a.json": file,
  });
  await refreshTwiceAndRequest();
  expect(await read()).toMatchObject(file);
});

test("a device flow with PKCE, whose reply names the account's API host", async () => {
  const { logIn, refreshTwiceAndRequest } = await connect(ownHost.provider, {
    check: ({ path, fields }) =>
      path === "/device" && fields.code_challenge_method !== "S256" && refusal("invalid_request"),
    reply: (tokens, { fields }) =>
      fields.device_code ? { ...tokens, resource_url: "eu.wren.example" } : tokens,
  });
  await logIn();
  expect(await refreshTwiceAndRequest()).toBe("https://eu.wren.example/v1/chat");
});

test("client credentials, and a login whose refresh must send the scope", async () => {
  function check(call, server) {
    const { path, fields } = call;
    if (path.endsWith("/token") && !fields.scope?.includes("/.default")) return refusal("invalid_scope");
    if (fields.grant_type !== "client_credentials") return undefined;
    return fields.client_id === "app" && fields.client_secret === "s3cret"
      ? server.issue(call)
      : refusal("invalid_client", 401);
  }
  const files = { "a.json": { type: "portal-app", client_id: "app", client_secret: "s3cret" } };
  const reply = ({ refresh_token, ...tokens }) => tokens;
  await (await connect(clientCredentials.application, { check, reply }, files)).refreshTwiceAndRequest();
  const { logIn, refreshTwiceAndRequest } = await connect(clientCredentials.provider, { check });
  await logIn();
  await refreshTwiceAndRequest();
});

/** Each registration is a new client, and a grant works only for the client that got it. */
function kiteDialect() {
  const dialect = {
    registrations: 0,
    isRegistering: true,
    check({ path, method, headers, fields }, server) {
      if (path === "/register") {
        const isValid =
          method === "POST" &&
          headers["content-type"] === "application/json" &&
          fields.grant_types.includes("refresh_token");
        if (!isValid || !dialect.isRegistering) return refusal("invalid_client_metadata");
        const n = ++dialect.registrations;
        return Response.json({ client_id: `client-${n}`, client_secret: `secret-${n}` }, { status: 201 });
      }
      if (path.startsWith("/v1"))
        return headers.authorization !== `Bearer ${server.accessToken}` && refusal("forbidden", 403);
      const n = dialect.registrations;
      const isClient = fields.client_id === `client-${n}` && fields.client_secret === `secret-${n}`;
      return !isClient && refusal("invalid_client", 401);
    },
  };
  return dialect;
}

test("a client that registers itself is stored with its account, until its registration ends", async () => {
  const dialect = kiteDialect();
  const { host, read, logIn, refreshTwiceAndRequest } = await connect(registeredClient.provider, dialect);
  const first = await logIn();
  await refreshTwiceAndRequest();
  const second = await logIn();
  expect(await read(first)).toMatchObject({ client_id: "client-1", client_secret: "secret-1" });
  expect(await read(second)).toMatchObject({ client_id: "client-2", client_secret: "secret-2" });
  await expect(host.refresh(first)).rejects.toMatchObject({ code: "revoked" });
  await host.refresh(second);

  dialect.isRegistering = false;
  await expect(host.startLogin("kite")).rejects.toThrow("The client was not registered: HTTP 400");
});

test("a stale token that gets 403 is refreshed, and the request is served", async () => {
  const { server, read, logIn, chat } = await connect(registeredClient.provider, kiteDialect());
  const id = await logIn();
  server.accessToken = "another";
  expect((await chat()).status).toBe(200);
  expect((await read(id)).access_token).toBe("at-2");
});

test("each example is short", () => {
  for (const name of readdirSync("docs/examples/upstreams")) {
    const lines = readFileSync(`docs/examples/upstreams/${name}`, "utf8").split("\n");
    const code = lines.filter((line) => !/^\s*(?:\/\/|$)/.test(line));
    expect(code.length, name).toBeLessThanOrEqual(/custom-device|assertion|registered/.test(name) ? 45 : 25);
  }
});
