import { authError } from "provider-plugin-kit";
import { apiKeyProvider } from "provider-plugin-kit/providers";
import { describe, expect, test, vi } from "vitest";
import { thrown } from "../support/entries.js";
import { acmeFile, fail, HOUR, PLUGINS, rotatingUpstream, setUp, useFakeTime } from "../support/hosts.js";
import { gate } from "../support/plugins.js";

const API = "https://api.acme.test/v1";
const reply = (status, headers = {}) => new Response(`reply ${status}`, { status, headers });

/** A pool over accounts a, b and c, whose tokens start at 100, 200 and 300. `api.answer` may replace a reply. */
async function withPool({ files = {}, pool: poolOptions = {}, provider = {}, ...options } = {}) {
  const upstream = rotatingUpstream();
  const api = { requests: [], answer: () => undefined };
  async function transport(request, via) {
    if (request.url.endsWith("/token")) return upstream.transport(request);
    const token = request.headers.get("authorization")?.slice("Bearer ".length);
    const seen = {
      token,
      account: "abc"[token[3] - 1],
      url: request.url,
      via,
      request,
      body: await request.text(),
    };
    api.requests.push(seen);
    return api.answer(seen) ?? new Response(seen.account);
  }
  const accounts = [..."abc"].map((name, index) => [
    `${name}.json`,
    acmeFile(files[name], 100 * (index + 1)),
  ]);
  const plugins = [{ ...PLUGINS.deviceCodeProvider(upstream).plugins[0], ...provider }];
  const world = await setUp({ files: Object.fromEntries(accounts), plugins, transport, ...options });
  const pool = world.host.pool({ provider: "acme", baseUrl: API, ...poolOptions });
  const chat = (model = "m", init = {}) =>
    pool.fetch(`${API}/chat`, { method: "POST", body: JSON.stringify({ model }), ...init });
  /** The accounts that serve the next `count` requests. */
  async function served(count, model) {
    let accounts = "";
    for (let n = 0; n < count; n++) accounts += await (await chat(model)).text();
    return accounts;
  }
  return { ...world, upstream, api, pool, chat, served };
}

describe("choosing", () => {
  test("round-robin is the default, and fill-first stays with one account until it rests", async () => {
    expect(await (await withPool()).served(7)).toBe("abcabca");
    const { api, clock, served } = await withPool({ pool: { strategy: "fill-first" } });
    expect(await served(2)).toBe("aa");
    api.answer = ({ account }) => (account === "a" ? reply(429, { "retry-after": "60" }) : undefined);
    expect(await served(2)).toBe("bb");
    api.answer = () => undefined;
    clock.advance(60_000);
    expect(await served(2)).toBe("aa");
  });

  test("the highest priority goes first, and a prefix narrows the pool", async () => {
    const files = { a: { priority: -1, prefix: "team" }, b: { priority: "5" }, c: { priority: 5 } };
    const { api, served } = await withPool({ files });
    expect(await served(4)).toBe("bcbc");
    api.answer = ({ account }) => (account === "a" ? undefined : reply(429));
    expect(await served(2)).toBe("aa");
    expect(await (await withPool({ files, pool: { prefix: "/team/" } })).served(2)).toBe("aa");
  });

  test("it follows the credentials that get would serve, as they change here or in the store", async () => {
    const { host, clock, disk, edit, upstream, served } = await withPool({
      files: { b: { expires: Date.UTC(2029, 0) } },
    });
    upstream.fault = fail(authError("revoked", "gone"));
    await host.update("c.json", { disabled: true });
    expect(await served(3)).toBe("aaa");

    await edit({ disabled: false }, "c.json");
    await edit(acmeFile({}, 250), "b.json");
    await disk.remove("a.json");
    clock.advance(8000);
    await served(1);
    await new Promise(setImmediate);
    expect([...(await served(5))].toSorted().join("")).toMatch(/^b+c+$/);
  });

  test("a refresh that hangs holds up no request while another account can serve", async () => {
    const { upstream, served } = await withPool({ files: { a: { expires: Date.UTC(2029, 0) } } });
    upstream.hold = gate();
    expect(await served(4)).toBe("bcbc");
    upstream.hold.open();
    await vi.waitUntil(async () => (await served(1)) === "a");
  });

  test("a request waits once, however many refreshes are slow", async () => {
    const expired = { expires: Date.UTC(2029, 0) };
    const { upstream, served } = await withPool({ files: { a: expired, b: expired }, ...useFakeTime() });
    upstream.hold = gate();
    const serving = served(1);
    await vi.advanceTimersByTimeAsync(1000);
    expect(await serving).toBe("c");
  });

  test("the same options give the same pool, and a plugin without authorize gives none", async () => {
    const { host, pool } = await withPool();
    expect(host.pool({ provider: "ACME", baseUrl: API })).toBe(pool);
    expect(thrown(() => host.pool({ provider: "other", baseUrl: API })).code).toBe("not-found");
    expect(thrown(() => host.pool({ provider: "acme", baseUrl: API, strategy: "random" })).message).toContain(
      "strategy",
    );
    const plain = await setUp();
    expect(thrown(() => plain.host.pool({ provider: "acme", baseUrl: API }))).toMatchObject({
      code: "unsupported",
      message: expect.stringContaining("has no authorize"),
    });
  });
});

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
    for (const _ of [1, 2]) await pool.fetch(new URL(`${API}/models/a%2Fb?x=1`));
    expect(api.requests.map(({ url }) => url)).toEqual([
      "https://eu.acme.test/api/v2/models/a%2Fb?x=1",
      `${API}/models/a%2Fb?x=1`,
    ]);
    expect(api.requests.map(({ request }) => request.redirect)).toEqual(["manual", "manual"]);
  });
});

