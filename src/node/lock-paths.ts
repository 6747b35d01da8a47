import type { Stats } from "node:fs";
import { realpath } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { ignoring, succeeds } from "./errors.js";
import { assertWritable, type Location, locate } from "./location.js";
import { shortHash } from "./processes.js";

/** The lock in a file's own folder. Every release must use this name, so that they can share a folder. */
function lockBeside(path: string): string {
  // On a file system that ignores case, two spellings are one file.
  const name = basename(path).normalize().toLowerCase();
  return join(dirname(path), `.${shortHash(name)}.lock`);
}

const ownerMayWriteFolder = (file: Stats, folder: Stats): boolean =>
  (folder.mode & (file.uid === folder.uid ? 0o200 : 0o022)) !== 0;

/**
 * A lock in the system's temporary folder, for a file that some writer cannot lock in this folder:
 * one that has hard links, or whose folder is closed to this process or to the file's owner.
 */
function machineWideLock({ path, file, folder }: Location, isFolderWritable: boolean): string | undefined {
  const lockFor = (key: string) => join(tmpdir(), `provider-plugin-kit-${shortHash(key)}.lock`);
  if (!file) return isFolderWritable ? undefined : lockFor(path);
  if (file.nlink > 1) return lockFor(`${file.dev}:${file.ino}`);
  if (isFolderWritable && (file.uid === 0 || ownerMayWriteFolder(file, folder))) return undefined;
  return lockFor(path);
}

/**
 * The locks to hold for `name` in `folder`, in the order in which to take them. An ordinary file has one.
 * Rejects if the file exists and could not be written, so that no token is spent whose successor cannot be saved.
 */
export async function lockPathsFor(folder: string, name: string): Promise<string[]> {
  const path = join(await realpath(folder), name);
  const target = await locate(path);
  const isFolderWritable = await succeeds(assertWritable(dirname(target.path)));
  if (target.file) {
    // A rename replaces a file whatever its mode is, but not a file that is mounted read-only.
    const canRename = isFolderWritable && target.file.nlink === 1;
    await assertWritable(target.path).catch(canRename ? ignoring("EACCES", "EPERM", "ENOENT") : undefined);
  }

  // A link's own name is locked too, because the link may be removed while the lock is held.
  const wanted = [lockBeside(path), lockBeside(target.path), machineWideLock(target, isFolderWritable)];
  const possible: string[] = [];
  for (const lock of new Set(wanted)) {
    if (lock && (await succeeds(assertWritable(dirname(lock))))) possible.push(lock);
  }
  // If no lock can be made anywhere, trying the first gives the caller the system's reason.
  return possible.length > 0 ? possible : [lockBeside(path)];
}
