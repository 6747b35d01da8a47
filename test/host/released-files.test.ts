import { readFileSync } from "node:fs";
import { apiKeyProvider } from "provider-plugin-kit/providers";
import { expect, test } from "vitest";
import { PLUGINS, rotatingUpstream, setUp } from "../support/hosts.js";

const { files, credentials } = JSON.parse(readFileSync("test/fixtures/credentials-0.1.0.json", "utf8"));

const multi = {
  identifier: "multi",
  parse: ({ json: { type, access_token, refresh_token, project } }) => ({
    handled: type === "multi",
    auth: { storage: { access_token, refresh_token, project } },
  }),
  refresh: () => ({ storage: { access_token: "m-at-2", refresh_token: "m-rt-2" } }),
};

async function openReleasedFiles() {
  const upstream = rotatingUpstream();
  const { plugins, transport } = PLUGINS.deviceCodeProvider(upstream);
  const world = await setUp({
    files,
    transport,
    plugins: [...plugins, apiKeyProvider({ identifier: "swift" }), multi],
  });
  return { ...world, upstream };
}

test("the files of release 0.1.0 give the credentials that they gave then, and are not rewritten", async () => {
  const { host, accesses } = await openReleasedFiles();
  expect(host.list().map(({ id }) => id)).toEqual(credentials.map(({ id }) => id));
  for (const then of credentials) {
    expect(JSON.parse(JSON.stringify({ ...(await host.get(then.id)) }))).toMatchObject(then);
  }
  expect(accesses).not.toContain("write");
});

test("they can be refreshed, and lose no edit or unknown key", async () => {
  const { host, another, disk } = await openReleasedFiles();
  for (const { id } of host.list()) await host.refresh(id);
  await host.update("key.json", { prefix: "k" });
  const restarted = await another();
  for (const { id, label, metadata, attributes } of credentials) {
    expect(await restarted.get(id)).toMatchObject({ label, metadata, attributes });
  }
  expect((await restarted.get("camel.json")).storage.refresh_token).toBe("rt-31");
  expect(await disk.read("key.json")).toContain("9007199254740993");
});

test("a second login finds the account's file, and an old seed does not replace a token that 0.1.0 refreshed", async () => {
  const { host, upstream, importing, read } = await openReleasedFiles();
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
