import { constants, open } from "node:fs/promises";
import { toText } from "../core/bytes.js";
import { MAX_CREDENTIAL_LENGTH } from "../core/json-text.js";
import { hasCode, ignoring, invalidFile, notRegularFile } from "./errors.js";

/** Node takes a buffer of this size from its pool, and a larger one would make work for the garbage collector. */
const FIRST_READ_BYTES = 4000;
/** One UTF-16 code unit takes at most three bytes of UTF-8. */
const MAX_BYTES = 3 * MAX_CREDENTIAL_LENGTH;

async function readBytes(path: string): Promise<Uint8Array> {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const handle = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    // Most files fit in the first read, so their size need not be asked for.
    const buffer = Buffer.allocUnsafe(FIRST_READ_BYTES);
    const { bytesRead } = await handle.read(buffer, 0, buffer.length, 0);
    if (bytesRead < buffer.length) return buffer.subarray(0, bytesRead);
    const stats = await handle.stat();
    if (!stats.isFile()) throw notRegularFile();
    if (stats.size > MAX_BYTES) throw invalidFile(`is over ${MAX_CREDENTIAL_LENGTH} characters`);
    return await handle.readFile();
  } catch (error) {
    throw hasCode(error, "EISDIR", "ESPIPE") ? notRegularFile() : error;
  } finally {
    await handle.close();
  }
}

/** A file's text, or `undefined` if there is no such file. */
export async function readText(path: string): Promise<string | undefined> {
  const bytes = await readBytes(path).catch(ignoring("ENOENT", "ENAMETOOLONG"));
  const text = bytes && toText(bytes);
  // Decoding it anyway would change the secret, and the next write would make that permanent.
  if (text instanceof Uint8Array) throw invalidFile("is not UTF-8; save it as UTF-8");
  return text;
}
