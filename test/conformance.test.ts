// What the host and the bridge must both do with a folder of credentials, against an upstream on loopback that
// ends a grant when it is sent twice.
import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createAuthHost } from "provider-plugin-kit/host";
import { fileStore } from "provider-plugin-kit/node";
import { describe, expect, onTestFinished, test } from "vitest";
import { start } from "./cliproxyapi/bridge/stand-in-server.js";
import { upstream } from "./cliproxyapi/bridge/upstream.js";
import { holdRefresh } from "./cliproxyapi/bridge/waiting.js";
import { temporaryFolder } from "./support/folders.js";
import { goFile } from "./support/plugins.js";
import { odd, providerOf, SHAPES } from "./support/provider-kinds.mjs";

const accessTokenIn = ({ storage }) => storage.access_token ?? storage.pass;

/** Each gives the same few actions. `token` and `refresh` give the access token that a request would carry. */
const DRIVERS = {
  async "the host"({ api, folder, kind }) {
    const plugins = [providerOf({ origin: api.origin, kind })];
    const host = createAuthHost({ plugins, store: fileStore(folder), maxStaleMs: 0 });
    onTestFinished(() => host.close());
    await host.load();
    return {
      token: async (name) => accessTokenIn(await host.get(name)),
      refresh: async (name) => accessTokenIn(await host.refresh(name)),
      async logIn(account) {
        const { url, state, userCode } = await host.startLogin("acme");
        api.approve(`${url}?user_code=${userCode}`, account);
        return (await host.waitForLogin(state)).credentials[0].fileName;
      },
      stop: () => host.close(),
    };
  },

  async "the bridge"({ api, folder, kind }) {
    const server = await start({ kind }, { api, folder });
    return {
      token: async (name) => (await server.parse(name)).Attributes.api_key,
      async refresh(name) {
        const { result, error } = await server.ask("auth.refresh", await server.parse(name));
        if (error) throw Object.assign(new Error(error.message), error);
        // The server saves each reply over the file.
        server.write(goFile(result.Auth), name);
        return result.Auth.Attributes.api_key;
      },
      logIn: async (account) => (await server.logIn(account)).FileName,
      stop() {
        server.child.stdio[3].end();
        return server.exited;
      },
    };
  },
};

async function createWorld(kind = "device", upstreamOptions = {}) {
  const api = await upstream(upstreamOptions);
  const folder = temporaryFolder();
  const text = (name) => readFileSync(join(folder, name), "utf8");
  return {
    api,
    folder,
    text,
    read: (name) => JSON.parse(text(name)),
    write: (name, json) => writeFileSync(join(folder, name), JSON.stringify(json)),
    start: (driver) => DRIVERS[driver]({ api, folder, kind }),
  };
}

