import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { memoryStore } from "provider-plugin-kit/host";
import { apiKeyProvider, authorizationCodeProvider, oauthProvider } from "provider-plugin-kit/providers";
import { expect, onTestFinished, test } from "vitest";
import { startGateway } from "../../../docs/examples/gateway.mjs";
import { transport as proxyTransport } from "../../../docs/examples/proxy-transport.mjs";
import { entry } from "../../support/entries.js";
import { acmeFile, setUp } from "../../support/hosts.js";
import { oauthServer } from "../../support/oauth-server.js";
import { gate } from "../../support/plugins.js";
import { seededRandom } from "../../support/random.mjs";
import { serve } from "../../support/server.js";

const keyFiles = {
  "a.json": { type: "acme", api_key: "key-a" },
  "b.json": { type: "acme", api_key: "key-b" },
};
const messages = [{ role: "user", content: "hi" }];
const chunkOf = (content) => `data: ${JSON.stringify({ choices: [{ delta: { content } }] })}\n\n`;
const eventOf = (type, rest) => `event: ${type}\ndata: ${JSON.stringify({ type, ...rest })}\n\n`;

/** Starts a stream with `first`, and ends it with `rest` only when `held` opens. */
async function stream(response, first, held, rest) {
  response.writeHead(200, { "content-type": "text/event-stream" }).write(first);
  await held;
  response.end(rest);
}

test("OpenAI's client gets past a limit, and streams unbuffered, without its placeholder key", async () => {
  const [held, seen] = [gate(), []];
  const origin = await serve(async (request, response) => {
    seen.push(request.rawHeaders.join());
    const body = JSON.parse(await text(request));
    if (request.headers["x-api-key"] !== "key-b") return response.writeHead(429).end();
    if (body.stream) return stream(response, chunkOf("one"), held, `${chunkOf("two")}data: [DONE]\n\n`);
    response
      .setHeader("content-type", "application/json")
      .end('{"choices":[{"message":{"content":"whole"}}]}');
  });
  const { host } = await setUp({
    files: keyFiles,
    plugins: [apiKeyProvider({ identifier: "acme", auth: { header: "x-api-key" } })],
  });
  const baseURL = `${origin}/v1`;
  const pool = host.pool({ provider: "acme", baseUrl: baseURL });
  const client = new OpenAI({ baseURL, apiKey: "placeholder", maxRetries: 0, fetch: pool.fetch });

  const { data, response } = await client.chat.completions.create({ model: "m", messages }).withResponse();
  expect(data.choices[0].message.content).toBe("whole");
  expect(pool.servedBy(response)).toBe("b.json");
  const parts = [];
  for await (const chunk of await client.chat.completions.create({ model: "m", messages, stream: true })) {
    parts.push(chunk.choices[0].delta.content);
    held.open();
  }
  expect(parts).toEqual(["one", "two"]);
  expect(seen).toHaveLength(3);
  expect(seen.join()).not.toContain("placeholder");
});

test("Anthropic's client gets past a 401, and streams unbuffered, without its placeholder key", async () => {
  const [held, seen] = [gate(), []];
  const delta = (content) =>
    eventOf("content_block_delta", { index: 0, delta: { type: "text_delta", text: content } });
  const origin = await serve((request, response) => {
    seen.push(request.rawHeaders.join());
    if (request.url === "/token") return response.end('{"access_token":"at-1"}');
    if (request.headers.authorization !== "Bearer at-1" || !request.headers["anthropic-version"])
      return response.writeHead(401).end();
    return stream(response, delta("one"), held, delta("two") + eventOf("message_stop"));
  });
  const { host } = await setUp({
    plugins: [oauthProvider({ identifier: "acme", clientId: "id", tokenUrl: `${origin}/token` })],
  });
  const client = new Anthropic({
    baseURL: origin,
    apiKey: "placeholder",
    maxRetries: 0,
    fetch: host.pool({ provider: "acme", baseUrl: origin }).fetch,
  });

  const parts = [];
  for await (const event of await client.messages.create({
    model: "m",
    max_tokens: 9,
    messages,
    stream: true,
  })) {
    if (event.delta) parts.push(event.delta.text);
    held.open();
  }
  expect(parts).toEqual(["one", "two"]);
  expect(seen.join()).not.toContain("placeholder");
});

