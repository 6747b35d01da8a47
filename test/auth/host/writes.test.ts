import fc from "fast-check";
import { authError } from "provider-plugin-kit";
import { memoryStore } from "provider-plugin-kit/host";
import { apiKeyProvider, oauthProvider } from "provider-plugin-kit/providers";
import { describe, expect, test, vi } from "vitest";
import { acmeFile, fail, HOUR, PLUGINS, setUp } from "../../support/hosts.js";
import { jwt } from "../../support/oauth-server.js";
import { gate } from "../../support/plugins.js";

const alice = { email: "alice@acme.test", account_id: "a" };
const bob = { email: "bob@acme.test", account_id: "b" };
const conflict = { code: "conflict" };

describe.each(Object.keys(PLUGINS))("with %s", (using) => {
  test.each([
    ["another account", alice, bob],
    ["another organisation of one person", { ...alice, org_id: "1" }, { ...alice, org_id: "2" }],
    ["another account, named in a nested key", { account: { uuid: "a" } }, { account: { uuid: "b" } }],
    ["an account that nothing names", {}, {}],
    ["an account that only one side names", alice, {}],
    ["someone in the same organisation", { org_id: "1" }, { org_id: "1" }],
    ["someone in the same workspace", { account_id: "w" }, { account_id: "w" }],
    ["a teammate", { account_id: "w", sub: "1" }, { account_id: "w", sub: "2" }],
    [
      "a teammate whom only the ID token names",
      { email: "team@acme.test", id_token: jwt({ sub: "1" }) },
      { email: "team@acme.test", id_token: jwt({ sub: "2" }) },
    ],
  ])("an import of %s is refused, in either order, unless it is forced", async (_, one, other) => {
    for (const [stored, incoming] of [
      [one, other],
      [other, one],
    ]) {
      const { disk, importing, read } = await setUp({
        using,
        files: { "a.json": acmeFile({ ...stored, prefix: "team" }) },
      });
      const before = await disk.read("a.json");
      await expect(importing("a.json", acmeFile(incoming, 50))).rejects.toMatchObject(conflict);
      expect(await disk.read("a.json")).toBe(before);

      await importing("a.json", acmeFile(incoming, 50), { replace: true });
      const { provider_plugin_kit, ...file } = await read();
      expect(file).toEqual(acmeFile({ ...incoming, prefix: "team" }, 50));
    }
  });

  test("a forced import replaces a broken file, and gives the new account none of the old one's tokens", async () => {
    const { importing, read } = await setUp({ using, files: { "a.json": acmeFile(alice), "x.json": "{" } });
    for (const name of ["a.json", "x.json"]) {
      await importing(name, { type: "acme", access_token: "bobs" }, { replace: true });
      expect(await read(name)).toMatchObject({ access_token: "bobs" });
      expect(JSON.stringify(await read(name))).not.toMatch(/rt-0|alice/);
    }
  });

  test("a new grant of the same account replaces the old, and so does any grant once the old is dead", async () => {
    const { host, importing, upstream, token, status } = await setUp({
      using,
      files: { "a.json": acmeFile(alice) },
    });
    await host.refresh("a.json");
    await importing("a.json", acmeFile({ ...alice, email: "Alice@acme.test" }, 50));
    expect(await token()).toBe("at-50");

    await upstream.refresh({ storage: acmeFile({}, 50) }, { now: Date.now });
    await expect(host.refresh("a.json")).rejects.toMatchObject({ code: "revoked" });
    await importing("a.json", acmeFile({}, 70));
    expect(await token()).toBe("at-70");
    expect(status()).toBe("active");
  });

  test.each([[alice], [{}], [{ expires: undefined }]])(
    "a seed with %j that is imported on every start keeps the live token",
    async (fields) => {
      const { another, read, upstream } = await setUp({ using, files: {} });
      for (let start = 1; start <= 12; start++) {
        const host = await another();
        await host.importFile("a.json", JSON.stringify(acmeFile({ ...fields, prefix: `p${start}` })));
        await host.refresh("a.json");
        expect(await read()).toMatchObject({ refresh_token: `rt-${start}`, prefix: `p${start}` });
      }
      expect(new Set(upstream.calls).size).toBe(12);
    },
  );

  test("an older text applies the settings that it brings, and keeps those that it lacks", async () => {
    const files = { "a.json": acmeFile({ note: "kept", priority: 1 }) };
    const { host, importing, read } = await setUp({ using, files });
    await host.refresh("a.json");
    const headers = { authorization: "Bearer at-0" };
    await importing("a.json", acmeFile({ priority: 2, base_url: "https://eu.acme.test", headers }));
    const file = await read();
    expect(file).toMatchObject({
      refresh_token: "rt-1",
      note: "kept",
      priority: 2,
      base_url: "https://eu.acme.test",
    });
    expect(JSON.stringify(file)).not.toContain("at-0");
  });

  test("a later state of the stored credential replaces it, though nothing names its account", async () => {
    const elsewhere = await setUp({ using });
    await elsewhere.host.refresh("a.json");
    const { importing, token } = await setUp({ using });
    await importing("a.json", await elsewhere.read());
    expect(await token()).toBe("at-1");
  });

  test("one placeholder refresh token does not make two API keys one account", async () => {
    const files = { "a.json": acmeFile({ api_key: "anns" }) };
    const { importing } = await setUp({ using, files });
    await expect(importing("a.json", acmeFile({ api_key: "bobs" }))).rejects.toMatchObject(conflict);
  });

  test("a seed does not replace the login that took its place", async () => {
    const { logIn, importing, token } = await setUp({ using, files: {} });
    const [{ id }] = (await logIn({ access_token: "at-0", refresh_token: "rt-0", email: alice.email }))
      .credentials;
    await logIn({ access_token: "at-50", refresh_token: "rt-50", email: alice.email });
    await importing(id, acmeFile({ email: alice.email }));
    expect(await token(id)).toBe("at-50");
  });

  test("another host does not refresh the new grant before a slow copy has it", async () => {
    const { disk, another, upstream, read } = await setUp({
      using,
      files: { "a.json": acmeFile(), "b.json": acmeFile() },
    });
    const held = gate();
    const write = async (name, text) =>
      disk.write(name, await (name === "b.json" ? held.then(() => text) : text));
    const slow = await another({ store: { ...disk, write } });
    const first = slow.refresh("a.json");
    await vi.waitUntil(async () => (await read()).refresh_token === "rt-1");
    const second = (await another()).refresh("a.json");
    setTimeout(held.open, 20);
    await Promise.all([first, second]);
    expect(upstream.calls).toEqual(["rt-0", "rt-1"]);
    expect((await read("b.json")).refresh_token).toBe("rt-2");
  });

  test("a host that does not know of a copy still finds the live token in the file that it knows", async () => {
    const { host, another, upstream, importing } = await setUp({
      using,
      files: { "alice.json": acmeFile() },
    });
    const unaware = await another();
    await importing("new.json", acmeFile());
    await host.refresh("new.json");
    await host.close();
    await unaware.refresh("alice.json");
    expect(upstream.calls).toEqual(["rt-0", "rt-1"]);
  });

  test("a copy of a grant that is spent, is being sent or is borrowed is not sent", async () => {
    const files = {
      "original.json": acmeFile(),
      "theirs.json": acmeFile({}, 50),
      "b.json": acmeFile({}, 50),
    };
    const { host, another, disk, upstream } = await setUp({
      using,
      files,
      borrowed: (name) => name === "theirs.json",
    });
    upstream.hold = gate();
    const running = host.refresh("original.json");
    await upstream.entered;
    await disk.write("a.json", JSON.stringify(acmeFile()));
    await disk.write("theirs.json", JSON.stringify(acmeFile({}, 51)));
    await host.load();
    await expect(host.refresh("b.json")).rejects.toMatchObject(conflict);
    const joining = host.refresh("a.json");
    await new Promise(setImmediate);
    upstream.hold.open();
    expect((await joining).storage).toEqual((await running).storage);

    await disk.write("old.json", JSON.stringify(acmeFile()));
    await expect((await another()).refresh("old.json")).rejects.toMatchObject(conflict);
    expect(upstream.calls).toEqual(["rt-0"]);
  });

  test("an older copy whose grant this file never held does not replace the live one", async () => {
    const { host, importing } = await setUp({ using, files: { "a.json": acmeFile(alice, 50) } });
    await host.refresh("a.json");
    await expect(importing("a.json", acmeFile({ ...alice, expires: Date.UTC(2029, 0) }))).rejects.toThrow(
      "newer tokens",
    );
  });

  test("a second login that brings no refresh token keeps the stored one, and another account's login does not get it", async () => {
    const { host, logIn, clock, read } = await setUp({ using, files: {} });
    const [{ id }] = (await logIn({ access_token: "at-0", refresh_token: "rt-0", email: alice.email }))
      .credentials;
    const again = await logIn({ access_token: "second", email: alice.email });
    expect(again.credentials).toMatchObject([
      { id, nextRefreshAfter: new Date(clock.now() + HOUR - 300_000) },
    ]);
    expect(await read(id)).toMatchObject({ access_token: "second", refresh_token: "rt-0" });
    expect((await host.refresh(id)).storage.refresh_token).toBe("rt-1");

    const [other] = (await logIn({ access_token: "bobs", email: bob.email })).credentials;
    expect(await read(other.id)).not.toHaveProperty("refresh_token");
  });

  test("an operator's note clears no revocation, and does not make a rejected token count as replaced", async () => {
    const { host, edit, upstream, clock, status } = await setUp({ using });
    const rejected = await host.get("a.json");
    await edit({ note: "ticket-OPS-1234", routing_key: "0123456789abcdef0123" });
    const renewed = await host.refresh("a.json", { rejected });
    expect(renewed.storage.access_token).toBe("at-1");

    await upstream.refresh(renewed, clock);
    await expect(host.refresh("a.json")).rejects.toMatchObject({ code: "revoked" });
    await edit({ note: "ticket-OPS-5678" });
    await host.load();
    expect(status()).toBe("revoked");
  });

  test("an editor that saves a copy from before a refresh keeps its edit, and gets the live token back", async () => {
    const { host, disk, upstream, read } = await setUp({ using });
    await host.refresh("a.json");
    await disk.write("a.json", JSON.stringify(acmeFile({ note: "edited" })));
    await host.refresh("a.json");
    expect(upstream.calls).toEqual(["rt-0", "rt-1"]);
    expect(await read()).toMatchObject({ access_token: "at-2", refresh_token: "rt-2", note: "edited" });

    await host.importFile("a.json", JSON.stringify(acmeFile()), { replace: true });
    expect((await read()).refresh_token, "replace brought a spent token back").toBe("rt-2");
  });

  test("on a store that ignores case, a name in another case is refused, and elsewhere it is another file", async () => {
    const disk = memoryStore({ "work.json": JSON.stringify(acmeFile(alice)) });
    const folded =
      (method) =>
      (name, ...rest) =>
        disk[method](name.toLowerCase(), ...rest);
    const store = { ...disk, read: folded("read"), write: folded("write"), withLock: folded("withLock") };
    const { host, importing } = await setUp({ using, store });
    await expect(importing("Work.json", acmeFile(alice, 50))).rejects.toMatchObject(conflict);
    await expect(host.get("WORK.json")).rejects.toMatchObject({ code: "not-found" });
    expect(await disk.read("work.json")).toContain("rt-0");
    expect(host.list()).toHaveLength(1);

    const exact = await setUp({ using, files: { "work.json": acmeFile(alice) } });
    await exact.importing("Work.json", acmeFile(bob, 50));
    expect(exact.host.list()).toHaveLength(2);
  });
});

