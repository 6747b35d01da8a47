import { withDeadline } from "../core/deadline.js";
import { inTurn, limiter, type Turn } from "../core/limiter.js";
import { isFileName } from "../plugin/file.js";
import { fileNamed, forgetIfIdle, publish } from "./catalog.js";
import { type Change, type Document, readDocument } from "./document.js";
import { claimOf } from "./plugin-calls.js";
import { asError, type CredentialFile, inStore, type Runtime } from "./runtime.js";
import { type Snapshot, snapshotOf } from "./snapshot.js";
import type { LoadReport } from "./types.js";

/** What a read found. */
type Presence = "claimed" | "unclaimed" | "missing";

export const readText = ({ options }: Runtime, name: string): Promise<string | undefined> =>
  inStore("read", name, async () => (await options.store.read(name)) ?? undefined);

export const applyAll = (changes: readonly Change[], document: Document | undefined): Document | undefined =>
  changes.reduce((latest, change) => change(latest), document);

/**
 * Reads a file, without its lock. Nothing changes until the result is called, which must happen once,
 * and which throws if the file is broken. Unsaved changes are laid over what was read.
 */
async function inspect(runtime: Runtime, file: CredentialFile, turn?: Turn): Promise<() => Presence> {
  const [version, checkedAt] = [++runtime.version, runtime.now()];
  let found: { text: string | undefined; snapshot: Snapshot | undefined } | undefined;
  let failure: unknown;
  file.reads++;
  try {
    const text = await (turn
      ? inTurn(turn, () => readText(runtime, file.name))
      : readText(runtime, file.name));
    if (text !== undefined && text === file.text && file.snapshot) found = { text, snapshot: file.snapshot };
    else {
      const document = applyAll(file.pending, text === undefined ? undefined : readDocument(text));
      const claim = document && (await claimOf(runtime, file.name, document));
      found = { text, snapshot: document && claim && snapshotOf(document, claim, file.isBorrowed) };
    }
  } catch (error) {
    failure = error;
  }
  return () => {
    file.reads--;
    if (version > file.version) {
      // A file that cannot be read is served as it last was, and is not read again on every call.
      file.checkedAt = checkedAt;
      if (found) {
        file.version = version;
        file.text = found.text;
        if (found.snapshot !== file.snapshot) publish(runtime, file, found.snapshot);
      }
    }
    forgetIfIdle(runtime, file);
    if (!found) throw failure;
    return file.snapshot ? "claimed" : found.text === undefined ? "missing" : "unclaimed";
  };
}

/** Brings the file's snapshot up to date. Rejects, and keeps the old one, if the file is broken. */
export async function sync(runtime: Runtime, file: CredentialFile): Promise<Presence> {
  for (;;) {
    const version = runtime.version + 1;
    const presence = (await inspect(runtime, file))();
    // A write that overtook this read may have met tokens that no plugin has parsed yet.
    if (file.version === version || file.text !== undefined || !file.snapshot) return presence;
  }
}

const CHECK_WAIT_MS = 1000;

/** Looks for other programs' changes. A store that is broken or slow does not stop a request. */
export function check(runtime: Runtime, file: CredentialFile): Promise<void> {
  const finish = () => {
    file.checking = undefined;
  };
  file.checking ??= withDeadline("", Math.min(CHECK_WAIT_MS, runtime.timeoutMs), () =>
    sync(runtime, file).then(finish, finish),
  ).catch(() => {});
  return file.checking;
}

const READS_AT_ONCE = 32;

export async function load(runtime: Runtime): Promise<LoadReport> {
  const listed = await inStore("list", undefined, () => runtime.options.store.list());
  const names = [...new Set([...listed.filter(isFileName), ...runtime.files.keys()])].sort();
  const files = names.map((name) => fileNamed(runtime, name));
  const turn = limiter(READS_AT_ONCE);
  const results = await Promise.all(files.map((file) => inspect(runtime, file, turn())));

  const report: LoadReport = { loaded: [], unclaimed: [], broken: [] };
  // In order of name, so that two files that want one id are settled the same way on every start.
  files.forEach((file, index) => {
    try {
      if (results[index]?.() === "unclaimed") report.unclaimed.push(file.name);
      for (const id of file.ids) report.loaded.push(id);
    } catch (error) {
      report.broken.push({ name: file.name, reason: asError(error).message });
    }
  });
  return report;
}
