import { expect, test, vi } from "vitest";
import { acmeFile, HOUR, setUp } from "../../support/hosts.js";
import { gate } from "../../support/plugins.js";

/** A host whose logins are answered by `poll`, which a test may replace. */
async function withLogin(options = {}, started = {}) {
  let states = 0;
  const poll = vi.fn(() => ({ status: "pending" }));
  const startLogin = () => ({
    url: "https://acme.test",
    state: `s${++states}`,
    metadata: { verifier: "v" },
    ...started,
  });
  const world = await setUp({ files: {}, auth: { startLogin, pollLogin: poll }, ...options });
  async function logIn(auth, given) {
    poll.mockReturnValue({ status: "success", auth });
    return world.host.waitForLogin((await world.host.startLogin("Acme", given)).state);
  }
  return { ...world, poll, logIn };
}

test("what a login says of a credential is still there after a restart", async () => {
  const { host, another, clock, logIn, read } = await withLogin({ transport: fetch });
  const said = {
    id: "team",
    label: "Team",
    attributes: { region: "eu" },
    metadata: { seats: 1 },
    prefix: "t",
    nextRefreshAfter: new Date(clock.now() + 60_000),
  };
  const outcome = await logIn(
    { ...said, storage: { access_token: "a" }, provider: "forged" },
    { proxyUrl: "http://p.test" },
  );
  expect(outcome).toMatchObject({ status: "success", credentials: [{ id: "team", fileName: "team.json" }] });
  expect(await (await another()).get("team")).toMatchObject({
    ...said,
    provider: "acme",
    proxyUrl: "http://p.test",
  });
  expect(await read("team.json")).toMatchObject({
    access_token: "a",
    type: "acme",
    disabled: false,
    prefix: "t",
    proxy_url: "http://p.test",
  });
  expect(await host.pollLogin("s1")).toEqual(outcome);
});

test("a second login to an account replaces its secrets, under any name, and keeps the operator's fields", async () => {
  const old = {
    type: "acme",
    email: "a@acme.test",
    accessToken: "old",
    oauth: { refreshToken: "older" },
    expires_at: 1,
    disabled: true,
    prefix: "team",
    priority: 5,
  };
  const { host, logIn, read } = await withLogin({ files: { "a.json": old } });
  await host.update("a.json", { label: "Mine" });
  await logIn({
    fileName: "a.json",
    storage: { email: "a@acme.test", access_token: "new", refresh_token: "newer" },
    prefix: "default",
    label: "Theirs",
  });
  const { provider_plugin_kit, ...file } = await read();
  expect(file).toEqual({
    type: "acme",
    email: "a@acme.test",
    access_token: "new",
    refresh_token: "newer",
    disabled: true,
    prefix: "team",
    priority: 5,
  });
  expect(host.list()).toMatchObject([{ label: "Mine" }]);
});

test("a second login keeps the operator's keys that only sound secret", async () => {
  const mine = {
    max_tokens: "4096",
    token_limits: { daily: 5 },
    expiry_note: "ask",
    session_affinity: true,
    routing_key: "blue",
    region_code: "eu",
    token_url: "https://acme.test/t",
  };
  const { logIn, read } = await withLogin({ files: { "a.json": acmeFile(mine) } });
  await logIn({ fileName: "a.json", storage: acmeFile({}, 1) });
  expect(await read()).toMatchObject({ ...mine, access_token: "at-1" });
});

test.each([
  ["another organisation", acmeFile({ email: "a@acme.test", org_id: "one" })],
  ["an account named in a nested key", acmeFile({ email: "a@acme.test", tokens: { org_id: "one" } })],
  ["an account named in other words", acmeFile({ account: "b@acme.test" })],
  ["an account named in a list", acmeFile({ email: "a@acme.test", orgs: [{ id: "one" }] })],
  ["another provider", { type: "codex" }],
  ["a broken file", "{"],
])("a login never replaces %s, and finds its own file again", async (_, file) => {
  const { disk, logIn } = await withLogin({ files: { "a.json": file } });
  const before = await disk.read("a.json");
  for (const n of [1, 2])
    await logIn({ fileName: "a.json", storage: acmeFile({ email: "a@acme.test", org_id: "two" }, n) });
  expect(await disk.list()).toEqual(["a.json", "a-2.json"]);
  expect(await disk.read("a.json")).toEqual(before);
});

test("two accounts that log in at once under one name get two files, and one account that has changed keeps its own", async () => {
  const { host, disk, poll, logIn } = await withLogin();
  poll.mockImplementation(({ state }) => ({
    status: "success",
    auth: { fileName: "a.json", label: "One", storage: acmeFile({ user_id: state, last_login: 1 }) },
  }));
  const logins = [await host.startLogin("acme"), await host.startLogin("acme")];
  await Promise.all(logins.map(({ state }) => host.waitForLogin(state)));
  await logIn({
    fileName: "a.json",
    label: "Renamed",
    storage: acmeFile({ user_id: "s1", last_login: 2 }),
  });
  expect(await disk.list()).toEqual(["a.json", "a-2.json"]);
});

