import { close, fstat, open as openFile, read, readFile } from "node:fs";
import { mkdir, open, readdir, rename, stat, unlink } from "node:fs/promises";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { toText } from "../core/bytes.js";
import { PluginKitError } from "../core/error.js";
import { MAX_CREDENTIAL_LENGTH } from "../core/json-text.js";
import { inTurn, limiter } from "../core/limiter.js";
import { isFileName } from "../credential/file-names.js";
import type { CredentialStore } from "../host/store.js";
import { withFolderLock } from "./lock.js";
import { ignoring, type Owners, ownersOnThisMachine, shortHash } from "./owner.js";

const OPEN_FILES = 32;
const FIRST_READ_BYTES = 16_384;
const ABANDONED_MS = 3_600_000;

const broken = (cause: string) =>
  new PluginKitError("invalid-credential", `Invalid credential file: ${cause}`);

// Plain descriptors, and no stat for a small file: fewer trips to the thread pool than fs/promises makes.
const fs = {
  open: promisify(openFile),
  read: promisify(read),
  fstat: promisify(fstat),
  readFile: promisify(readFile),
  close: promisify(close),
};

async function readBytes(path: string): Promise<Uint8Array> {
  const descriptor = await fs.open(path, "r");
  try {
    const { buffer, bytesRead } = await fs.read(
      descriptor,
      Buffer.allocUnsafe(FIRST_READ_BYTES),
      0,
      FIRST_READ_BYTES,
      0,
    );
    if (bytesRead < FIRST_READ_BYTES) return buffer.subarray(0, bytesRead);
    if ((await fs.fstat(descriptor)).size > 3 * MAX_CREDENTIAL_LENGTH)
      throw broken(`is over ${MAX_CREDENTIAL_LENGTH} characters`);
    return await fs.readFile(descriptor);
  } finally {
    await fs.close(descriptor);
  }
}

async function syncFolder(folder: string): Promise<void> {
  // Windows, and some network file systems, cannot sync a folder.
  const cannot = ignoring("EISDIR", "EPERM", "EINVAL", "ENOTSUP");
  const handle = await open(folder, "r").catch(cannot);
  await handle
    ?.sync()
    .catch(cannot)
    .finally(() => handle.close());
}

async function replace(folder: string, path: string, temporary: string, text: string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  try {
    const handle = await open(temporary, "wx", 0o600);
    await handle
      .writeFile(text)
      .then(() => handle.sync())
      .finally(() => handle.close());
    await rename(temporary, path);
  } catch (error) {
    await unlink(temporary).catch(() => {});
    throw error;
  }
  await syncFolder(folder);
}

/** A writer that was killed leaves a temporary file, with a secret in it. */
async function sweep(folder: string, names: string[], owners: () => Promise<Owners>): Promise<void> {
  for (const name of names) {
    const owner = /^\.([\da-f]{24}-[\da-f-]+)\.tmp$/.exec(name)?.[1];
    if (!owner) continue;
    const path = join(folder, name);
    const isOld = async () => Date.now() - (await stat(path)).mtimeMs > ABANDONED_MS;
    await (await owners())
      .fateOf(owner)
      .then(async (fate) => (fate === "dead" || (await isOld())) && unlink(path))
      .catch(() => {});
  }
}

/**
 * A store of `*.json` files in one folder, which any number of processes may share. Files are written
 * with mode 0600, synced, and renamed into place. The folder is created on the first write.
 *
 * @throws `invalid-argument`, also from a method that is given anything but a plain `*.json` base name.
 */
export function fileStore(directory: string | URL): CredentialStore {
  if (!directory) throw new PluginKitError("invalid-argument", "fileStore needs a directory");
  const folder = resolve(directory instanceof URL ? fileURLToPath(directory) : directory);
  const turn = limiter(OPEN_FILES);
  let identity: Promise<Owners> | undefined;
  const owners = () => {
    identity ??= ownersOnThisMachine();
    return identity;
  };
  const pathOf = (name: string) => {
    if (!isFileName(name))
      throw new PluginKitError("invalid-argument", "A credential's name must be a plain *.json base name");
    return join(folder, name);
  };

  return {
    async list() {
      const entries = (await readdir(folder, { withFileTypes: true }).catch(ignoring("ENOENT"))) ?? [];
      const names = entries
        .filter((entry) => entry.isFile() || entry.isSymbolicLink())
        .map((entry) => entry.name);
      await sweep(folder, names, owners);
      return names.filter(isFileName);
    },
    async read(name) {
      const path = pathOf(name);
      const bytes = await inTurn(turn(), () => readBytes(path)).catch(ignoring("ENOENT"));
      const text = bytes && toText(bytes);
      // Decoding it anyway would change the secret, and the next write would make that permanent.
      if (text instanceof Uint8Array) throw broken("is not UTF-8; save it as UTF-8");
      return text;
    },
    async write(name, text) {
      const path = pathOf(name);
      const temporary = join(folder, `.${(await owners()).newName()}.tmp`);
      await inTurn(turn(), () => replace(folder, path, temporary, text));
    },
    async remove(name) {
      await unlink(pathOf(name)).then(() => syncFolder(folder), ignoring("ENOENT"));
    },
    async withLock(name, work) {
      pathOf(name);
      // On a file system that ignores case, two spellings are one file.
      return withFolderLock(
        join(folder, `.${shortHash(name.normalize().toLowerCase())}.lock`),
        await owners(),
        work,
      );
    },
  };
}
