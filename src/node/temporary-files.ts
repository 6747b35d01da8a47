import { stat, unlink } from "node:fs/promises";
import { join } from "node:path";
import type { Processes } from "./processes.js";

const TEMPORARY_NAME = /^\.([\da-f]{24}-[\da-f-]+)\.tmp$/;
/** The age at which a temporary file is deleted even if its writer is not known to be dead. */
const ABANDONED_MS = 3_600_000;

export const newTemporaryName = (processes: Processes): string => `.${processes.newTag()}.tmp`;

/** Deletes the temporary files among `names` that killed writers have left, because they hold secrets. */
export async function removeAbandonedFiles(
  folder: string,
  names: readonly string[],
  processes: Processes,
): Promise<void> {
  for (const name of names) {
    const tag = TEMPORARY_NAME.exec(name)?.[1];
    if (!tag) continue;
    const path = join(folder, name);
    try {
      const isDead = (await processes.stateOf(tag)) === "dead";
      if (isDead || Date.now() - (await stat(path)).mtimeMs > ABANDONED_MS) await unlink(path);
    } catch {
      // The file is already gone, or this process may not delete it.
    }
  }
}