describe.each(Object.keys(DRIVERS))("%s", (driver) => {
  describe.each(SHAPES)("with $shape", ({ kind, reshape, grant }) => {
    test("true copies share each refresh and keep their settings, and another account's file is untouched", async () => {
      const { api, read, write, start } = await createWorld(kind);
      const [ann, bob] = [reshape(api.newFile("ann")), reshape(api.newFile("bob"))];
      write("a.json", ann);
      write("b.json", { ...ann, prefix: "team", priority: 2 });
      write("c.json", bob);
      const gateway = await start(driver);
      for (const name of ["a.json", "b.json", "b.json", "a.json"]) {
        const token = await gateway.refresh(name);
        expect(await gateway.token("a.json")).toBe(token);
        expect(await gateway.token("b.json")).toBe(token);
      }
      expect(api.seen).toMatchObject({ refreshes: 4, reused: 0 });
      expect(api.isLive(grant(read("b.json")))).toBe(true);
      expect(read("b.json")).toMatchObject({ prefix: "team", priority: 2 });
      expect(read("a.json")).not.toHaveProperty("prefix");
      expect(read("c.json")).toEqual(bob);
    });

    test("after 12 refreshes, a backup is never sent, an editor's tab is made good, and the record has not grown", async () => {
      const { api, read, write, start } = await createWorld(kind);
      const seed = reshape(api.newFile("ann"));
      write("a.json", seed);
      const first = await start(driver);
      await first.refresh("a.json");
      const backup = read("a.json");
      for (let round = 0; round < 12; round++) await first.refresh("a.json");
      const sizeOf = (json) => JSON.stringify(json.provider_plugin_kit).length;
      expect(sizeOf(read("a.json"))).toBeLessThan(sizeOf(backup) + 5);
      await first.stop();

      const gateway = await start(driver);
      const live = await gateway.token("a.json");
      for (const [index, old] of [seed, backup].entries()) {
        write(`old-${index}.json`, old);
        await expect(gateway.refresh(`old-${index}.json`)).rejects.toThrow('spent copy of one in "a.json"');
        write("a.json", { ...old, note: `edit ${index}` });
        expect(await gateway.token("a.json")).toBe(live);
      }
      await gateway.refresh("a.json");
      expect(api.seen).toMatchObject({ refreshes: 14, reused: 0 });
      expect(read("a.json").note).toBe("edit 1");
    });
  });

  test.each([undefined, "a new one"])(
    "a placeholder refresh token carries nothing between accounts, when the reply's is %s",
    async (tradedRefreshToken) => {
      const { api, text, write, start } = await createWorld("trade");
      Object.assign(api.hooks, { tradedRefreshToken });
      for (const name of ["ann", "bob"])
        write(`${name}.json`, { type: "acme", api_key: name, refresh_token: "unused" });
      const bobs = text("bob.json");
      const gateway = await start(driver);
      expect(api.ownerOf(await gateway.refresh("ann.json")).account).toBe("ann");
      expect(text("bob.json")).toBe(bobs);
      expect(api.ownerOf(await gateway.refresh("bob.json")).account).toBe("bob");
    },
  );

  test.each([false, true])(
    "two scopes of one grant each get their own token (rotates: %s)",
    async (rotates) => {
      const { api, read, write, start } = await createWorld("scoped", { rotates });
      const ann = api.newFile("ann");
      for (const scope of ["mail", "chat"])
        write(`${scope}.json`, { ...ann, scope, access_token: `old-${scope}` });
      const gateway = await start(driver);
      await gateway.refresh("mail.json");
      expect(read("chat.json")).toMatchObject({
        access_token: "old-chat",
        refresh_token: read("mail.json").refresh_token,
      });
      for (const _ of [1, 2]) {
        const [mail, chat] = await Promise.all([gateway.refresh("mail.json"), gateway.refresh("chat.json")]);
        expect(api.ownerOf(mail).scope).toBe("mail");
        expect(api.ownerOf(chat).scope).toBe("chat");
        await gateway.token("mail.json");
      }
      expect(api.seen.reused).toBe(0);
    },
  );

  test.each([undefined, "a refresh token"])(
    "a copy of client credentials works however old it is, when each reply has %s",
    async (tradedRefreshToken) => {
      const { api, read, write, start } = await createWorld("trade");
      Object.assign(api.hooks, { tradedRefreshToken });
      const seed = { type: "acme", secret: "ann" };
      write("a.json", seed);
      const gateway = await start(driver);
      await gateway.refresh("a.json");
      const copy = read("a.json");
      await gateway.refresh("a.json");
      write("copy.json", copy);
      write("seed.json", seed);
      for (const name of ["copy.json", "seed.json", "a.json"])
        expect(api.ownerOf(await gateway.refresh(name)).account).toBe("ann");
    },
  );

  test("with no grant, invalid_grant does not revoke", async () => {
    const { api, write, start } = await createWorld("trade");
    write("a.json", { type: "acme", secret: "ann" });
    const gateway = await start(driver);
    api.hooks.refusesTrades = true;
    await expect(gateway.refresh("a.json")).rejects.toMatchObject({ code: "transient" });
    api.hooks.refusesTrades = false;
    expect(api.ownerOf(await gateway.refresh("a.json")).account).toBe("ann");
  });

  test("a dead grant is revoked, and is not sent again", async () => {
    const { api, write, start } = await createWorld();
    const ann = api.newFile("ann");
    write("a.json", ann);
    await fetch(`${api.origin}/token`, { method: "POST", body: `refresh_token=${ann.refresh_token}` });
    const gateway = await start(driver);
    for (const _ of [1, 2])
      await expect(gateway.refresh("a.json")).rejects.toMatchObject({ code: "revoked" });
    expect(api.seen.reused).toBe(1);
  });

  test("a second login spends nothing, and a tab from before it does not undo it", async () => {
    const { api, read, write, start } = await createWorld();
    const gateway = await start(driver);
    const name = await gateway.logIn("ann");
    await gateway.refresh(name);
    const tab = read(name);
    write("copy.json", tab);
    expect(await gateway.logIn("ann")).toBe(name);
    const live = await gateway.token(name);

    write(name, { ...tab, note: "edited" });
    expect(await gateway.token(name)).toBe(live);
    await gateway.refresh("copy.json");
    await gateway.refresh(name);
    expect(read(name).note).toBe("edited");
    expect(read(name).refresh_token).not.toBe(read("copy.json").refresh_token);
    expect(api.seen).toMatchObject({ refreshes: 3, reused: 0 });
  });

  test("a tab that is saved just before the end keeps its edit, and the live grant", async () => {
    const { api, read, write, start } = await createWorld();
    const tab = api.newFile("ann");
    write("a.json", tab);
    const gateway = await start(driver);
    await gateway.refresh("a.json");
    write("a.json", { ...tab, note: "edited" });
    await gateway.stop();
    expect(read("a.json").note).toBe("edited");
    expect(api.isLive(read("a.json").refresh_token)).toBe(true);
  });

  test.each(Object.keys(DRIVERS))(
    "it and %s, which each know another copy, make one refresh",
    async (other) => {
      const { api, write, start } = await createWorld();
      const [first, second] = [await start(driver), await start(other)];
      const ann = api.newFile("ann");
      write("a.json", ann);
      await first.token("a.json");
      write("0.json", ann);
      await second.token("0.json");

      const { spent, release } = holdRefresh(api);
      const both = Promise.all([first.refresh("a.json"), second.refresh("0.json")]);
      await spent;
      setTimeout(release, 50);
      const [one, another] = await both;
      expect(another).toBe(one);
      expect(api.seen).toMatchObject({ refreshes: 1, reused: 0 });
    },
  );

  test("a file and a link to it make one refresh", async () => {
    const { api, folder, write, start } = await createWorld();
    write("a.json", api.newFile("ann"));
    symlinkSync(join(folder, "a.json"), join(folder, "link.json"));
    const gateway = await start(driver);
    const [one, another] = await Promise.all([gateway.refresh("a.json"), gateway.refresh("link.json")]);
    expect(another).toBe(one);
    expect(api.seen).toMatchObject({ refreshes: 1, reused: 0 });
  });

  test("two files that differ only in a numeric id are not copies", async () => {
    const { api, read, write, start } = await createWorld("whole");
    const json = odd(api.newFile("ann"));
    write("a.json", { ...json, installation_id: 1 });
    write("b.json", { ...json, installation_id: 2 });
    await (await start(driver)).refresh("a.json");
    expect(read("b.json")).toEqual({ ...json, installation_id: 2 });
  });

  test("a disabled credential is not refreshed", async () => {
    const { api, write, start } = await createWorld();
    write("a.json", { ...api.newFile("ann"), disabled: true });
    await Promise.allSettled([(await start(driver)).refresh("a.json")]);
    expect(api.seen.refreshes).toBe(0);
  });

  test("a file whose credentials have two grants is refused", async () => {
    const { api, write, start } = await createWorld("several");
    write("a.json", { type: "acme", accounts: [api.newFile("ann"), api.newFile("bob")] });
    await expect((await start(driver)).token("a.json")).rejects.toThrow("different refresh tokens");
  });

  test("a backup beside a file of release 83cb17f is not sent", async () => {
    const { folder, start } = await createWorld();
    const { files } = JSON.parse(readFileSync("test/fixtures/credentials-83cb17f.json", "utf8"));
    for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
    await expect((await start(driver)).refresh("backup.json")).rejects.toThrow("spent copy");
  });
});