test("a declared account decides, whatever the files say", async () => {
  const parse = ({ json }) => ({ handled: true, auth: { storage: json, account: json.who } });
  const { importing } = await setUp({
    files: { "a.json": acmeFile({ who: "one", ...alice }) },
    auth: { parse },
  });
  await expect(importing("a.json", acmeFile({ who: "two", ...alice }, 50))).rejects.toMatchObject(conflict);
  expect(await importing("a.json", acmeFile({ who: "one", ...bob }, 50))).toHaveLength(1);
});

test("whether an import is the same account does not depend on which file came first", async () => {
  const facts = fc.record(
    Object.fromEntries(
      ["email", "account_id", "org_id", "project_id", "note"].map((key) => [key, fc.constantFrom("x", "y")]),
    ),
    { requiredKeys: [] },
  );
  const answers = new Set();
  async function isAccepted(stored, incoming) {
    const { importing } = await setUp({ files: { "a.json": acmeFile(stored) } });
    return importing("a.json", acmeFile(incoming, 50)).then(Boolean, () => false);
  }
  await fc.assert(
    fc.asyncProperty(facts, facts, async (one, other) => {
      const answer = await isAccepted(one, other);
      answers.add(answer).add(await isAccepted(one, one));
      expect(await isAccepted(other, one)).toBe(answer);
    }),
  );
  expect(answers.size).toBe(2);
});

