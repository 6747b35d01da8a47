import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createAuthHost } from "provider-plugin-kit/host";
import { fileStore } from "provider-plugin-kit/node";
import { oauthProvider } from "provider-plugin-kit/providers";
import { describe, expect, test } from "vitest";
import { temporaryFolder } from "../../support/folders.js";
import { base64, goFile } from "../../support/plugins.js";
import { nested, SHAPES } from "../../support/provider-kinds.mjs";
import { start } from "./stand-in-server.js";
import { here, writeScript } from "./support.mjs";
import { holdRefresh, waitUntil } from "./waiting.js";

// What the bridge adds for the server. What it shares with the host is in conformance.test.ts.

describe.each(SHAPES)(
  "a refresh whose reply the server discards, with $shape",
  ({ kind, reshape, grant }) => {
    async function afterDiscardedReply() {
      const server = await start({ kind });
      const stale = await server.add(reshape(server.api.newFile("ann")));
      return { ...server, stale, discarded: await server.refresh(stale) };
    }

    test("is saved, and is given again", async () => {
      const { api, stale, discarded, read, refresh } = await afterDiscardedReply();
      expect(api.isLive(grant(read()))).toBe(true);
      expect(discarded.Attributes.api_key).not.toBe(stale.Attributes.api_key);
      expect(await refresh(stale)).toEqual(discarded);
      expect(api.seen.refreshes).toBe(1);
      await refresh(discarded);
      expect(api.seen).toMatchObject({ refreshes: 2, reused: 0 });
    });

    test("survives the server writing its old tokens back, however late", async () => {
      const { api, stale, discarded, read, write, parse, refresh } = await afterDiscardedReply();
      const newest = await refresh(discarded);
      write({ ...goFile(stale), note: "edited" });
      const parsed = await parse();
      expect(parsed.Attributes.api_key).toBe(newest.Attributes.api_key);
      expect(goFile(parsed).note).toBe("edited");
      await waitUntil(() => api.isLive(grant(read())));

      write(goFile(stale));
      expect((await refresh(stale)).Attributes.api_key).toBe(newest.Attributes.api_key);
      expect(api.seen).toMatchObject({ refreshes: 2, reused: 0 });
    });

    test("is put back when the server stops without having seen it", async () => {
      const { api, child, exited, stale, read, write } = await afterDiscardedReply();
      write(goFile(stale));
      child.stdio[3].end();
      await exited;
      expect(api.isLive(grant(read()))).toBe(true);
    });

    test("is not spent twice by a new child, and keeps its schedule once the server has saved it", async () => {
      const { api, folder, stale, discarded, write } = await afterDiscardedReply();
      write(goFile(discarded));
      const restarted = await start({ kind }, { api, folder });
      expect(goFile(await restarted.parse())).toEqual(goFile(discarded));
      expect(discarded.Metadata.refresh_interval_seconds).toBeCloseTo(1800, -2);
      await restarted.refresh(stale);
      expect(api.seen.reused).toBe(0);
    });
  },
);

