import { readdirSync, statSync } from "node:fs";
import { lstat, mkdir, readdir, rename, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { fileStore } from "provider-plugin-kit/node";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { credentialIn, refreshIn, refreshTokenIn } from "./files.js";

vi.mock("node:fs/promises", async (importOriginal) => {
  const original = await importOriginal();
  const mocked = ["rename", "lstat", "mkdir", "readdir", "writeFile"].map((name) => [
    name,
    vi.fn(original[name]),
  ]);
  return { ...original, ...Object.fromEntries(mocked) };
});

// The pauses between tries take no time.
vi.mock("node:timers/promises", () => ({ setTimeout: async () => {} }));

const systemError = (code) => Object.assign(new Error(code), { code });

beforeEach(() => void vi.spyOn(process, "platform", "get").mockReturnValue("win32"));
afterEach(() => {
  vi.restoreAllMocks();
  rename.mockReset();
});

test.each(["EPERM", "EACCES", "EBUSY"])("a rename that Windows denies with %s is retried", async (code) => {
  const path = credentialIn();
  const { ino } = statSync(path);
  rename.mockRejectedValueOnce(systemError(code)).mockRejectedValueOnce(systemError(code));
  await refreshIn(dirname(path));
  expect(refreshTokenIn(path)).toBe("rt-1");
  expect(statSync(path).ino).not.toBe(ino);
});

test("if every rename is denied, a file is written in place, and a new one fails", async () => {
  const path = credentialIn();
  rename.mockRejectedValue(systemError("EPERM"));
  await refreshIn(dirname(path));
  expect(refreshTokenIn(path)).toBe("rt-1");
  await expect(fileStore(dirname(path)).write("new.json", "{}")).rejects.toMatchObject({ code: "EPERM" });
  expect(readdirSync(dirname(path))).toEqual(["a.json"]);
});

test("any other failure of a rename is reported at once, and changes nothing", async () => {
  const path = credentialIn();
  rename.mockRejectedValue(systemError("EIO"));
  await expect(fileStore(dirname(path)).write("a.json", "{}")).rejects.toMatchObject({ code: "EIO" });
  expect(rename).toHaveBeenCalledOnce();
  expect(refreshTokenIn(path)).toBe("rt-0");
});

test.each(Object.entries({ lstat, mkdir, readdir, writeFile }))(
  "a lock is tried again when Windows denies %s because the lock's folder is being deleted",
  async (_, operation) => {
    const store = fileStore(dirname(credentialIn()));
    operation.mockClear().mockRejectedValueOnce(systemError("EPERM"));
    expect(await store.withLock("a.json", async () => "held")).toBe("held");
    expect(operation).toHaveBeenCalled();
  },
);
