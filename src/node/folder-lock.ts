import { lstat, lutimes, mkdir, readdir, rmdir, stat, unlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { idleTimer } from "../core/deadline.js";
import { PluginKitError } from "../core/error.js";
import { LOCK_WAIT_MS, lockTimeout } from "../host/store.js";
import { hasCode, ignoring, succeeds } from "./errors.js";
import { applyFolderPermissions } from "./permissions.js";
import type { Processes } from "./processes.js";
import { removeAbandonedFiles } from "./temporary-files.js";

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