test("records share a file only when they share a grant, and no name leads out of the folder", async () => {
  const { another, disk, upstream, logIn } = await withLogin();
  const record = (id, n) => ({
    id,
    fileName: "../x.json",
    storage: acmeFile({ project: id }, n),
    attributes: { path: "/etc/x.json" },
  });
  await logIn([record("p", 0), record("q", 0), record("r", 5)]);
  expect(await disk.list()).toEqual(Array(2).fill(expect.stringMatching(/^_\._x-[\w-]+\.json$/)));
  const restarted = await another();
  const all = await Promise.all(["p", "q", "r"].map((id) => restarted.refresh(id)));
  expect(all.map(({ storage }) => storage.project + storage.access_token)).toEqual([
    "pat-1",
    "qat-1",
    "rat-6",
  ]);
  expect(upstream.calls).toHaveLength(2);
});

test.each(["write", "withLock", "read"])(
  "a login is kept while the store cannot %s, and no older file is touched",
  async (method) => {
    const { host, broken, disk, logIn, token } = await withLogin({ files: { "old.json": acmeFile() } });
    broken.add(method);
    const [{ id, status }] = (await logIn({ fileName: "a.json", storage: acmeFile({}, 3) })).credentials;
    expect(status).toBe("unsaved");
    expect(await token(id)).toBe("at-3");
    broken.clear();
    await host.refreshDue();
    expect(await disk.list()).toEqual(["old.json", id]);
  },
);

test("the plugin is polled at its own pace, with the metadata that it added, and a blip does not end the login", async () => {
  const { host, clock, poll } = await withLogin({}, { intervalMs: 5000 });
  const { state } = await host.startLogin("acme");
  poll
    .mockRejectedValueOnce(new Error("blip"))
    .mockReturnValue({ status: "pending", intervalMs: 10_000, metadata: { n: 1 } });
  expect(await host.pollLogin(state)).toEqual({ status: "pending", message: "blip" });
  for (let tick = 0; tick < 160; tick++) {
    clock.advance(100);
    await host.pollLogin(state);
  }
  expect(poll.mock.calls.map(([{ metadata }]) => metadata)).toEqual([
    { verifier: "v" },
    { verifier: "v" },
    { verifier: "v", n: 1 },
  ]);
});

test("overlapping polls make one call, and a login that is cancelled meanwhile is not saved", async () => {
  const { host, disk, poll } = await withLogin();
  const { state } = await host.startLogin("acme");
  const held = gate();
  poll.mockReturnValue(held);
  const waiting = Promise.all([host.pollLogin(state), host.waitForLogin(state)]);
  host.cancelLogin(state);
  held.open({ status: "success", auth: { storage: acmeFile() } });
  expect(await waiting).toEqual(Array(2).fill({ status: "error", message: "The login was cancelled" }));
  expect(poll.mock.calls).toHaveLength(1);
  expect(await disk.list()).toEqual([]);
});

test("a poll that outlasts its caller is saved, and its outcome is given at the next", async () => {
  const { host, poll } = await withLogin({ timeoutMs: 20 });
  const { state } = await host.startLogin("acme");
  const held = gate();
  poll.mockReturnValue(held);
  expect((await host.pollLogin(state)).status).toBe("pending");
  held.open({ status: "success", auth: { storage: acmeFile() } });
  await vi.waitUntil(() => host.list().length === 1);
  expect((await host.pollLogin(state)).status).toBe("success");
});

test.each([
  "http://localhost:1/cb?code=c%2B1&state=s1",
  ' "/cb?state=s1&\r\ncode=c%2B1#_=_" ',
  "code=c%2B1&state=s1",
  "app:/cb#code=c%2B1&state=s1",
])("the callback %j reaches the plugin once, and is never stored", async (url) => {
  const { host, poll, accesses } = await withLogin({}, { intervalMs: HOUR });
  const waiting = host.waitForLogin((await host.startLogin("acme")).state);
  poll.mockImplementation(({ callback }) =>
    callback ? { status: "error", message: "stop" } : { status: "pending" },
  );
  await host.submitCallback(url);
  await expect(host.submitCallback(url)).rejects.toThrow(/already|no such login/);
  await waiting;
  expect(poll.mock.lastCall[0].callback).toEqual({ code: "c+1" });
  expect(accesses).toEqual(["list"]);
});

test("a wrong callback, a repeated state, an expiry and an abort each say so", async () => {
  const { host, clock } = await withLogin({}, { state: "fixed" });
  await host.startLogin("acme");
  await expect(host.startLogin("acme")).rejects.toMatchObject({ code: "conflict" });
  await expect(host.startLogin("acme", { proxyUrl: "http://p.test" })).rejects.toMatchObject({
    code: "proxy-unavailable",
  });
  await expect(host.submitCallback("/cb?code=c&state=other")).rejects.toMatchObject({ code: "not-found" });
  await expect(host.submitCallback("/cb?code=c")).rejects.toThrow("needs a state");
  await expect(host.waitForLogin("fixed", { signal: AbortSignal.timeout(5) })).rejects.toMatchObject({
    name: "TimeoutError",
  });
  clock.advance(HOUR);
  expect(await host.pollLogin("fixed")).toEqual({ status: "error", message: "The login has expired" });

  await host.startLogin("acme");
  clock.advance(HOUR);
  // The expired login was dropped without being polled, so its state is free again.
  expect((await host.startLogin("acme")).state).toBe("fixed");
});
