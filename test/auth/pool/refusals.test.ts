import { authError } from "provider-plugin-kit";
import { apiKeyProvider } from "provider-plugin-kit/providers";
import { describe, expect, test, vi } from "vitest";
import { fail, HOUR, useFakeTime } from "../../support/hosts.js";
import { manualClock } from "../../support/server.js";
import { API, errorReply, eventStream, FILL_FIRST, reply, withPool } from "./support.js";

const START_SECONDS = manualClock().now() / 1000;
const limit = (seconds) => () => reply(429, { "retry-after": String(seconds) });

describe.each(["round-robin", "fill-first"])("with %s", (strategy) => {
  test.each([400, 402, 403, 404, 429])(
    "an account that answers %i fails no request, and is asked once",
    async (status) => {
      const { api, served } = await withPool({ pool: { strategy } });
      api.refuse({ a: () => reply(status) });
      expect(await served(30)).toMatch(/^[bc]{30}$/);
      expect(api.requests).toHaveLength(31);
    },
  );

  const failedStream = (event) => () => eventStream(`data: {"type":"start","error":null}\n\n${event}\n\n`);
  test.each([
    ["500", () => reply(500)],
    ["503 with a time", () => reply(503, { "retry-after": "60" })],
    ["a network error", fail(new TypeError("fetch failed"))],
    ["an error event", failedStream('event: error\r\ndata: {"message":"busy"}')],
    ["an error object in a stream", failedStream('data: {"id":"x","error":{"message":"busy"}}')],
    [
      "a failed response that repeats a long prompt",
      failedStream(
        ["created", "in_progress", "failed"]
          .map(
            (kind) =>
              `data: ${JSON.stringify({ type: `response.${kind}`, instructions: "x".repeat(50_000) })}`,
          )
          .join("\n\n"),
      ),
    ],
    ["a failed response", failedStream('data: {"type":"response.failed"}')],
    [
      "a stream that breaks off",
      () => eventStream(new ReadableStream({ pull: fail(new TypeError("terminated")) })),
    ],
  ])("%s is passed on once, and then its account is last for every model", async (_, failure) => {
    const { api, chat, served, restsOf } = await withPool({ pool: { strategy } });
    api.refuse({ a: failure });
    await chat()
      .then((answer) => answer.text())
      .catch(() => {});
    expect(api.takeAsked()).toBe("a");
    expect(await served(10, "other")).not.toContain("a");
    expect(restsOf("a")).toEqual([{ kind: "last", until: expect.any(Date), reason: expect.any(String) }]);
  });

  test.each([400, 402, 429])(
    "a request that every account answers with %i reaches three, and moves none",
    async (status) => {
      const { api, pool, chat } = await withPool({ size: 9, pool: { strategy } });
      api.answer = () => reply(status);
      expect(await (await chat()).text()).toBe(`reply ${status}`);
      expect(api.requests).toHaveLength(3);
      expect(pool.list().flatMap(({ rests }) => rests)).toEqual([]);
    },
  );

  test("the one good account among nine is found, and bad requests do not hide it", async () => {
    const { api, chat, post, clock } = await withPool({ size: 9, pool: { strategy } });
    api.answer = ({ account, body }) => (account === "h" && !body.includes("bad") ? undefined : reply(400));
    await vi.waitUntil(async () => (await chat()).ok, { interval: 0 });
    for (let round = 0; round < 9; round++) {
      clock.advance(300_000);
      await post({ model: "m", bad: true });
      expect((await chat()).status).toBe(200);
    }
  });

  test("when the accounts that served all die together, the others are found", async () => {
    const { api, chat, served } = await withPool({ size: 6, pool: { strategy } });
    await served(6);
    api.answer = ({ account }) => (account === "d" ? undefined : reply(400));
    for (const _ of [1, 2, 3]) await chat();
    expect(await served(5)).toBe("ddddd");
  });
});

test.each([413, 415, 422, 307])("a %i is passed on, and not sent again", async (status) => {
  const { api, chat, restsOf } = await withPool();
  api.answer = () => reply(status, { location: "https://other.test" });
  expect((await chat()).status).toBe(status);
  expect(api.requests).toHaveLength(1);
  expect(restsOf("a")).toEqual([]);
});

test.each([1, 5])("maxAttempts %i bounds the accounts that a request reaches", async (maxAttempts) => {
  const { api, chat } = await withPool({ size: 9, pool: { maxAttempts } });
  api.answer = limit(60);
  await chat();
  expect(api.requests).toHaveLength(maxAttempts);
});

test("an account that was to blame is last for that model, for longer each time, and serves if nobody else does", async () => {
  const { api, clock, served, restsOf } = await withPool(FILL_FIRST);
  api.refuse({ a: () => errorReply(400, { message: "No credit for at-100" }) });
  const waits = [];
  for (const _ of [1, 2, 3]) {
    clock.advance(waits.at(-1) ?? 0);
    await served(1);
    waits.push(restsOf("a")[0].until - clock.now());
  }
  expect(waits).toEqual([5000, 10_000, 20_000]);
  expect(restsOf("a")).toMatchObject([
    { kind: "last", model: "m", reason: "The upstream answered 400: No credit for [REDACTED]" },
  ]);

  api.refuse({ b: limit(60), c: limit(60) });
  expect(await served(1, "other")).toBe("a");
  expect(await served(1)).toBe("a");
  expect(restsOf("a")).toEqual([]);
});