test("authorize's headers replace the caller's, and no placeholder key goes upstream under any name", async () => {
  const { api, chat } = await withPool();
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

describe("a 401", () => {
  test.each([
    ["text", (body) => [`${API}/chat`, { method: "POST", body }]],
    [
      "a stream",
      (body) => [`${API}/chat`, { method: "POST", body: new Response(body).body, duplex: "half" }],
    ],
    ["a Request", (body) => [new Request(`${API}/chat`, { method: "POST", body })]],
  ])(
    "gets one refresh and one retry, and then the next credential, with the same body from %s",
    async (_, toArguments) => {
      const { pool, api, upstream } = await withPool();
      api.answer = ({ account, token }) => (account === "a" || token === "at-200" ? reply(401) : undefined);
      expect(await (await pool.fetch(...toArguments("é"))).text()).toBe("b");
      expect(api.requests.map(({ token, body }) => `${token} ${body}`)).toEqual([
        "at-100 é",
        "at-101 é",
        "at-200 é",
        "at-201 é",
      ]);
      expect(upstream.calls).toEqual(["rt-100", "rt-200"]);
    },
  );

  test("for a token that another caller has replaced meanwhile does not use up the retry", async () => {
    const { host, api, served } = await withPool();
    api.answer = async ({ token }) => {
      if (token === "at-101") await host.refresh("a.json");
      return token === "at-102" ? new Response("a") : reply(401);
    };
    expect(await served(1)).toBe("a");
  });

  test("from every token ends in the last reply, and in a backoff of refreshes", async () => {
    const { api, upstream, chat } = await withPool();
    api.answer = () => reply(401);
    for (let n = 0; n < 30; n++) expect(await (await chat()).text()).toBe("reply 401");
    expect(upstream.calls.length).toBeLessThanOrEqual(3 * 5);
  });

  test("puts an API key last for a while, and it still serves when no other can", async () => {
    const plugins = [apiKeyProvider({ identifier: "acme" })];
    const files = {
      a: { api_key: "at-100" },
      b: { api_key: "at-200" },
      c: { api_key: "at-300", disabled: true },
    };
    const { api, served } = await withPool({ plugins, files });
    api.answer = ({ account }) => (account === "a" ? reply(401) : undefined);
    expect(await served(3)).toBe("bbb");
    expect(api.requests).toHaveLength(4);
    api.answer = ({ account }) => (account === "b" ? reply(429) : undefined);
    expect(await served(1)).toBe("a");
  });
});

describe("a limit", () => {
  const limitOnce = (api, limited) => {
    api.answer = () => {
      api.answer = () => undefined;
      return limited;
    };
  };

  test.each([
    ["120", 120_000],
    ["Tue, 01 Jan 2030 00:10:00 GMT", 600_000],
    ["86400", HOUR],
    ["soon", 5000],
  ])("a 429 with Retry-After %s rests the account for %i ms, for that model only", async (retryAfter, ms) => {
    const { api, clock, pool, served } = await withPool({ pool: { strategy: "fill-first" } });
    limitOnce(api, reply(429, { "retry-after": retryAfter }));
    expect(await served(1)).toBe("b");
    expect(pool.list()[0]).toMatchObject({
      id: "a.json",
      rests: [{ model: "m", until: new Date(clock.now() + ms) }],
    });
    clock.advance(ms - 1);
    expect(await served(1)).toBe("b");
    expect(await served(1, "other")).toBe("a");
    clock.advance(1);
    expect(await served(1)).toBe("a");
  });

  test.each([
    '{"a":1,"model":"m"}',
    '{"a":{"model":"x"},"model":"m","b":{"model":"y"}}',
    '\n{ "model" : "\\u006d" }',
  ])("the model of %s is found", async (body) => {
    const { api, pool, chat } = await withPool();
    limitOnce(api, reply(429));
    await chat("", { body: new TextEncoder().encode(body) });
    expect(pool.list()[0].rests).toMatchObject([{ model: "m" }]);
  });

  test.each([
    [402, "m"],
    [429, null],
  ])("a %i for the model %s rests the account for every model", async (status, model) => {
    const { api, served } = await withPool({ pool: { strategy: "fill-first" } });
    limitOnce(api, reply(status));
    expect((await served(1, model)) + (await served(1, "other"))).toBe("bb");
  });

  test("with no Retry-After the rest doubles, and a success starts it again", async () => {
    const { api, clock, pool, served } = await withPool({ pool: { strategy: "fill-first" } });
    const rests = [];
    for (const isLimited of [true, true, true, false, true]) {
      if (isLimited) limitOnce(api, reply(429));
      await served(1);
      rests.push((pool.list()[0].rests[0]?.until ?? clock.now()) - clock.now());
      clock.advance(rests.at(-1));
    }
    expect(rests).toEqual([5000, 10_000, 20_000, 0, 5000]);
  });

  test("rests are bounded, whatever model names callers send", async () => {
    const { api, pool, chat } = await withPool();
    api.answer = () => reply(429);
    for (let n = 0; n < 1200; n++) await chat(`${n}`.padEnd(n % 2 ? 5000 : 1, "x"));
    const { rests } = pool.list()[0];
    expect(rests).toHaveLength(1000);
    expect(Math.max(...rests.map(({ model }) => model.length))).toBeLessThanOrEqual(200);
  });
});

test.each([400, 403, 404, 500, 503, 307])("a %i is passed on, and not sent again", async (status) => {
  const { api, chat } = await withPool();
  api.answer = () => reply(status, { location: "https://other.test" });
  expect((await chat()).status).toBe(status);
  expect(api.requests).toHaveLength(1);
});

test("a network error is passed on, and not sent again, and the next request tries another account", async () => {
  const { api, chat, served } = await withPool({ pool: { strategy: "fill-first" } });
  const error = new TypeError("fetch failed");
  api.answer = fail(error);
  await expect(chat()).rejects.toBe(error);
  expect(api.requests).toHaveLength(1);
  api.answer = () => undefined;
  expect(await served(1)).toBe("b");
});

describe("when nobody is left", () => {
  test("the last reply is given, and then a 429 until the first rest ends", async () => {
    const { api, clock, chat } = await withPool();
    api.answer = ({ account }) =>
      new Response(account, { status: 429, headers: { "retry-after": account === "b" ? "30" : "90" } });
    expect(await (await chat()).text()).toBe("c");
    clock.advance(10_000);
    const unsent = await chat();
    expect(unsent.status).toBe(429);
    expect(unsent.headers.get("retry-after")).toBe("20");
    expect(api.requests).toHaveLength(3);
  });

  test("with nobody resting, the error says why", async () => {
    const { host, clock, upstream, chat } = await withPool();
    upstream.fault = fail(authError("revoked", "gone"));
    clock.advance(HOUR);
    for (const _ of [1, 2]) await expect(chat()).rejects.toMatchObject({ code: "revoked" });
    for (const { id } of host.list()) await host.update(id, { disabled: true });
    await expect(chat()).rejects.toMatchObject({ code: "disabled" });
    for (const { id } of host.list()) await host.remove(id);
    await expect(chat()).rejects.toMatchObject({ code: "not-found" });
    await host.close();
    await expect(chat()).rejects.toMatchObject({ code: "closed" });
  });
});

test("get gives a credential only for the plugin that the caller names", async () => {
  const { host } = await withPool();
  expect((await host.get("a.json", { plugin: { identifier: "Acme" } })).id).toBe("a.json");
  await expect(host.get("a.json", { plugin: apiKeyProvider({ identifier: "other" }) })).rejects.toThrow(
    "another plugin",
  );
});
