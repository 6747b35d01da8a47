import { describe, expect, test } from "vitest";
import { start } from "./stand-in-server.js";
import { holdRefresh } from "./waiting.js";

// Nothing connects to these proxies: the stand-in server and the test's transport go straight to the upstream.
const SERVER_PROXY = "http://127.0.0.1:1";
const OWN_PROXY = "http://127.0.0.1:2";

describe("a plugin's request", () => {
  test.each([
    { when: "there is no proxy", sender: "Node" },
    { when: "the server's proxy is direct", ProxyURL: "direct", sender: "Node" },
    { when: "the credential's proxy is direct", ProxyURL: SERVER_PROXY, proxy_url: "direct", sender: "Node" },
    { when: "a proxy variable does not cover loopback", env: { HTTP_PROXY: SERVER_PROXY }, sender: "Node" },
    { when: "the server has a proxy", ProxyURL: SERVER_PROXY, sender: "the server" },
    {
      when: "both have the same proxy",
      ProxyURL: SERVER_PROXY,
      proxy_url: SERVER_PROXY,
      sender: "the server",
    },
  ])("is sent by $sender when $when", async ({ ProxyURL, proxy_url, env, sender }) => {
    const { api, add, refresh, requests } = await start({}, { Host: { ProxyURL }, env });
    await refresh(await add({ ...api.newFile("ann"), proxy_url }));
    expect(api.seen.refreshes).toBe(1);
    expect(requests).toHaveLength(sender === "Node" ? 0 : 1);
    // With a callback id, the server would abort a refresh when its client disconnects.
    expect(requests.filter((request) => request.host_callback_id)).toEqual([]);
  });

  test.each(["HTTPS_PROXY", "https_proxy"])("is sent by the server when %s applies", async (name) => {
    const given = { env: { [name]: SERVER_PROXY }, onHttp: () => ({ StatusCode: 503 }) };
    const { api, add, ask, requests } = await start({ origin: "https://acme.test" }, given);
    await ask("auth.refresh", await add(api.newFile("ann")));
    expect(requests).toMatchObject([{ url: "https://acme.test/token" }]);
  });

  test.each(["auth.refresh", "model.for_auth"])(
    "for %s is refused unsent if the credential has its own proxy",
    async (method) => {
      const { api, add, ask, requests } = await start(
        { discovers: true },
        { Host: { ProxyURL: SERVER_PROXY } },
      );
      const { error } = await ask(method, await add({ ...api.newFile("ann"), proxy_url: OWN_PROXY }));
      expect(error.message).toContain("pass servePlugin a transport");
      expect(api.seen).toMatchObject({ refreshes: 0, discoveries: 0 });
      expect(requests).toEqual([]);
    },
  );

  test("gives a transport the server's proxy", async () => {
    const { api, add, refresh, output } = await start(
      { transport: true },
      { Host: { ProxyURL: SERVER_PROXY } },
    );
    await refresh(await add(api.newFile("ann")));
    await expect.poll(output).toContain(`sending through ${SERVER_PROXY}`);
  });

  test.each([
    { env: {}, proxy: "no proxy" },
    { env: { HTTPS_PROXY: SERVER_PROXY }, proxy: SERVER_PROXY },
    { env: { https_proxy: "127.0.0.1:1" }, proxy: SERVER_PROXY },
    { env: { HTTPS_PROXY: SERVER_PROXY }, proxy_url: OWN_PROXY, proxy: OWN_PROXY },
    { env: { HTTPS_PROXY: SERVER_PROXY }, proxy_url: "direct", proxy: "no proxy" },
    { env: { HTTPS_PROXY: SERVER_PROXY, NO_PROXY: "localhost, Acme.test" }, proxy: "no proxy" },
    { env: { HTTPS_PROXY: SERVER_PROXY, NO_PROXY: "*.acme.test:443" }, proxy: "no proxy" },
    {
      env: { HTTPS_PROXY: SERVER_PROXY, NO_PROXY: "me.test,.api.acme.test,acme.test:80" },
      proxy: SERVER_PROXY,
    },
  ])("gives a transport $proxy with $env and $proxy_url", async ({ env, proxy_url, proxy }) => {
    const { api, add, ask, output } = await start(
      { transport: true, origin: "https://api.acme.test" },
      { env },
    );
    await ask("auth.refresh", await add({ ...api.newFile("ann"), proxy_url }));
    await expect.poll(output).toContain(`sending through ${proxy}`);
  });

  test.each([
    { kind: "device", file: { refresh_token: "rt-1" } },
    { kind: "odd", file: { pass: "at-1", ticket: "rt-1" } },
  ])("follows no redirect ($kind)", async ({ kind, file }) => {
    const { api, add, ask } = await start({ kind });
    api.hooks.instead["/token"] = (response) => response.writeHead(307, { location: "/elsewhere" }).end();
    api.outage("/elsewhere");
    expect((await ask("auth.refresh", await add({ type: "acme", ...file }))).ok).toBe(false);
    expect(api.seen.unserved).toEqual(["/token"]);
  });

  test("is finished and saved after the server has gone", async () => {
    const { api, child, exited, add, read, refresh } = await start();
    const record = await add(api.newFile("ann"));
    const { spent, release } = holdRefresh(api);
    refresh(record).catch(() => {});
    await spent;
    for (const socket of child.stdio.slice(3)) socket.destroy();
    setTimeout(release, 200);
    await exited;
    expect(api.isLive(read().refresh_token)).toBe(true);
  });
});
