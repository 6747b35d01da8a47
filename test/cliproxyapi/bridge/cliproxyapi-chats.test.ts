// Chats that the plugin's process sends, in the real server.
import { once } from "node:events";
import { request as httpRequest } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { gate } from "../../support/plugins.js";
import { serve } from "../../support/server.js";
import { answerChat, FORMATS } from "./chat-formats.mjs";
import { install } from "./install.js";
import { BINARY } from "./real-server.mjs";
import { statusOf } from "./support.mjs";
import { upstream } from "./upstream.js";
import { waitUntil } from "./waiting.js";

const NAMES = Object.keys(FORMATS);
const { claude } = FORMATS;

async function started(settings, config = {}, flags = []) {
  const api = await upstream();
  const server = await install(api, { acme: settings }, config, flags);
  server.add("a.json", { ...api.newFile("ann"), prefix: "team" });
  await server.start("acme-large");
  return { api, server };
}

/** Makes the Claude upstream send `events` and then nothing. Says when a request has come, and when it has closed. */
function holdChat(api, events) {
  const arrived = gate();
  const closed = gate();
  api.hooks.instead[claude.path] = (response) => {
    response.on("close", closed.open);
    if (events.length > 0) response.write(events.join(""));
    arrived.open();
  };
  return { arrived, closed };
}

