import type { Stats } from "node:fs";
import { constants, type FileHandle, mkdir, open, stat } from "node:fs/promises";
import { dirname } from "node:path";
import { ignoring, succeeds } from "./errors.js";

/** The owner, group and mode to give to a file or folder. */
export type Permissions = Pick<Stats, "uid" | "gid" | "mode">;

const isRoot = () => process.geteuid?.() === 0;

/**
 * The permissions for the file that replaces `file`, or for a new one, in `folder`. `undefined` means
 * that it stays the writer's own, with mode 0600.
 */
export function permissionsForFile(file: Stats | undefined, folder: Stats): Permissions | undefined {
  if (file) {
    const { uid, gid, mode } = file;
    // A file that only its group can read was shared on purpose. One that everyone can read was not.
    const isPublic = (mode & 0o004) !== 0;
    if (!isPublic) return { uid, gid, mode: 0o600 | (mode & 0o060) };
    if (uid !== 0) return { uid, gid, mode: 0o600 };
  }
  if (!isRoot()) return undefined;
  // Root writes for whoever uses the folder: its owner, or the one group that root has opened it to.
  const isForGroup = folder.uid === 0 && folder.gid !== 0 && (folder.mode & 0o027) === 0o020;
  return { uid: folder.uid, gid: folder.gid, mode: isForGroup ? 0o660 : 0o600 };
}

/**
 * Applies permissions as far as this process and the file system allow. Returns false if the owner
 * could not be set, or if a group that should have access could not.
 */
export async function applyPermissions(handle: FileHandle, wanted: Permissions): Promise<boolean> {
  const current = await handle.stat();
  const hasGroup = current.gid === wanted.gid || (await succeeds(handle.chown(-1, wanted.gid)));
  // Access that was meant for one group must not go to another.
  await succeeds(handle.chmod(wanted.mode & (hasGroup ? 0o777 : 0o707)));
  const hasOwner = current.uid === wanted.uid || (await succeeds(handle.chown(wanted.uid, -1)));
  return hasOwner && (hasGroup || (wanted.mode & 0o070) === 0);
}

/** Applies permissions to a folder that this process has just made. Windows has none to apply. */
export async function applyFolderPermissions(path: string, wanted: Permissions): Promise<void> {
  if (process.platform === "win32") return;
  // O_NOFOLLOW keeps root from changing the target of a link that has taken the folder's place.
  const handle = await open(path, constants.O_RDONLY | constants.O_DIRECTORY | constants.O_NOFOLLOW);
  await applyPermissions(handle, wanted).finally(() => handle.close());
}

/**
 * Makes a folder and its missing parents, with mode 0700. Root gives each to the owner of its parent.
 * Node's recursive `mkdir` is not used, because it reports a read-only or full disk as ENOENT.
 */
export async function makeFolder(path: string): Promise<void> {
  const parent = dirname(path);
  if (parent === path || (await stat(path).catch(ignoring("ENOENT")))) return;
  await makeFolder(parent);
  const isNew = await mkdir(path, 0o700).then(() => true, ignoring("EEXIST"));
  if (!isNew || !isRoot()) return;
  const { uid, gid } = await stat(parent);
  await applyFolderPermissions(path, { uid, gid, mode: 0o700 });
}