test("a grant under a name of the plugin's own is protected too", async () => {
  const refresh = ({ storage }) => ({ storage: { blob: `${storage.blob}+` } });
  const { host, disk, importing, read } = await setUp({ files: {}, auth: { refresh } });
  for (const _ of [1, 2]) await importing("a.json", { type: "acme", blob: "seed" });
  await host.refresh("a.json");
  await importing("a.json", { type: "acme", blob: "seed" });
  await expect(importing("a.json", { type: "acme", blob: "other" })).rejects.toMatchObject(conflict);
  await expect(importing("a.json", { type: "acme", blob: "se••••" }, { replace: true })).rejects.toThrow(
    "masked",
  );
  expect((await read()).blob).toBe("seed+");

  await disk.write("a.json", JSON.stringify({ type: "acme", blob: "seed", note: "an editor's old copy" }));
  await disk.write("b.json", JSON.stringify({ type: "acme", blob: "seed" }));
  expect((await host.refresh("a.json")).storage.blob).toBe("seed++");
  await expect(host.refresh("b.json")).rejects.toMatchObject(conflict);
});

describe("API keys", () => {
  const withKey = () =>
    setUp({
      plugins: [apiKeyProvider({ identifier: "acme" })],
      files: { "a.json": { type: "acme", api_key: "sk-old", priority: 5 } },
    });

  test("a new key replaces an old one, and the old one can come back", async () => {
    const { importing, read } = await withKey();
    for (const api_key of ["sk-new", "sk-old"]) {
      await importing("a.json", { type: "acme", api_key });
      expect(await read()).toEqual({ type: "acme", api_key, priority: 5 });
    }
  });

  test("a forced import keeps the address and the label that it lacks", async () => {
    const { importing, edit, read } = await withKey();
    const settings = { base_url: "https://eu.acme.test/v1", label: "Europe" };
    await edit(settings);
    await importing("a.json", { type: "acme", api_key: "sk-new" }, { replace: true });
    expect(await read()).toEqual({ type: "acme", api_key: "sk-new", priority: 5, ...settings });
  });

  test.each(["sk-abc••••", "sk-abc…wxyz", "sk-abc****wxyz", "sk-...wxyz", "sk-abc\ndef"])(
    "%j is refused",
    async (api_key) => {
      const { importing, read } = await withKey();
      await expect(importing("a.json", { type: "acme", api_key })).rejects.toThrow("api_key: looks masked");
      expect((await read()).api_key).toBe("sk-old");
    },
  );
});