/** A forward proxy on loopback, for upstreams on loopback. It notes the path of each request. */
async function forwardProxy() {
  const paths = [];
  const origin = await serve((request, response) => {
    const url = URL.canParse(request.url) && new URL(request.url);
    if (url.hostname !== "127.0.0.1") return response.writeHead(403).end();
    paths.push(url.pathname);
    const onward = httpRequest(url, { method: request.method, headers: request.headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    response.on("close", () => onward.destroy());
    request.pipe(onward.on("error", () => {}));
  });
  return { origin, paths };
}

describe.skipIf(!BINARY)("chats in the real CLIProxyAPI (needs TEST_CLIPROXYAPI)", () => {
  test.each(NAMES)("an upstream of the %s format serves every client, plain and streamed", async (format) => {
    const { api, server } = await started({ format });
    for (const client of NAMES) {
      for (const stream of [false, true]) {
        api.expire("ann");
        expect(await server.chat("team/acme-large(high)", { client, stream }), `${client}, ${stream}`).toBe(
          "ann",
        );
        await sleep(100);
      }
    }
    expect(api.seen).toMatchObject({ refreshes: 6, reused: 0 });
    for (const { url, body } of api.seen.chats) {
      expect(url).toBe(FORMATS[format].path);
      expect(body.model).toBe("acme-large");
    }
  });

  test("a request that translation leaves unchanged still has its reply translated", async () => {
    const { server } = await started({ format: "openai" });
    expect(await server.chat("acme-large", { client: "claude", stream: true })).toBe("ann");
  });

  test("a plugin with prepare and no format has it applied", async () => {
    const { api, server } = await started({ kind: "prepared" });
    expect(await server.chat()).toBe("ann");
    expect(api.seen.chats[0].body.project).toBe("project of ann");
  });

  test("a model that one of the server's own providers also has is still served", async () => {
    const api = await upstream();
    const own = {
      name: "own",
      "base-url": `${api.origin}/v1`,
      "api-key-entries": [{ "api-key": "own" }],
      models: [{ name: "acme-large" }],
    };
    const server = await install(api, { acme: { format: "claude" } }, { "openai-compatibility": [own] });
    server.add("a.json", { ...api.newFile("ann"), prefix: "team" });
    await server.start("team/acme-large");
    expect(await server.chat("team/acme-large")).toBe("ann");
  });

  test("the upstream's status reaches the server, which tries another account only if that may help", async () => {
    const { api, server } = await started({ format: "claude" });
    server.add("b.json", api.newFile("bob"));
    await waitUntil(async () => (await server.chat()) === "bob");
    for (const [status, tries] of [
      [400, 1],
      [429, 2],
    ]) {
      api.seen.unserved.length = 0;
      api.hooks.instead[claude.path] = (response) =>
        response.writeHead(status).end('{"error":{"message":"Not so"}}');
      const reply = await server.post(FORMATS.openai.request("acme-large"));
      expect(reply.status).toBe(status);
      expect(await reply.text()).toContain("Not so");
      expect(api.seen.unserved).toHaveLength(tries);
    }
  });

  test.each([
    { format: "claude", status: 200 },
    { format: "openai", status: 400 },
  ])(
    "a count of tokens gets $status from a $format upstream, and rests no account",
    async ({ format, status }) => {
      const { api, server } = await started({ format });
      const path = "/v1/messages/count_tokens";
      api.hooks.instead[path] = (response) => response.end('{"input_tokens":7}');
      expect((await server.post(claude.request("acme-large"), { path })).status).toBe(status);
      expect(await server.chat()).toBe("ann");
    },
  );

  test.each([
    { when: "before the upstream has answered", events: [] },
    { when: "while the upstream is silent", events: claude.events(["a"]).slice(0, 3) },
  ])("a client that leaves a stream $when frees the upstream", async ({ events }) => {
    const { api, server } = await started({ format: "claude" });
    const { arrived, closed } = holdChat(api, events);
    const client = new AbortController();
    server.chat("acme-large", { stream: true, signal: client.signal }).catch(() => {});
    await arrived;
    await sleep(1200);
    client.abort();
    await closed;
    delete api.hooks.instead[claude.path];
    expect(await server.chat()).toBe("ann");
  });

  test("a client that does not read holds the upstream back, and the child does not grow", async () => {
    const { api, server } = await started({ format: "claude" });
    const megabytes = () => Number(/VmRSS:\s+(\d+)/.exec(statusOf(server.childPids()[0]))[1]) / 1024;
    const [start, block, delta] = claude.events(["x".repeat(65_536)]);
    let written = 0;
    api.hooks.instead[claude.path] = async (response) => {
      response.write(start + block);
      for (; written < 2 ** 30; written += delta.length)
        if (!response.write(delta)) await once(response, "drain");
    };
    const reply = await server.post({ ...claude.request("acme-large"), stream: true }, { path: claude.path });
    await waitUntil(async () => {
      const before = written;
      await sleep(1500);
      return written === before;
    });
    console.log({ writtenMegabytes: written / 2 ** 20, childMegabytes: megabytes() });
    expect(written).toBeLessThan(2 ** 26);
    expect(megabytes()).toBeLessThan(200);
    await reply.body.cancel();
  });

  test("a chat may take longer than any other call, with silences", async () => {
    const { api, server } = await started({ format: "claude" }, {}, ["-DBRIDGE_TIMEOUT_SECONDS=12"]);
    api.hooks.instead[claude.path] = async (response, body) => {
      await sleep(body.stream ? 18_000 : 31_000);
      answerChat(response, claude, body.stream, "late");
    };
    const chats = [false, true].map((stream) => server.chat("acme-large", { client: "claude", stream }));
    expect(await Promise.all(chats)).toEqual(["late", "late"]);
  });

  test("600 streams through the server's proxy are open at once, and all end whole", async () => {
    const proxy = await forwardProxy();
    const { api, server } = await started({ format: "claude" }, { "proxy-url": proxy.origin });
    const events = claude.events(["a"]);
    const open = [];
    api.hooks.instead[claude.path] = (response) => {
      response.write(events[0]);
      open.push(response);
    };
    const chats = Array.from({ length: 600 }, () => server.chat("acme-large", { stream: true }));
    await waitUntil(() => open.length === 600);
    await sleep(1500);
    for (const response of open) response.end(events.slice(1).join(""));
    expect(new Set(await Promise.all(chats))).toEqual(new Set(["a"]));
  });

  test("a child that dies ends its streams, and the next one serves", async () => {
    const { api, server } = await started({ format: "claude" });
    holdChat(api, claude.events(["a"]).slice(0, 3));
    const reply = await server.post({ ...claude.request("acme-large"), stream: true }, { path: claude.path });
    process.kill(server.childPids()[0], "SIGKILL");
    expect(await reply.text()).toContain("process ended");
    delete api.hooks.instead[claude.path];
    expect(await server.chat("acme-large", { stream: true })).toBe("ann");
  });

  test("the server's proxy carries chats and refreshes, also after a crash, and a client that leaves frees it", async () => {
    const proxy = await forwardProxy();
    const { api, server } = await started({ format: "claude" }, { "proxy-url": proxy.origin });
    api.expire("ann");
    expect(await server.chat()).toBe("ann");
    const [pid] = server.childPids();
    process.kill(pid, "SIGKILL");
    await waitUntil(() => !server.childPids().includes(pid));
    expect(await server.chat("acme-large", { stream: true })).toBe("ann");
    expect(proxy.paths).toEqual([claude.path, "/token", claude.path, claude.path]);

    const { arrived, closed } = holdChat(api, []);
    const client = new AbortController();
    server.chat("acme-large", { signal: client.signal }).catch(() => {});
    await arrived;
    client.abort();
    await closed;
  });
});
