// Logins and tokens in the real server.
import { readdirSync } from "node:fs";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { buildManifest } from "provider-plugin-kit";
import { createAuthHost } from "provider-plugin-kit/host";
import { fileStore } from "provider-plugin-kit/node";
import { oauthProvider } from "provider-plugin-kit/providers";
import { createRouter, toCliProxyConfig } from "provider-plugin-kit/sidecar";
import { describe, expect, test } from "vitest";
import { chat as chatBody, entry } from "../../support/entries.js";
import { serve } from "../../support/server.js";
import { install } from "./install.js";
import { BINARY, CLOSED_PORT } from "./real-server.mjs";
import { upstream } from "./upstream.js";
import { holdRefresh, waitUntil } from "./waiting.js";

/** Starts a chat that gets 401, and waits until the refresh that follows has spent its token. */
async function chatIntoRefresh(api, server) {
  const { spent, release } = holdRefresh(api);
  api.expire("ann");
  const client = new AbortController();
  server.chat("acme-large", { signal: client.signal }).catch(() => {});
  await spent;
  return { disconnect: () => client.abort(), release };
}

describe.skipIf(!BINARY)("the real CLIProxyAPI (needs TEST_CLIPROXYAPI)", () => {
  test("both logins, scheduled refreshes, a restart, a revocation and a second login", async () => {
    const api = await upstream({ lifetime: 4 });
    const server = await install(api, { device: { kind: "device" }, code: { kind: "code" } });
    async function logIn(provider, account) {
      const { url, state } = await server.manage(`${provider}-auth-url`);
      expect(await server.manage(`get-auth-status?state=${state}`)).toEqual({ status: "wait" });
      const redirect = api.approve(url, account);
      if (redirect) await fetch(redirect);
      api.hooks.failsNextLogin = true;
      await waitUntil(async () => {
        const polls = await Promise.all([1, 2, 3].map(() => server.manage(`get-auth-status?state=${state}`)));
        expect(polls.map(({ error }) => error).join("")).toBe("");
        return polls[0].status === "ok";
      });
      await waitUntil(async () => (await server.chat(`${provider}-large`)) === account);
    }
    const chatWithBoth = async () => [await server.chat("device-large"), await server.chat("code-large")];

    await server.start();
    await logIn("device", "ann");
    await logIn("code", "bob");
    expect(readdirSync(server.auths).filter((name) => name.endsWith(".oauth"))).toEqual([]);
    await waitUntil(() => api.seen.refreshes >= 6);
    expect(await chatWithBoth()).toEqual(["ann", "bob"]);
    expect(api.seen.rejected).toBe(0);
    expect(server.output().match(/configured device/g)).toHaveLength(1);

    await server.stop();
    await server.start("code-large");
    expect(await chatWithBoth()).toEqual(["ann", "bob"]);

    api.revoke("ann");
    await waitUntil(() =>
      /credential "device-ann.* was not refreshed: .*invalid_grant/.test(server.output()),
    );
    expect(await server.chat("device-large")).toBeGreaterThan(400);
    await logIn("device", "ann");
    expect(readdirSync(server.auths).filter((name) => name.endsWith(".json"))).toHaveLength(2);
    expect(api.seen.reused).toBe(0);
    expect(server.output()).not.toMatch(/[ar]t-[\da-f]{24}/);
  });

  test.each([
    { kind: "device", reshape: ({ type, ...tokens }) => ({ type, tokens }) },
    {
      kind: "odd",
      reshape: (json) => ({ type: "acme", pass: json.access_token, ticket: json.refresh_token }),
    },
  ])("a 401 is repaired unseen by one refresh, also after a crash ($kind)", async ({ kind, reshape }) => {
    const api = await upstream();
    const server = await install(api, { acme: { kind } });
    server.add("a.json", reshape(api.newFile("ann")));
    await server.start("acme-large");
    for (const round of [1, 2, 3]) {
      api.expire("ann");
      const answers = await Promise.all(Array.from({ length: 8 }, () => server.chat()));
      expect(answers).toEqual(Array(8).fill("ann"));
      expect(api.seen).toMatchObject({ refreshes: round, reused: 0 });
      await sleep(300);
      if (round === 2) process.kill(server.childPids()[0], "SIGKILL");
      await sleep(100);
    }
  });

  test("a client that disconnects during a refresh costs no token, nor does a stop", async () => {
    const api = await upstream();
    const server = await install(api, { acme: {} });
    server.add("a.json", api.newFile("ann"));
    await server.start("acme-large");
    for (let round = 1; round <= 5; round++) {
      const { disconnect, release } = await chatIntoRefresh(api, server);
      disconnect();
      await sleep(100);
      release();
      await waitUntil(async () => (await server.chat()) === "ann");
      expect(api.seen).toMatchObject({ refreshes: round, reused: 0 });
      await sleep(200);
    }

    const { disconnect, release } = await chatIntoRefresh(api, server);
    disconnect();
    const stopped = server.stop();
    setTimeout(release, 500);
    await stopped;
    expect(api.isLive(server.read("a.json").refresh_token)).toBe(true);
  });

  test("a refresh outlives a server that is killed", async () => {
    const api = await upstream();
    const server = await install(api, { acme: {} });
    server.add("a.json", api.newFile("ann"));
    await server.start("acme-large");
    const { release } = await chatIntoRefresh(api, server);
    setTimeout(release, 500);
    await server.stop("SIGKILL");
    await server.start("acme-large");
    expect(await server.chat()).toBe("ann");
    expect(api.seen).toMatchObject({ refreshes: 1, reused: 0 });
  });

  test("an API key goes in its own header, a file that cannot serve is logged, and a plugin unloads", async () => {
    const api = await upstream();
    const server = await install(api, { acme: { kind: "key" } });
    server.add("good.json", { type: "acme", api_key: "key-1", prefix: "/team/", proxy_url: "direct" });
    server.add("dollar.json", { type: "acme", api_key: "$Authorization", prefix: "odd" });
    server.add("broken.json", { type: "acme" });
    await server.start("odd/acme-large");
    await waitUntil(async () => (await server.models()).includes("team/acme-large"));
    expect(await server.chat("team/acme-large")).toBe("key");
    expect(await server.chat("odd/acme-large")).toBe(401);
    expect(api.seen.chats).toMatchObject([{ headers: { "x-api-key": "key-1" } }]);
    expect(api.seen.chats[0].headers).not.toHaveProperty("authorization");
    expect(api.seen.rejected).toBe(0);
    expect(server.output()).toMatch(/"dollar.json" cannot serve requests: its x-api-key header starts with/);
    expect(server.output()).toMatch(/"broken.json" cannot be read: .*api_key: is missing/);

    await server.manage("plugins/acme", { method: "DELETE" });
    await waitUntil(() => server.childPids().length === 0);
    expect(await server.models()).toBeInstanceOf(Array);
  });

  test("40 accounts under load lose no chat and reuse no token, and their files open in our host", async () => {
    const api = await upstream({ lifetime: 8 });
    const server = await install(api, { acme: { discovers: true } });
    const names = Array.from({ length: 40 }, (_, index) => `user${index}`);
    for (const name of names) server.add(`${name}.json`, api.newFile(name));
    await server.start("only-user39");

    const answers = [];
    const end = Date.now() + 20_000;
    async function keepChatting() {
      while (Date.now() < end) answers.push(await server.chat());
    }
    await Promise.all(Array.from({ length: 8 }, keepChatting));
    await server.stop();
    const { refreshes, reused, rejected, discoveries } = api.seen;
    const failed = answers.filter((answer) => !names.includes(answer));
    console.log({ chats: answers.length, failed: failed.length, refreshes, reused, rejected, discoveries });
    expect(failed).toEqual([]);
    expect(new Set(answers).size).toBe(40);
    expect(reused).toBe(0);
    expect(refreshes).toBeGreaterThan(120);
    expect(discoveries).toBeLessThan(3 * (refreshes + 40));

    const plugin = oauthProvider({
      identifier: "acme",
      clientId: "gateway",
      tokenUrl: `${api.origin}/token`,
    });
    const host = createAuthHost({ plugins: [plugin], store: fileStore(server.auths) });
    await host.load();
    for (const name of names) await host.refresh(`${name}.json`);
    await host.close();
    await server.start("only-user39");
    expect(names).toContain(await server.chat());
    expect(api.seen.reused).toBe(0);
  });

  test("copies with tokens under names of the plugin's own share one refresh for each burst of 401s", async () => {
    const api = await upstream();
    const server = await install(api, { acme: { kind: "whole" } });
    const { access_token: pass, refresh_token: ticket } = api.newFile("ann");
    for (const name of ["a.json", "b.json"]) server.add(name, { type: "acme", pass, ticket });
    await server.start("acme-large");

    api.hooks.afterRefresh = () => sleep(50);
    const body = { model: "acme-large", messages: [] };
    for (let round = 1; round <= 5; round++) {
      api.expire("ann");
      const replies = await Promise.all(Array.from({ length: 8 }, () => server.post(body)));
      expect(replies.map(({ status }) => status)).toEqual(Array(8).fill(200));
      expect(api.seen).toMatchObject({ refreshes: round, reused: 0 });
    }
    await server.stop();
    for (const name of ["a.json", "b.json"]) expect(api.isLive(server.read(name).ticket)).toBe(true);
  });

  test("a storm of 401s and disconnects leaves every file with its live token", async () => {
    const api = await upstream();
    // Without this setting, the server would rest an account for half an hour after an abandoned 401.
    const server = await install(api, { acme: {} }, { "disable-cooling": true });
    const names = ["ann", "bob", "cy", "dee"];
    for (const name of names) server.add(`${name}.json`, api.newFile(name));
    await server.start("acme-large");

    api.hooks.afterRefresh = () => sleep(15);
    async function keepChatting(_, client) {
      for (let turn = client; api.seen.refreshes < 200; turn++) {
        if (turn % 8 === 0) api.expire(names[client % names.length]);
        // From 5 to 320 ms, so that on any machine some clients leave during a refresh.
        const signal = AbortSignal.timeout(5 * 2 ** (turn % 7));
        await server.chat("acme-large", { signal }).catch(() => {});
      }
    }
    await Promise.all(Array.from({ length: 8 }, keepChatting));
    await server.stop();
    const { refreshes, reused, rejected } = api.seen;
    console.log({ refreshes, reused, rejected });
    expect(reused).toBe(0);
    expect(names.filter((name) => !api.isLive(server.read(`${name}.json`).refresh_token))).toEqual([]);
  });

  test("an exported configuration passes on what the router sends, unchanged and once", async () => {
    const received = [];
    const origin = await serve(async (request, response) => {
      const body = JSON.parse(await text(request));
      received.push({ url: request.url, key: request.headers.authorization, body });
      response.writeHead(body.user === "fail" ? 503 : 200, { "content-type": "application/json" });
      const reply = '{"choices":[{"index":0,"delta":{"content":"Hi"}}]}';
      response.end(body.stream ? `data: ${reply}\n\ndata: [DONE]\n\n` : reply);
    });
    const models = [{ id: "large", name: "Large" }];
    const providers = ["acme", "openrouter"].map((id) =>
      entry({ id, models, baseUrl: `${origin}/${id}/chat/completions` }),
    );
    const manifest = buildManifest(providers);
    const { config, routes } = toCliProxyConfig(manifest, { apiKey: ({ id }) => `${id}-key` });
    for (const exported of config["openai-compatibility"])
      exported["api-key-entries"][0]["proxy-url"] = "direct";
    const server = await install(undefined, {}, { ...config, "proxy-url": CLOSED_PORT, "request-retry": 3 });
    const router = createRouter(manifest, { routes, mode: "auto" });
    await server.start(router.route(chatBody("openrouter/large")).model);

    async function relay(id, fields, model = undefined) {
      received.length = 0;
      const body = chatBody(model ?? router.route(chatBody(`${id}/large`, fields)).model, fields);
      const response = await server.post(body);
      await response.text();
      return response.status;
    }
    const passed = [
      {},
      {
        max_tokens: 5,
        temperature: 0.5,
        tools: [{ type: "function", function: { name: "f" } }],
        unknown: [1],
      },
      { reasoning_effort: "xhigh" },
      { reasoning_effort: "minimal" },
      { user: "fail" },
      { stream: true },
    ];
    for (const id of ["acme", "openrouter"]) {
      for (const fields of passed) {
        expect(await relay(id, fields)).toBe(fields.user ? 503 : 200);
        const usage = fields.stream && { stream_options: { include_usage: true } };
        const body = chatBody("large", { ...fields, ...usage });
        expect(received).toEqual([{ url: `/${id}/chat/completions`, key: `Bearer ${id}-key`, body }]);
      }
    }

    // The server alters or refuses each of these, which is why the router keeps them back.
    const keptBack = [
      { reasoning_effort: null },
      { reasoning_effort: "enormous" },
      { include_reasoning: true, reasoning: { exclude: true } },
      { input: "Hi", messages: undefined },
    ];
    for (const fields of keptBack) {
      expect(router.route(chatBody("acme/large", fields)).reason).toBe("params");
      await relay("acme", fields, router.route(chatBody("acme/large")).model);
      expect(received[0]?.body).not.toEqual(chatBody("large", fields));
    }
  });
});
