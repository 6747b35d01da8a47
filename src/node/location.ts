import type { Stats } from "node:fs";
import { access, constants, readlink, realpath, stat } from "node:fs/promises";
import { basename, dirname, isAbsolute, join, sep } from "node:path";
import { ignoring, notRegularFile } from "./errors.js";

/** Where a credential file really is. */
export interface Location {
  /** The path with every symbolic link followed. */
  readonly path: string;
  /** `undefined` if the file does not exist yet. */
  readonly file: Stats | undefined;
  /** The folder that holds `path`. */
  readonly folder: Stats;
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