describe.each(SHAPES)("two copies of $shape", ({ kind, reshape, grant }) => {
  test("stay together if the server is halfway through writing one", async () => {
    const { api, add, parse, path, read, write, refresh } = await start({ kind });
    const json = reshape(api.newFile("ann"));
    const record = await add(json, "a.json");
    await add(json, "b.json");
    const first = await refresh(record);
    const whole = read("b.json");
    writeFileSync(path("b.json"), "");
    const second = await refresh(first);
    write(whole, "b.json");
    expect((await parse("b.json")).Attributes.api_key).toBe(second.Attributes.api_key);
  });

  test("stay together if one is being written before their first refresh", async () => {
    const { api, add, parse, path, write, refresh } = await start({ kind });
    const json = reshape(api.newFile("ann"));
    const record = await add(json, "a.json");
    await add(json, "b.json");
    writeFileSync(path("b.json"), "");
    const first = await refresh(record);
    write(json, "b.json");
    expect((await parse("b.json")).Attributes.api_key).toBe(first.Attributes.api_key);
  });

  test("stay together when the server saves them at different times", async () => {
    const { api, add, parse, refresh } = await start({ kind });
    const json = reshape(api.newFile("ann"));
    await add(json, "a.json");
    await add(json, "b.json");
    for (const name of ["a.json", "b.json", "a.json", "a.json", "b.json"]) {
      const { Attributes } = await refresh(await add(goFile(await parse(name)), name));
      for (const each of ["a.json", "b.json"])
        expect((await parse(each)).Attributes.api_key).toBe(Attributes.api_key);
    }
    expect(api.seen).toMatchObject({ refreshes: 5, reused: 0 });
  });

  test("are both saved by a new child that was shown neither", async () => {
    const { api, folder, add, read, write } = await start({ kind });
    const json = reshape(api.newFile("ann"));
    const record = await add(json, "a.json");
    write(json, "b.json");
    await (await start({ kind }, { api, folder })).refresh(record);
    expect(api.isLive(grant(read("b.json")))).toBe(true);
  });
});

describe("a backup is not refreshed", () => {
  test("while the server is halfway through writing the live file", async () => {
    const { api, folder, add, path, refresh } = await start();
    const json = api.newFile("ann");
    await refresh(await add(json));
    const restarted = await start({}, { api, folder });
    await restarted.parse();
    const backup = await restarted.add(json, "backup.json");
    writeFileSync(path(), "");
    expect((await restarted.ask("auth.refresh", backup)).error.message).toContain("spent copy");
  });

  test("when the plugin cannot parse the live file", async () => {
    const { api, add, ask, read, write, refresh } = await start({ kind: "fussy" });
    const json = api.newFile("ann");
    await refresh(await add(json));
    write({ ...read(), note: "edited" });
    expect((await ask("auth.refresh", await add(json, "backup.json"))).error.message).toContain("spent copy");
  });
});

