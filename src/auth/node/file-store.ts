import { readdir, unlink } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { PluginKitError } from "../../core/error.js";
import { inTurn, limiter } from "../../core/limiter.js";
import { isFileName } from "../credential/file-names.js";
import type { CredentialStore } from "../host/store.js";
import { ignoring } from "./errors.js";
import { readText, syncFolder, writeText } from "./files.js";
import { lockPathsFor, withFolderLocks } from "./locks.js";
import { makeFolder } from "./permissions.js";
import {
  newTemporaryName,
  type Processes,
  processesOnThisMachine,
  removeAbandonedFiles,
} from "./processes.js";

const MAX_OPEN_FILES = 32;

function absolutePathOf(directory: string | URL): string {
  if (!directory) throw new PluginKitError("invalid-argument", "fileStore needs a directory");
  if (directory instanceof URL) return resolve(fileURLToPath(directory));
  // A path from a config file has not been through a shell, so nothing has expanded its "~".
  const isUnderHome = /^~(?:$|[/\\])/.test(directory);
  return resolve(isUnderHome ? join(homedir(), directory.slice(2)) : directory);
}

/**
 * A store of `*.json` files in one folder, which any number of processes may share. A leading `~` means
 * the home folder, and the folder is created on the first write. A write follows symbolic links, keeps
 * the file's owner, and is synced and renamed into place. A file that cannot be replaced, such as a
 * bind-mounted one, is overwritten instead. New files have mode 0600.
 *
 * @throws `invalid-argument`, also from a method that is given anything but a plain `*.json` base name.
 * @example
 * ```ts
 * import { createAuthHost } from "provider-plugin-kit/host";
 * import { fileStore } from "provider-plugin-kit/node";
 * import { apiKeyProvider } from "provider-plugin-kit/providers";
 *
 * const plugins = [apiKeyProvider({ identifier: "acme" })];
 * const host = createAuthHost({ plugins, store: fileStore("~/.my-gateway/auths") });
 * await host.load();
 * ```
 */
export function fileStore(directory: string | URL): CredentialStore {
  const folder = absolutePathOf(directory);
  const nextTurn = limiter(MAX_OPEN_FILES);
  let knownProcesses: Promise<Processes> | undefined;

  function processes(): Promise<Processes> {
    knownProcesses ??= processesOnThisMachine();
    return knownProcesses;
  }

  function assertFileName(name: string): void {
    if (!isFileName(name))
      throw new PluginKitError("invalid-argument", "A credential's name must be a plain *.json base name");
  }

  return {
    async list() {
      const entries = (await readdir(folder, { withFileTypes: true }).catch(ignoring("ENOENT"))) ?? [];
      const credentials: string[] = [];
      const others: string[] = [];
      for (const entry of entries) {
        if (!entry.isFile() && !entry.isSymbolicLink()) continue;
        if (isFileName(entry.name)) credentials.push(entry.name);
        else others.push(entry.name);
      }
      await removeAbandonedFiles(folder, others, await processes());
      return credentials;
    },
    async read(name) {
      assertFileName(name);
      return inTurn(nextTurn(), () => readText(join(folder, name)));
    },
    async write(name, text) {
      assertFileName(name);
      const temporaryName = newTemporaryName(await processes());
      await makeFolder(folder);
      await inTurn(nextTurn(), () => writeText(join(folder, name), text, temporaryName));
    },
    async remove(name) {
      assertFileName(name);
      await unlink(join(folder, name)).then(() => syncFolder(folder), ignoring("ENOENT"));
    },
    async withLock(name, work) {
      assertFileName(name);
      await makeFolder(folder);
      return withFolderLocks(await lockPathsFor(folder, name), await processes(), work);
    },
  };
}
