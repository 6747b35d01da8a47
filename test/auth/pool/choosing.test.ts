import { authError } from "provider-plugin-kit";
import { describe, expect, test, vi } from "vitest";
import { thrown } from "../../support/entries.js";
import { acmeFile, fail, HOUR, setUp, useFakeTime } from "../../support/hosts.js";
import { gate } from "../../support/plugins.js";
import { API, errorReply, eventStream, FILL_FIRST, reply, withPool } from "./support.js";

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

  test("a request starts no more slow refreshes than it has attempts", async () => {
    const files = Object.fromEntries([..."abcdefghi"].map((name) => [name, { expires: Date.UTC(2029, 0) }]));
    const { upstream, served } = await withPool({ size: 9, files, ...useFakeTime() });
    upstream.hold = gate();
    const serving = served(1);
    await vi.advanceTimersByTimeAsync(3000);
    upstream.hold.open();
    await serving;
    await vi.advanceTimersByTimeAsync(1000);
    expect(upstream.calls).toHaveLength(3);
  });

  test("a slow refresh is waited for when no other account is left, even after the last attempt", async () => {
    const { api, upstream, served } = await withPool({ pool: { maxAttempts: 1 }, ...useFakeTime() });
    api.answer = ({ token }) => (token === "at-100" ? reply(401) : undefined);
    upstream.hold = gate();
    const serving = served(1);
    await vi.advanceTimersByTimeAsync(5000);
    upstream.hold.open();
    expect(await serving).toBe("a");
  });

  test("all of a host's pools share one rotation, and what is known of each account", async () => {
    const { host, api } = await withPool();
    const send = async (options) =>
      (await host.pool({ provider: "ACME", baseUrl: API, ...options }).fetch(`${API}/models`)).text();
    api.refuse({ b: () => reply(429, { "retry-after": "60" }) });
    for (const options of [{}, { prefix: "" }, { maxAttempts: 2 }, {}]) await send(options);
    expect(api.takeAsked()).toBe("abaca");
  });

  test.each([
    [{ provider: "other" }, "No plugin has the identifier"],
    [{ strategy: "random" }, "strategy"],
    [{ maxAttempts: 0 }, "maxAttempts"],
    [{ conversation: "user" }, "conversation"],
    [{ attempts: 2 }, "attempts: is not known"],
  ])("the options %o are refused", async (options, message) => {
    const { host } = await withPool();
    expect(() => host.pool({ provider: "acme", baseUrl: API, ...options })).toThrow(message);
  });

  test("a plugin without authorize gives no pool", async () => {
    const { host } = await setUp();
    expect(thrown(() => host.pool({ provider: "acme", baseUrl: API }))).toMatchObject({
      code: "unsupported",
      message: expect.stringContaining("has no authorize"),
    });
  });
});