/** A pool over two keys, whose upstream is `answer(request, response, key)`. */
async function poolOver(answer, options = {}, transport = undefined) {
  const origin = await serve((request, response) =>
    answer(request, response, request.headers.authorization.slice(-1)),
  );
  const { host } = await setUp({
    files: keyFiles,
    plugins: [apiKeyProvider({ identifier: "acme" })],
    transport,
  });
  const pool = host.pool({ provider: "acme", baseUrl: origin, ...options });
  return {
    origin,
    pool,
    clientOptions: { baseURL: origin, apiKey: "placeholder", maxRetries: 0, fetch: pool.fetch },
  };
}

const sendJson = (response, status, body) =>
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));

test("Anthropic's client gets past an account with no credit, and gets the error of its own bad request", async () => {
  const { clientOptions } = await poolOver(async (request, response, key) => {
    const { max_tokens } = JSON.parse(await text(request));
    if (key === "a") return sendJson(response, 400, { error: { message: "Your balance is too low" } });
    if (max_tokens === 0) return sendJson(response, 400, { error: { message: "max_tokens is too small" } });
    sendJson(response, 200, { content: [{ type: "text", text: "whole" }] });
  });
  const create = (max_tokens) =>
    new Anthropic(clientOptions).messages.create({ model: "m", max_tokens, messages });
  expect((await create(9)).content[0].text).toBe("whole");
  await expect(create(0)).rejects.toThrow("max_tokens is too small");
});

test("after an error in Anthropic's stream, or a 529, the client's next try lands on another account", async () => {
  for (const isStream of [true, false]) {
    const { clientOptions } = await poolOver(
      (_, response, key) => {
        if (key === "b") return stream(response, eventOf("message_start", { message: {} }));
        if (!isStream) return response.writeHead(529, { "retry-after-ms": "1" }).end();
        return stream(
          response,
          eventOf("ping"),
          undefined,
          eventOf("error", { error: { message: "Overloaded" } }),
        );
      },
      { strategy: "fill-first" },
    );
    const client = new Anthropic({ ...clientOptions, maxRetries: 1 });
    async function firstEvent() {
      for await (const { type } of await client.messages.create({
        model: "m",
        max_tokens: 9,
        messages,
        stream: true,
      }))
        return type;
    }
    if (isStream) await expect(firstEvent()).rejects.toThrow("Overloaded");
    expect(await firstEvent()).toBe("message_start");
  }
});

test("OpenAI's follow-ups go to the account that has their response, plain or streamed", async () => {
  const asked = [];
  const { clientOptions } = await poolOver(async (request, response, key) => {
    const body = JSON.parse(await text(request));
    const made = { id: `resp_${key}${asked.push(key)}` };
    if (body.stream) return stream(response, eventOf("response.created", { response: made }));
    sendJson(response, 200, made);
  });
  const { responses } = new OpenAI(clientOptions);
  const ids = [(await responses.create({ model: "m", input: "hi" })).id];
  for await (const event of await responses.create({ model: "m", input: "hi", stream: true }))
    ids.push(event.response.id);
  for (const id of ids.toReversed())
    await responses.create({ model: "m", input: "go on", previous_response_id: id });
  expect(asked).toEqual(["a", "b", "b", "a"]);
});

const TRANSPORTS = [
  ["no transport", undefined],
  ["a transport", proxyTransport],
];

test.each(TRANSPORTS)(
  "with %s, a stream arrives byte for byte, and cancelling it frees the upstream",
  async (_, transport) => {
    const sent = Buffer.concat([
      Buffer.from(`\ufeff: hi\r\n\r\n${chunkOf("é😀").repeat(3000)}`),
      Buffer.from([0xff, 0xc3]),
    ]);
    const closed = gate();
    const { origin, pool } = await poolOver(
      async (request, response) => {
        if (request.url === "/endless")
          return stream(response.on("close", closed.open), "data: 1\n\n", gate());
        response.writeHead(200, { "content-type": "text/event-stream" });
        for (let at = 0; at < sent.length; at += 999) response.write(sent.subarray(at, at + 999));
        response.end();
      },
      {},
      transport,
    );
    expect(Buffer.from(await (await pool.fetch(origin)).arrayBuffer()).equals(sent)).toBe(true);
    await (await pool.fetch(`${origin}/endless`)).body.cancel();
    await closed;
  },
);

