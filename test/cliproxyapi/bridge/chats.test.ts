// Chats that the plugin's process sends. What the real server makes of them is in cliproxyapi-chats.test.ts.
import { once } from "node:events";
import { createServer } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import { servePlugin } from "provider-plugin-kit/bridge";
import { describe, expect, test } from "vitest";
import { base64, goFile } from "../../support/plugins.js";
import { providerOf } from "../../support/provider-kinds.mjs";
import { FORMATS } from "./chat-formats.mjs";
import { start } from "./stand-in-server.js";
import { waitUntil } from "./waiting.js";

const { claude, openai } = FORMATS;
const decoded = (payload = "") => Buffer.from(payload, "base64").toString();

/** A plugin with one account. A chat comes from a client of the upstream's format, unless `client` is another. */
async function withAccount(settings, fields = {}, given = {}) {
  const server = await start(settings, given);
  const record = await server.add({ ...server.api.newFile("ann"), ...fields });
  const format = FORMATS[settings.format ?? "openai"];
  const send = (method, { client = format, ...rest } = {}) =>
    server.call(method, {
      AuthID: "a.json",
      StorageJSON: base64(goFile(record)),
      AuthAttributes: { ...record.Attributes, path: server.path() },
      Model: "acme-large",
      Payload: base64({ ...format.request("team/alias"), stream: method === "executor.execute_stream" }),
      Metadata: { request_path: client.path },
      stream_id: "1",
      ...rest,
    });
  async function stream(given) {
    await send("executor.execute_stream", given);
    const { error } = await waitUntil(() =>
      server.streamed.find(({ method }) => method === "host.stream.close"),
    );
    return { chunks: server.streamed.map(({ payload }) => decoded(payload)).filter(Boolean), error };
  }
  return { ...server, record, send, stream, chat: (given) => send("executor.execute", given) };
}

test.each([
  { settings: {}, sender: "the server" },
  { settings: { format: "openai" }, sender: "the plugin" },
  { settings: { kind: "prepared" }, sender: "the plugin" },
])("with $settings, $sender sends the chats", async ({ settings, sender }) => {
  const { call, record } = await withAccount(settings);
  const { capabilities } = (await call("plugin.reconfigure")).result;
  expect(capabilities.executor ?? false).toBe(sender === "the plugin");
  expect("base_url" in record.Attributes).toBe(sender === "the server");
});

test("a format that is not known is refused", () => {
  const metadata = { name: "acme", version: "1", author: "tests", repository: "none" };
  const auth = providerOf({ origin: "http://127.0.0.1:1" });
  expect(() => servePlugin({ metadata, auth }, { format: "gemini" })).toThrow(
    "openai, claude, openai-responses",
  );
});

describe("a chat", () => {
  test("carries the account's credential, model and headers, and not the client's key", async () => {
    const { api, chat, record } = await withAccount({ format: "claude" }, { headers: { "x-team": "red" } });
    const Headers = { "X-Api-Key": ["client"], "Anthropic-Beta": ["tools"], "Content-Encoding": ["zstd"] };
    const { result } = await chat({ Headers });
    expect(claude.textOf(JSON.parse(decoded(result.Payload)))).toBe("ann");
    const [{ headers, body }] = api.seen.chats;
    expect(body.model).toBe("acme-large");
    expect(headers).toMatchObject({
      authorization: `Bearer ${goFile(record).access_token}`,
      "anthropic-beta": "tools",
      "anthropic-version": "2023-06-01",
      "x-team": "red",
    });
    expect(headers).not.toHaveProperty("x-api-key");
    expect(headers).not.toHaveProperty("content-encoding");
  });

  test.each([
    { why: "has no access token", fields: { access_token: "" }, error: { http_status: 401 } },
    {
      why: "has its own proxy",
      fields: { proxy_url: "http://127.0.0.1:1" },
      error: { code: "proxy-unavailable" },
    },
  ])("is not sent if its account $why", async ({ fields, error }) => {
    const { api, chat, requests } = await withAccount({ format: "claude" }, fields);
    expect((await chat()).error).toMatchObject(error);
    expect(api.seen).toMatchObject({ chats: [], rejected: 0 });
    expect(requests).toEqual([]);
  });

  test("that is refused gives the upstream's status and words, less the token", async () => {
    const { api, chat, record } = await withAccount({ format: "claude" });
    const refusal = (token) =>
      JSON.stringify({ error: { type: "rate_limit_error", message: `Slow down, ${token}` } });
    api.hooks.instead[claude.path] = (response) =>
      response.writeHead(429).end(refusal(goFile(record).access_token));
    expect((await chat()).error).toMatchObject({ http_status: 429, message: refusal("[REDACTED]") });
  });

  test("goes through a transport with its account's own proxy", async () => {
    const proxy_url = "http://127.0.0.1:1";
    const { chat, output } = await withAccount({ format: "claude", transport: true }, { proxy_url });
    expect((await chat()).ok).toBe(true);
    await expect.poll(output).toContain(`sending through ${proxy_url}`);
  });

  test("follows no redirect", async () => {
    const { api, chat } = await withAccount({ format: "claude" });
    api.hooks.instead[claude.path] = (response) => response.writeHead(307, { location: "/elsewhere" }).end();
    api.outage("/elsewhere");
    expect((await chat()).error).toMatchObject({ http_status: 502, message: "The upstream answered 307" });
    expect(api.seen.unserved).toEqual([claude.path]);
  });

  test.each(["claude", "openai-responses"])(
    "for a translator fails if its %s stream stops early",
    async (format) => {
      const { api, chat } = await withAccount({ format });
      const { path, events } = FORMATS[format];
      api.hooks.instead[path] = (response) => response.end(events(["a"]).slice(0, -2).join(""));
      expect((await chat({ client: openai })).error.message).toContain("its last event is missing");
    },
  );

  test("whose connection is reset fails in the words for which the server rests no account", async () => {
    const { api, chat } = await withAccount({ format: "claude" });
    api.hooks.instead[claude.path] = (response) => response.destroy();
    const { error } = await chat();
    expect(error.message).toContain("unexpected EOF");
    expect(error).not.toHaveProperty("http_status");
  });

  test("whose upstream cannot be reached fails with a status", async () => {
    const closed = createServer().listen(0, "127.0.0.1");
    await once(closed, "listening");
    const origin = `http://127.0.0.1:${closed.address().port}`;
    await once(closed.close(), "close");
    const { chat } = await withAccount({ format: "claude", origin });
    expect((await chat()).error.http_status).toBe(502);
  });
});

