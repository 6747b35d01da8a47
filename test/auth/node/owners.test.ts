import { chmodSync, chownSync, mkdirSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileStore } from "provider-plugin-kit/node";
import { describe, expect, test } from "vitest";
import { isRoot, temporaryFolder } from "../../support/folders.js";
import { FIRST_TOKENS, hostOn, isPendingAfter, tokenEndpoint, worker } from "../../support/shared-store.js";
import { credentialIn, refreshTokenIn } from "./files.js";

/** The user and group id of the service, and of someone else. Neither needs an account. */
const SERVICE = 54_321;
const OTHER = 54_322;

const owned = (uid, gid, mode) => ({ uid, gid, mode });
const SERVICE_FOLDER = owned(SERVICE, SERVICE, 0o700);
const SERVICE_FILE = owned(SERVICE, SERVICE, 0o600);
const GROUP_FOLDER = owned(0, SERVICE, 0o770);
const GROUP_FILE = owned(0, SERVICE, 0o660);
const ROOT_FOLDER = owned(0, 0, 0o755);

function withPermissions(path, { uid, gid, mode }) {
  chownSync(path, uid, gid);
  chmodSync(path, mode);
  return path;
}

function permissionsOf(path) {
  const { uid, gid, mode } = statSync(path);
  return owned(uid, gid, mode & 0o777);
}

function newFolder(folderPermissions, filePermissions) {
  const folder = withPermissions(temporaryFolder(), folderPermissions);
  if (filePermissions) withPermissions(credentialIn(folder), filePermissions);
  return { folder, path: join(folder, "a.json") };
}

/** Refreshes in a process of the service's user, and gives its exit code, which is 0 for success. */
async function refreshAsService(folder, endpoint) {
  const { url } = endpoint ?? (await tokenEndpoint());
  const { exited } = await worker("refresh", folder, url, "--user", String(SERVICE));
  const [code] = await exited;
  return code;
}

describe.skipIf(!isRoot)("several users (needs root)", () => {
  test.each([
    { kind: "the service's file", before: owned(SERVICE, OTHER, 0o600), after: owned(SERVICE, OTHER, 0o600) },
    { kind: "a file that the service's group shares", before: GROUP_FILE, after: GROUP_FILE },
    { kind: "a file that all can read", before: owned(SERVICE, SERVICE, 0o644), after: SERVICE_FILE },
    { kind: "root's file that all can read", before: owned(0, 0, 0o644), after: SERVICE_FILE },
  ])("after root updates $kind, the service can still refresh it", async ({ before, after }) => {
    const { folder, path } = newFolder(SERVICE_FOLDER, before);
    const host = await hostOn(fileStore(folder), await tokenEndpoint());
    await host.update("a.json", { prefix: "team" });
    expect(permissionsOf(path)).toEqual(after);
    expect(await refreshAsService(folder)).toBe(0);
    expect(refreshTokenIn(path)).toBe("rt-1");
    expect(permissionsOf(path).uid).toBe(after.uid);
  });

  test("root's private file stays private in the service's folder", async () => {
    const { folder, path } = newFolder(SERVICE_FOLDER, owned(0, 0, 0o600));
    await fileStore(folder).write("a.json", "{}");
    expect(permissionsOf(path)).toEqual(owned(0, 0, 0o600));
  });

  test("a group that may write to a folder that is open to all is not given root's new file", async () => {
    const { folder, path } = newFolder(owned(0, SERVICE, 0o775));
    await fileStore(folder).write("a.json", "{}");
    expect(permissionsOf(path).mode).toBe(0o600);
  });

  test.each([
    { kind: "the service's folder", permissions: SERVICE_FOLDER, below: "", file: SERVICE_FILE },
    {
      kind: "new folders in the service's",
      permissions: SERVICE_FOLDER,
      below: "new/auths",
      file: SERVICE_FILE,
    },
    { kind: "the folder of the service's group", permissions: GROUP_FOLDER, below: "", file: GROUP_FILE },
  ])("the service can refresh what root imports into $kind", async ({ permissions, below, file }) => {
    const folder = join(newFolder(permissions).folder, below);
    const host = await hostOn(fileStore(folder), await tokenEndpoint());
    await host.importFile("a.json", FIRST_TOKENS);
    expect(await refreshAsService(folder)).toBe(0);
    expect(permissionsOf(join(folder, "a.json"))).toEqual(file);
  });

  test.each([
    { kind: "its own file, of a group that it is not in", before: owned(SERVICE, 0, 0o600) },
    { kind: "root's file that it can only read", before: owned(0, 0, 0o644) },
  ])("the service replaces $kind by a rename", async ({ before }) => {
    const { folder, path } = newFolder(SERVICE_FOLDER, before);
    const { ino } = statSync(path);
    expect(await refreshAsService(folder)).toBe(0);
    expect(permissionsOf(path)).toEqual(SERVICE_FILE);
    expect(statSync(path).ino).not.toBe(ino);
  });

  test.each([
    { kind: "its own folder", permissions: SERVICE_FOLDER },
    { kind: "its group's folder", permissions: GROUP_FOLDER },
    { kind: "a folder that it cannot write to", permissions: ROOT_FOLDER },
  ])(
    "in $kind, the service waits for root's lock, and breaks it once root is killed",
    async ({ permissions }) => {
      const { folder, path } = newFolder(permissions, SERVICE_FILE);
      const holder = await worker("hold", folder);
      const endpoint = await tokenEndpoint();
      const refreshed = refreshAsService(folder, endpoint);
      expect(await isPendingAfter(1500, refreshed)).toBe(true);
      expect(endpoint.presented).toEqual([]);
      holder.kill("SIGKILL");
      expect(await refreshed).toBe(0);
      expect(refreshTokenIn(path)).toBe("rt-1");
      // Root can take the lock again, and that clears what its killed process left.
      await fileStore(folder).withLock("a.json", async () => {});
      expect(readdirSync(folder)).toEqual(["a.json"]);
    },
  );

  test("the service clears a lock folder that root made but did not live to hand over", async () => {
    const { folder } = newFolder(SERVICE_FOLDER, SERVICE_FILE);
    const lock = await fileStore(folder).withLock("a.json", async () => readdirSync(folder)[0]);
    mkdirSync(join(folder, lock), 0o700);
    expect(await refreshAsService(folder)).toBe(0);
  });

  test("a service that can write neither the file nor its folder spends no token", async () => {
    const { folder } = newFolder(ROOT_FOLDER, owned(0, 0, 0o644));
    const endpoint = await tokenEndpoint();
    expect(await refreshAsService(folder, endpoint)).toBe(2);
    expect(endpoint.presented).toEqual([]);
  });
});
