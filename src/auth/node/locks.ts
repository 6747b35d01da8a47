import type { Stats } from "node:fs";
import { lstat, lutimes, mkdir, readdir, realpath, rmdir, stat, unlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { idleTimer } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { LOCK_WAIT_MS, lockTimeout } from "../host/store.js";
import { hasCode, ignoring, succeeds } from "./errors.js";
import { assertWritable, type Location, locate } from "./files.js";
import { applyFolderPermissions } from "./permissions.js";
import { type Processes, removeAbandonedFiles, shortHash } from "./processes.js";

// A lock is a folder. A process puts an empty file named by its tag there, and holds the lock if it then
// finds no other entry. Breaking a lock deletes one entry by name, so it can never hit a newer holder.

const HEARTBEAT_MS = 1000;
/** How long a holder on another machine or in another container may go without a heartbeat. */
const SILENCE_MS = 15_000;
/** The same for a process that exists, but is stopped or has lost the thread that held the lock. */
const FROZEN_MS = 600_000;

/**
 * The errors by which a lock that is changing hands refuses for a moment: its folder has just gone, another user has
 * made it and not yet applied its permissions, or Windows is still deleting it.
 */
const CHANGING_HANDS = ["ENOENT", "EACCES", "EPERM"];

/** Returns a test of whether an entry is abandoned. Silence is timed locally, so clock skew does no harm. */
function abandonmentTest(lock: string, processes: Processes): (tag: string) => Promise<boolean> {
  const heartbeats = new Map<string, { mtimeMs: number; seenAt: number }>();
  return async (tag) => {
    const state = await processes.stateOf(tag);
    if (state === "dead") return true;
    const entry = await lstat(join(lock, tag)).catch(ignoring(...CHANGING_HANDS));
    if (!entry) return false;
    const last = heartbeats.get(tag);
    if (last?.mtimeMs !== entry.mtimeMs) {
      heartbeats.set(tag, { mtimeMs: entry.mtimeMs, seenAt: performance.now() });
      return false;
    }
    if (performance.now() - last.seenAt <= SILENCE_MS) return false;
    return state === "unknown" || Date.now() - entry.mtimeMs > FROZEN_MS;
  };
}

/** The tags in a lock. A lock that is missing, or closed to this process, shows none. */
async function tagsIn(lock: string): Promise<string[]> {
  const stats = await lstat(lock).catch(ignoring("ENOENT", "EPERM"));
  if (!stats) return [];
  // Behind a link, another folder's files would be taken for abandoned entries and deleted.
  if (!stats.isDirectory()) throw new PluginKitError("store-failed", `the lock ${lock} is not a folder`);
  return (await readdir(lock).catch(ignoring(...CHANGING_HANDS))) ?? [];
}

async function removeEntry(lock: string, tag: string): Promise<void> {
  await unlink(join(lock, tag)).catch(ignoring("ENOENT"));
  // This fails, as it should, if another process has added its entry.
  await succeeds(rmdir(lock));
}

async function tryToAcquire(lock: string, tag: string): Promise<boolean> {
  const { uid, gid, mode } = await stat(dirname(lock));
  const isNew = await mkdir(lock, 0o700).then(() => true, ignoring("EEXIST", "EPERM"));
  try {
    // Whoever may write to the parent folder must be able to take this lock, and to break it.
    if (isNew) await applyFolderPermissions(lock, { uid, gid, mode: mode | 0o700 });
    await writeFile(join(lock, tag), "", { flag: "wx", mode: 0o600 });
    if ((await readdir(lock)).join() === tag) return true;
  } catch (error) {
    await succeeds(unlink(join(lock, tag)));
    await succeeds(rmdir(lock));
    if (hasCode(error, ...CHANGING_HANDS)) return false;
    throw error;
  }
  await removeEntry(lock, tag);
  return false;
}

async function acquire(lock: string, processes: Processes, startedAt: number): Promise<string> {
  const isAbandoned = abandonmentTest(lock, processes);
  const parent = dirname(lock);
  for (;;) {
    const holders = await tagsIn(lock);
    const tag = processes.newTag();
    if (holders.length === 0 && (await tryToAcquire(lock, tag))) return tag;
    for (const holder of holders) {
      if (!(await isAbandoned(holder))) continue;
      await removeEntry(lock, holder);
      // The holder may have died while writing, and the folder of a link's target may never be listed.
      await removeAbandonedFiles(parent, await readdir(parent).catch(() => []), processes);
    }
    const waited = performance.now() - startedAt;
    if (waited > LOCK_WAIT_MS) throw lockTimeout();
    await sleep(Math.random() * Math.min(100, 10 + waited / 20));
  }
}

/** Runs `work` while holding all of `locks`. They are taken in order, within one `LOCK_WAIT_MS`. */
export async function withFolderLocks<T>(
  locks: readonly string[],
  processes: Processes,
  work: () => Promise<T>,
  startedAt = performance.now(),
): Promise<T> {
  const [lock, ...remaining] = locks;
  if (lock === undefined) return work();
  const tag = await acquire(lock, processes, startedAt);
  const beat = () => succeeds(lutimes(join(lock, tag), new Date(), new Date()));
  const heartbeat = setInterval(beat, HEARTBEAT_MS).unref();
  try {
    return await withFolderLocks(remaining, processes, work, startedAt);
  } finally {
    clearInterval(heartbeat);
    // An entry that stays behind names a live process, so no other would remove it. A failure is retried.
    const release = () => removeEntry(lock, tag).catch(() => void idleTimer(release, HEARTBEAT_MS));
    await release();
  }
}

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
    const harmless = canRename ? ["EACCES", "EPERM", "ENOENT"] : [];
    await assertWritable(target.path).catch(ignoring(...harmless));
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
