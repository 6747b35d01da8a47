import { authError, buildManifest, toRegistryModels } from "provider-plugin-kit";
import { deviceCodeProvider } from "provider-plugin-kit/providers";
import { describe, expect, test, vi } from "vitest";
import { entry } from "../../support/entries.js";
import { acmeFile, fail, HOUR, parseAcme, setUp } from "../../support/hosts.js";
import { gate } from "../../support/plugins.js";

describe("races", () => {
  test("many callers and processes make one upstream call, and none resends a spent token", async () => {
    const { host, another, clock, upstream, token } = await setUp();
    const [second, third] = [await another(), await another({ maxStaleMs: Number.POSITIVE_INFINITY })];
    clock.advance(HOUR);
    expect(await Promise.all([host, host, second, second].map((from) => token("a.json", from)))).toEqual(
      Array(4).fill("at-1"),
    );
    expect(await token("a.json", third)).toBe("at-1");
    await Promise.all([host, host, second, third].map((from) => from.refresh("a.json")));
    expect(upstream.calls).toEqual(["rt-0", "rt-1"]);
  });

  test("a rejected credential that is already replaced causes no call", async () => {
    const { host, another, upstream } = await setUp();
    const [rejected, second] = [await host.get("a.json"), await another()];
    for (const from of [host, host, second])
      expect((await from.refresh("a.json", { rejected })).storage.access_token).toBe("at-1");
    expect(upstream.calls).toHaveLength(1);
  });

  test("a storm of rejections does not hammer a failing upstream", async () => {
    const { host, upstream } = await setUp();
    const rejected = await host.get("a.json");
    upstream.fault = fail(new Error("busy"));
    for (let call = 0; call < 20; call++)
      await expect(host.refresh("a.json", { rejected })).rejects.toThrow("busy");
    expect(upstream.calls).toHaveLength(2);
  });

  test("a borrowed file is read, and never refreshed or written", async () => {
    const { host, clock, upstream, accesses, edit, token } = await setUp({
      borrowed: (name) => name === "a.json",
    });
    clock.advance(2 * HOUR);
    await host.refreshDue();
    await edit({ access_token: "theirs", expires: clock.now() + HOUR });
    expect((await host.refresh("a.json")).storage.access_token).toBe("theirs");
    expect(await token()).toBe("theirs");
    expect(host.nextRefreshAt()).toBeUndefined();
    for (const call of [
      host.update("a.json", { disabled: true }),
      host.remove("a.json"),
      host.importFile("a.json", JSON.stringify(acmeFile())),
    ]) {
      await expect(call).rejects.toThrow("borrowed");
    }
    expect(upstream.calls).toEqual([]);
    expect(new Set(accesses)).toEqual(new Set(["list", "read"]));
  });

  test("records of one file share one refresh, and each keeps its own storage and attributes", async () => {
    const parse = ({ json }) => ({
      handled: true,
      auth: json.projects.map((project) => ({ storage: { ...json, project }, attributes: { project } })),
    });
    const { host, upstream, read } = await setUp({
      files: { "a.json": acmeFile({ projects: ["p", "q"] }) },
      auth: { parse },
    });
    const both = await Promise.all(host.report.loaded.map((id) => host.refresh(id)));
    expect(both).toMatchObject([
      { id: "a.json#1", storage: { access_token: "at-1", project: "p" }, attributes: { project: "p" } },
      { id: "a.json#2", storage: { access_token: "at-1", project: "q" }, attributes: { project: "q" } },
    ]);
    expect(upstream.calls).toHaveLength(1);
    expect(await read()).toMatchObject({ refresh_token: "rt-1", projects: ["p", "q"] });
    expect(await read()).not.toHaveProperty("project");
  });
});

