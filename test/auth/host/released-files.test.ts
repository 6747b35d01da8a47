import { readFileSync } from "node:fs";
import { apiKeyProvider } from "provider-plugin-kit/providers";
import { describe, expect, test } from "vitest";
import { PLUGINS, rotatingUpstream, setUp } from "../../support/hosts.js";

const fixture = (release) => JSON.parse(readFileSync(`test/fixtures/credentials-${release}.json`, "utf8"));

const multi = {
  identifier: "multi",
  parse: ({ json: { type, access_token, refresh_token, project } }) => ({
    handled: type === "multi",
    auth: { storage: { access_token, refresh_token, project } },
  }),
  refresh: () => ({ storage: { access_token: "m-at-2", refresh_token: "m-rt-2" } }),
};

/** A host over a release's files. `ownMethods` go to the plugin whose tokens have names of its own. */
async function open(release, ownMethods = {}) {
  const upstream = rotatingUpstream();
  const own = {
    identifier: "own",
    parse: ({ json: { pass, ticket } }) => ({ handled: true, auth: { storage: { pass, ticket } } }),
    refresh({ storage }) {
      upstream.calls.push(storage.ticket);
      const n = Number(storage.ticket.slice("ticket-".length)) + 1;
      return { storage: { pass: `pass-${n}`, ticket: `ticket-${n}` } };
    },
    ...ownMethods,
  };
  const { plugins, transport } = PLUGINS.deviceCodeProvider(upstream);
  const world = await setUp({
    files: fixture(release).files,
    transport,
    plugins: [...plugins, apiKeyProvider({ identifier: "swift" }), multi, own],
  });
  return { ...world, upstream };
}

test.each(["0.1.0", "83cb17f"])(
  "the files of release %s give the credentials that they gave then, and are not rewritten",
  async (release) => {
    const { credentials } = fixture(release);
    const { host, accesses } = await open(release);
    expect(host.list().map(({ id }) => id)).toEqual(credentials.map(({ id }) => id));
    for (const then of credentials) {
      expect(JSON.parse(JSON.stringify({ ...(await host.get(then.id)) }))).toMatchObject(then);
    }
    expect(accesses).not.toContain("write");
  },
);

describe("the files of release 0.1.0", () => {
  const { credentials } = fixture("0.1.0");

  test("can be refreshed, and lose no edit or unknown key", async () => {
    const { host, another, disk } = await open("0.1.0");
    for (const { id } of host.list()) await host.refresh(id);
    await host.update("key.json", { prefix: "k" });
    const restarted = await another();
    for (const { id, label, metadata, attributes } of credentials) {
      expect(await restarted.get(id)).toMatchObject({ label, metadata, attributes });
    }
    expect((await restarted.get("camel.json")).storage.refresh_token).toBe("rt-31");
    expect(await disk.read("key.json")).toContain("9007199254740993");
  });

  test("are found by a second login, and are not replaced by an old seed", async () => {
    const { host, upstream, importing, read } = await open("0.1.0");
    upstream.login = { access_token: "at-90", refresh_token: "rt-90", email: "a@acme.test" };
    const outcome = await host.waitForLogin((await host.startLogin("acme")).state);
    expect(outcome.credentials).toMatchObject([{ id: credentials[0].id, label: "Mine", prefix: "team" }]);

    const seed = { type: "acme", accessToken: "at-0", refreshToken: "rt-0", email: "b@acme.test" };
    await expect(importing("camel.json", { ...seed, expiresAt: Date.UTC(2030, 0, 1) })).rejects.toThrow(
      "newer tokens",
    );
    await host.refresh("camel.json");
    await expect(importing("camel.json", seed)).rejects.toMatchObject({ code: "conflict" });
    expect((await read("camel.json")).refreshToken).toBe("rt-31");
  });
});

describe("the files of release 83cb17f", () => {
  const { credentials, beforeLogin } = fixture("83cb17f");
  const [ann] = credentials;

  test.each([
    { live: ann.id, backup: "backup.json", spent: "rt-51" },
    { live: "own.json", backup: "own-backup.json", spent: "ticket-1" },
    { live: "own.json", backup: "own-backup.json", spent: "ticket-1", grant: ({ ticket }) => ticket },
  ])("keep $backup unsent, through refreshes and restarts (%#)", async ({ live, backup, spent, grant }) => {
    const { another, upstream } = await open("83cb17f", { grant });
    for (let start = 0; start < 12; start++) {
      const host = await another();
      await expect(host.refresh(backup)).rejects.toMatchObject({ code: "conflict" });
      await host.refresh(live);
    }
    expect(upstream.calls).toHaveLength(12);
    expect(upstream.calls).not.toContain(spent);
  });

  test("get their tokens back when an editor saves a tab from before their last login", async () => {
    const { host, disk, read } = await open("83cb17f");
    await disk.write(ann.id, JSON.stringify({ ...JSON.parse(beforeLogin), note: "edited" }));
    await host.load();
    await host.close();
    expect(await read(ann.id)).toMatchObject({
      refresh_token: "rt-53",
      session: "session-53",
      note: "edited",
    });
  });
});
