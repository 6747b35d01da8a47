import fc from "fast-check";
import { authError } from "provider-plugin-kit";
import { authDataArbitrary } from "provider-plugin-kit/arbitraries";
import { fakeHost } from "provider-plugin-kit/testing";
import { createPluginClient } from "provider-plugin-kit/wire";
import { expect, test, vi } from "vitest";
import { acmePlugin, behindWire, connect, gate, metadata, refreshRequest } from "../../support/plugins.js";

const host = fakeHost();
const poll = { provider: "acme", state: "s", metadata: {} };

test("records come through parse and login as the plugin returned them, alone or several", async () => {
  await fc.assert(
    fc.asyncProperty(fc.array(authDataArbitrary(), { minLength: 1, maxLength: 3 }), async (all) => {
      const records = all.map((record, index) => ({
        ...record,
        id: `id${index}`,
        provider: "acme",
        fileName: "a.json",
        storage: { ...record.storage, refresh_token: "one grant" },
      }));
      const given = records.length === 1 ? records[0] : records;
      const { auth } = await behindWire(
        acmePlugin({
          parse: () => ({ handled: true, auth: given }),
          startLogin() {},
          pollLogin: () => ({ status: "success", auth: given }),
          refresh() {},
        }),
      );
      expect(
        await auth.parse({ provider: "acme", path: "", fileName: "a.json", json: { note: 1 } }, host),
      ).toEqual({ handled: true, auth: given });
      expect(await auth.pollLogin(poll, host)).toEqual({ status: "success", auth: given });
    }),
    { numRuns: 100 },
  );
});

test("what Go has no field for travels in Metadata", async () => {
  const started = {
    url: "https://acme.test",
    state: "s",
    expiresAt: new Date(5),
    metadata: { code: "d" },
    userCode: "AB-CD",
    intervalMs: 5000,
  };
  const pending = { status: "pending", message: "waiting", intervalMs: 10_000, metadata: { polls: 1 } };
  const [startLogin, pollLogin] = [vi.fn(() => started), vi.fn(() => pending)];
  const { client, traffic } = connect(acmePlugin({ startLogin, pollLogin }));
  const { auth } = await client.register();
  const start = { provider: "acme", redirectUrl: "http://127.0.0.1/cb", metadata: { hint: "h" } };
  const asked = { ...poll, metadata: started.metadata, callback: { code: "c" } };
  expect(await auth.startLogin(start, host)).toEqual(started);
  expect(await auth.pollLogin(asked, host)).toEqual(pending);
  expect(startLogin.mock.calls[0][0]).toEqual(start);
  expect(pollLogin.mock.calls[0][0]).toEqual(asked);
  expect(JSON.parse(traffic.at(-1).payload).Metadata).toEqual({
    code: "d",
    plugin_kit: { callback: { code: "c" } },
  });
});

test("a refresh gets the host's clock and config, less the proxy's password, and returns its times", async () => {
  const config = { authDir: "/a", proxyUrl: "http://u:pw@proxy.test", excludedModels: { acme: ["old"] } };
  const times = { expiresAt: new Date(9e12), nextRefreshAfter: new Date(8e12) };
  const refresh = vi.fn(() => ({ storage: { at: "2" }, metadata: { n: 2 }, ...times }));
  const { auth } = await behindWire(acmePlugin({ refresh }));
  const request = refreshRequest(
    { at: "1", rt: "ключ" },
    { metadata: { n: 1 }, attributes: { region: "eu" } },
  );
  expect(await auth.refresh(request, fakeHost({ config, now: () => 7e12 }))).toEqual({
    storage: { at: "2", rt: "ключ" },
    metadata: { n: 2 },
    ...times,
  });
  const [seen, context] = refresh.mock.calls[0];
  expect(seen).toEqual(request);
  expect(context.config).toEqual({ ...config, proxyUrl: "http://proxy.test" });
  expect(Math.abs(context.now() - 7e12)).toBeLessThan(60_000);
});

test("models, with and without a credential, and an update of that credential", async () => {
  const model = { id: "m", contextLength: 8, thinking: { levels: ["low"] }, userDefined: true };
  const modelsForAuth = ({ storage }) => ({
    models: [{ id: storage.plan }, { id: "" }],
    authUpdate: { metadata: { project: "p" } },
  });
  const plugin = await behindWire({
    metadata,
    models: { provider: "Acme", staticModels: () => [model], modelsForAuth },
  });
  expect(plugin.auth).toBeUndefined();
  expect(plugin.models.provider).toBe("acme");
  expect(await plugin.models.staticModels(host)).toEqual([model]);
  expect(await plugin.models.modelsForAuth(refreshRequest({ plan: "pro" }), host)).toMatchObject({
    models: [{ id: "pro" }],
    authUpdate: { metadata: { project: "p" } },
  });
});

test("a plugin reads its configuration, keeps the last good one, and shuts down after its running calls", async () => {
  const held = gate();
  const shutdown = vi.fn();
  const configure = (yaml) => yaml.includes("bad") && Promise.reject(new Error("refused"));
  const refresh = async (_, { configYaml }) => ({ storage: { configYaml, held: await held } });
  const { client } = connect(acmePlugin({ refresh }, { configure, shutdown }));
  await client.register({ configYaml: "region: eu" });
  const { auth } = await client.reconfigure({ configYaml: "region: é" });
  await expect(client.reconfigure({ configYaml: "bad" })).rejects.toThrow("refused");
  const running = auth.refresh(refreshRequest(), host);
  const closing = client.shutdown();
  await expect(auth.refresh(refreshRequest(), host)).rejects.toThrow("shut down");
  expect(shutdown).not.toHaveBeenCalled();
  held.open(1);
  await closing;
  expect((await running).storage).toEqual({ configYaml: "region: é", held: 1 });
  expect(shutdown).toHaveBeenCalledOnce();
});

test.each([
  [authError("revoked", "gone"), { code: "revoked", message: "gone" }],
  [authError("transient", "busy", { retryAfterMs: 1500.5 }), { code: "transient", retryAfterMs: 1501 }],
  [authError("transient", "busy", { retryAfterMs: 1e19 }), { retryAfterMs: Number.MAX_SAFE_INTEGER }],
  [new RangeError("bug"), { code: "transient", message: "bug" }],
  [null, { code: "transient" }],
])("a thrown %s keeps its meaning", async (error, expected) => {
  const { auth } = await behindWire(acmePlugin({ refresh: () => Promise.reject(error) }));
  await expect(auth.refresh(refreshRequest(), host)).rejects.toMatchObject(expected);
});

test("a method that the plugin lacks is absent behind the wire too", async () => {
  expect(Object.keys((await behindWire(acmePlugin())).auth)).toEqual(["identifier", "parse"]);
});

test("a timeout is transient, and a later schema version is refused", async () => {
  await expect(
    createPluginClient(() => new Promise(() => {}), { timeoutMs: 5 }).register(),
  ).rejects.toMatchObject({ code: "transient" });
  await expect(
    createPluginClient(async () => '{"ok":true,"result":{"schema_version":4}}').register(),
  ).rejects.toThrow("version 4");
});
