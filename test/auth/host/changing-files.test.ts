import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { describe, expect, test, vi } from "vitest";
import { temporaryFolder } from "../../support/folders.js";
import { acmeFile, HOUR, PLUGINS, parseAcme, setUp, useFakeTime } from "../../support/hosts.js";
import { gate } from "../../support/plugins.js";

const notFound = { code: "not-found" };

describe.each(Object.keys(PLUGINS))("with %s", (using) => {
  test.each(["write", "withLock"])(
    "while the store cannot %s, a token that still works is not spent",
    async (method) => {
      const { host, broken, clock, upstream, token } = await setUp({ using });
      broken.add(method);
      clock.advance(HOUR - 240_000);
      expect(await token()).toBe("at-0");
      expect(upstream.calls).toEqual([]);
      expect(host.list()).toMatchObject([{ status: "failing", error: expect.stringContaining("ENOSPC") }]);
      broken.clear();
      clock.advance(5000);
      expect(await token()).toBe("at-1");
    },
  );

  test("on a full disk, a token that has expired is refreshed into memory", async () => {
    const { host, broken, clock, token, status } = await setUp({ using });
    broken.add("write");
    clock.advance(HOUR - 1);
    await host.refreshDue();
    clock.advance(1);
    expect(await token()).toBe("at-1");
    expect(status()).toBe("unsaved");
  });

  test.each([200, 600_000])(
    "a token that arrives while the file is away for %i ms is saved when it returns",
    async (ms) => {
      const { host, disk, upstream, read, token } = await setUp({ using, ...useFakeTime() });
      const text = await disk.read("a.json");
      upstream.hold = gate();
      const running = host.refresh("a.json");
      await upstream.entered;
      await disk.remove("a.json");
      upstream.hold.open();
      await running;
      await vi.advanceTimersByTimeAsync(ms);
      await host.load();
      await expect(host.get("a.json")).rejects.toMatchObject(notFound);
      expect(await disk.list()).toEqual([]);

      await disk.write("a.json", text);
      expect(await token()).toBe("at-1");
      await vi.advanceTimersByTimeAsync(1000);
      expect((await read()).refresh_token).toBe("rt-1");
    },
  );

  test.each(["before", "after"])(
    "a file that is renamed during a refresh, and found %s the reply, gets the new token",
    async (when) => {
      const { host, disk, upstream, read, token } = await setUp({ using });
      upstream.hold = gate();
      const running = host.refresh("a.json").catch(() => {});
      await upstream.entered;
      await disk.write("b.json", await disk.read("a.json"));
      await disk.remove("a.json");
      if (when === "before") await host.load();
      upstream.hold.open();
      await running;
      expect(await token("b.json")).toBe("at-1");
      await vi.waitUntil(async () => (await read("b.json")).refresh_token === "rt-1");
    },
  );

  test("get finds a file that has appeared, and auto-refresh does within 10 s, each with an event", async () => {
    const { host, disk, upstream, events, token } = await setUp({ using, files: {}, ...useFakeTime() });
    await expect(host.get("a.json")).rejects.toMatchObject(notFound);
    await disk.write("a.json", JSON.stringify(acmeFile()));
    expect(await token()).toBe("at-0");

    host.startAutoRefresh();
    await disk.write("b.json", "{");
    await vi.advanceTimersByTimeAsync(10_000);
    await disk.write("b.json", JSON.stringify(acmeFile({ expires: Date.now() }, 50)));
    await disk.remove("a.json");
    await vi.advanceTimersByTimeAsync(10_000);
    expect(upstream.calls).toEqual(["rt-50"]);
    expect(events.map(({ type, id }) => `${type} ${id}`)).toEqual([
      "added a.json",
      "removed a.json",
      "added b.json",
      "refreshed b.json",
    ]);
  });

  test("a file that breaks is logged, announced once and listed, until it is mended", async () => {
    const { host, disk, clock, logs, eventTypes, token, status } = await setUp({ using });
    await disk.write("a.json", "{");
    for (const _ of [1, 2]) {
      clock.advance(1000);
      expect(await token()).toBe("at-0");
    }
    expect(host.list()).toMatchObject([{ status: "failing", error: expect.stringContaining("cut off") }]);
    expect(eventTypes()).toEqual(["broken"]);
    expect(logs).toMatchObject([
      { level: "warn", message: expect.stringContaining("cut off"), fields: { id: "a.json" } },
    ]);
    await disk.write("a.json", JSON.stringify(acmeFile()));
    clock.advance(1000);
    await token();
    expect(status()).toBe("active");
  });

  test("while a write hangs, the new token is served and its status is unsaved", async () => {
    const disk = memoryStore({ "a.json": JSON.stringify(acmeFile()) });
    const held = gate();
    const store = { ...disk, write: (...args) => held.then(() => disk.write(...args)) };
    const { host, token, status, eventTypes } = await setUp({ using, store, timeoutMs: 200 });
    await host.refresh("a.json");
    expect(await token()).toBe("at-1");
    expect(status()).toBe("unsaved");
    held.open();
    await vi.waitUntil(() => status() === "active");
    expect(eventTypes()).toEqual(["unsaved", "refreshed", "saved"]);
  });

  test.each(["direct", " None "])(
    "the proxy %j is no proxy, not even the default, and a prefix loses its slashes",
    async (proxy_url) => {
      const files = { "a.json": acmeFile({ proxy_url, prefix: " /team/ " }) };
      const { host, read } = await setUp({ using, files, config: { proxyUrl: "http://all.test" } });
      const credential = await host.refresh("a.json");
      expect(credential.prefix).toBe("team");
      expect(credential).not.toHaveProperty("proxyUrl");
      expect((await read()).proxy_url).toBe(proxy_url);
    },
  );
});