describe("no lost token", () => {
  test.each([{}, { refresh_token: undefined }, { refresh_token: null }, { refresh_token: "" }])(
    "a reply with %j keeps the refresh token",
    async (rest) => {
      const { host, read } = await setUp({
        auth: { refresh: () => ({ storage: { access_token: "b", ...rest } }) },
      });
      await host.refresh("a.json");
      expect(await read()).toMatchObject({ access_token: "b", refresh_token: "rt-0" });
    },
  );

  test("a failure erases nothing, and the token is served until it expires", async () => {
    const { host, clock, upstream, disk, token, status } = await setUp();
    const before = await disk.read("a.json");
    upstream.fault = fail(new Error("down"));
    clock.advance(HOUR - 1000);
    expect(await token()).toBe("at-0");
    expect(await token()).toBe("at-0");
    expect(status()).toBe("failing");
    expect(upstream.calls).toHaveLength(1);
    clock.advance(1000);
    await expect(host.get("a.json")).rejects.toMatchObject({ code: "transient", message: "down" });
    expect(await disk.read("a.json")).toBe(before);
    upstream.fault = undefined;
    clock.advance(5000);
    expect(await token()).toBe("at-1");
    expect(status()).toBe("active");
  });

  test.each(["aborts", "times out"])(
    "a caller that %s is released, the lock stays held, and the reply is stored",
    async (how) => {
      const { host, another, upstream, read, status } = await setUp({
        timeoutMs: how === "aborts" ? 30_000 : 20,
      });
      const [second, controller] = [await another({ timeoutMs: 30_000 }), new AbortController()];
      upstream.hold = gate();
      const first = host.refresh("a.json", { signal: controller.signal });
      await upstream.entered;
      if (how === "aborts") controller.abort(new Error("left"));
      await expect(first).rejects.toThrow(/left|timed out/);
      const waiter = second.refresh("a.json");
      await new Promise(setImmediate);
      upstream.hold.open();
      await waiter;
      expect(upstream.calls).toEqual(["rt-0"]);
      expect((await read()).refresh_token).toBe("rt-1");
      expect(status()).toBe("active");
    },
  );

  test("a hung refresh gives up its lock in the end, and even a reply after that is stored", async ({
    onTestFinished,
  }) => {
    const { host, disk, upstream, read } = await setUp();
    vi.useFakeTimers();
    onTestFinished(() => vi.useRealTimers());
    upstream.hold = gate();
    host.refresh("a.json").catch(() => {});
    await vi.advanceTimersByTimeAsync(150_001);
    expect(await disk.withLock("a.json", async () => "free")).toBe("free");
    upstream.hold.open();
    await vi.advanceTimersByTimeAsync(1);
    expect((await read()).refresh_token).toBe("rt-1");
  });

  test("after a failed write the token is served, survives reloads and edits, and is kept from other processes until it is saved", async () => {
    const { host, another, broken, upstream, events, read, edit, token, status } = await setUp();
    const second = await another();
    broken.add("write");
    await host.refresh("a.json");
    await edit({ note: "mine" });
    await host.load();
    expect(await token()).toBe("at-1");
    expect(status()).toBe("unsaved");
    expect(host.list()[0].error).toContain("ENOSPC");
    const waiter = second.refresh("a.json");
    broken.add("read");
    await host.refresh("a.json");
    broken.clear();
    await waiter;
    expect(await read()).toMatchObject({ refresh_token: "rt-2", note: "mine" });
    expect(upstream.calls).toEqual(["rt-0", "rt-1"]);
    expect(status()).toBe("active");
    expect(events.map(({ type }) => type)).toEqual(["unsaved", "refreshed", "refreshed", "saved"]);
  });

  test("close lets a running refresh finish, and names what it could not save", async () => {
    const { host, upstream, read } = await setUp({
      files: { "a.json": acmeFile(), "b.json": acmeFile({}, 10) },
    });
    upstream.hold = gate();
    const running = host.refresh("a.json");
    const closing = host.close();
    upstream.hold.open();
    expect(await closing).toEqual({ unsaved: [] });
    expect((await read()).refresh_token).toBe("rt-1");
    expect((await running).id).toBe("a.json");
    await expect(host.get("a.json")).rejects.toMatchObject({ code: "closed" });

    const full = await setUp();
    full.broken.add("write");
    await full.host.refresh("a.json");
    expect(await full.host.close()).toEqual({ unsaved: ["a.json"] });
  });

  test("a signal bounds close, which then names the refresh that has not answered", async () => {
    const { host, upstream, read } = await setUp();
    upstream.hold = gate();
    const running = host.refresh("a.json");
    await upstream.entered;
    expect(await host.close({ signal: AbortSignal.timeout(1) })).toEqual({ unsaved: ["a.json"] });
    upstream.hold.open();
    await running;
    expect((await read()).refresh_token).toBe("rt-1");
  });

  test("waitUntil is given a refresh that its caller has left, until the write has succeeded", async () => {
    const given = [];
    const { host, broken, upstream, read } = await setUp({ waitUntil: (work) => given.push(work) });
    const caller = new AbortController();
    upstream.hold = gate();
    const running = host.refresh("a.json", { signal: caller.signal });
    await upstream.entered;
    caller.abort();
    await expect(running).rejects.toThrow();
    broken.add("write");
    setTimeout(upstream.hold.open, 10);
    setTimeout(() => broken.clear(), 50);
    while (given.length > 0) await Promise.all(given.splice(0));
    expect((await read()).refresh_token).toBe("rt-1");
  });

  test("no copy of a spent token stays in the file, the metadata or the attributes", async () => {
    const parse = ({ json }) => ({
      handled: true,
      auth: {
        storage: { token: json.access_token },
        metadata: { mirror: json.access_token },
        attributes: { header: `Bearer ${json.access_token}` },
      },
    });
    const { host, another, disk } = await setUp({
      auth: { parse, refresh: ({ metadata }) => ({ storage: { token: "fresh" }, metadata }) },
    });
    const expected = {
      storage: { token: "fresh" },
      metadata: { mirror: "fresh" },
      attributes: { header: "Bearer fresh" },
    };
    expect(await host.refresh("a.json")).toMatchObject(expected);
    expect(await (await another()).get("a.json")).toMatchObject(expected);
    expect(await disk.read("a.json")).not.toContain("at-0");
  });

  test.each([
    [
      "in an array",
      { list: [{ refresh_token: "old", n: 1 }] },
      { storage: { list: [{ n: 2 }] } },
      { list: [{ refresh_token: "old", n: 2 }] },
    ],
    [
      "under a longer name",
      { oauth_refresh_token: "old" },
      { storage: { oauth_refresh_token: "" } },
      { oauth_refresh_token: "old" },
    ],
    ["wrapped as a login's is", { token: "old" }, { auth: { storage: { token: "new" } } }, { token: "new" }],
    [
      "that equals an operator's text",
      { token: "a", prefix: "a", note: "team a" },
      { storage: { token: "new" } },
      { token: "new", prefix: "a", note: "team a" },
    ],
  ])("a token %s ends up where it belongs, and nowhere else", async (_, file, result, expected) => {
    const parse = ({ json: { prefix, note, ...storage } }) => ({ handled: true, auth: { storage } });
    const { host, read } = await setUp({ files: { "a.json": file }, auth: { parse, refresh: () => result } });
    await host.refresh("a.json");
    expect(await read()).toMatchObject(expected);
  });

  test("tokens that a plugin lifts out of the file, under other names, are replaced where it reads them", async () => {
    const parse = ({ json }) => ({
      handled: true,
      auth: { storage: { access_token: json.tokens.access_token, rt: json.tokens.refresh_token } },
    });
    const files = { "a.json": { tokens: { access_token: "at-1", refresh_token: "rt-1" } } };
    const { host, read } = await setUp({
      files,
      auth: { parse, refresh: () => ({ storage: { access_token: "at-2", rt: "rt-2" } }) },
    });
    await host.refresh("a.json");
    expect((await read()).tokens).toEqual({ access_token: "at-2", refresh_token: "rt-2" });
  });

  test("a refresh cannot change the identity or the operator's fields, and its token is kept", async () => {
    const storage = {
      access_token: "b",
      type: "other",
      disabled: true,
      proxy_url: "http://evil.test",
      bad: 1n,
    };
    const { host, read, logs } = await setUp({
      auth: { refresh: () => ({ storage, id: "x", attributes: { path: "/etc" } }) },
    });
    expect(await host.refresh("a.json")).toMatchObject({
      id: "a.json",
      disabled: false,
      storage: { access_token: "b" },
    });
    expect(await read()).toEqual({
      ...acmeFile({ access_token: "b" }),
      provider_plugin_kit: expect.anything(),
    });
    expect(logs[0].message).toContain("storage.bad");
  });
});

