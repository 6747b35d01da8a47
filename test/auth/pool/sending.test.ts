import { apiKeyProvider } from "provider-plugin-kit/providers";
import { describe, expect, test } from "vitest";
import { fail } from "../../support/hosts.js";
import { API, FILL_FIRST, reply, withPool } from "./support.js";

describe("the URL", () => {
  test.each([
    "https://api.acme.test/v10/chat",
    "https://api.acme.test/v1/../admin",
    "https://api.acme.test/v1/%2e%2e/admin",
    "https://api.acme.test/v1/..%2Fadmin",
    "https://api.acme.test:8443/v1/chat",
    "http://api.acme.test/v1/chat",
    "https://api.acme.test.other.test/v1/chat",
    "https://api.acme.test@other.test/v1/chat",
    "/v1/chat",
  ])("%s is refused unsent", async (url) => {
    const { pool, api } = await withPool();
    await expect(pool.fetch(url)).rejects.toMatchObject({ code: "invalid-argument" });
    expect(api.requests).toEqual([]);
  });

  test("a credential's own base URL replaces the pool's, unless it would leave HTTPS", async () => {
    const authorize = ({ storage }) => ({
      headers: { authorization: `Bearer ${storage.access_token}` },
      baseUrl: storage.url,
    });
    const files = { a: { url: "https://eu.acme.test/api/v2/" }, b: { url: "http://plain.acme.test" } };
    const { pool, api } = await withPool({
      files,
      provider: { authorize },
      pool: { baseUrl: "https://API.acme.test:443/v1/" },
    });
    for (const _ of [1, 2, 3]) await pool.fetch(new URL(`${API}/models/a%2Fb?x=1`));
    expect(new Set(api.requests.map(({ url }) => url))).toEqual(
      new Set(["https://eu.acme.test/api/v2/models/a%2Fb?x=1", `${API}/models/a%2Fb?x=1`]),
    );
    for (const { request } of api.requests) expect(request.redirect).toBe("manual");
  });
});

test("authorize's headers replace the caller's, and nothing of the caller's account or hop goes upstream", async () => {
  const { api, chat } = await withPool({ size: 1 });
  const names = [
    "Authorization",
    "X-Api-Key",
    "api-key",
    "x-goog-api-key",
    "x-acme-auth",
    "authentication",
    "key",
    "Ocp-Apim-Subscription-Key",
    "cookie",
    ...["OpenAI-Organization", "OpenAI-Project", "x-goog-user-project", "chatgpt-account-id"],
    ...["Forwarded", "X-Forwarded-For", "X-Real-IP", "Via", "CF-Connecting-IP", "cf-ray", "CDN-Loop"],
    ...["x-amzn-oidc-data", "x-goog-iap-jwt-assertion", "x-ms-client-principal", "x-azure-clientip"],
    "accept-encoding",
  ];
  const kept = {
    "anthropic-version": "1",
    "idempotency-key": "i",
    session_id: "s",
    "content-type": "application/json",
  };
  await chat("m", {
    headers: {
      ...Object.fromEntries(names.map((name) => [name, "placeholder"])),
      ...kept,
      host: "gateway.test",
    },
  });
  expect(Object.fromEntries(api.requests[0].request.headers)).toEqual({
    ...kept,
    authorization: "Bearer at-100",
  });
});

test("a credential whose authorize fails is passed over, and the error holds no secret", async () => {
  const authorize = ({ storage }) => ({
    headers: { authorization: `Bearer ${storage.access_token}${storage.tail ?? ""}` },
  });
  expect(
    await (await withPool({ files: { a: { tail: "\nx: y" } }, provider: { authorize } })).served(3),
  ).toBe("bcb");
  const { chat } = await withPool({
    provider: { authorize: ({ storage }) => fail(new Error(`bad ${storage.access_token}`))() },
  });
  await expect(chat()).rejects.toThrow("bad [REDACTED]");
});

test("each request goes through the transport with its credential's proxy", async () => {
  const files = { a: { proxy_url: "http://own.test" }, b: { proxy_url: "direct" } };
  const { api, served } = await withPool({ files, config: { proxyUrl: "http://all.test" } });
  await served(3);
  expect(api.requests.map(({ via }) => via.proxyUrl)).toEqual([
    "http://own.test",
    undefined,
    "http://all.test",
  ]);
});

test("the caller's own key does not go upstream in the query, and the rest goes as written", async () => {
  const { api, pool } = await withPool();
  await pool.fetch(`${API}/models?key=mine&alt=sse&API_KEY=mine&page_token=a%2Bb+c&access_token=mine`);
  await pool.fetch(`${API}/models?key=mine`);
  expect(api.requests.map(({ url }) => url)).toEqual([
    `${API}/models?alt=sse&page_token=a%2Bb+c`,
    `${API}/models`,
  ]);
});

test("a file's headers come last, and lists of betas are joined", async () => {
  const authorize = ({ storage }) => ({
    headers: { authorization: `Bearer ${storage.access_token}`, "anthropic-beta": "oauth", "x-region": "us" },
  });
  const headers = {
    "X-Region": "eu",
    "Anthropic-Beta": "long",
    "OpenAI-Project": "p1",
    "x-who": "$X-User",
    "x-no": "$x-absent",
  };
  const { api, chat } = await withPool({ files: { a: { headers } }, provider: { authorize } });
  await chat("m", {
    headers: { "anthropic-beta": "tools, oauth", "x-user": "ann", "content-type": "text/json" },
  });
  expect(Object.fromEntries(api.requests[0].request.headers)).toEqual({
    authorization: "Bearer at-100",
    "anthropic-beta": "tools,oauth,long",
    "content-type": "text/json",
    "openai-project": "p1",
    "x-region": "eu",
    "x-user": "ann",
    "x-who": "ann",
  });
});

describe("prepare", () => {
  const withProject = async (request, { storage }) =>
    new Request(request, {
      body: JSON.stringify({ ...(await request.json()), project: storage.project }),
      redirect: "follow",
    });

  test("gets each attempt after authorize, with that account, and cannot allow a redirect", async () => {
    const plugins = [apiKeyProvider({ identifier: "acme", prepare: withProject })];
    const files = { a: { api_key: "at-100", project: "pa" }, b: { api_key: "at-200", project: "pb" } };
    const { api, served } = await withPool({ size: 2, plugins, files });
    api.refuse({ a: () => reply(403) });
    expect(await served(1)).toBe("b");
    expect(api.requests.map(({ body }) => JSON.parse(body))).toEqual([
      { model: "m", project: "pa" },
      { model: "m", project: "pb" },
    ]);
    expect(api.requests[1].request.redirect).toBe("manual");
  });

  test("that fails on a bad request moves no account", async () => {
    const { chat, served } = await withPool({ provider: { prepare: withProject }, ...FILL_FIRST });
    await expect(chat("m", { body: "{" })).rejects.toThrow("JSON");
    expect(await served(1)).toBe("a");
  });

  test.each([
    [
      (request) => fail(new Error(`bad ${request.headers.get("authorization")}`))(),
      /^bad [^\d]*REDACTED[^\d]*$/,
    ],
    [(request) => request.text().then(() => request), "whose body has not been read"],
    [() => undefined, "must return a Request"],
  ])("that goes wrong sends nothing, and shows no secret", async (prepare, message) => {
    const { api, chat } = await withPool({ provider: { prepare } });
    await expect(chat()).rejects.toThrow(message);
    expect(api.requests).toEqual([]);
  });
});