test("after its one 5xx, the only good account still serves", async () => {
  const { api, chat, served } = await withPool({ size: 6, ...FILL_FIRST });
  await served(1);
  api.refuse({ a: () => reply(500) });
  await chat();
  api.answer = ({ account }) => (account === "a" ? undefined : reply(400));
  expect(await served(1)).toBe("a");
});

test("an account that hangs until the caller gives up goes last, and one that is left at once does not", async () => {
  const { api, clock, chat, served } = await withPool(FILL_FIRST);
  async function abortAfter(ms) {
    const caller = new AbortController();
    api.refuse({
      a() {
        clock.advance(ms);
        caller.abort();
        throw caller.signal.reason;
      },
    });
    await expect(chat("m", { signal: caller.signal })).rejects.toMatchObject({ name: "AbortError" });
    api.refuse({});
  }
  await abortAfter(100);
  expect(await served(1)).toBe("a");
  await abortAfter(3000);
  expect(await served(1)).toBe("b");
});

test("when every account is last, one that has served goes before one that keeps failing", async () => {
  const { api, chat, served } = await withPool();
  api.refuse({ a: () => reply(500) });
  await served(3);
  api.answer = () => reply(500);
  for (const _ of [1, 2]) await chat("poison");
  api.refuse({ a: () => reply(500) });
  expect(await served(2)).toMatch(/^[bc]+$/);
});

test("a new model goes to accounts that have served another", async () => {
  const { api, chat, served } = await withPool({ size: 9 });
  api.answer = ({ account }) => ("hi".includes(account) ? undefined : reply(400));
  await served(9);
  for (let n = 0; n < 20; n++) expect((await chat(`model-${n}`)).status).toBe(200);
});

describe("a stated time", () => {
  const unified = (status) => ({
    "anthropic-ratelimit-unified-status": status,
    "anthropic-ratelimit-unified-reset": String(START_SECONDS + 900),
  });
  test.each([
    ["Retry-After in seconds", reply(429, { "retry-after": "120" }), 120_000],
    ["Retry-After as a date", reply(429, { "retry-after": "Tue, 01 Jan 2030 00:10:00 GMT" }), 600_000],
    ["a day", reply(429, { "retry-after": "86400" }), HOUR],
    ["resets_at", errorReply(429, { resets_at: START_SECONDS + 700 }), 700_000],
    ["resets_in_seconds", errorReply(429, { resets_in_seconds: 800 }), 800_000],
    ["retryDelay", errorReply(429, { details: [null, { retryDelay: "12.5s" }] }), 12_500],
    [
      "retryDelay in a list",
      Response.json([{ error: { details: [{ retryDelay: "9s" }] } }], { status: 429 }),
      9000,
    ],
    ["a rejected unified limit", reply(429, unified("rejected")), 900_000],
  ])("%s rests the account, for that model only", async (_, refusal, ms) => {
    const { api, clock, served, restsOf } = await withPool(FILL_FIRST);
    api.refuse({ a: () => refusal });
    expect(await served(1)).toBe("b");
    expect(restsOf("a")).toMatchObject([{ kind: "resting", model: "m", until: new Date(clock.now() + ms) }]);
    api.refuse({});
    clock.advance(ms - 1);
    expect(await served(1)).toBe("b");
    expect(await served(1, "other")).toBe("a");
    clock.advance(1);
    expect(await served(1)).toBe("a");
  });

  test.each([{ "retry-after": "soon" }, { "retry-after": "0" }, unified("allowed")])(
    "%o is none",
    async (headers) => {
      const { api, served, restsOf } = await withPool();
      api.refuse({ a: () => reply(429, headers) });
      await served(1);
      expect(restsOf("a")).toMatchObject([{ kind: "last" }]);
    },
  );

  test("outlasts a refresh, but not another key", async () => {
    const oauth = await withPool();
    oauth.api.refuse({ a: limit(60) });
    await oauth.served(1);
    await oauth.host.refresh("a.json");
    expect(oauth.restsOf("a")).toHaveLength(1);

    const plugins = [apiKeyProvider({ identifier: "acme" })];
    const keys = await withPool({ size: 1, plugins, files: { a: { api_key: "at-150" } } });
    keys.api.refuse({ a: limit(60) });
    await keys.served(1);
    await keys.edit({ api_key: "at-199" });
    await keys.host.load();
    expect(keys.restsOf("a")).toEqual([]);
  });
});