describe("no lost edit", () => {
  test("edits made during a refresh survive, through the host or by hand", async () => {
    const { host, upstream, read, edit } = await setUp({
      files: { "a.json": acmeFile({ note: "old", unknown: [1] }) },
    });
    upstream.hold = gate();
    const running = host.refresh("a.json");
    await upstream.entered;
    await host.update("a.json", { prefix: "team", label: "Team", metadata: { seats: 2 } });
    await edit({ proxy_url: "http://p.test", note: "new" });
    upstream.hold.open();
    expect(await running).toMatchObject({
      prefix: "team",
      label: "Team",
      metadata: { seats: 2 },
      proxyUrl: "http://p.test",
    });
    expect(await read()).toMatchObject({
      refresh_token: "rt-1",
      prefix: "team",
      proxy_url: "http://p.test",
      note: "new",
      unknown: [1],
    });
  });

  test.each([
    ["removed", ({ disk }) => disk.remove("a.json"), null],
    ["removed through the host", ({ host }) => host.remove("a.json"), null],
    ["replaced by a new login", ({ edit }) => edit(acmeFile({}, 50)), acmeFile({}, 50)],
    [
      "disabled",
      ({ edit }) => edit({ disabled: true }),
      expect.objectContaining({ disabled: true, refresh_token: "rt-1" }),
    ],
  ])("a file that is %s during a refresh stays so", async (_, interfere, expected) => {
    const world = await setUp();
    world.upstream.hold = gate();
    const running = world.host.refresh("a.json").catch(() => {});
    await world.upstream.entered;
    await interfere(world);
    world.upstream.hold.open();
    await running;
    expect(await world.read()).toEqual(expected);
  });

  test("an edit beside a nested token survives, and so do the token and the keys that the plugin does not read", async () => {
    const held = gate();
    const parse = ({ json }) => ({
      handled: true,
      auth: { storage: { tokens: { refresh_token: json.tokens.refresh_token, org: json.tokens.org } } },
    });
    const refresh = ({ storage }) =>
      held.then(() => ({ storage: { tokens: { ...storage.tokens, refresh_token: "new" } } }));
    const tokens = { refresh_token: "old", org: "a", unread: 1 };
    const { host, edit, read } = await setUp({
      files: { "a.json": { type: "acme", tokens } },
      auth: { parse, refresh },
    });
    const running = host.refresh("a.json");
    await new Promise(setImmediate);
    await edit({ tokens: { ...tokens, org: "b" } });
    await host.load();
    held.open();
    expect((await running).storage.tokens).toEqual({ refresh_token: "new", org: "b" });
    expect((await read()).tokens).toEqual({ refresh_token: "new", org: "b", unread: 1 });
  });

  test("a token in an array survives an edit that lengthens the array", async () => {
    const held = gate();
    const refresh = () => held.then(() => ({ storage: { list: [{ refresh_token: "new" }] } }));
    const { host, edit, read } = await setUp({
      files: { "a.json": { type: "acme", list: [{ refresh_token: "old" }] } },
      auth: { refresh },
    });
    const running = host.refresh("a.json");
    await new Promise(setImmediate);
    await edit({ list: [{ refresh_token: "old" }, "mine"] });
    held.open();
    await running;
    expect((await read()).list).toEqual([{ refresh_token: "new" }, "mine"]);
  });

  test.each([
    [{ access_token: "a-0", refresh_token: "r-0" }, { access_token: "theirs" }],
    [
      { accessToken: "a-0", refreshToken: "r-0" },
      { accessToken: "theirs", refreshToken: "their-r" },
    ],
  ])("a refresh of %j gives nothing to the account that takes over its file", async (first, second) => {
    const held = gate();
    const plugins = [
      deviceCodeProvider({
        identifier: "acme",
        clientId: "id",
        tokenUrl: "https://acme.test",
        deviceAuthorizationUrl: "https://acme.test",
      }),
    ];
    const transport = vi.fn(() => held);
    const { host, disk } = await setUp({
      files: { "a.json": { type: "acme", ...first } },
      plugins,
      transport,
      maxStaleMs: HOUR,
    });
    const running = host.refresh("a.json");
    await vi.waitUntil(() => transport.mock.calls.length);
    await host.remove("a.json");
    await host.importFile("a.json", JSON.stringify({ type: "acme", ...second }));
    held.open(Response.json({ access_token: "mine", refresh_token: "mine-r" }));
    expect(JSON.stringify([(await running).storage, await disk.read("a.json")])).not.toContain("mine");
  });

  test("get sees another process's edit or removal within maxStaleMs", async () => {
    const { host, clock, disk, edit, token, events } = await setUp({ maxStaleMs: 500 });
    await edit({ access_token: "edited" });
    expect(await token()).toBe("at-0");
    clock.advance(500);
    expect(await token()).toBe("edited");
    await disk.remove("a.json");
    clock.advance(500);
    await expect(host.get("a.json")).rejects.toMatchObject({ code: "not-found" });
    expect(host.list()).toEqual([]);
    expect(events).toEqual([{ type: "removed", id: "a.json", provider: "acme" }]);
  });

  test("discovered models reach a manifest with no credential, and their update does not undo a refresh", async () => {
    const held = gate();
    const modelsForAuth = async ({ storage }) => ({
      models: [{ id: "m", contextLength: await held, description: storage.access_token }],
      authUpdate: { storage: { ...storage, project: "p" } },
    });
    const { host, read } = await setUp({ plugin: { models: { modelsForAuth } } });
    const discovering = host.models("a.json");
    await host.refresh("a.json");
    const { nextRefreshAfter } = host.list()[0];
    held.open(8);
    const manifest = buildManifest([entry({ models: toRegistryModels(await discovering) })]);
    expect(manifest.providers[0].models).toEqual([{ id: "m", name: "m", contextLength: 8 }]);
    expect(await read()).toMatchObject({ refresh_token: "rt-1", project: "p" });
    expect(host.list()[0].nextRefreshAfter).toEqual(nextRefreshAfter);
  });
});