describe.each([
  { shape: "an event", bodyOf: (json) => `event: error\ndata: ${json}\n\n` },
  { shape: "plain JSON", bodyOf: (json) => json },
])("an error that comes as $shape with status 200", ({ bodyOf }) => {
  test.each(["claude", "openai"])("reaches a %s client without the token", async (name) => {
    const { api, chat, stream, record } = await withAccount({ format: "claude" });
    const error = { message: `No use: ${goFile(record).access_token}` };
    api.hooks.instead[claude.path] = (response) =>
      response.end(bodyOf(JSON.stringify({ type: "error", error })));
    const plain = await chat({ client: FORMATS[name] });
    expect(plain.error?.message ?? decoded(plain.result.Payload)).toContain("No use: [REDACTED]");
    const streamed = await stream({ client: FORMATS[name] });
    expect(streamed.error ?? streamed.chunks[0]).toContain("No use: [REDACTED]");
  });
});

describe("a stream", () => {
  test.each([
    { format: "claude", client: "openai", lost: 2 },
    { format: "openai-responses", client: "openai", lost: 1 },
    { format: "openai", client: "claude", lost: 2 },
    { format: "openai", client: "openai", lost: 2 },
  ])("from $format to $client fails if it ends before its last event", async ({ format, client, lost }) => {
    const { api, stream } = await withAccount({ format });
    const { path, events } = FORMATS[format];
    api.hooks.instead[path] = (response) => response.end(events(["a"]).slice(0, -lost).join(""));
    expect((await stream({ client: FORMATS[client] })).error).toContain("its last event is missing");
  });

  test.each(["openai", "claude"])("of %s needs no last event after a reason for stopping", async (format) => {
    const { api, stream } = await withAccount({ format });
    const { path, events } = FORMATS[format];
    api.hooks.instead[path] = (response) => response.end(events(["a"]).slice(0, -1).join(""));
    expect((await stream()).error).toBeUndefined();
  });

  test("waits its turn when 4,096 block the server, and a refresh does not", async () => {
    const onHttp = ({ url }) => (url.endsWith("/token") ? { StatusCode: 503 } : new Promise(() => {}));
    const given = { Host: { ProxyURL: "http://127.0.0.1:1" }, onHttp };
    const { ask, record, requests, send } = await withAccount({ format: "claude" }, {}, given);
    for (let chats = 0; chats < 4100; chats++) send("executor.execute").catch(() => {});
    await waitUntil(() => requests.length >= 4096);
    await ask("auth.refresh", record);
    expect(requests).toHaveLength(4097);
    expect(requests.at(-1).url).toMatch(/token$/);
  });

  test("is passed on in whole events, however its bytes and lines are cut", async () => {
    const { api, stream } = await withAccount({ format: "claude" });
    const events = claude.events(["é", "😀"]);
    api.hooks.instead[claude.path] = async (response) => {
      for (const byte of Buffer.from(events.join("").replaceAll("\n", "\r\n"))) {
        response.write(Buffer.of(byte));
        await nextTurn();
      }
      response.end();
    };
    expect(await stream()).toEqual({ chunks: events, error: undefined });
  });

  test("ends with the upstream's error, which a translator would drop", async () => {
    const { api, stream } = await withAccount({ format: "claude" });
    const failure = '{"type":"error","error":{"type":"overloaded_error"}}';
    api.hooks.instead[claude.path] = (response) => response.end(`event: error\ndata: ${failure}\n\n`);
    expect(await stream({ client: openai })).toEqual({ chunks: [], error: failure });
  });

  test("ends with an error if its connection breaks", async () => {
    const { api, stream } = await withAccount({ format: "claude" });
    api.hooks.instead[claude.path] = (response) =>
      response.write(claude.events([])[0], () => response.destroy());
    expect((await stream()).error).toContain("unexpected EOF");
  });
});
