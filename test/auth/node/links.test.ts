import {
  existsSync,
  linkSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileStore } from "provider-plugin-kit/node";
import { expect, test } from "vitest";
import { temporaryFolder } from "../../support/folders.js";
import { FIRST_TOKENS, hostOn, isPendingAfter, tokenEndpoint, worker } from "../../support/shared-store.js";
import { credentialIn, refreshIn, refreshTokenIn } from "./files.js";

/** A new folder in which `a.json` is a link to `target`. */
function folderLinkingTo(target, link = symlinkSync) {
  const folder = temporaryFolder();
  link(target, join(folder, "a.json"));
  return folder;
}

/** Each layout makes `auths/a.json` lead to `vault/real.json`, by links given as path and target. */
const LAYOUTS = {
  "a relative link": { "auths/a.json": "../vault/real.json" },
  "a chain of links": { "auths/a.json": "../deep/next", "deep/next": "../vault/real.json" },
  "a relative link in a linked folder": { auths: "deep/er", "deep/er/a.json": "../../vault/real.json" },
  "a link that goes up from a linked folder": {
    "auths/a.json": "shortcut/../../vault/real.json",
    "auths/shortcut": "../deep/er",
  },
};

function build(links) {
  const root = temporaryFolder();
  for (const folder of ["vault", "deep/er"]) mkdirSync(join(root, folder), { recursive: true });
  for (const [path, target] of Object.entries(links)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    symlinkSync(target, join(root, path));
  }
  return { auths: join(root, "auths"), vault: join(root, "vault") };
}

test.each(Object.entries(LAYOUTS))("a refresh through %s is saved in the real file", async (_, links) => {
  const { auths, vault } = build(links);
  const real = credentialIn(vault, "real.json");
  await refreshIn(auths);
  expect(refreshTokenIn(real)).toBe("rt-1");
  expect(lstatSync(join(auths, "a.json")).isSymbolicLink()).toBe(true);
  expect(readdirSync(vault)).toEqual(["real.json"]);
});

test.each(Object.entries(LAYOUTS))("an import through %s creates its missing target", async (_, links) => {
  const { auths, vault } = build(links);
  const host = await hostOn(fileStore(auths), await tokenEndpoint());
  expect(host.list()).toEqual([]);
  await host.importFile("a.json", FIRST_TOKENS);
  expect(refreshTokenIn(join(vault, "real.json"))).toBe("rt-0");
});

test("a link into a missing folder, or to itself, fails with the system's code", async () => {
  const unmounted = join(temporaryFolder(), "unmounted");
  const cases = [
    { target: join(unmounted, "a.json"), code: "ENOENT" },
    { target: "missing/../a.json", code: "ENOENT" },
    { target: "a.json", code: "ELOOP" },
  ];
  for (const { target, code } of cases) {
    const store = fileStore(folderLinkingTo(target));
    await expect(store.write("a.json", "{}")).rejects.toMatchObject({ code });
    await expect(store.withLock("a.json", async () => {})).rejects.toMatchObject({ code });
  }
  expect(existsSync(unmounted)).toBe(false);
});

test.each([
  ["symbolic", symlinkSync],
  ["hard", linkSync],
])("hosts that reach one file through %s links never send the same token", async (_, link) => {
  const real = credentialIn();
  const folders = [dirname(real), folderLinkingTo(real, link), folderLinkingTo(real, link)];
  const endpoint = await tokenEndpoint();
  const hosts = await Promise.all(folders.map((folder) => hostOn(fileStore(folder), endpoint)));
  for (let round = 0; round < 3; round++) {
    endpoint.beforeReply = sleep(100);
    await Promise.all(hosts.map((host) => host.refresh("a.json")));
  }
  const count = endpoint.presented.length;
  expect(count).toBeGreaterThanOrEqual(3);
  expect(endpoint.presented).toEqual(endpoint.presented.map((_, n) => `rt-${n}`));
  for (const folder of folders) expect(refreshTokenIn(join(folder, "a.json"))).toBe(`rt-${count}`);
});

test("a hard-linked file holds exactly the new text, whether that is longer or shorter", async () => {
  const real = credentialIn();
  const store = fileStore(folderLinkingTo(real, linkSync));
  for (const text of [JSON.stringify({ long: "é".repeat(100_000) }), "{}"]) {
    await store.write("a.json", text);
    expect(readFileSync(real, "utf8")).toBe(text);
  }
});

test("remove deletes the link, and leaves its target", async () => {
  const real = credentialIn();
  const folder = folderLinkingTo(real);
  const host = await hostOn(fileStore(folder), await tokenEndpoint());
  await host.remove("a.json");
  expect(readdirSync(folder)).toEqual([]);
  expect(refreshTokenIn(real)).toBe("rt-0");
});

test("a name stays locked when its link is removed", async () => {
  const store = fileStore(folderLinkingTo(credentialIn()));
  let second;
  await store.withLock("a.json", async () => {
    await store.remove("a.json");
    second = store.withLock("a.json", async () => {});
    expect(await isPendingAfter(200, second)).toBe(true);
  });
  await second;
});

test("a link to another spelling of its own name does not wait for itself", async () => {
  const folder = temporaryFolder();
  const real = credentialIn(folder, "A.json");
  if (!existsSync(join(folder, "a.json"))) symlinkSync("A.json", join(folder, "a.json"));
  expect(await fileStore(folder).withLock("a.json", async () => refreshTokenIn(real))).toBe("rt-0");
});

test("a killed writer's temporary file beside a link's target is deleted with its lock", async () => {
  const vault = dirname(credentialIn());
  const folder = folderLinkingTo(join(vault, "a.json"));
  const holder = await worker("hold", folder);
  const [tag] = readdirSync(join(vault, readdirSync(vault)[0]));
  writeFileSync(join(vault, `.${tag}.tmp`), "secret");
  holder.kill("SIGKILL");
  await refreshIn(folder);
  expect(readdirSync(vault)).toEqual(["a.json"]);
});