test("auto-refresh notices a change in a file that nobody asks for", async () => {
  const files = { "a.json": acmeFile(), "b.json": acmeFile({ disabled: true }, 50) };
  const { host, disk, edit } = await setUp({ files, ...useFakeTime() });
  host.startAutoRefresh();
  await disk.write("a.json", "{");
  await edit({ disabled: false }, "b.json");
  await vi.advanceTimersByTimeAsync(10_000);
  expect(host.list().map(({ status }) => status)).toEqual(["failing", "active"]);
});

test("a file that its plugin can no longer parse can be disabled, and a forced import keeps its proxy", async () => {
  const files = { "a.json": acmeFile({ proxy_url: "http://p.test" }) };
  const { host, disk, edit, importing, read } = await setUp({ using: "deviceCodeProvider", files });
  await edit({ expires: "soon" });
  await host.update("a.json", { disabled: true });
  await expect(host.get("a.json")).rejects.toMatchObject({ code: "disabled" });
  await disk.write("a.json", "{");
  await importing("a.json", acmeFile({}, 50), { replace: true });
  expect(await read()).toMatchObject({ refresh_token: "rt-50", proxy_url: "http://p.test", disabled: true });
});

test("`direct` reaches the transport as no proxy", async () => {
  const transport = vi.fn(async () => new Response("new"));
  const refresh = async (_, host) => ({
    storage: { access_token: await (await host.fetch("https://acme.test")).text() },
  });
  const files = { "a.json": acmeFile({ proxy_url: "direct" }) };
  const { host } = await setUp({
    files,
    auth: { refresh },
    transport,
    config: { proxyUrl: "http://all.test" },
  });
  await host.refresh("a.json");
  expect(transport.mock.lastCall[1]).toEqual({});
});

test("an id of the plugin's own is found too, and unknown ids do not cost a listing each", async () => {
  const parse = ({ json }) => ({ handled: true, auth: { id: json.name, storage: json } });
  const { host, disk, accesses } = await setUp({ files: {}, auth: { parse } });
  const text = JSON.stringify(acmeFile({ name: "team" }));
  await disk.write("a.json", text);
  expect((await host.get("team")).fileName).toBe("a.json");
  for (let n = 0; n < 20; n++) await expect(host.get(`other-${n}`)).rejects.toMatchObject(notFound);
  expect(accesses.filter((method) => method === "list")).toHaveLength(2);

  await disk.remove("a.json");
  await host.load();
  await disk.write("a.json", text);
  expect((await host.get("team")).fileName).toBe("a.json");
});

test("while one file's parse hangs in load, the others are served, and ids do not depend on which parse is first", async () => {
  const held = gate();
  async function parse(request) {
    if (request.fileName === "a.json") await held;
    const { auth } = parseAcme(request);
    return { handled: true, auth: { ...auth, id: request.json.name } };
  }
  const named = JSON.stringify({ type: "acme", name: "same" });
  const store = memoryStore({ "a.json": named, "b.json": named, "c.json": '{"type":"acme"}' });
  const host = createAuthHost({ plugins: [{ identifier: "acme", parse }], store });
  const loading = host.load();
  expect((await host.get("c.json")).id).toBe("c.json");
  held.open();
  expect((await loading).loaded).toEqual(["same", "b.json", "c.json"]);
});

test.each([
  ["once", 1, "rt-1"],
  ["for ever", Number.POSITIVE_INFINITY, "rt-0"],
])(
  "a script whose write fails %s, and that never calls close, stays for a bounded time to save its token",
  (_, failures, saved) => {
    const folder = temporaryFolder();
    writeFileSync(join(folder, "a.json"), JSON.stringify(acmeFile()));
    const script = `import { createAuthHost } from "provider-plugin-kit/host";
    import { fileStore } from "provider-plugin-kit/node";
    const disk = fileStore(process.argv[1]);
    let failures = ${failures};
    const write = (...args) => (failures-- > 0 ? Promise.reject(new Error("full")) : disk.write(...args));
    const parse = ({ json }) => ({ handled: true, auth: { storage: json } });
    const refresh = () => ({ storage: { refresh_token: "rt-1" } });
    await createAuthHost({ plugins: [{ identifier: "acme", parse, refresh }], store: { ...disk, write } }).refresh("a.json");
    // If writes still fail, the retries, which wait for up to 8 seconds, come a hundred times sooner.
    const { setTimeout } = globalThis;
    if (failures > 0) globalThis.setTimeout = (work, ms) => setTimeout(work, ms <= 8000 ? ms / 100 : ms);`;
    const { status } = spawnSync(process.execPath, ["--input-type=module", "-e", script, folder], {
      timeout: 40_000,
    });
    expect(status).toBe(0);
    expect(JSON.parse(readFileSync(join(folder, "a.json"), "utf8")).refresh_token).toBe(saved);
  },
);