test.each([
  ...TRANSPORTS,
  ...TRANSPORTS.map(([name, transport]) => [`${name} and prepare`, transport, (request) => request]),
])(
  "with %s, an abort ends a waiting request and a running stream, even after a collection",
  async (_, transport, prepare) => {
    setFlagsFromString("--expose-gc");
    const collectGarbage = runInNewContext("gc");
    let arrived = gate();
    const origin = await serve((request, response) => {
      if (request.url === "/stream") stream(response, "start", gate());
      arrived.open({ closed: once(response, "close") });
    });
    const { host } = await setUp({
      files: keyFiles,
      plugins: [apiKeyProvider({ identifier: "acme", prepare })],
      transport,
    });
    const pool = host.pool({ provider: "acme", baseUrl: origin });
    for (const path of ["/wait", "/stream"]) {
      for (const send of [pool.fetch, (...given) => pool.fetch(new Request(...given))]) {
        arrived = gate();
        const caller = new AbortController();
        const reading = send(origin + path, { signal: caller.signal }).then((response) => response.text());
        const { closed } = await arrived;
        await sleep(20).then(collectGarbage);
        caller.abort();
        await expect(reading).rejects.toMatchObject({ name: "AbortError" });
        await closed;
      }
    }
  },
);

test("200 callers over five accounts that expire, answer 401 and hit limits: no request fails, and no token is reused", async () => {
  const random = seededRandom(7);
  const accounts = [0, 1, 2, 3, 4].map((index) => ({
    n: 1000 * index,
    isDropped: false,
    expiresAt: Date.now() + 1000,
    limitedUntil: 0,
  }));
  const counts = { refreshed: 0, reused: 0, 401: 0, 429: 0 };
  // An account's trouble starts only while four are well, so that each request has some that can serve it.
  const isWell = ({ troubleAt = 0 }) => Date.now() > troubleAt + 1200;
  const origin = await serve(async (request, response) => {
    const token =
      new URLSearchParams(await text(request)).get("refresh_token") ?? request.headers.authorization;
    const n = Number(/\d+/.exec(token));
    const account = accounts[Math.floor(n / 1000)];
    const refuse = (status, headers) => response.writeHead(status, headers).end("{}") && counts[status]++;
    if (request.url === "/token") {
      if (n !== account.n) return counts.reused++ + response.writeHead(400).end('{"error":"invalid_grant"}');
      counts.refreshed++;
      Object.assign(account, { n: n + 1, isDropped: false, expiresAt: Date.now() + 3000 });
      return response.end(
        JSON.stringify({ access_token: `at-${n + 1}`, refresh_token: `rt-${n + 1}`, expires_in: 3 }),
      );
    }
    if (random() < 0.02) account.isDropped = true;
    if (random() < 0.02 && accounts.filter(isWell).length >= 4)
      Object.assign(account, { troubleAt: Date.now(), limitedUntil: Date.now() + 200 });
    if (n !== account.n || account.isDropped || Date.now() > account.expiresAt) return refuse(401);
    if (Date.now() < account.limitedUntil) return refuse(429, { "retry-after": "0.2" });
    response.setHeader("content-type", "application/json").end('{"choices":[]}');
  });
  const files = Object.fromEntries(
    accounts.map(({ n, expiresAt }) => [`${n}.json`, acmeFile({ expires: expiresAt }, n)]),
  );
  const plugins = [oauthProvider({ identifier: "acme", clientId: "id", tokenUrl: `${origin}/token` })];
  const { host } = await setUp({ files, plugins, now: undefined });
  const client = new OpenAI({
    baseURL: origin,
    apiKey: "placeholder",
    maxRetries: 0,
    fetch: host.pool({ provider: "acme", baseUrl: origin }).fetch,
  });

  const failures = [];
  async function caller() {
    for (let call = 0; call < 10; call++) {
      await client.chat.completions
        .create({ model: "m", messages })
        .catch((error) => failures.push(error.message));
    }
  }
  await Promise.all(Array.from({ length: 200 }, caller));
  expect(failures).toEqual([]);
  expect(counts.reused).toBe(0);
  for (const name of ["refreshed", 401, 429]) expect(counts[name], name).toBeGreaterThan(5);
});

