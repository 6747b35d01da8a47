import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";

export const isRoot = process.geteuid?.() === 0;

/** An empty folder that is deleted when the test ends. */
export function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), "plugin-kit-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Whether this process may mount file systems. Root in a container often may not. */
export function canMount() {
  if (!isRoot) return false;
  const folder = mkdtempSync(join(tmpdir(), "plugin-kit-"));
  const isMounted = spawnSync("mount", ["-t", "tmpfs", "tmpfs", folder]).status === 0;
  if (isMounted) execFileSync("umount", [folder]);
  rmdirSync(folder);
  return isMounted;
}

function mount(options, source, target) {
  execFileSync("mount", [...options, source, target]);
  onTestFinished(() => execFileSync("umount", ["--lazy", target]));
}

/** An empty folder on a file system of its own, with tmpfs's `limits`, until the test ends. */
export function smallDisk(limits = "size=64k") {
  const folder = temporaryFolder();
  mount(["-t", "tmpfs", "-o", `mode=755,${limits}`], "tmpfs", folder);
  return folder;
}

/** Mounts one file over another until the test ends. */
export const bindMount = (source, target) => mount(["--bind"], source, target);

export const makeReadOnly = (mountPoint) => execFileSync("mount", ["-o", "remount,bind,ro", mountPoint]);