describe("a refresh", () => {
  test("keeps an edit that is made while it runs, and overlapping ones spend one token", async () => {
    const { api, add, read, write, refresh } = await start();
    const record = await add(api.newFile("ann"));
    const { spent, release } = holdRefresh(api);
    const both = Promise.all([refresh(record), refresh(record)]);
    await spent;
    write({ ...read(), disabled: true, prefix: "/team/" });
    release();
    for (const reply of await both) expect(reply).toMatchObject({ Disabled: true, Prefix: "team" });
    expect(read()).toMatchObject({ disabled: true, provider_plugin_kit: { lineage: { generation: 1 } } });
    expect(api.seen).toMatchObject({ refreshes: 1, reused: 0 });
  });

  test("of two records from one file spends one token, and saves what the server never would", async () => {
    const { api, call, path, read, write, refresh } = await start({ kind: "regions" });
    write(api.newFile("ann"));
    const { result } = await call("auth.parse", {
      Path: path(),
      FileName: "a.json",
      RawJSON: base64(read()),
    });
    const replies = await Promise.all(result.Auths.map(refresh));
    expect(replies.map(({ Attributes }) => Attributes)).toMatchObject([
      { region: "eu", api_key: read().access_token },
      { region: "us", api_key: read().access_token },
    ]);
    expect(api.seen).toMatchObject({ refreshes: 1, reused: 0 });
  });

  test("does not overwrite a login that comes while it runs, or bring back a deleted file", async () => {
    const { api, add, path, read, write, refresh } = await start();
    const second = api.newFile("ann");
    api.hooks.afterRefresh = () => write(second);
    const reply = await refresh(await add(api.newFile("ann")));
    expect(read()).toEqual(second);
    expect(reply.Attributes.api_key).toBe(second.access_token);

    api.hooks.afterRefresh = () => rmSync(path());
    expect(api.isLive(goFile(await refresh(reply)).refresh_token)).toBe(true);
    expect(existsSync(path())).toBe(false);
  });

  test("loses no setting if the server has emptied the file to rewrite it", async () => {
    const { api, add, path, refresh } = await start();
    const record = await add({ ...api.newFile("ann"), prefix: "team", priority: 3 });
    api.hooks.afterRefresh = () => writeFileSync(path(), "");
    const saved = goFile(await refresh(record));
    expect(saved).toMatchObject({ prefix: "team", priority: 3 });
    expect(api.isLive(saved.refresh_token)).toBe(true);
  });

  test("uses the server's tokens if a new child finds spent ones in the file", async () => {
    const { api, folder, add, read, write, refresh } = await start();
    const original = api.newFile("ann");
    const live = await refresh(await add(original));
    write(original);
    await (await start({}, { api, folder })).refresh(live);
    expect(api.isLive(read().refresh_token)).toBe(true);
  });

  test("that is slow gives the server an error in time, and is still saved", async () => {
    const { api, add, ask, read } = await start({ hurried: true });
    const record = await add(api.newFile("ann"));
    const { release } = holdRefresh(api);
    expect((await ask("auth.refresh", record)).error.message).toContain("timed out");
    release();
    await waitUntil(() => api.seen.refreshes === 1 && api.isLive(read().refresh_token));
  });

  test("of a dead grant is a 401, and is logged", async () => {
    const { api, add, ask, logs } = await start();
    const record = await add(api.newFile("ann"));
    api.revoke("ann");
    expect((await ask("auth.refresh", record)).error.http_status).toBe(401);
    await waitUntil(() => logs.length > 0);
    expect(logs).toMatchObject([
      { level: "error", message: expect.stringMatching(/"a.json".*invalid_grant/) },
    ]);
  });

  test.each([
    ["the server has gone", (child) => child.stdio.slice(3).map((socket) => socket.destroy())],
    ["SIGTERM", (child) => child.kill("SIGTERM")],
  ])("through a transport uses the file's proxy, and is finished after %s", async (_, stop) => {
    const { api, child, exited, add, read, refresh, requests, output } = await start({ transport: true });
    const record = await add({ ...api.newFile("ann"), proxy_url: "http://127.0.0.1:1" });
    const { spent, release } = holdRefresh(api);
    refresh(record).catch(() => {});
    await spent;
    stop(child);
    setTimeout(release, 200);
    const [exitCode] = await exited;
    expect(exitCode).toBe(0);
    expect(api.isLive(read().refresh_token)).toBe(true);
    expect(output()).toContain("sending through http://127.0.0.1:1");
    expect(requests).toEqual([]);
  });

  test("takes turns with this library's host on one folder", async () => {
    const { api, folder, add, parse, read, write, refresh } = await start();
    const plugin = oauthProvider({
      identifier: "acme",
      clientId: "gateway",
      tokenUrl: `${api.origin}/token`,
    });
    let record = await add(nested(api.newFile("ann")));
    for (let turn = 0; turn < 2; turn++) {
      const stale = await refresh(record);
      write(goFile(stale));
      const host = createAuthHost({ plugins: [plugin], store: fileStore(folder) });
      await host.load();
      const { storage } = await host.refresh("a.json");
      await host.close();
      expect((await refresh(stale)).Attributes.api_key).toBe(storage.access_token);
      record = await parse();
    }
    expect(api.seen).toMatchObject({ refreshes: 4, reused: 0 });
    expect(read().tokens.refresh_token).toBe(read().refresh_token);
  });
});

