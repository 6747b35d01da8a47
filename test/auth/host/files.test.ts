import { redactAuth } from "provider-plugin-kit";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { apiKeyProvider } from "provider-plugin-kit/providers";
import { expect, test, vi } from "vitest";
import { thrown } from "../../support/entries.js";
import { acmeFile, fail, setUp } from "../../support/hosts.js";
import { acmePlugin } from "../../support/plugins.js";

const claiming = (identifier, key) => ({
  identifier,
  parse: vi.fn(({ json }) => ({ handled: key in json, auth: { storage: json, provider: "forged" } })),
});

test("a typed file goes to its plugin, an untyped one to each in turn, and the rest are reported and left alone", async () => {
  const [first, last] = [claiming("first", "a"), claiming("last", "b")];
  const thrower = {
    identifier: "thrower",
    parse: ({ json }) => (json.b || json.boom ? fail(new Error("bug"))() : { handled: false }),
  };
  const files = {
    "typed.json": { type: "last", a: 1, b: 1 },
    "untyped.json": { b: 1 },
    "boom.json": { boom: 1 },
    "cut.json": '{"a":"secret',
    "list.json": [],
    "deep.json": "[".repeat(1e6),
    "switch.json": { a: 1, disabled: "maybe" },
    "future.json": { a: 1, provider_plugin_kit: { version: 2 } },
    "foreign.json": { type: "codex", a: 1 },
    "nobody.json": {},
    "notes.txt": "",
  };
  const { host, accesses } = await setUp({ files, plugins: [first, thrower, last] });
  expect(host.list()).toMatchObject([
    { id: "typed.json", provider: "last" },
    { id: "untyped.json", provider: "last" },
  ]);
  expect(host.report.unclaimed).toEqual(["foreign.json", "nobody.json"]);
  expect(
    Object.fromEntries(
      host.report.broken.map(({ name, reason }) => [name, reason.replace("Invalid credential file: ", "")]),
    ),
  ).toEqual({
    "boom.json": "bug",
    "cut.json": "is not valid JSON: it is cut off",
    "deep.json": "nests deeper than 64 levels",
    "future.json": "provider_plugin_kit.version: must be 1, the only version that this release reads",
    "list.json": "expected an object, got an array",
    "switch.json": "disabled: expected true or false, got a string",
  });
  expect(first.parse.mock.calls.map(([{ fileName }]) => fileName)).not.toContain("typed.json");
  expect(new Set(accesses)).toEqual(new Set(["list", "read"]));
});

test("a file as people save it gives the same credential, and can be refreshed and edited", async () => {
  const clean = acmeFile({ disabled: false, prefix: "team" });
  const { type, disabled, ...rest } = clean;
  const files = {
    "a.json": `\ufeff${JSON.stringify({ ...clean, type: " Acme " }, null, 2).replaceAll("\n", "\r\n")}`,
    "b.JSON": { Type: "ACME", Disabled: "False", ...rest, refresh_token: "rt-00" },
  };
  const { host, read } = await setUp({ files });
  for (const id of Object.keys(files)) {
    expect(await host.refresh(id)).toMatchObject({
      provider: type,
      disabled,
      prefix: "team",
      storage: { access_token: "at-1" },
    });
    await host.update(id, { disabled: true, prefix: null });
    expect(Object.keys(await read(id)).sort()).toEqual([
      "access_token",
      "disabled",
      "expires",
      "provider_plugin_kit",
      "refresh_token",
      "type",
    ]);
  }
});

test("unknown keys survive every write, with their digits, even when the plugin does not return them", async () => {
  const text = '{"type":"acme","token":"a","uid":9007199254740993,"__proto__":{"n":[18446744073709551615]}}';
  const auth = {
    parse: ({ json }) => ({ handled: true, auth: { storage: { token: json.token } } }),
    refresh: () => ({ storage: { token: "b" } }),
  };
  const { host, disk } = await setUp({ files: {}, auth });
  await host.importFile("a.json", text);
  await host.refresh("a.json");
  await host.update("a.json", { label: "A" });
  expect((await disk.read("a.json")).replace(/\s/g, "")).toContain(text.replace('"a"', '"b"').slice(0, -1));
});

test("a file of format 1 opens whole", async () => {
  const text = `{ "type": "acme", "access_token": "at-1", "disabled": false, "provider_plugin_kit": { "version": 1,
    "schedule": { "stamp": "11685f3e", "next_refresh_after": "2031-01-01T00:00:00.000Z", "expires_at": "2031-01-02T00:00:00.000Z" },
    "login": [{ "id": "p", "label": "P", "attributes": { "region": "eu" } }, { "id": "q", "metadata": { "a": 1 }, "storage": { "project": "q" } }],
    "metadata": { "b": 2 }, "edits": { "q": { "label": "Mine", "metadata": { "c": 3 } } } } }`;
  const { host } = await setUp({ files: { "a.json": text } });
  const times = { nextRefreshAfter: new Date("2031-01-01"), expiresAt: new Date("2031-01-02") };
  expect(await host.get("p")).toMatchObject({ label: "P", attributes: { region: "eu" }, ...times });
  expect(await host.get("q")).toMatchObject({
    label: "Mine",
    metadata: { a: 1, b: 2, c: 3 },
    storage: { access_token: "at-1", project: "q" },
  });
});