describe("classify", () => {
  const classifying = (answer) => ({
    ...FILL_FIRST,
    provider: { classify: ({ status, text }) => (text === `reply ${status}` ? answer() : undefined) },
  });

  test("can make a 403 a stale token", async () => {
    const { api, served } = await withPool(classifying(() => ({ cause: "token" })));
    api.answer = ({ token }) => (token === "at-100" ? reply(403) : undefined);
    expect(await served(2)).toBe("aa");
  });

  test("can keep a bad request to one account", async () => {
    const { api, served } = await withPool(classifying(() => ({ cause: "request" })));
    api.answer = () => reply(400);
    expect(await served(1)).toBe("reply 400");
    expect(api.requests).toHaveLength(1);
  });

  test.each([
    [undefined, "last"],
    [60_000, "resting"],
  ])("can blame the account for a 503, with the time %s", async (retryAfterMs, kind) => {
    const { api, served, restsOf } = await withPool(classifying(() => ({ cause: "account", retryAfterMs })));
    api.refuse({ a: () => reply(503) });
    expect(await served(1)).toBe("b");
    expect(restsOf("a")).toMatchObject([{ kind, model: "m" }]);
  });

  test.each([fail(new Error("oops")), () => Promise.reject(new Error("oops")), () => ({ cause: "weather" })])(
    "that goes wrong leaves the defaults",
    async (answer) => {
      const { api, served } = await withPool(classifying(answer));
      api.refuse({ a: () => reply(400) });
      expect(await served(1)).toBe("b");
    },
  );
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

  test("from every token ends in that reply, and in a backoff of refreshes", async () => {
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

describe("a refusal's body", () => {
  /** A body of `chunks` chunks of 16 KiB, which notes how many were read and whether it was cancelled. */
  function longRefusal(chunks) {
    const body = { read: 0, isCancelled: false };
    const source = {
      pull: (controller) =>
        body.read++ < chunks
          ? controller.enqueue(new Uint8Array(16_384).fill(body.read))
          : controller.close(),
      cancel() {
        body.isCancelled = true;
      },
    };
    return { body, refusal: new Response(new ReadableStream(source, { highWaterMark: 0 }), { status: 400 }) };
  }

  test("is read up to 64 KiB, and then let go", async () => {
    const { api, served } = await withPool();
    const { body, refusal } = longRefusal(Number.POSITIVE_INFINITY);
    api.refuse({ a: () => refusal });
    expect(await served(1)).toBe("b");
    expect(body).toEqual({ read: 4, isCancelled: true });
  });

  test("reaches the caller whole", async () => {
    const { api, chat } = await withPool({ size: 1 });
    api.answer = () => longRefusal(9).refusal;
    const bytesOf = async (response) => Buffer.from(await response.arrayBuffer()).toString("hex");
    expect(await bytesOf(await chat())).toBe(await bytesOf(longRefusal(9).refusal));
  });

  test("that stalls holds the request up for under a second", async () => {
    const { api, served } = await withPool(useFakeTime());
    api.refuse({ a: () => new Response(new ReadableStream(), { status: 429 }) });
    const serving = served(1);
    await vi.advanceTimersByTimeAsync(1000);
    expect(await serving).toBe("b");
  });
});

describe("when nothing succeeds", () => {
  test.each([
    ["3,000 s", limit(3000)],
    ["401", () => reply(401)],
  ])("the caller gets the soonest time, though the others said %s", async (_, other) => {
    const { api, pool, chat } = await withPool();
    api.refuse({ a: () => errorReply(429, { resets_in_seconds: 1, message: "Soon" }), b: other, c: other });
    const answer = await chat();
    expect(answer.status).toBe(429);
    expect(answer.headers.get("retry-after")).toBe("1");
    expect((await answer.json()).error.message).toBe("Soon");
    expect(pool.servedBy(answer)).toBe("a.json");
  });

  test.each([
    [1, 429],
    [3000, 400],
  ])(
    "when the account that has served rests for %i s and a spare refuses, the caller gets %i",
    async (seconds, status) => {
      const { api, chat, served } = await withPool({ size: 2, ...FILL_FIRST });
      await served(1);
      api.refuse({ a: limit(seconds), b: () => reply(400) });
      expect((await chat()).status).toBe(status);
    },
  );

  test("while every account rests, nothing is sent", async () => {
    const { api, pool, clock, chat } = await withPool();
    api.refuse({ a: limit(90), b: limit(30), c: limit(90) });
    await chat();
    clock.advance(10_000);
    const unsent = await chat();
    expect(unsent.status).toBe(429);
    expect(unsent.headers.get("retry-after")).toBe("20");
    expect(pool.servedBy(unsent)).toBeUndefined();
    expect(api.requests).toHaveLength(3);
  });

  test("the caller is told to come back at once if the attempts ran out before the accounts", async () => {
    const { api, chat } = await withPool({ size: 4 });
    api.refuse({ a: limit(900), b: limit(900), c: limit(900) });
    expect((await chat()).headers.get("retry-after")).toBe("1");
    expect((await chat()).status).toBe(200);
  });

  test("a bad request gets the answer of an account that works, and not a dead one's or a limit", async () => {
    const { api, chat, served } = await withPool();
    const dead = () => errorReply(400, { message: "No credit" });
    api.refuse({ a: dead });
    await served(1);
    api.refuse({ a: dead, b: () => errorReply(400, { message: "Bad body" }), c: limit(60) });
    expect((await (await chat()).json()).error.message).toBe("Bad body");
  });

  test("and nothing could be sent, the error says why", async () => {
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