describe("a refresh", () => {
  test("changes copies of the token that it replaces, and no value that only equals another", async () => {
    const url = "https://eu.acme.test/a-long-and-unbroken-path";
    const id = "0123456789abcdef0123";
    const mine = {
      tax_code: "eu",
      routing_key: "eu",
      billing: { region: "eu" },
      docs: url,
      first_session: id,
      n: 1,
    };
    const file = acmeFile({
      region: "eu",
      url,
      session: id,
      seats: 1,
      headers: { Authorization: "Bearer at-0" },
      ...mine,
    });
    const refresh = () => ({
      storage: { region: "us", url: "https://us.acme.test", session: "x", seats: 2, access_token: "at-1" },
    });
    const { host, read } = await setUp({ files: { "a.json": file }, auth: { refresh } });
    await host.refresh("a.json");
    expect(await read()).toMatchObject({ ...mine, region: "us", headers: { Authorization: "Bearer at-1" } });
  });

  test.each(["github_token", "oauth_token", "api_key", "refresh_token"])(
    "of the access token leaves a grant under %s that equals it",
    async (key) => {
      const file = { type: "acme", [key]: "grant", access_token: "grant" };
      const refresh = () => ({ storage: { access_token: "short" } });
      const { host, read } = await setUp({ files: { "a.json": file }, auth: { refresh } });
      await host.refresh("a.json");
      expect(await read()).toMatchObject({ [key]: "grant", access_token: "short" });
    },
  );

  test("writes tokens with names of the plugin's own back where they were read, beside an edit of the account", async () => {
    const held = gate();
    const parse = ({ json }) => ({ handled: true, auth: { storage: { ...json.creds } } });
    const refresh = vi.fn(() => held.then(() => ({ storage: { pass: "p1", renewal: "r1" } })));
    const file = { type: "acme", project_id: "one", creds: { pass: "p0", renewal: "r0" } };
    const { host, edit, read } = await setUp({ files: { "a.json": file }, auth: { parse, refresh } });
    const running = host.refresh("a.json");
    await vi.waitUntil(() => refresh.mock.calls.length);
    await edit({ project_id: "two" });
    held.open();
    await running;
    const { provider_plugin_kit, ...saved } = await read();
    expect(saved).toEqual({ type: "acme", project_id: "two", creds: { pass: "p1", renewal: "r1" } });
  });

  const circular = {};
  circular.self = circular;
  test.each([["[REDACTED]"], [1n], [circular]])(
    "keeps a nested token beside a value that cannot be stored (%#)",
    async (bad) => {
      const tokens = { refresh_token: "old", email: alice.email };
      const refresh = () => ({ storage: { tokens: { refresh_token: "new", email: bad } } });
      const { host, read, logs } = await setUp({
        files: { "a.json": { type: "acme", tokens } },
        auth: { refresh },
      });
      await host.refresh("a.json");
      expect((await read()).tokens.refresh_token).toBe("new");
      expect(JSON.stringify(await read())).not.toContain("REDACTED");
      expect(logs[0].message).toContain("storage.tokens.email");
    },
  );

  test("is saved and served even if the plugin can no longer parse the file", async () => {
    const parse = ({ json }) =>
      json.refresh_token === "rt-0"
        ? { handled: true, auth: { storage: json } }
        : Promise.reject(new Error("bug"));
    const { host, read } = await setUp({ auth: { parse } });
    expect((await host.refresh("a.json")).storage.access_token).toBe("at-1");
    expect((await read()).refresh_token).toBe("rt-1");
    expect(host.list()).toMatchObject([{ status: "failing", error: "bug" }]);
  });
});