test("a file that breaks later is reported and still served, and load picks up new and removed files", async () => {
  const { host, disk, token } = await setUp({ files: { "a.json": acmeFile(), "b.json": acmeFile() } });
  await Promise.all([
    disk.write("a.json", "{"),
    disk.remove("b.json"),
    disk.write("c.json", JSON.stringify(acmeFile())),
  ]);
  expect(await host.load()).toMatchObject({ loaded: ["c.json"], broken: [{ name: "a.json" }] });
  await expect(host.refresh("a.json")).rejects.toMatchObject({ code: "invalid-credential" });
  expect(await token()).toBe("at-0");
  expect(await disk.read("a.json")).toBe("{");
  expect(host.list()).toHaveLength(2);
});

test("a claim with no storage is broken, and two files that want one id both load", async () => {
  const parse = ({ json }) => ({
    handled: true,
    auth: { id: "same", storage: json.empty ? undefined : json },
  });
  const { host } = await setUp({
    files: { "b.json": {}, "a.json": {}, "c.json": { empty: true } },
    auth: { parse },
  });
  expect(host.list()).toMatchObject([
    { id: "b.json", fileName: "b.json" },
    { id: "same", fileName: "a.json" },
  ]);
  expect(host.report.broken[0].reason).toContain("auth.storage: is missing");
  await host.remove("same");
  await host.update("b.json", { label: "B" });
  expect(host.list().map(({ id }) => id)).toEqual(["b.json"]);
});

test("a file whose records could not share a refresh is reported", async () => {
  const parse = () => ({ handled: true, auth: [0, 1].map((n) => ({ storage: acmeFile({}, n) })) });
  expect((await setUp({ auth: { parse } })).host.report.broken[0].reason).toContain(
    "different refresh tokens",
  );
});

test("importFile replaces one account's secrets, and refuses everything else", async () => {
  const { host, disk, broken, read } = await setUp({
    files: { "a.json": acmeFile({ email: "a@acme.test", prefix: "team", priority: 5 }), "x.json": "{" },
  });
  const attempt = (name, file) => host.importFile(name, JSON.stringify(file)).catch(({ code }) => code);
  for (const name of ["../b.json", "/b.json", "a\\b.json", "b.txt", "b\n.json"])
    expect(await attempt(name, acmeFile())).toBe("invalid-argument");
  expect(await attempt("b.json", { type: "codex" })).toBe("invalid-credential");
  expect(await attempt("b.json", { ...redactAuth(await host.get("a.json")).storage, type: "acme" })).toBe(
    "invalid-credential",
  );
  expect(await attempt("a.json", acmeFile({ email: "b@acme.test" }))).toBe("conflict");
  expect(await attempt("x.json", acmeFile())).toBe("conflict");
  expect(await attempt("a.json", acmeFile({ email: "a@acme.test" }, 9))).toMatchObject([
    { id: "a.json", prefix: "team" },
  ]);
  expect(await read()).toMatchObject({ refresh_token: "rt-9", priority: 5 });
  broken.add("write");
  expect(await attempt("b.json", acmeFile())).toBe("store-failed");
  await expect(host.update("a.json", { disabled: true })).rejects.toMatchObject({ code: "store-failed" });
  expect(await disk.list()).toEqual(["a.json", "x.json"]);
  expect(host.list()).toMatchObject([{ status: "active" }]);
});

test("an unknown option is refused by every method, and nothing is done", async () => {
  const { host, accesses } = await setUp();
  const calls = {
    disable: () => host.update("a.json", { disable: true }),
    plugins: () => host.get("a.json", { plugins: [] }),
    identifier: () => host.get("a.json", { plugin: "acme" }),
    reject: () => host.refresh("a.json", { reject: {} }),
    force: () => host.importFile("b.json", JSON.stringify(acmeFile()), { force: true }),
    redirectUri: () => host.startLogin("acme", { redirectUri: "https://gateway.test" }),
    State: () => host.submitCallback("code", { State: "s" }),
    timeout: () => host.completeLogin("code#state", { timeout: 1 }),
    timeoutMs: () => host.waitForLogin("state", { timeoutMs: 1 }),
    stratgy: async () => host.pool({ provider: "acme", baseUrl: "https://acme.test", stratgy: "fill-first" }),
    wait: () => host.close({ wait: false }),
    scope: async () => apiKeyProvider({ identifier: "acme", scope: "all" }),
  };
  for (const [named, call] of Object.entries(calls)) {
    await expect(call()).rejects.toMatchObject({
      code: "invalid-argument",
      message: expect.stringContaining(named),
    });
  }
  expect(accesses).not.toContain("write");
  expect((await host.get("a.json")).disabled).toBe(false);
});

test("bad options are named", () => {
  const create = (options) =>
    thrown(() => createAuthHost({ plugins: [], store: memoryStore(), ...options })).message;
  expect(create({ store: { list() {} } })).toContain("store.withLock");
  expect(create({ plugins: [acmePlugin(), acmePlugin({ identifier: "ACME" }).auth] })).toContain(
    'identifier "acme"',
  );
  expect(create({ fetch })).toContain("transport");
  expect(create({ concurrency: 0 })).toContain("concurrency");
});