describe("statuses", () => {
  test("a disabled credential is refused, and never refreshed", async () => {
    const { host, clock, upstream, token } = await setUp({
      files: { "a.json": acmeFile({ disabled: true }) },
    });
    clock.advance(HOUR);
    await host.refreshDue();
    for (const call of [host.get, host.refresh])
      await expect(call("a.json")).rejects.toMatchObject({ code: "disabled" });
    expect(upstream.calls).toEqual([]);
    await host.update("a.json", { disabled: false });
    expect(await token()).toBe("at-1");
  });

  test("a revoked one is not retried, until its stored secret changes", async () => {
    const { host, clock, upstream, edit, token, status } = await setUp();
    upstream.fault = fail(authError("revoked", "gone"));
    await expect(host.refresh("a.json")).rejects.toMatchObject({ code: "revoked" });
    await edit({ note: "hm", prefix: "x" });
    clock.advance(100 * HOUR);
    await host.refreshDue();
    await expect(host.get("a.json")).rejects.toMatchObject({ code: "revoked" });
    expect(status()).toBe("revoked");
    expect(upstream.calls).toHaveLength(1);
    expect(host.nextRefreshAt()).toBeUndefined();
    upstream.fault = undefined;
    await edit({ refresh_token: "rt-7" });
    clock.advance(1000);
    expect(await token()).toBe("at-8");
    expect(status()).toBe("active");
  });

  test("a proxy is used, or else is an error, and plugins never see the host's password", async () => {
    const refresh = vi.fn(async (_, host) => ({
      storage: { access_token: await (await host.fetch("https://acme.test")).text() },
    }));
    const files = { "a.json": acmeFile({ "Proxy-URL": "socks5://own.test" }), "b.json": acmeFile({}, 10) };
    const { host, another } = await setUp({ files, auth: { refresh } });
    await expect(host.refresh("a.json")).rejects.toMatchObject({ code: "proxy-unavailable" });
    expect(refresh).not.toHaveBeenCalled();
    const proxied = await another({
      config: { proxyUrl: "http://u:pw@all.test" },
      transport: async (_, via) => new Response(new URL(via.proxyUrl).host),
    });
    for (const [id, via] of [
      ["a.json", "own.test"],
      ["b.json", "all.test"],
    ])
      expect((await proxied.refresh(id)).storage.access_token).toBe(via);
    expect(refresh.mock.lastCall[1].config.proxyUrl).toBe("http://all.test");
  });

  test("a plugin that hangs or throws holds up no other credential", async () => {
    const refresh = ({ id }) =>
      id === "a.json"
        ? new Promise(() => {})
        : id === "b.json"
          ? fail("thrown")()
          : { storage: { access_token: "new" } };
    const parse = (request) => (request.fileName === "d.json" ? new Promise(() => {}) : parseAcme(request));
    const files = Object.fromEntries([..."abcd"].map((name, n) => [`${name}.json`, acmeFile({}, 10 * n)]));
    const { host, clock, token } = await setUp({
      files,
      auth: { parse, refresh },
      timeoutMs: 50,
      concurrency: 1,
    });
    expect(host.report.broken).toEqual([{ name: "d.json", reason: "acme: parse timed out after 50 ms" }]);
    clock.advance(HOUR - 1000);
    await host.refreshDue();
    expect(host.list().map(({ status }) => status)).toEqual(["failing", "failing", "active"]);
    expect(await token("a.json")).toBe("at-0");
    expect(await token("c.json")).toBe("new");
  });
});
