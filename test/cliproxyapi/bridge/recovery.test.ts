import { expect, test } from "vitest";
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
