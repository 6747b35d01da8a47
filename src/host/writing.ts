import { backoff, idleTimer } from "../core/deadline.js";
import { inTurn, limiter } from "../core/limiter.js";
import { emit, forgetIfIdle, publish } from "./catalog.js";
import { type Change, type Document, readDocument, writeDocument } from "./document.js";
import { applyAll, readText, sync } from "./reading.js";
import {
  asError,
  type CredentialFile,
  inStore,
  type Runtime,
  storeError,
  track,
  type Unlock,
} from "./runtime.js";
import { NEVER } from "./schedule.js";
import { type Claim, snapshotOf } from "./snapshot.js";

/** A change, and what it does to the plugin's records, so that saving never depends on the plugin. */
interface Update {
  readonly change: Change;
  claim(last: Claim | undefined): Claim | undefined;
}

/**
 * Takes the store's lock, or shares it if this host has it already. So an operator's edit need not
 * wait for a slow refresh: writes take turns, and each starts from the newest text.
 */
async function lock(runtime: Runtime, file: CredentialFile): Promise<Unlock> {
  file.lock ??= {
    users: 0,
    acquired: new Promise((resolve, reject) => {
      const work = () =>
        new Promise<void>((release) =>
          resolve(() => {
            release();
            return held;
          }),
        );
      const held: Promise<void> = Promise.resolve()
        .then(() => runtime.options.store.withLock(file.name, work))
        .catch((cause) => reject(storeError("lock", file.name, cause)));
    }),
  };
  const shared = file.lock;
  shared.users++;
  const leave = async () => {
    if (--shared.users > 0) return;
    file.lock = undefined;
    forgetIfIdle(runtime, file);
    await shared.acquired.then(
      (release) => release(),
      () => {},
    );
  };
  await shared.acquired.catch((error) => leave().then(() => Promise.reject(error)));
  return leave;
}

export async function withLock<T>(
  runtime: Runtime,
  file: CredentialFile,
  work: () => Promise<T>,
): Promise<T> {
  const unlock = await lock(runtime, file);
  try {
    return await work();
  } finally {
    await unlock();
  }
}

function adopt(
  runtime: Runtime,
  file: CredentialFile,
  document: Document | undefined,
  claim: Claim | undefined,
): void {
  file.version = ++runtime.version;
  publish(runtime, file, document && claim && snapshotOf(document, claim, file.isBorrowed));
}

/** Writes the pending changes, and then `update`, over the newest text. */
async function write(
  runtime: Runtime,
  file: CredentialFile,
  update: Update | undefined,
  source: string | undefined,
): Promise<void> {
  const changes = [...file.pending];
  if (changes.length === 0 && !update) return;
  const known = file.text;
  const before = await readText(runtime, file.name);
  const document = applyAll(
    update ? [...changes, update.change] : changes,
    before === undefined ? undefined : readDocument(before),
  );
  const text = document && writeDocument(document, source ?? before);
  if (text !== undefined)
    await inStore("write", file.name, () => runtime.options.store.write(file.name, text));
  file.pending.splice(0, changes.length);
  // If someone else changed the file, what the plugin would make of it is not known.
  file.text = before === known && known === file.text ? text : undefined;
  file.checkedAt = file.text === undefined ? -NEVER : runtime.now();
  adopt(
    runtime,
    file,
    applyAll(file.pending, document),
    update ? update.claim(file.snapshot?.claim) : file.snapshot?.claim,
  );
}

/** Stops retrying, and lets other processes at the file again. */
export async function dropRetry({ unsaved }: CredentialFile): Promise<void> {
  if (!unsaved) return;
  const { unlock } = unsaved;
  clearTimeout(unsaved.timer);
  unsaved.unlock = undefined;
  await unlock?.();
}

function markUnsaved(
  runtime: Runtime,
  file: CredentialFile,
  thrown: unknown,
  unlock: Unlock | undefined,
): Unlock | undefined {
  const last = file.unsaved;
  const [error, failures] = [asError(thrown), (last?.failures ?? 0) + 1];
  clearTimeout(last?.timer);
  const retry = () => void save(runtime, file).catch(() => {});
  // The stored token is spent. Keeping the lock stops other processes from sending it, which would end the grant.
  const keeps = !runtime.isClosed && !last?.unlock;
  const timer = runtime.isClosed
    ? undefined
    : idleTimer(retry, backoff(failures, 250, 30_000, Math.random()));
  file.unsaved = { error, failures, timer, unlock: keeps ? unlock : last?.unlock };
  if (!last) emit(runtime, file, "unsaved", error.message);
  return keeps ? undefined : unlock;
}

/** Runs one read-change-write of a file, after this host's earlier ones and under the store's lock. */
async function transact(runtime: Runtime, file: CredentialFile, work: () => Promise<void>): Promise<void> {
  let unlock: Unlock | undefined;
  try {
    unlock = await lock(runtime, file);
    file.writer ??= limiter(1);
    await inTurn(file.writer(), work);
    if (file.unsaved && file.pending.length === 0) {
      const released = dropRetry(file);
      file.unsaved = undefined;
      emit(runtime, file, "saved");
      await released;
    }
    if (file.snapshot && file.text === undefined) await sync(runtime, file).catch(() => {});
  } catch (error) {
    if (file.pending.length > 0) unlock = markUnsaved(runtime, file, error, unlock);
    throw error;
  } finally {
    await unlock?.();
  }
}

/** Saves what is pending, and an `update` that is dropped if the write fails. `source` is the text that it came from. */
export const save = (
  runtime: Runtime,
  file: CredentialFile,
  update?: Update,
  source?: string,
): Promise<void> =>
  track(
    runtime,
    transact(runtime, file, () => write(runtime, file, update, source)),
  );

/** Makes a change that must not be lost. It is served from now on, and written now or as soon as the store allows. */
export async function commit(runtime: Runtime, file: CredentialFile, update: Update): Promise<void> {
  file.pending.push(update.change);
  const { document, claim } = file.snapshot ?? {};
  const next = update.change(document);
  adopt(runtime, file, next, next === document ? claim : update.claim(claim));
  await save(runtime, file).catch(() => {});
}

export async function saveUnsaved(runtime: Runtime): Promise<void> {
  const unsaved = [...runtime.files.values()].filter((file) => file.unsaved);
  await Promise.allSettled(unsaved.map((file) => save(runtime, file)));
}

export function removeFile(runtime: Runtime, file: CredentialFile): Promise<void> {
  const remove = async () => {
    await inStore("remove", file.name, () => runtime.options.store.remove(file.name));
    file.pending = [];
    file.text = undefined;
    adopt(runtime, file, undefined, undefined);
  };
  return track(runtime, transact(runtime, file, remove));
}
