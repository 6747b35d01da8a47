import { createAuthHost } from "provider-plugin-kit/host";
import { fileStore } from "provider-plugin-kit/node";
import { authorizationCodeProvider, deviceCodeProvider } from "provider-plugin-kit/providers";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { temporaryFolder } from "../../support/folders.js";
import { HOUR } from "../../support/hosts.js";
import { authorizationServer, browse, REDIRECT } from "../../support/oidc.js";
import { behindWire, metadata } from "../../support/plugins.js";
import { manualClock } from "../../support/server.js";

describe.each([
  ["in process", (plugin) => plugin],
  ["behind the wire", behindWire],
])("against oidc-provider, %s", (_, mount) => {
  async function gateway() {
    const origin = await authorizationServer();
    const folder = temporaryFolder();
    const clock = manualClock(Date.now());
    const whoIs = async ({ access_token }, { fetch }) =>
      (await (await fetch(`${origin}/me`, { headers: { authorization: `Bearer ${access_token}` } })).json())
        .sub;
    const oauth = {
      clientId: "gateway",
      tokenUrl: `${origin}/token`,
      scopes: ["openid", "offline_access"],
      params: { prompt: "consent" },
      identify: async (tokens, host) => ({ account: await whoIs(tokens, host) }),
    };
    async function start() {
      const providers = [
        deviceCodeProvider({
          ...oauth,
          identifier: "device",
          deviceAuthorizationUrl: `${origin}/device/auth`,
        }),
        authorizationCodeProvider({ ...oauth, identifier: "code", authorizationUrl: `${origin}/auth` }),
      ];
      const plugins = await Promise.all(providers.map((auth) => mount({ metadata, auth })));
      const host = createAuthHost({ plugins, store: fileStore(folder), now: clock.now });
      await host.load();
      return host;
    }
    return { host: await start(), start, origin, clock, whoIs: ({ storage }) => whoIs(storage, globalThis) };
  }

  test("device login, three rotations, a restart, revocation, and a second login", async () => {
    const { host, start, origin, clock, whoIs } = await gateway();
    const login = await host.startLogin("device");
    expect(login.userCode).toMatch(/^\w{4}-\w{4}$/);
    expect(await host.pollLogin(login.state)).toEqual({ status: "pending" });
    await browse(login.url);
    clock.advance(6000);
    const [{ id, label }] = (await host.waitForLogin(login.state)).credentials;

    const other = await start();
    const tokens = new Set([(await host.get(id)).storage.refresh_token]);
    for (let cycle = 0; cycle < 3; cycle++) {
      clock.advance(HOUR);
      const all = await Promise.all([host, other, host, other].map((from) => from.get(id)));
      for (const credential of all) tokens.add(credential.storage.refresh_token);
      expect(await whoIs(all[0])).toBe(label);
    }
    expect(tokens.size).toBe(4);
    expect(await host.close()).toEqual({ unsaved: [] });

    const restarted = await start();
    await restarted.update(id, { prefix: "team" });
    const { storage } = await restarted.refresh(id);
    await fetch(`${origin}/token/revocation`, {
      method: "POST",
      body: new URLSearchParams({ client_id: "gateway", token: storage.refresh_token }),
    });
    await expect(restarted.refresh(id)).rejects.toMatchObject({ code: "revoked" });
    const rejected = await restarted.get(id);
    await expect(restarted.refresh(id, { rejected })).rejects.toMatchObject({ code: "revoked" });
    await expect(restarted.get(id)).rejects.toMatchObject({ code: "revoked" });

    const again = await restarted.startLogin("device");
    await browse(again.url);
    await restarted.waitForLogin(again.state);
    expect(restarted.list()).toMatchObject([{ id, status: "active", prefix: "team" }]);
    expect(await whoIs(await restarted.refresh(id))).toBe("first");
  });

  test("device denial and expiry", async () => {
    const { host } = await gateway();
    const [denied, ignored] = [await host.startLogin("device"), await host.startLogin("device")];
    await browse(denied.url, { deny: true });
    expect((await host.waitForLogin(denied.state)).message).toContain("access_denied");
    // This moves the server's clock, and not the host's.
    vi.setSystemTime(Date.now() + 601_000);
    onTestFinished(() => vi.useRealTimers());
    expect((await host.waitForLogin(ignored.state)).message).toMatch(/expired/);
    expect(host.list()).toEqual([]);
  });

  test("authorization code by a pasted URL: PKCE is checked, denial is reported, and accounts stay apart", async () => {
    const { host, whoIs } = await gateway();
    const begin = () => host.startLogin("code", { redirectUrl: REDIRECT });
    const finish = ({ state }, url) => host.submitCallback(url).then(() => host.waitForLogin(state));
    for (const account of ["first", "second"]) {
      const login = await begin();
      const { credentials } = await finish(login, await browse(login.url, { account }));
      expect(await whoIs(await host.refresh(credentials[0].id))).toBe(account);
    }
    const [victim, thief, denied] = [await begin(), await begin(), await begin()];
    expect(
      (await finish(thief, (await browse(victim.url)).replace(victim.state, thief.state))).message,
    ).toContain("invalid_grant");
    expect((await finish(denied, await browse(denied.url, { deny: true }))).message).toContain(
      "access_denied",
    );
    expect(host.list()).toHaveLength(2);
  });
});