describe("a file's settings", () => {
  test("update sets and clears the priority, in place of another spelling, and keeps the schedule", async () => {
    const refresh = (_, host) => ({
      storage: { access_token: "at-301" },
      expiresAt: new Date(host.now() + 9 * HOUR),
    });
    const { host, read, served } = await withPool({ files: { c: { Priority: -1 } }, provider: { refresh } });
    const { expiresAt } = await host.refresh("c.json");
    await host.update("c.json", { priority: 7 });
    expect(await served(2)).toBe("cc");
    expect(await read("c.json")).not.toHaveProperty("Priority");
    expect((await host.get("c.json")).expiresAt).toEqual(expiresAt);

    await host.update("c.json", { priority: null });
    expect(await served(3)).toBe("abc");
    await expect(host.update("c.json", { priority: "high" })).rejects.toThrow(
      "priority: expected an integer",
    );
  });

  test.each([
    [{ priority: "high" }, "Ignored priority: expected a number"],
    [{ priority: 1, Priority: 2 }, "Ignored priority: is given twice"],
    [{ excluded_models: [7] }, "Ignored excluded_models[0]"],
    [{ headers: { "x-team": "secret\nx: y" } }, "Ignored headers.x-team: must be text"],
  ])("%o is reported, and the account still serves", async (settings, message) => {
    const { host, edit, eventTypes, served } = await withPool({ files: { b: settings } });
    const reason = expect.stringContaining(message);
    expect(host.report.broken).toEqual([{ name: "b.json", reason }]);
    expect(host.list()[1]).toMatchObject({ status: "failing", error: reason });
    expect(JSON.stringify(host.report)).not.toContain("secret");
    expect(await served(3)).toBe("abc");

    await edit(settings, "c.json");
    await host.load();
    expect(eventTypes()).toEqual(["broken"]);
  });

  test("an account gets no model that it excludes", async () => {
    const files = {
      a: { excluded_models: ["Big-*", "*-preview"] },
      b: { "excluded-models": "big-1, *-mini-*" },
      c: { excludedModels: ["big-1"] },
    };
    const { served, chat } = await withPool({ files, ...FILL_FIRST });
    expect(await served(1, "small")).toBe("a");
    expect(await served(1, "BIG-2")).toBe("b");
    expect(await served(1, "x-mini-preview")).toBe("c");
    await expect(chat("big-1")).rejects.toThrow('excludes the model "big-1"');
  });
});

describe("the model", () => {
  const form = new FormData();
  form.set("model", "m");
  test.each([
    ["/chat", '{"a":1,"model":"m"}'],
    ["/chat", '{"a":{"model":"x"},"model":"m","b":{"model":"y"}}'],
    ["/chat", '{"text":"\\"model\\":\\"x\\"","model":"m"}'],
    ["/chat", new TextEncoder().encode('\n{ "model" : "\\u006d" }')],
    ["/audio/transcriptions", form],
    ["/models/m:generateContent?alt=sse", '{"args":{"model":"x"}}'],
    ["/model/m/invoke", "{}"],
    ["/deployments/m/chat/completions", "{}"],
  ])("of %s with %s is found", async (path, body) => {
    const { api, post, restsOf } = await withPool();
    api.refuse({ a: () => reply(429, { "retry-after": "60" }) });
    await post({}, { body }, path);
    expect(restsOf("a")).toMatchObject([{ model: "m" }]);
  });

  test("is remembered within bounds, whatever names callers send", async () => {
    const { api, chat, restsOf } = await withPool({ size: 1 });
    api.answer = () => reply(429, { "retry-after": "60" });
    for (let n = 0; n < 250; n++) await chat(`${n}`.padEnd(n % 2 ? 5000 : 1, "x"));
    expect(restsOf("a")).toHaveLength(200);
    expect(Math.max(...restsOf("a").map(({ model }) => model.length))).toBeLessThanOrEqual(200);
  });
});

