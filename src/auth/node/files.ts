import * as fs from "node:fs";
import {
  access,
  constants,
  type FileHandle,
  open,
  readlink,
  realpath,
  rename,
  stat,
  unlink,
} from "node:fs/promises";
import { basename, dirname, isAbsolute, join, sep } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { toText } from "../../core/bytes.js";
import { PluginKitError } from "../../core/error.js";
import { MAX_CREDENTIAL_LENGTH } from "../../core/json-text.js";
import { hasCode, ignoring, succeeds } from "./errors.js";
import { applyPermissions, permissionsForFile } from "./permissions.js";

// One credential file on disk: where it really is, reading it, and writing it safely.

const invalidFile = (cause: string): PluginKitError =>
  new PluginKitError("invalid-credential", `Invalid credential file: ${cause}`);

const notRegularFile = (): PluginKitError => invalidFile("is not a regular file");

/** Where a credential file really is. */
export interface Location {
  /** The path with every symbolic link followed. */
  readonly path: string;
  /** `undefined` if the file does not exist yet. */
  readonly file: fs.Stats | undefined;
  /** The folder that holds `path`. */
  readonly folder: fs.Stats;
}

/** Rejects with the reason, such as EROFS or EACCES, unless this process may write to `path`. */
export const assertWritable = (path: string): Promise<void> => access(path, constants.W_OK);

/** Like `realpath`, but the file at the end need not exist. Its folder must. */
async function followLinks(path: string): Promise<string> {
  const existing = await realpath(path).catch(ignoring("ENOENT"));
  if (existing) return existing;
  const folder = await realpath(dirname(path));
  const missing = join(folder, basename(path));
  const target = await readlink(missing).catch(ignoring("ENOENT", "EINVAL"));
  if (target === undefined) return missing;
  // `join` would cancel a ".." against the name before it, which is wrong when that name is a link.
  return followLinks(isAbsolute(target) ? target : folder + sep + target);
}

/** Finds the file that `path` leads to. Rejects if it is a folder, a pipe or a device. */
export async function locate(path: string): Promise<Location> {
  const real = await followLinks(path);
  const file = await stat(real).catch(ignoring("ENOENT"));
  if (file && !file.isFile()) throw notRegularFile();
  return { path: real, file, folder: await stat(dirname(real)) };
}

// On small files these take about half the time of their namesakes in node:fs/promises.
const quickStat = promisify(fs.stat);
const quickRead = promisify(fs.readFile);

/** One UTF-16 code unit takes at most three bytes of UTF-8. */
const MAX_BYTES = 3 * MAX_CREDENTIAL_LENGTH;

async function readBytes(path: string): Promise<Uint8Array> {
  const stats = await quickStat(path);
  // Reading a named pipe or a device might never end.
  if (!stats.isFile()) throw notRegularFile();
  if (stats.size > MAX_BYTES) throw invalidFile(`is over ${MAX_CREDENTIAL_LENGTH} characters`);
  return quickRead(path);
}

/** A file's text, or `undefined` if there is no such file. */
export async function readText(path: string): Promise<string | undefined> {
  const bytes = await readBytes(path).catch(ignoring("ENOENT", "ENAMETOOLONG"));
  const text = bytes && toText(bytes);
  // Decoding it anyway would change the secret, and the next write would make that permanent.
  if (text instanceof Uint8Array) throw invalidFile("is not UTF-8; save it as UTF-8");
  return text;
}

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
