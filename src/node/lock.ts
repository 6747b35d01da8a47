import { mkdir, readdir, rmdir, stat, unlink, utimes, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { idleTimer } from "../core/deadline.js";
import { LOCK_WAIT_MS, lockTimeout } from "../host/store.js";
import { ignoring, type Owners } from "./owner.js";

// A lock is a folder. A contender puts a file with its own name there, and holds the lock if it then
// finds no other. Breaking a lock deletes one owner's file by name, so it can never hit a newer holder.

const HEARTBEAT_MS = 1000;
/** How long a holder whose fate is unknown may be silent. */
const SILENCE_MS = 15_000;
/** The same for a process that exists, but is stopped or has lost the thread that held the lock. */
const FROZEN_MS = 600_000;

/** Returns a test of whether a holder is gone. Silence is timed on our own clock, so skew between machines does no harm. */
function watcher(owners: Owners): (path: string, name: string) => Promise<boolean> {
  const beats = new Map<string, { mtimeMs: number; seenAt: number }>();
  return async (path, name) => {
    const fate = await owners.fateOf(name);
    const { mtimeMs } = (await stat(path).catch(ignoring("ENOENT"))) ?? {};
    if (fate === "dead" || mtimeMs === undefined) return true;
    const beat = beats.get(name);
    if (beat?.mtimeMs !== mtimeMs) beats.set(name, { mtimeMs, seenAt: performance.now() });
    else if (performance.now() - beat.seenAt > SILENCE_MS)
      return fate === "unknown" || Date.now() - mtimeMs > FROZEN_MS;
    return false;
  };
}

const entriesOf = async (folder: string) => (await readdir(folder).catch(ignoring("ENOENT"))) ?? [];

async function leave(folder: string, name: string): Promise<void> {
  await unlink(join(folder, name)).catch(ignoring("ENOENT"));
  // This fails, rightly, when a contender has arrived.
  await rmdir(folder).catch(() => {});
}

async function tryToEnter(folder: string, name: string): Promise<boolean> {
  try {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    await writeFile(join(folder, name), "", { flag: "wx", mode: 0o600 });
    if ((await entriesOf(folder)).join() === name) return true;
  } catch (error) {
    await leave(folder, name).catch(() => {});
    // The last holder removed the folder between our two steps.
    return ignoring("ENOENT")(error as Error) ?? false;
  }
  await leave(folder, name);
  return false;
}

async function acquire(folder: string, owners: Owners): Promise<string> {
  const isGone = watcher(owners);
  const started = performance.now();
  for (;;) {
    const others = await entriesOf(folder);
    const name = owners.newName();
    if (others.length === 0 && (await tryToEnter(folder, name))) return name;
    for (const other of others) if (await isGone(join(folder, other), other)) await leave(folder, other);
    const waited = performance.now() - started;
    if (waited > LOCK_WAIT_MS) throw lockTimeout();
    await sleep(Math.random() * Math.min(100, 10 + waited / 20));
  }
}

/** Runs `work` while no other process, or other call in this one, holds the lock at `folder`. */
export async function withFolderLock<T>(folder: string, owners: Owners, work: () => Promise<T>): Promise<T> {
  const name = await acquire(folder, owners);
  const heartbeat = setInterval(
    () => utimes(join(folder, name), new Date(), new Date()).catch(() => {}),
    HEARTBEAT_MS,
  ).unref();
  try {
    return await work();
  } finally {
    clearInterval(heartbeat);
    // An entry that stays behind names a live process, so nobody else would remove it.
    const release = () => leave(folder, name).catch(() => void idleTimer(release, HEARTBEAT_MS));
    await release();
  }
}