test("the proxy recipe sends a refresh and a request through the credential's proxy, with its password", async () => {
  const origin = await serve((request, response) =>
    response.end(request.url === "/token" ? '{"access_token":"at-1"}' : "served"),
  );
  const tunnels = [];
  const proxy = createServer().on("connect", (request, socket) => {
    tunnels.push(`${request.url} ${request.headers["proxy-authorization"]}`);
    const onward = connect(new URL(origin).port, "127.0.0.1", () => {
      socket.write("HTTP/1.1 200 OK\r\n\r\n");
      socket.pipe(onward).pipe(socket);
    });
    for (const end of [socket, onward]) end.on("error", () => {});
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close());

  // Nothing listens on these two ports, so only the proxy can deliver.
  const plugins = [
    oauthProvider({ identifier: "acme", clientId: "id", tokenUrl: "http://127.0.0.1:2/token" }),
  ];
  const files = {
    "a.json": acmeFile({ expires: 1, proxy_url: `http://user:pass@127.0.0.1:${proxy.address().port}` }),
  };
  const { host } = await setUp({ files, plugins, transport: proxyTransport });
  const reply = await host
    .pool({ provider: "acme", baseUrl: "http://127.0.0.1:3" })
    .fetch("http://127.0.0.1:3/chat");
  expect(await reply.text()).toBe("served");
  expect(tunnels).toEqual([2, 3].map((port) => `127.0.0.1:${port} Basic ${btoa("user:pass")}`));
});

test("the example gateway serves its manifest, logs an account in, resolves a model and streams a chat", async () => {
  const held = gate();
  const auth = oauthServer();
  const upstream = await serve(async (request, response) => {
    if (request.headers.authorization !== `Bearer ${auth.accessToken}`) return response.writeHead(401).end();
    const { model } = JSON.parse(await text(request));
    return stream(response, chunkOf(`${request.url} ${model}`), held, `${chunkOf("end")}data: [DONE]\n\n`);
  });
  const oauth = {
    clientId: "id",
    tokenUrl: "https://acme.test/token",
    authorizationUrl: "https://acme.test/auth",
  };
  const { origin, close } = await startGateway({
    registry: [entry({ baseUrl: `${upstream}/v1/chat/completions`, models: [{ id: "Acme-Large" }] })],
    key: "gateway-key",
    plugins: [authorizationCodeProvider({ identifier: "acme", ...oauth })],
    store: memoryStore(),
    transport: (request) =>
      request.url.startsWith(upstream) ? proxyTransport(request, {}) : auth.transport(request),
  });
  onTestFinished(close);
  const client = new OpenAI({ baseURL: `${origin}/v1`, apiKey: "gateway-key", maxRetries: 0 });
  const chat = (model) => client.chat.completions.create({ model, messages, stream: true });

  const manifest = await fetch(`${origin}/api/v1/provider-plugin-manifest`);
  expect((await manifest.json()).providers).toMatchObject([{ id: "acme" }]);
  expect(
    (await fetch(manifest.url, { headers: { "if-none-match": manifest.headers.get("etag") } })).status,
  ).toBe(304);
  expect((await fetch(`${origin}/accounts`)).status).toBe(401);
  await expect(chat("acme-large")).rejects.toMatchObject({
    status: 503,
    message: expect.stringContaining("log in"),
  });

  const init = {
    method: "POST",
    headers: { authorization: "Bearer gateway-key" },
    body: '{"provider":"acme"}',
  };
  const login = await (await fetch(`${origin}/login`, init)).json();
  const query = new URLSearchParams(auth.approve(login.url));
  expect(await (await fetch(`${auth.approval.redirect_uri}?${query}`)).text()).toBe("You are logged in.");

  await expect(chat("nothing")).rejects.toMatchObject({ status: 404 });
  const parts = [];
  for await (const chunk of await chat("acme/acme-large")) {
    parts.push(chunk.choices[0].delta.content);
    held.open();
  }
  expect(parts).toEqual(["/v1/chat/completions Acme-Large", "end"]);
});
