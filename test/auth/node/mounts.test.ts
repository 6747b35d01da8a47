import { readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileStore } from "provider-plugin-kit/node";
import { describe, expect, test } from "vitest";
import { bindMount, canMount, makeReadOnly, smallDisk, temporaryFolder } from "../../support/folders.js";
import { FIRST_TOKENS, hostOn, tokenEndpoint } from "../../support/shared-store.js";
import { credentialIn, refreshIn, refreshTokenIn } from "./files.js";

/** Mounts `source` as `a.json` in `folder`, and returns the folder. */
function mountedIn(folder, source) {
  writeFileSync(join(folder, "a.json"), "");
  bindMount(source, join(folder, "a.json"));
  return folder;
}

/** Uses up a disk's space, and returns a function that frees it. */
function fill(disk) {
  const filler = join(disk, "filler");
  expect(() => writeFileSync(filler, Buffer.alloc(2 ** 20))).toThrow("ENOSPC");
  return () => rmSync(filler);
}

const failureWith = (code) => ({ code: "store-failed", message: expect.stringContaining(code) });

describe.skipIf(!canMount())("real mounts (needs root, and the right to mount)", () => {
  test("a refresh is saved in a bind-mounted file", async () => {
    const source = credentialIn();
    const folder = mountedIn(temporaryFolder(), source);
    await refreshIn(folder);
    expect(refreshTokenIn(source)).toBe("rt-1");
    expect(readdirSync(folder)).toEqual(["a.json"]);
  });

  test("a refresh is saved in a writable file that is mounted in a read-only folder", async () => {
    const source = credentialIn();
    const folder = mountedIn(smallDisk(), source);
    makeReadOnly(folder);
    await refreshIn(folder);
    expect(refreshTokenIn(source)).toBe("rt-1");
  });

  test("a bind-mounted file keeps its old text while the new text does not fit", async () => {
    const disk = smallDisk();
    const source = credentialIn(disk);
    const host = await hostOn(fileStore(mountedIn(temporaryFolder(), source)), await tokenEndpoint());
    const free = fill(disk);
    await expect(host.update("a.json", { metadata: { note: "x".repeat(20_000) } })).rejects.toMatchObject(
      failureWith("ENOSPC"),
    );
    expect(readFileSync(source, "utf8")).toBe(FIRST_TOKENS);
    free();
    await host.refresh("a.json");
    expect(refreshTokenIn(source)).toBe("rt-1");
  });

  test("a full disk fails a write with ENOSPC, and leaves the file and nothing else", async () => {
    const disk = smallDisk();
    const path = credentialIn(disk);
    const host = await hostOn(fileStore(disk), await tokenEndpoint());
    fill(disk);
    await expect(host.update("a.json", { disabled: true })).rejects.toMatchObject(failureWith("ENOSPC"));
    expect(readFileSync(path, "utf8")).toBe(FIRST_TOKENS);
    expect(readdirSync(disk).sort()).toEqual(["a.json", "filler"]);
  });

  test.each([2, 3])(
    "a disk with only %i inodes fails a lock with ENOSPC, and leaves none",
    async (inodes) => {
      const disk = smallDisk(`nr_inodes=${inodes}`);
      credentialIn(disk);
      const host = await hostOn(fileStore(disk), await tokenEndpoint());
      await expect(host.refresh("a.json")).rejects.toMatchObject(failureWith("ENOSPC"));
      expect(readdirSync(disk)).toEqual(["a.json"]);
    },
  );

  const READ_ONLY = {
    "a read-only disk"() {
      const disk = smallDisk();
      credentialIn(disk);
      makeReadOnly(disk);
      return disk;
    },
    "a link to a read-only disk"() {
      const folder = temporaryFolder();
      symlinkSync(join(READ_ONLY["a read-only disk"](), "a.json"), join(folder, "a.json"));
      return folder;
    },
    "a read-only bind mount"() {
      const folder = mountedIn(temporaryFolder(), credentialIn());
      makeReadOnly(join(folder, "a.json"));
      return folder;
    },
  };

  test.each(Object.entries(READ_ONLY))(
    "%s is served, fails with EROFS, and spends no token",
    async (_, make) => {
      const store = fileStore(make());
      const endpoint = await tokenEndpoint();
      const host = await hostOn(store, endpoint);
      expect((await host.get("a.json")).storage.access_token).toBe("at-0");
      await expect(host.update("a.json", { disabled: true })).rejects.toMatchObject(failureWith("EROFS"));
      await expect(host.refresh("a.json")).rejects.toMatchObject(failureWith("EROFS"));
      await expect(store.write("a.json", "{}")).rejects.toMatchObject({ code: "EROFS" });
      expect(endpoint.presented).toEqual([]);
    },
  );

  test("a new file or folder on a read-only disk fails with EROFS", async () => {
    const disk = smallDisk();
    makeReadOnly(disk);
    for (const folder of [disk, join(disk, "new/auths")]) {
      const host = await hostOn(fileStore(folder), await tokenEndpoint());
      await expect(host.importFile("a.json", FIRST_TOKENS)).rejects.toMatchObject(failureWith("EROFS"));
      await expect(fileStore(folder).write("a.json", "{}")).rejects.toMatchObject({ code: "EROFS" });
    }
  });
});
