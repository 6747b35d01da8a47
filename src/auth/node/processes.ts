import { createHash, randomBytes } from "node:crypto";
import { readFile, readlink, stat, unlink } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import { hasCode } from "./errors.js";

// The name of a lock entry or a temporary file holds a tag: "<machine>-<pid>-<start time>-<random>".
// From the tag, another process on the same machine can tell at once whether its maker is dead.

/** The start time on a system that has no /proc. */
const UNKNOWN_START = "0";

export const shortHash = (text: string): string =>
  createHash("sha256").update(text).digest("hex").slice(0, 24);

/** When a process started, in kernel ticks, which tells apart two users of one pid. `undefined` for a zombie. */
async function startTimeOf(pid: number): Promise<string | undefined> {
  const stat = await readFile(`/proc/${pid}/stat`, "latin1").catch(() => "");
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  return fields[0] === "Z" ? undefined : (fields[19] ?? UNKNOWN_START);
}

export interface Processes {
  /** A unique tag that names this process. */
  newTag(): string;
  /** The state of the process that made a tag. It is `unknown` for another machine's or container's. */
  stateOf(tag: string): Promise<"alive" | "dead" | "unknown">;
}

export async function processesOnThisMachine(): Promise<Processes> {
  // Containers may share a host name and a folder, and still number their processes separately.
  const thisMachine = shortHash(
    hostname() +
      (await readlink("/proc/self/ns/pid").catch(() => "")) +
      (await readFile("/proc/sys/kernel/random/boot_id", "latin1").catch(() => "")),
  );
  const thisProcess = `${thisMachine}-${process.pid}-${await startTimeOf(process.pid)}`;
  return {
    newTag: () => `${thisProcess}-${randomBytes(8).toString("hex")}`,
    async stateOf(tag) {
      const [machine, pid, taggedStart] = tag.split("-");
      if (machine !== thisMachine || !(Number(pid) > 0)) return "unknown";
      try {
        // Signal 0 only tests whether the process exists.
        process.kill(Number(pid), 0);
      } catch (error) {
        if (hasCode(error, "ESRCH")) return "dead";
      }
      const actualStart = await startTimeOf(Number(pid));
      if (actualStart === undefined) return "dead";
      if (actualStart === UNKNOWN_START || taggedStart === UNKNOWN_START) return "unknown";
      return actualStart === taggedStart ? "alive" : "dead";
    },
  };
}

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
