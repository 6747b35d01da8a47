// Outages and restarts in the real server, with no operator.
import { readdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { FORMATS } from "./chat-formats.mjs";
import { install } from "./install.js";
import { BINARY } from "./real-server.mjs";
import { upstream } from "./upstream.js";
import { waitUntil } from "./waiting.js";

const NAMES = Object.keys(FORMATS);

/** Waits for at most a minute, and gives the seconds that it took. */
async function secondsUntil(condition) {
  const start = Date.now();
  await vi.waitUntil(condition, { timeout: 60_000, interval: 100 });
  return (Date.now() - start) / 1000;
}

async function logIn(api, server, provider, account) {
  const { url, state } = await server.manage(`${provider}-auth-url`);
  api.approve(url, account);
  await waitUntil(async () => (await server.manage(`get-auth-status?state=${state}`)).status === "ok");
}

describe.skipIf(!BINARY)(
  "recovery in the real CLIProxyAPI (needs TEST_CLIPROXYAPI)",
  { timeout: 300_000 },
  () => {
    test.each([
      { sender: "the server", settings: {}, crashes: false },
      { sender: "the server", settings: {}, crashes: true },
      { sender: "the plugin", settings: { format: "claude" }, crashes: false },
      { sender: "the plugin", settings: { format: "claude" }, crashes: true },
    ])(
      "an account whose refresh failed serves again ($sender sends, crash: $crashes)",
      async ({ settings, crashes }) => {
        const api = await upstream();
        const server = await install(api, { acme: settings });
        server.add("a.json", api.newFile("ann"));
        await server.start("acme-large");
        // The server saves the file after its first chat, and that would end the account's rest too.
        await server.chat();
        await sleep(1500);
        const recover = api.outage("/token");
        api.expire("ann");
        expect(await server.chat()).toBe(401);
        recover();
        expect(await server.chat()).toBe(503);
        if (crashes) process.kill(server.childPids()[0], "SIGKILL");
        console.log({ seconds: await secondsUntil(async () => (await server.chat()) === "ann") });
        expect(api.seen).toMatchObject({ refreshes: 1, reused: 0 });
      },
    );

    test("accounts whose new tokens got a 401 too serve again, whoever sends", async () => {
      const api = await upstream();
      const servers = [await install(api, { acme: {} }), await install(api, { acme: { format: "openai" } })];
      for (const server of servers) {
        server.add("a.json", api.newFile("ann"));
        await server.start("acme-large");
        await server.chat();
      }
      await sleep(1500);
      // The refusal is slow, so that it comes after the server has read the refreshed file.
      api.hooks.instead[FORMATS.openai.path] = (response) =>
        sleep(1500).then(() => response.writeHead(401).end());
      const chats = () => Promise.all(servers.map((server) => server.chat()));
      expect(await chats()).toEqual([401, 401]);
      delete api.hooks.instead[FORMATS.openai.path];
      await sleep(2000);
      expect(await chats()).toEqual([503, 503]);
      const allServe = async () => (await chats()).every((answer) => answer === "ann");
      console.log({ seconds: await secondsUntil(allServe) });
      expect(api.seen).toMatchObject({ refreshes: 2, reused: 0 });
    });

    test("models whose discovery failed appear", async () => {
      const api = await upstream();
      const server = await install(api, { acme: { discovers: true } });
      server.add("a.json", api.newFile("ann"));
      const recover = api.outage("/v1/models");
      await server.start();
      await sleep(1000);
      expect(await server.models()).toEqual([]);
      recover();
      console.log({ seconds: await secondsUntil(async () => (await server.chat()) === "ann") });
    });

    test.each([{}, { format: "claude" }])(
      "no chat leaves before its account has a token (%o)",
      async (settings) => {
        const api = await upstream();
        const server = await install(api, { acme: { kind: "traded", ...settings } });
        server.add("a.json", { type: "acme", refresh_token: api.newFile("ann").refresh_token });
        const recover = api.outage("/token");
        await server.start("acme-large");
        expect(await server.chat()).toBe(401);
        recover();
        await logIn(api, server, "acme", "bob");
        await waitUntil(async () => (await server.chat()) === "bob");
        await waitUntil(async () => (await server.chat()) === "ann");
        expect(api.seen.rejected).toBe(0);
      },
    );

    test("a soak of every format, through rotating tokens, outages and restarts", async () => {
      const api = await upstream({ lifetime: 8 });
      const plugins = {
        plain: {},
        chat: { format: "openai" },
        messages: { format: "claude" },
        responses: { format: "openai-responses" },
      };
      const providers = Object.keys(plugins);
      const models = providers.map((provider) => `${provider}-large`);
      const server = await install(api, plugins);
      const accounts = providers.flatMap((provider) => [1, 2, 3].map((number) => `${provider}${number}`));
      await server.start();
      await Promise.all(accounts.map((account) => logIn(api, server, account.slice(0, -1), account)));

      /** When each account last served. */
      const servedAt = new Map();
      const allServe = (since = Date.now()) =>
        secondsUntil(() => accounts.every((account) => servedAt.get(account) > since));
      const warmUp = { chats: 0, failed: 0 };
      const calm = { chats: 0, failed: 0 };
      const disturbed = { chats: 0, failed: 0 };
      let tally = warmUp;
      let isDone = false;
      async function keepChatting(_, first) {
        for (let turn = first; !isDone; turn++) {
          const startedIn = tally;
          const options = { client: NAMES[turn % 3], stream: turn % 8 < 4 };
          const answer = await server.chat(models[turn % 4], options).catch(() => {});
          const counted = startedIn === calm ? tally : startedIn;
          counted.chats++;
          if (accounts.includes(answer)) servedAt.set(answer, Date.now());
          else {
            counted.failed++;
            await sleep(100);
          }
        }
      }
      const clients = Promise.all(Array.from({ length: 6 }, keepChatting));

      async function outage(ms, paths, meanwhile = () => {}) {
        const recover = api.outage(...paths);
        await sleep(ms / 2);
        meanwhile();
        await sleep(ms / 2);
        recover();
      }
      async function restart(signal) {
        await server.stop(signal);
        await server.start();
      }
      const killChildren = () => server.childPids().map((pid) => process.kill(pid, "SIGKILL"));
      const disturbances = {
        "the token endpoint is down": () => outage(10_000, ["/token"]),
        "the server is stopped": () => restart("SIGTERM"),
        "the chat endpoints are down": () =>
          outage(
            2000,
            NAMES.map((name) => FORMATS[name].path),
          ),
        "the server is killed": () => restart("SIGKILL"),
        "the children are killed while the token endpoint is down": () =>
          outage(10_000, ["/token"], killChildren),
      };
      const secondsToRecover = {};
      try {
        await allServe();
        for (const [name, disturb] of Object.entries(disturbances)) {
          tally = calm;
          await sleep(8000);
          tally = disturbed;
          await disturb();
          secondsToRecover[name] = await allServe();
        }
        tally = calm;
        await sleep(8000);
      } finally {
        isDone = true;
        await clients;
      }
      await server.stop();
      const files = readdirSync(server.auths).filter((name) => name.endsWith(".json"));
      const lost = files.filter((name) => !api.isLive(server.read(name).refresh_token));
      const { refreshes, reused } = api.seen;
      console.log({ calm, disturbed, refreshes, reused, lost: lost.length, secondsToRecover });
      expect(files).toHaveLength(accounts.length);
      expect(calm.failed).toBe(0);
      expect(reused).toBe(0);
      expect(lost).toEqual([]);
    });
  },
);
