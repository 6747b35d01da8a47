import { readFile, rm } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Change, readDocument } from "../../auth/credential/document.js";
import { isFileName, safeFileName } from "../../auth/credential/file-names.js";
import { isExpired, isRevoked } from "../../auth/credential/health.js";
import { hasUnseenToken, type Snapshot } from "../../auth/credential/snapshot.js";
import { saveLogin } from "../../auth/host/add.js";
import { closeEngine, type Engine } from "../../auth/host/engine.js";
import type { Entry } from "../../auth/host/entry.js";
import type { CredentialFile } from "../../auth/host/file.js";
import { SCAN_MS } from "../../auth/host/scheduler.js";
import { type CredentialStore, memoryStore } from "../../auth/host/store.js";
import { fileStore } from "../../auth/node/file-store.js";
import { idleTimer } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { toIso } from "../../core/time.js";
import { withoutAuthorization } from "../wire/attributes.js";
import type { CallContext } from "../wire/call-context.js";
import { goId, goRecord, goRecords } from "../wire/go-records.js";
import type { SaveLogin } from "../wire/handler.js";
import { asRecords, EXTRAS_KEY } from "../wire/records.js";
import { type Call, invoke, type Message } from "../wire/rpc.js";

/** An account serves again within a minute of its upstream's recovery, so no retry waits longer than this. */
export const MAX_BACKOFF_MS = 45_000;
/** Soon after a refresh, the server's rests for a 429 or an outage are shorter than this. A 401's is half an hour. */
const SHORT_REST_MS = 300_000;
/** An account whose every new token is refused for a quarter of an hour is left to the server. */
const MAX_WAKES = 20;
/** The pauses between reads of a file that the server may be halfway through writing. */
const REREAD_PAUSES_MS = [5, 20, 75];

/** The server's folder. The server takes no lock, and empties a file before it writes it again. */
function serverStore(folder: string): CredentialStore {
  const store = fileStore(folder);
  async function read(name: string): Promise<string | undefined> {
    for (const pause of REREAD_PAUSES_MS) {
      const text = await store.read(name);
      if (text === undefined || text.trimEnd().endsWith("}")) return text;
      await sleep(pause);
    }
    return store.read(name);
  }
  return { ...store, read };
}

/** A credential file of the server's, and the engine for its folder. */
interface ServerFile {
  readonly engine: Engine;
  readonly file: CredentialFile;
}

/**
 * Changes a file, but not its credential. The server then reads it again, gives its settings, asks for its models,
 * and ends every account's rest. It never rejects.
 */
export async function touch(file: CredentialFile): Promise<void> {
  const touched_at = toIso(Date.now());
  const change: Change = (latest) => latest && { ...latest, reserved: { ...latest.reserved, touched_at } };
  await file.save(() => ({ change })).catch(() => {});
}

/**
 * Runs the engine's schedule for the files whose refresh has failed, which the server would leave for up to half
 * an hour. The others are the server's to refresh: it writes its own tokens back after every chat.
 */
function retryFailures({ catalog, loader, refresher }: Engine): void {
  refresher.scheduler.start({
    tick() {
      const failing = [...catalog.files()].filter((file) => refresher.healthOf(file).failure);
      refresher.startDue(failing);
      return refresher.nextTime(failing);
    },
    scan: () => void loader.scan(SCAN_MS / 2),
  });
}

/** An engine for each folder in which the server has shown a credential. */
export class Folders {
  readonly #createEngine: (store: CredentialStore, folder: string | undefined) => Engine;
  /** The one without a folder holds the credentials that have no file, in memory. */
  readonly #engines = new Map<string | undefined, Engine>();

  constructor(createEngine: (store: CredentialStore, folder: string | undefined) => Engine) {
    this.#createEngine = createEngine;
  }

  engineFor(given: string | undefined): Engine {
    const folder = given && resolve(given);
    const known = this.#engines.get(folder);
    if (known) return known;
    const engine = this.#createEngine(folder ? serverStore(folder) : memoryStore(), folder);
    this.#engines.set(folder, engine);
    retryFailures(engine);
    return engine;
  }

  /** The file at `path`, if that can be a credential file's. */
  open(path: string | undefined): ServerFile | undefined {
    if (path === undefined || !isFileName(basename(path))) return undefined;
    const engine = this.engineFor(dirname(path));
    return { engine, file: engine.catalog.open(basename(path)) };
  }