test("a login keeps its token beside a redacted value", async () => {
  const { logIn, read } = await setUp({ using: "the test plugin", files: {} });
  const outcome = await logIn({ refresh_token: "rt-0", profile: { name: "[REDACTED]", plan: "pro" } });
  expect(await read(outcome.credentials[0].id)).toMatchObject({
    refresh_token: "rt-0",
    profile: { plan: "pro" },
  });
});

describe("with tokens under names of the plugin's own", () => {
  /** Each refresh rotates both tokens, names the account, and fills in a region if there is none. */
  function pluginWith(grantKey) {
    const sent = [];
    function refresh({ storage }) {
      const n = sent.push(storage[grantKey]);
      const tokens = { pass: `pass-${n}`, [grantKey]: `grant-${n}` };
      return { storage: { ...tokens, email: "ann@acme.test", region: storage.region ?? "default" } };
    }
    return { sent, auth: { parse: ({ json }) => ({ handled: true, auth: { storage: json } }), refresh } };
  }

  test.each(["refresh_token", "ticket"])(
    "an editor's old copy keeps its edit, and gets its %s back",
    async (key) => {
      const file = { type: "acme", pass: "pass-0", [key]: "grant-0", timeout: 30 };
      const { sent, auth } = pluginWith(key);
      const { host, disk } = await setUp({ files: { "a.json": file }, auth });
      await host.refresh("a.json");
      await disk.write("a.json", JSON.stringify({ ...file, timeout: 60 }));
      await host.load();
      const expected = { pass: "pass-1", email: "ann@acme.test", timeout: 60 };
      expect((await host.get("a.json")).storage).toMatchObject(expected);
      await host.refresh("a.json");
      expect(sent).toEqual(["grant-0", "grant-1"]);
    },
  );
});

test("a copy gets an object under a token's name", async () => {
  const file = { type: "acme", token: { value: "pass-0" }, refresh_token: "rt-0" };
  const auth = {
    parse: ({ json }) => ({ handled: true, auth: { storage: json } }),
    refresh: () => ({ storage: { token: { value: "pass-1" }, refresh_token: "rt-1" } }),
  };
  const { host } = await setUp({ files: { "a.json": file, "b.json": file }, auth });
  await host.refresh("a.json");
  expect((await host.get("b.json")).storage.token).toEqual({ value: "pass-1" });
});

