import { describe, expect, test } from "vitest";
import { base64 } from "../../support/plugins.js";
import { start } from "./stand-in-server.js";
import { waitUntil } from "./waiting.js";

// The server reads a file again when it changes, and that ends the account's rest. So each recovery ends in a write.

test("after many failed refreshes, one is retried unasked within a minute, and no other file is", async () => {
  const { api, add, ask, read, skip50Seconds } = await start({ skips: true });
  const record = await add(api.newFile("ann"));
  const due = { ...api.newFile("bob"), expired: "2020-01-01T00:00:00Z" };
  await add(due, "b.json");
  const recover = api.outage("/token");
  for (let failures = 0; failures < 8; failures++) expect((await ask("auth.refresh", record)).ok).toBe(false);
  recover();
  skip50Seconds();
  await waitUntil(() => read().access_token !== record.Attributes.api_key);
  expect(api.isLive(read().refresh_token)).toBe(true);
  expect(api.seen).toMatchObject({ refreshes: 1, reused: 0 });
  expect(read("b.json")).toEqual(due);
});

test("a failed discovery is retried unasked, and then the server is made to ask again", async () => {
  const { api, add, ask, read, skip50Seconds } = await start({ discovers: true, skips: true });
  const record = await add(api.newFile("ann"));
  const recover = api.outage("/v1/models");
  expect((await ask("model.for_auth", record)).ok).toBe(false);
  recover();
  skip50Seconds();
  await waitUntil(() => read().provider_plugin_kit?.touched_at);
  expect((await ask("model.for_auth", record)).result.Models[1].ID).toBe("only-ann");
  expect(api.seen.discoveries).toBe(1);
});

test("a child that replaces a dead one brings back this plugin's resting accounts", async () => {
  const listed = [];
  const { api, call, path, read, write } = await start({}, { listed });
  for (const [name, provider, status] of [
    ["other.json", "other", "error"],
    ["well.json", "acme", "active"],
    ["resting.json", "acme", "error"],
  ]) {
    write({ ...api.newFile(name), type: provider }, name);
    listed.push({ provider, status, path: path(name) });
  }
  await call("bridge.restore", { config_yaml: base64("enabled: true") });
  await waitUntil(() => read("resting.json").provider_plugin_kit?.touched_at);
  expect(read("well.json")).not.toHaveProperty("provider_plugin_kit");
  expect(read("other.json")).not.toHaveProperty("provider_plugin_kit");
});

describe("after a refresh", () => {
  const inMinutes = (minutes) => new Date(Date.now() + minutes * 60_000).toISOString();
  const BENCHED = { status: "error", next_retry_after: inMinutes(30) };

  /** Each look also finds a second account resting, whose wake shows that the look is over. */
  async function refreshed(state) {
    const listed = [];
    const server = await start({ looksSoon: true }, { listed });
    const { api, add, child, path, read, refresh } = server;
    const record = await refresh(await add(api.newFile("ann")));
    listed.push({ path: path(), ...state });
    const touchedAt = (name) => read(name).provider_plugin_kit?.touched_at;
    async function look(name = "last.json") {
      await refresh(await add(api.newFile(name), name));
      listed.push({ path: path(name), ...BENCHED });
      child.kill("SIGUSR2");
      await waitUntil(() => touchedAt(name));
    }
    async function finalTouch() {
      child.kill("SIGTERM");
      await server.exited;
      return touchedAt();
    }
    return { ...server, record: { ...record, FileName: "a.json" }, look, touchedAt, finalTouch };
  }

  test.each([
    { when: "rests for half an hour", state: BENCHED, isWoken: true },
    { when: "rests for one of its models", state: { status: "error" }, isWoken: true },
    { when: "rests for a 429", state: { status: "error", next_retry_after: inMinutes(1) }, isWoken: false },
    { when: "serves", state: { status: "active" }, isWoken: false },
  ])("an account that $when is woken: $isWoken", async ({ state, isWoken }) => {
    const { look, finalTouch } = await refreshed(state);
    await look();
    expect(Boolean(await finalTouch())).toBe(isWoken);
  });

  test("an account whose grant has since died is left to rest", async () => {
    const { api, ask, record, look, finalTouch } = await refreshed(BENCHED);
    api.revoke("ann");
    expect((await ask("auth.refresh", record)).error.code).toBe("revoked");
    await look();
    expect(await finalTouch()).toBeUndefined();
  });

  test("an account whose every token is refused is woken 20 times", async () => {
    const { parse, refresh, look, touchedAt, finalTouch } = await refreshed(BENCHED);
    let last;
    for (let wakes = 0; wakes < 20; wakes++) {
      await look(`${wakes}.json`);
      last = await waitUntil(() => touchedAt() !== last && touchedAt());
      await refresh(await parse());
    }
    await look();
    expect(await finalTouch()).toBe(last);
  });
});

test("a login whose token must be traded succeeds with an access token", async () => {
  const { api, logIn } = await start({ kind: "traded" });
  const { Attributes } = await logIn("ann");
  expect(api.ownerOf(Attributes.api_key).account).toBe("ann");
  expect(Attributes.base_url).toBe(`${api.origin}/v1`);
});

test("the server is given no address for a credential until it has an access token", async () => {
  const { api, add, refresh } = await start();
  const record = await add({ type: "acme", refresh_token: api.newFile("ann").refresh_token });
  expect(record.Attributes).not.toHaveProperty("base_url");
  expect((await refresh(record)).Attributes.base_url).toBe(`${api.origin}/v1`);
});
