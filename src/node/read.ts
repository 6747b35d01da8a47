import * as fs from "node:fs";
import { promisify } from "node:util";
import { toText } from "../core/bytes.js";
import { MAX_CREDENTIAL_LENGTH } from "../core/json-text.js";
import { ignoring, invalidFile, notRegularFile } from "./errors.js";

// On small files these take about half the time of their namesakes in node:fs/promises.
const stat = promisify(fs.stat);
const readFile = promisify(fs.readFile);

/** One UTF-16 code unit takes at most three bytes of UTF-8. */
const MAX_BYTES = 3 * MAX_CREDENTIAL_LENGTH;

async function readBytes(path: string): Promise<Uint8Array> {
  const stats = await stat(path);
  // Reading a named pipe or a device might never end.
  if (!stats.isFile()) throw notRegularFile();
  if (stats.size > MAX_BYTES) throw invalidFile(`is over ${MAX_CREDENTIAL_LENGTH} characters`);
  return readFile(path);
}

/** A file's text, or `undefined` if there is no such file. */
export async function readText(path: string): Promise<string | undefined> {
  const bytes = await readBytes(path).catch(ignoring("ENOENT", "ENAMETOOLONG"));
  const text = bytes && toText(bytes);
  // Decoding it anyway would change the secret, and the next write would make that permanent.
  if (text instanceof Uint8Array) throw invalidFile("is not UTF-8; save it as UTF-8");
  return text;
}