describe("what is the operator's", () => {
  const shipped = (options) => [
    oauthProvider({ identifier: "acme", clientId: "id", tokenUrl: "https://acme.test/token", ...options }),
  ];
  const trading = () => ({
    plugins: shipped({ tokenRequest: ({ client_secret }) => ({ client_secret }) }),
    transport: async (request) =>
      Response.json({ access_token: `at-${new URLSearchParams(await request.text()).get("client_secret")}` }),
  });

  test("a setting that came by an import stays for the next key, and can be changed again", async () => {
    const { importing, read } = await setUp({ files: {}, plugins: [apiKeyProvider({ identifier: "acme" })] });
    const file = { type: "acme", api_key: "one", email: "a@acme.test" };
    for (const base_url of ["https://us.acme.test", "https://eu.acme.test"])
      await importing("a.json", { ...file, base_url });
    await importing("a.json", { type: "acme", api_key: "two" }, { replace: true });
    expect(await read()).toEqual({ type: "acme", api_key: "two", base_url: "https://eu.acme.test" });
  });

  test("an old tab keeps its edit of a key that a refresh has only added", async () => {
    const plugins = shipped({ afterTokens: ({ storage }) => ({ region: storage.region ?? "default" }) });
    const { host, disk, read } = await setUp({ using: "deviceCodeProvider", plugins });
    await host.refresh("a.json");
    const tab = await read();
    await host.refresh("a.json");
    await disk.write("a.json", JSON.stringify({ ...tab, region: "edited" }));
    await host.load();
    await host.close();
    expect(await read()).toMatchObject({ refresh_token: "rt-2", region: "edited" });
  });

  test("another account inherits no secret, name or value of the former's login", async () => {
    const { logIn, importing, edit, read } = await setUp({
      using: "the test plugin",
      files: {},
    });
    const { credentials } = await logIn({
      access_token: "at-0",
      refresh_token: "rt-0",
      email: "a@acme.test",
      device: "d",
    });
    const name = credentials[0].fileName;
    await edit({ OPENAI_API_KEY: "sk-anns", extra: { account_id: "anns" }, region: "eu" }, name);
    await importing(name, { type: "acme", refresh_token: "rt-50" }, { replace: true });
    expect(await read(name)).toEqual({ type: "acme", disabled: false, region: "eu", refresh_token: "rt-50" });
  });

  test("a new key keeps the settings that only sound secret", async () => {
    const settings = { session_affinity: "on", cache_key: "team", models: [{ name: "m", max_tokens: "8k" }] };
    const files = { "a.json": { type: "acme", api_key: "one", ...settings } };
    const { importing, read } = await setUp({ files, plugins: [apiKeyProvider({ identifier: "acme" })] });
    await importing("a.json", { type: "acme", api_key: "two" });
    expect(await read()).toEqual({ type: "acme", api_key: "two", ...settings });
  });

  test("a seed of client credentials is known in a file that has since been edited", async () => {
    const seed = { type: "acme", client_secret: "one" };
    const { importing, token, edit, read } = await setUp({ files: { "a.json": seed }, ...trading() });
    await token();
    await edit({ base_url: "https://eu.acme.test" });
    await importing("a.json", seed);
    expect(await read()).toMatchObject({ access_token: "at-one", base_url: "https://eu.acme.test" });
  });

  test("a file with only an access token is replaced as an API key is", async () => {
    const files = { "a.json": { type: "acme", access_token: "old", expired: "2020-01-01T00:00:00Z" } };
    const { importing, token } = await setUp({ files, plugins: shipped() });
    await importing("a.json", { type: "acme", access_token: "new" });
    expect(await token()).toBe("new");
  });

  test("a client secret can be changed, and changed back", async () => {
    const { importing, token } = await setUp({ files: {}, ...trading() });
    for (const client_secret of ["one", "typo", "one"]) {
      await importing("a.json", { type: "acme", account: "service", client_secret });
      expect(await token()).toBe(`at-${client_secret}`);
    }
  });

  test("another secret beside the same placeholder is not served the former's token", async () => {
    const { importing, token } = await setUp({ files: {}, ...trading() });
    for (const client_secret of ["ann", "bob"]) {
      await importing("a.json", { type: "acme", client_secret, refresh_token: "unused" }, { replace: true });
      expect(await token()).toBe(`at-${client_secret}`);
    }
  });

  test("a long-lived token is replaced only on purpose, and then even by a shorter-lived one", async () => {
    const file = (access_token, year) => ({
      type: "acme",
      access_token,
      token_type: "Bearer",
      expired: `${year}-01-01T00:00:00Z`,
    });
    const { importing, token } = await setUp({
      files: { "a.json": file("leaked", 2040) },
      plugins: shipped(),
    });
    await expect(importing("a.json", file("other", 2041))).rejects.toMatchObject({ code: "conflict" });
    await importing("a.json", file("new", 2035), { replace: true });
    expect(await token()).toBe("new");
  });

  test("a refresh token that goes out in a header is still replaced by its successor", async () => {
    const plugins = shipped({
      tokenRequest: () => ({}),
      headers: ({ storage }) => ({ "x-refresh": storage.refresh_token }),
    });
    const transport = () => Response.json({ access_token: "at-1", refresh_token: "rt-1" });
    const { host, read } = await setUp({ plugins, transport });
    await host.refresh("a.json");
    expect((await read()).refresh_token).toBe("rt-1");
  });
});

