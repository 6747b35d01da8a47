import { execFileSync } from "node:child_process";
import {
  mkdirSync,
  readdirSync,
  statSync,
  symlinkSync,
  truncateSync,
  utimesSync,
  watch,
  writeFileSync,
} from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { fileStore } from "provider-plugin-kit/node";
import { expect, onTestFinished, test, vi } from "vitest";
import { temporaryFolder } from "../../support/folders.js";
import { acmeFile, setUp } from "../../support/hosts.js";
import { FIRST_TOKENS, hostOn, testSharedStore, tokenEndpoint, worker } from "../../support/shared-store.js";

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
  const { sync } = prototype;
  const namedAtSync = [];
  const spy = vi.spyOn(prototype, "sync").mockImplementation(function () {
    namedAtSync.push(readdirSync(place).includes("a.json"));
    return sync.call(this);
  });
  onTestFinished(() => Promise.all([spy.mockRestore(), watcher.close(), handle.close()]));

  await store.withLock("a.json", () => store.write("a.json", "{}"));
  expect(namedAtSync).toEqual([false, true]);
  expect(statSync(join(place, "a.json")).mode & 0o777).toBe(0o600);
  expect(statSync(place).mode & 0o777).toBe(0o700);
  await vi.waitUntil(() => names.size === 3);
  expect([...names].filter((name) => name.endsWith(".json"))).toEqual(["a.json"]);
  expect(readdirSync(place)).toEqual(["a.json", "first.json"]);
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

test("another machine's lock is honoured while it sends heartbeats, and broken once it is silent", async () => {
  const { store, place } = newStore();
  const lock = join(place, await store.withLock("a.json", async () => readdirSync(place)[0]));
  mkdirSync(lock);
  writeFileSync(join(lock, "elsewhere-1-1-1"), "");
  let time = 0;
  let isIn = false;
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

test("a name that is a folder or a pipe is refused at once, and left as it is", async () => {
  const place = temporaryFolder();
  const store = fileStore(place);
  mkdirSync(join(place, "folder.json"));
  execFileSync("mkfifo", [join(place, "pipe.json")]);
  symlinkSync("pipe.json", join(place, "link.json"));
  const refusal = { code: "invalid-credential", message: expect.stringContaining("not a regular file") };
  for (const name of ["folder.json", "pipe.json", "link.json"]) {
    await expect(store.read(name)).rejects.toMatchObject(refusal);
    await expect(store.write(name, "{}")).rejects.toMatchObject(refusal);
  }
  expect(statSync(join(place, "pipe.json")).isFIFO()).toBe(true);
  expect(await store.list()).toEqual(["link.json"]);
});

test("a name that is too long for the file system is a file that does not exist", async () => {
  expect(await fileStore(temporaryFolder()).read(`${"é".repeat(250)}.json`)).toBeUndefined();
});

test.each([0, 16_383, 16_384, 16_385])("a file of %i bytes is read whole", async (size) => {
  const { store } = newStore();
  const text = "0123456789".repeat(2000).slice(0, size);
  await store.write("a.json", text);
  expect(await store.read("a.json")).toBe(text);
});

test("an ordinary file has one lock, under the name that version 0.1.0 uses", async () => {
  const { store, place } = newStore();
  await store.write("Work.json", "{}");
  const during = await store.withLock("Work.json", async () => readdirSync(place));
  expect(during).toEqual([".c35b8a9e4d122e8c4aa419a6.lock", "Work.json"]);
});

test("a link in a lock's place is refused, and the files behind it are not deleted", async () => {
  const { store, place } = newStore();
  const lock = join(place, await store.withLock("a.json", async () => readdirSync(place)[0]));
  const elsewhere = temporaryFolder();
  writeFileSync(join(elsewhere, "notes.txt"), "");
  symlinkSync(elsewhere, lock);
  await expect(store.withLock("a.json", async () => {})).rejects.toThrow("is not a folder");
  expect(readdirSync(elsewhere)).toEqual(["notes.txt"]);
});

test("a leading ~ is the home folder, and any other ~ is part of a name", async () => {
  const home = temporaryFolder();
  vi.stubEnv("HOME", home);
  const workingFolder = temporaryFolder();
  const cwd = vi.spyOn(process, "cwd").mockReturnValue(workingFolder);
  const stores = ["~/auths", "~", "~old", "./~"].map((directory) => fileStore(directory));
  cwd.mockRestore();
  vi.unstubAllEnvs();
  for (const store of stores) {
    const host = await hostOn(store, await tokenEndpoint());
    await host.importFile("a.json", FIRST_TOKENS);
  }
  expect(readdirSync(home, { recursive: true }).sort()).toEqual(["a.json", "auths", "auths/a.json"]);
  expect(readdirSync(workingFolder)).toEqual(["~", "~old"]);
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