describe("a login", () => {
  test("reads the redirect's file, keeps it through a failure, and may be polled after its success", async () => {
    const { api, call, path, poll } = await start({ kind: "code" });
    const { result: started } = await call("auth.login.start", { BaseURL: "http://127.0.0.1:9/callback" });
    const file = path(`.oauth-acme-${started.State}.oauth`);
    writeFileSync(file, '{"code":"cut');
    expect((await poll(started)).Status).toBe("pending");

    const { code, state } = Object.fromEntries(api.approve(started.URL, "ann").searchParams);
    writeFileSync(file, JSON.stringify({ code, state, error: "" }));
    api.hooks.failsNextLogin = true;
    expect((await poll(started)).Status).toBe("pending");
    expect(existsSync(file)).toBe(true);
    await waitUntil(async () => (await poll(started)).Status === "success");
    expect(existsSync(file)).toBe(false);
    expect((await poll(started)).Auth.Attributes.base_url).toBe(`${api.origin}/v1`);
  });

  test("to the same account keeps the operator's keys, and none of the old tokens", async () => {
    const { api, logIn, parse, read, write } = await start();
    const { FileName } = await logIn("ann");
    const old = api.newFile("ann");
    write({ ...nested(old), accessToken: old.access_token, priority: 3, prefix: "team" }, FileName);
    const second = await logIn("ann");
    expect(second.FileName).toBe(FileName);
    expect(read(FileName)).toMatchObject({ priority: 3, prefix: "team" });
    expect(JSON.stringify(read(FileName))).not.toMatch(
      new RegExp(`${old.access_token}|${old.refresh_token}`),
    );
    expect((await parse(FileName)).Attributes).toEqual(second.Attributes);
  });

  test("leaves no copy of an old token that was under a name of the plugin's own", async () => {
    const { add, poll, write } = await start({ kind: "odd" });
    write(goFile(await add({ type: "acme", pass: "old-pass", ticket: "old-ticket" })));
    const { Auth } = await poll({ State: "s", Metadata: { pass: "new-pass", ticket: "new-ticket" } });
    expect(Auth).toMatchObject({ FileName: "a.json", Attributes: { api_key: "new-pass" } });
    expect(JSON.stringify(goFile(Auth))).not.toContain("old-");
  });

  test("never takes the file of another account, or of one that has no name", async () => {
    const { api, logIn, write } = await start();
    const { FileName } = await logIn("ann");
    write(api.newFile("bob"), FileName);
    expect((await logIn("ann")).FileName).toBe(FileName.replace(".json", "-2.json"));

    const anonymous = await start({ anonymous: true });
    const first = await anonymous.logIn("ann");
    await anonymous.logIn("bob");
    expect(readdirSync(anonymous.folder)).toHaveLength(2);
    expect((await anonymous.refresh(first)).Attributes.api_key).not.toBe(first.Attributes.api_key);
  });
});

test("a save runs neither configure nor the discovery of another credential's models", async () => {
  const { api, add, ask, call, refresh, output } = await start({ discovers: true });
  const records = [await add(api.newFile("ann"), "a.json"), await add(api.newFile("bob"), "b.json")];
  async function reload(config = "enabled: true") {
    await call("plugin.reconfigure", { config_yaml: base64(config) });
    return Promise.all(
      records.map(async (record) => (await ask("model.for_auth", record)).result.Models[1].ID),
    );
  }
  await reload();
  records[0] = { ...(await refresh(records[0])), FileName: "a.json" };
  expect(await reload()).toEqual(["only-ann", "only-bob"]);
  expect(api.seen.discoveries).toBe(3);
  expect(output()).toBe("configured acme\n");
  await reload("region: eu");
  expect(api.seen.discoveries).toBe(5);
});

test("the name of one of the server's own providers is refused at the start", () => {
  const script = join(temporaryFolder(), "claude.mjs");
  writeScript(script, "served-plugin.mjs", { origin: "http://127.0.0.1:1", identifier: "Claude" });
  const { status, stderr } = spawnSync(process.execPath, [script], { encoding: "utf8" });
  expect(status).toBe(1);
  expect(stderr).toContain('has a provider of its own called "claude"');
});

test("a script that is run by hand says how it is meant to be run", () => {
  const script = here("../../../docs/examples/acme-bridge.mjs");
  const { status, stderr } = spawnSync(process.execPath, [script], { encoding: "utf8" });
  expect(status).toBe(1);
  expect(stderr).toContain("in a script that CLIProxyAPI starts");
});
