import { type FileHandle, open, rename, unlink } from "node:fs/promises";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { hasCode, ignoring, succeeds } from "./errors.js";
import { assertWritable, type Location, locate } from "./location.js";
import { applyPermissions, permissionsForFile } from "./permissions.js";

const RENAME_PAUSES_MS = [10, 20, 40, 80, 160, 320, 640];
/** The errors by which a folder or a mount refuses a new file, while the old file may still be writable. */
const CANNOT_REPLACE = ["EBUSY", "EXDEV", "EACCES", "EPERM", "EROFS"];

/** Makes a rename or a deletion in `folder` durable. */
export async function syncFolder(folder: string): Promise<void> {
  // Windows, and some network file systems, cannot sync a folder.
  const ignoreUnsupported = ignoring("EISDIR", "EPERM", "EINVAL", "ENOTSUP");
  const handle = await open(folder, "r").catch(ignoreUnsupported);
  await handle
    ?.sync()
    .catch(ignoreUnsupported)
    .finally(() => handle.close());
}

/** Windows, and a Windows share on any system, deny a rename while another program has the file open. */
async function renameWithRetries(from: string, to: string): Promise<void> {
  // On other systems EBUSY means that the file is a mount point, which waiting does not change.
  const temporaryCodes = process.platform === "win32" ? ["EPERM", "EACCES", "EBUSY"] : ["EPERM", "EACCES"];
  for (const pause of RENAME_PAUSES_MS) {
    if (await rename(from, to).then(() => true, ignoring(...temporaryCodes))) return;
    await sleep(pause);
  }
  await rename(from, to);
}

/**
 * Writes a temporary file, and renames it over the real one. Returns false, with nothing changed, if
 * that would take the file from its owner or group and it can be written in place instead.
 */
async function replace({ path, file, folder }: Location, bytes: Buffer, temporary: string): Promise<boolean> {
  const handle = await open(temporary, "wx", 0o600);
  let isRenamed = false;
  try {
    try {
      const permissions = permissionsForFile(file, folder);
      const keepsOwner = !permissions || (await applyPermissions(handle, permissions));
      if (!keepsOwner && (await succeeds(assertWritable(path)))) return false;
      await handle.writeFile(bytes);
      await handle.sync();
    } finally {
      await handle.close();
    }
    await renameWithRetries(temporary, path);
    isRenamed = true;
    return true;
  } finally {
    if (!isRenamed) await succeeds(unlink(temporary));
  }
}

/** Writes all of `bytes` at `position`, and syncs them. */
async function writeAt(handle: FileHandle, bytes: Buffer, position: number): Promise<void> {
  for (let done = 0; done < bytes.length; ) {
    const { bytesWritten } = await handle.write(bytes, done, bytes.length - done, position + done);
    done += bytesWritten;
  }
  await handle.sync();
}

/** Overwrites a file. JSON allows trailing spaces, so the file is valid before and after each step. */
async function writeInPlace(path: string, bytes: Buffer): Promise<void> {
  const handle = await open(path, "r+");
  try {
    const { size } = await handle.stat();
    if (bytes.length > size) {
      // The room is claimed first, so that a full disk fails the write before the old text is touched.
      await writeAt(handle, Buffer.alloc(bytes.length - size, " "), size).catch(async (error) => {
        await succeeds(handle.truncate(size));
        throw error;
      });
    }
    const padded = Buffer.alloc(Math.max(size, bytes.length), " ");
    padded.set(bytes);
    await writeAt(handle, padded, 0);
    await handle.truncate(bytes.length);
  } finally {
    await handle.close();
  }
}

/** Stores `text` in the file that `path` leads to: by a rename where that is possible, or else in place. */
export async function writeText(path: string, text: string, temporaryName: string): Promise<void> {
  const location = await locate(path);
  const folder = dirname(location.path);
  const bytes = Buffer.from(text);
  // A rename would leave the old text, with its spent token, under a hard-linked file's other names.
  if (location.file && location.file.nlink > 1) return writeInPlace(location.path, bytes);
  const isReplaced = await replace(location, bytes, join(folder, temporaryName)).catch((error) => {
    if (location.file && hasCode(error, ...CANNOT_REPLACE)) return false;
    throw error;
  });
  return isReplaced ? syncFolder(folder) : writeInPlace(location.path, bytes);
}
