import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, statSync, truncateSync, utimesSync, watch, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { fileStore } from "provider-plugin-kit/node";
import { expect, onTestFinished, test, vi } from "vitest";
import { temporaryFolder } from "../support/folders.js";
import { acmeFile, setUp } from "../support/hosts.js";
import { testSharedStore, worker } from "../support/shared-store.js";

function newStore() {
  const place = join(temporaryFolder(), "auths");
  return { place, store: fileStore(place) };
}

testSharedStore(newStore);

test("a file is 0600 and synced before it takes its name, and nothing else ever ends in .json", async () => {
  const { store, place } = newStore();
  await store.write("first.json", "{}");
  const names = new Set();
  const watcher = watch(place, (_, name) => names.add(name));
  const handle = await open(place, "r");
  const prototype = Object.getPrototypeOf(handle);
  const [{ sync }, namedAtSync] = [prototype, []];
  const spy = vi.spyOn(prototype, "sync").mockImplementation(function () {
    namedAtSync.push(readdirSync(place).includes("a.json"));
    return sync.call(this);
  });
  onTestFinished(() => Promise.all([spy.mockRestore(), watcher.close(), handle.close()]));

  await store.withLock("a.json", () => store.write("a.json", "{}"));
  expect(namedAtSync).toEqual([false, true]);
  expect([statSync(join(place, "a.json")).mode & 0o777, statSync(place).mode & 0o777]).toEqual([
    0o600, 0o700,
  ]);
  await vi.waitUntil(() => names.size === 3);
  expect([[...names].filter((name) => name.endsWith(".json")), readdirSync(place)]).toEqual([
    ["a.json"],
    ["a.json", "first.json"],
  ]);
});

test("a killed writer's temporary file is swept away, and a live one's is not", async () => {
  const { store, place } = newStore();
  const holder = await worker("hold", place);
  const [owner] = readdirSync(join(place, readdirSync(place)[0]));
  writeFileSync(join(place, `.${owner}.tmp`), "secret");
  const isThere = () => store.list().then(() => readdirSync(place).some((name) => name.endsWith(".tmp")));
  expect(await isThere()).toBe(true);
  holder.kill("SIGKILL");
  await holder.exited;
  expect(await isThere()).toBe(false);
});

test("another machine's lock is honoured while it beats, and broken once it is silent", async () => {
  const { store, place } = newStore();
  const lock = join(place, await store.withLock("a.json", async () => readdirSync(place)[0]));
  mkdirSync(lock);
  writeFileSync(join(lock, "elsewhere-1-1-1"), "");
  let [time, isIn] = [0, false];
  const clock = vi.spyOn(performance, "now").mockImplementation(() => time);
  onTestFinished(() => clock.mockRestore());
  const entered = store.withLock("a.json", async () => {
    isIn = true;
  });
  for (; time < 25_000; time += 5000) {
    utimesSync(join(lock, "elsewhere-1-1-1"), time, time);
    await new Promise((resolve) => setTimeout(resolve, 150));
  }
  expect(isIn).toBe(false);
  time += 15_000;
  await entered;
});

test("no name leads out of the folder", async () => {
  const { store } = newStore();
  for (const name of ["../a.json", "/tmp/a.json", "..\\a.json", "a", "a\0.json"]) {
    for (const method of ["read", "write", "remove", "withLock"])
      await expect(store[method](name, "")).rejects.toMatchObject({ code: "invalid-argument" });
  }
});

test("a file that is not UTF-8, or is huge, is reported, and the rest load", async () => {
  const { store, place } = newStore();
  await store.write("a.json", JSON.stringify(acmeFile()));
  writeFileSync(join(place, "wide.json"), `\ufeff${JSON.stringify(acmeFile())}`, "utf16le");
  writeFileSync(join(place, "huge.json"), "");
  truncateSync(join(place, "huge.json"), 2 ** 30);
  mkdirSync(join(place, "folder.json"));
  expect((await setUp({ store })).host.report).toEqual({
    loaded: ["a.json"],
    unclaimed: [],
    broken: [
      { name: "huge.json", reason: expect.stringContaining("is over") },
      { name: "wide.json", reason: expect.stringContaining("UTF-8") },
    ],
  });
});

test("3,000 files load with 128 descriptors", () => {
  const folder = temporaryFolder();
  for (let n = 0; n < 3000; n++) writeFileSync(join(folder, `${n}.json`), '{"type":"acme","api_key":"k"}');
  const script = `import { createAuthHost } from "provider-plugin-kit/host"; import { fileStore } from "provider-plugin-kit/node";
    import { apiKeyProvider } from "provider-plugin-kit/providers";
    const host = createAuthHost({ plugins: [apiKeyProvider({ identifier: "acme" })], store: fileStore(process.argv[1]) });
    console.log(String((await host.load()).loaded.length))`;
  const output = execFileSync("sh", [
    "-c",
    'ulimit -n 128 && exec "$@"',
    "sh",
    process.execPath,
    "--input-type=module",
    "-e",
    script,
    folder,
  ]);
  expect(String(output)).toBe("3000\n");
});