  /** Lets the running refreshes end, and leaves every file with its live tokens. */
  async close(): Promise<void> {
    const engines = () => [...this.#engines.values()];
    // The server may go on asking until this process has gone.
    do await Promise.all(engines().map((engine) => closeEngine(engine)));
    while (engines().some(({ refresher }) => refresher.filesInProgress().length > 0));
    this.#engines.clear();
  }
}

// The server's calls about credentials, answered from the engine that this library's own host uses.

type RefreshRequest = Message<"AuthRefreshRequest">;
type Credential = Pick<RefreshRequest, "id" | "storage" | "attributes">;
type PollRequest = Message<"AuthLoginPollRequest">;
type PollReply = Message<"AuthLoginPollResponse">;

/** Answers `auth.parse`. If the server has written spent tokens back, it is given the live ones, and so is the file. */
export async function parseFile(
  { file }: ServerFile,
  name: string,
  text: string,
  context: CallContext,
): Promise<Message<"AuthParseResponse">> {
  await file.show(text);
  if (file.error) throw file.error;
  const { snapshot } = file;
  if (!snapshot) return { handled: false };
  return { handled: true, ...asRecords(goRecords({ name, snapshot, text }, context)) };
}

/** The credential's file. One that has none is kept in memory, under its id. */
async function fileOf(folders: Folders, { id = "", attributes }: Credential, text: string) {
  const onDisk = folders.open(attributes?.path);
  if (onDisk) return onDisk;
  const engine = folders.engineFor(undefined);
  await engine.settings.store.write(safeFileName(id), text);
  return { engine, file: engine.catalog.open(safeFileName(id)) };
}

/** Whether the file has a working token that the server has missed, as it does when it discards a reply. */
async function isServerBehind({ engine, file }: ServerFile, snapshot: Snapshot, text: string) {
  if (isExpired(snapshot, engine.settings.now())) return false;
  const seen = await engine.plugins.claim(file.name, readDocument(text)).catch(() => undefined);
  return (
    seen !== undefined &&
    hasUnseenToken(
      snapshot,
      seen.parsed.map(({ storage }) => storage),
    )
  );
}

/** The position of the record that the server has asked about. */
function indexOf({ id: asked }: Credential, name: string, snapshot: Snapshot): number {
  const ids = snapshot.records.map((_, index) => goId({ name, snapshot }, index));
  // For a file in a subfolder, the server's id starts with that folder.
  const index = ids.findIndex((id) => asked === id || asked?.endsWith(`/${id}`));
  return Math.max(0, index);
}

/** Reads the file. A process that replaces a dead one is shown no file, and the server's memory may be the newer. */
async function readBoth(file: CredentialFile, serversText: string): Promise<void> {
  if (!file.lastSnapshot) await file.show(serversText);
  await file.sync();
}

/** @throws `not-found`, or why the file cannot be read. */
function entryIn({ engine, file }: ServerFile, request: Credential): Entry {
  const entry = file.snapshot && engine.catalog.entriesIn(file)[indexOf(request, file.name, file.snapshot)];
  if (entry) return entry;
  throw (
    file.error ?? new PluginKitError("not-found", "The credential's file is missing, or is not this plugin's")
  );
}

/** The credential that the server has chosen for a chat. The server shows each change of a file, so none is read again. */
export async function credentialOfChat(folders: Folders, chat: Credential) {
  const text = String(chat.storage ?? "");
  const { engine, file } = await fileOf(folders, chat, text);
  if (!file.snapshot || !chat.attributes?.path) await readBoth(file, text);
  return { engine, entry: entryIn({ engine, file }, chat) };
}

/** Answers `auth.refresh` from the credential's file, which is refreshed unless the server is only behind. */
export async function refreshFile(
  folders: Folders,
  request: RefreshRequest,
  context: CallContext,
): Promise<Message<"AuthRefreshResponse">> {
  const text = String(request.storage ?? "");
  const { engine, file } = await fileOf(folders, request, text);
  await readBoth(file, text);
  const entry = entryIn({ engine, file }, request);
  const before = entry.snapshot;

  if (!(await isServerBehind({ engine, file }, before, text))) {
    await engine.refresher.refreshNow(entry, undefined);
    const health = engine.refresher.healthOf(file);
    if (isRevoked(health)) throw health.failure?.error;
  }
  const snapshot = file.lastSnapshot ?? before;
  const record = goRecord(
    { name: file.name, snapshot, text },
    indexOf(request, file.name, snapshot),
    context,
  );
  // The server's own attributes, such as the file's path, would be lost if the reply left them out.
  const attributes = { ...withoutAuthorization(request.attributes), ...record.attributes };
  const auth = { ...record, id: request.id, fileName: undefined, attributes };
  return { auth, nextRefreshAfter: record.nextRefreshAfter };
}

/** Saves logins as the host does, so that one takes over a file only from the same account. */
export function loginSaver(folders: Folders): SaveLogin {
  return async (records, { host }, context) => {
    if (!host?.authDir) return undefined;
    const engine = folders.engineFor(host.authDir);
    await engine.loader.scan();
    const files = await saveLogin(engine, context.provider, records, undefined);
    // A login may give only what is traded for an access token. If that fails, it is retried as any refresh is.
    for (const entry of files.flatMap((file) => engine.catalog.entriesIn(file))) {
      if (isExpired(entry.snapshot, context.now())) await engine.refresher.refreshIfDue(entry, undefined);
    }
    return files.flatMap(({ name, lastSnapshot: snapshot }) =>
      snapshot ? goRecords({ name, snapshot, isLogin: true }, context) : [],
    );
  };
}

/**
 * Gives the function to call after each refresh of the server's. If the new token gets a 401 too, the server rests the
 * account and tells no plugin, so this looks a little later, and ends that rest.
 */
export function restWatcher(folders: Folders, callHost: Call): (path: string | undefined) => void {
  const wakesInARow = new WeakMap<CredentialFile, number>();
  const timers = new Map<string | undefined, ReturnType<typeof idleTimer>>();

  async function wakeIfResting(path: string | undefined): Promise<void> {
    const opened = folders.open(path);
    // A failed refresh has its own retries, and a dead grant has none.
    if (!opened || opened.engine.refresher.healthOf(opened.file).failure) return;
    const { files = [] } = await invoke(callHost, "host.auth.list", {});
    const resting = files.filter((listed) => listed.path === path && listed.status === "error");
    // The server gives no time if only some of the account's models rest.
    const isLong = resting.some(({ restsUntil }) => !restsUntil || +restsUntil > Date.now() + SHORT_REST_MS);
    const wakes = isLong ? (wakesInARow.get(opened.file) ?? 0) + 1 : 0;
    wakesInARow.set(opened.file, wakes);
    if (isLong && wakes <= MAX_WAKES) await touch(opened.file);
  }

  return (path) => {
    clearTimeout(timers.get(path));
    const look = () => timers.delete(path) && wakeIfResting(path).catch(() => {});
    timers.set(path, idleTimer(look, MAX_BACKOFF_MS));
  };
}

/** Brings back the accounts that a dead process may have left resting, and has the server give its settings. */
export async function resumeAfterRestart(folders: Folders, provider: string, callHost: Call): Promise<void> {
  const { files = [] } = await invoke(callHost, "host.auth.list", {});
  const ours = files.filter((listed) => listed.provider === provider);
  const resting = ours.filter(({ status }) => status === "error");
  for (const { path } of resting.length > 0 ? resting : ours.slice(0, 1)) {
    const opened = folders.open(path);
    if (!opened) continue;
    await opened.engine.loader.scanAfter(SCAN_MS);
    await touch(opened.file);
  }
}

/** Where the server writes the parameters of a login's redirect. */
function callbackPath({ host, state = "" }: PollRequest, provider: string): string | undefined {
  const name = `.oauth-${provider}-${state}.oauth`;
  return host?.authDir && /^[\w.-]+$/.test(name) ? join(host.authDir, name) : undefined;
}

/** Polls with the redirect's parameters, if they have come. They are kept until the login has ended. */
export async function pollWithCallback(
  request: PollRequest,
  provider: string,
  poll: (request: PollRequest) => PollReply | Promise<PollReply>,
): Promise<PollReply> {
  const path = callbackPath(request, provider);
  if (!path) return poll(request);
  // The server does not write the file in one step. The next poll finds the whole of it.
  const callback = await readFile(path, "utf8")
    .then(JSON.parse)
    .catch(() => undefined);
  const extras = { ...Object(request.metadata?.[EXTRAS_KEY]), callback };
  const reply = await poll({ ...request, metadata: { ...request.metadata, [EXTRAS_KEY]: extras } });
  if (reply.status !== "pending") await rm(path, { force: true }).catch(() => {});
  return reply;
}
