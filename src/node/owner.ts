import { createHash, randomBytes } from "node:crypto";
import { readFile, readlink } from "node:fs/promises";
import { hostname } from "node:os";

// A lock or temporary file is named for its owner: "<machine>-<pid>-<start>-<random>". That lets
// another process on the machine tell at once that the owner is dead.

export const shortHash = (text: string): string =>
  createHash("sha256").update(text).digest("hex").slice(0, 24);

/** When a process started, in the kernel's ticks: it tells a reused pid apart. "0" where there is no /proc. */
async function startOf(pid: number): Promise<string | undefined> {
  const stat = await readFile(`/proc/${pid}/stat`, "latin1").catch(() => "");
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  // A zombie has a pid, but holds nothing.
  return fields[0] === "Z" ? undefined : (fields[19] ?? "0");
}

export interface Owners {
  newName(): string;
  /** `unknown` for another machine's or container's process. */
  fateOf(name: string): Promise<"alive" | "dead" | "unknown">;
}

export async function ownersOnThisMachine(): Promise<Owners> {
  // Containers may share a host name and a folder, and still number their processes apart.
  const machine = shortHash(
    hostname() +
      (await readlink("/proc/self/ns/pid").catch(() => "")) +
      (await readFile("/proc/sys/kernel/random/boot_id", "latin1").catch(() => "")),
  );
  const self = `${machine}-${process.pid}-${await startOf(process.pid)}`;
  return {
    newName: () => `${self}-${randomBytes(8).toString("hex")}`,
    async fateOf(name) {
      const [where, pid, start] = name.split("-");
      if (where !== machine || !(Number(pid) > 0)) return "unknown";
      try {
        process.kill(Number(pid), 0);
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code === "ESRCH") return "dead";
      }
      const actual = await startOf(Number(pid));
      return actual === "0" || (actual && start === "0") ? "unknown" : actual === start ? "alive" : "dead";
    },
  };
}

/** A handler that lets the named error codes pass. */
export const ignoring =
  (...codes: string[]) =>
  (error: NodeJS.ErrnoException): undefined => {
    if (!codes.includes(error.code ?? "")) throw error;
  };