test("accounts whose storage differs only in the access token share nothing", async () => {
  const file = (access_token) => ({ type: "acme", access_token, endpoint: "https://acme.test" });
  const refresh = ({ storage }) => ({
    storage: { access_token: `${storage.access_token}+`, endpoint: "https://own.test" },
  });
  const { host, read } = await setUp({
    files: { "a.json": file("ann"), "b.json": file("bob") },
    auth: { refresh },
  });
  await host.refresh("a.json");
  expect(await read("b.json")).toEqual(file("bob"));
  expect((await host.refresh("b.json")).storage.access_token).toBe("bob+");
});

test.each([{}, { region: "eu" }])(
  "accounts that both start from the storage %o keep their own sessions",
  async (start) => {
    const parse = ({ json: { who, session } }) => ({
      handled: true,
      auth: { storage: { ...start, session }, attributes: { who } },
    });
    let issued = 0;
    const refresh = ({ attributes }) => ({ storage: { session: `${attributes.who}-${++issued}` } });
    const files = { "a.json": { type: "acme", who: "ann" }, "b.json": { type: "acme", who: "bob" } };
    const { host, read } = await setUp({ files, auth: { parse, refresh } });
    for (const name of ["a.json", "b.json", "a.json"]) await host.refresh(name);
    expect((await read("b.json")).session).toBe("bob-2");
    expect((await host.refresh("b.json")).storage.session).toBe("bob-4");
  },
);

test("a file whose whole storage is its grant still knows its seed after an edit", async () => {
  const seed = { type: "acme", session_key: "key" };
  const refresh = ({ storage }) => ({ storage: { session_key: `${storage.session_key}+` } });
  const { host, edit, importing, read } = await setUp({ files: { "a.json": seed }, auth: { refresh } });
  await host.refresh("a.json");
  await edit({ region: "eu" });
  await importing("a.json", seed);
  expect(await read()).toMatchObject({ session_key: "key+", region: "eu" });
});

describe("an account with a backup", () => {
  const ann = (n) => ({ access_token: `at-${n}`, refresh_token: `rt-${n}`, email: "a@acme.test" });
  async function loggedIn() {
    const world = await setUp({ using: "deviceCodeProvider", files: {} });
    const name = (await world.logIn(ann(0))).credentials[0].fileName;
    return { ...world, name, backup: await world.read(name) };
  }

  test("logs in again into its own file", async () => {
    const { another, disk, upstream, name, backup } = await loggedIn();
    await disk.write("a copy.json", JSON.stringify({ ...backup, disabled: true }));
    const host = await another();
    upstream.login = ann(50);
    const { credentials } = await host.waitForLogin((await host.startLogin("acme")).state);
    expect(credentials[0].fileName).toBe(name);
  });

  test("can go back to it once the later login is revoked", async () => {
    const { host, disk, logIn, upstream, token, name, backup } = await loggedIn();
    await logIn(ann(50));
    upstream.fault = fail(authError("revoked", "gone"));
    await expect(host.refresh(name)).rejects.toMatchObject({ code: "revoked" });
    await disk.write(name, JSON.stringify(backup));
    await host.load();
    expect(await token(name)).toBe("at-0");
  });
});

test("a host that waits for a grant whose successor is unsaved does not hold up the host that has it", async () => {
  const files = { "a.json": acmeFile(), "b.json": acmeFile() };
  const { host, another, broken, upstream } = await setUp({ files });
  const other = await another();
  broken.add("write");
  await host.refresh("a.json");
  const waiting = other.refresh("b.json");
  await new Promise(setImmediate);
  expect((await host.refresh("a.json")).storage.access_token).toBe("at-2");
  broken.clear();
  await waiting;
  expect(new Set(upstream.calls).size).toBe(upstream.calls.length);
});