describe("a conversation", () => {
  const NAMED_BY = {
    prompt_cache_key: (name) => [{ model: "m", prompt_cache_key: name }],
    session_id: (name) => [{ model: "m" }, { headers: { session_id: name } }],
  };
  const names = Array.from({ length: 90 }, (_, n) => `chat-${n}`);

  test.each(Object.keys(NAMED_BY))("named by %s gets the same account in every process", async (key) => {
    async function accountsFor(names) {
      const { post } = await withPool();
      const accounts = {};
      for (const name of names) accounts[name] = await (await post(...NAMED_BY[key](name))).text();
      return accounts;
    }
    const accounts = await accountsFor(names);
    expect(await accountsFor(names.toReversed())).toEqual(accounts);
    for (const account of "abc")
      expect(Object.values(accounts).filter((name) => name === account).length).toBeGreaterThan(18);
  });

  test("moves once when its account fails, and then stays", async () => {
    const { api, clock, post } = await withPool({ size: 6 });
    const turn = async () => (await post(...NAMED_BY.session_id("one"))).text();
    const first = await turn();
    api.refuse({ [first]: () => reply(429, { "retry-after": "60" }) });
    const second = await turn();
    expect(second).not.toBe(first);
    api.refuse({});
    clock.advance(60_000);
    for (const _ of [1, 2, 3]) expect(await turn()).toBe(second);
  });

  test("that only its own account can go on with survives that account's one 500", async () => {
    const { api, post } = await withPool({ size: 6 });
    const turn = async () => (await post(...NAMED_BY.session_id("one"))).text();
    const home = await turn();
    api.refuse({ [home]: () => reply(500) });
    await turn();
    api.answer = ({ account }) => (account === home ? undefined : reply(400));
    expect(await turn()).toBe(home);
  });

  test("can be named by the host", async () => {
    const { post } = await withPool({ pool: { conversation: ({ body }) => body.user } });
    const turn = async (body) => (await post({ model: "m", ...body })).text();
    const home = await turn({ user: "ann" });
    for (const name of names.slice(0, 9))
      expect(await turn({ user: "ann", prompt_cache_key: name })).toBe(home);
  });

  /** An upstream whose responses can be continued only by the account that made them. */
  function keepResponses(api, toReply) {
    api.answer = ({ account, body }) => {
      const { previous_response_id = `resp_${account}` } = JSON.parse(body);
      if (!previous_response_id.startsWith(`resp_${account}`))
        return errorReply(400, { message: "Not found" });
      return toReply({ id: `resp_${account}${api.requests.length}` });
    };
  }

  test.each([
    ["plain", (response) => Response.json(response)],
    [
      "streamed",
      (response) => eventStream(`event: response.created\ndata: ${JSON.stringify({ response })}\n\n`),
    ],
  ])("goes straight to the account that made the %s response which it continues", async (_, toReply) => {
    const { api, post } = await withPool({ size: 9 });
    keepResponses(api, toReply);
    const respond = async (body) => /resp_\w+/.exec(await (await post(body, {}, "/responses")).text())[0];
    const ids = [];
    for (let n = 0; n < 9; n++) ids.push(await respond({ model: "m" }));
    for (const id of ids.toReversed()) await respond({ model: "m", previous_response_id: id });
    expect(api.takeAsked()).toBe("abcdefghi" + "ihgfedcba");
  });

  test("is asked about its response by id, and waited for while it rests", async () => {
    const { api, pool, post } = await withPool({ size: 9 });
    keepResponses(api, (response) => Response.json(response));
    const { id } = await (await post({ model: "m" }, {}, "/responses")).json();
    api.refuse({});
    expect(await (await pool.fetch(`${API}/responses/${id}/input_items`)).text()).toBe("a");

    api.answer = ({ account }) => (account === "a" ? reply(429, { "retry-after": "900" }) : reply(404));
    const followUp = await post({ model: "m", previous_response_id: id }, {}, "/responses");
    expect(followUp.headers.get("retry-after")).toBe("900");
  });

  test("whose response has expired is told so, though some account rests", async () => {
    const { api, post, served } = await withPool();
    await served(3);
    api.answer = ({ account }) => (account === "a" ? reply(429, { "retry-after": "900" }) : reply(404));
    await served(1);
    expect((await post({ model: "m", previous_response_id: "resp_gone" }, {}, "/responses")).status).toBe(
      404,
    );
  });

  test("whose response another process has seen is looked for, and nobody is blamed for lacking it", async () => {
    const { api, pool, post } = await withPool();
    keepResponses(api, (response) => Response.json(response));
    expect((await post({ model: "m", previous_response_id: "resp_c0" }, {}, "/responses")).status).toBe(200);
    expect(pool.list().flatMap(({ rests }) => rests)).toEqual([]);
  });
});

test("get gives a credential only for the plugin that the caller names", async () => {
  const { host } = await withPool();
  expect((await host.get("a.json", { plugin: { identifier: "Acme" } })).id).toBe("a.json");
  await expect(host.get("a.json", { plugin: { identifier: "other" } })).rejects.toThrow("another plugin");
});
