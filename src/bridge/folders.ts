import { basename, dirname, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isFileName } from "../credential/file-names.js";
import { closeEngine, type Engine } from "../host/engine.js";
import type { CredentialFile } from "../host/file.js";
import { type CredentialStore, memoryStore } from "../host/store.js";
import { fileStore } from "../node/file-store.js";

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
export interface ServerFile {
  readonly engine: Engine;
  readonly file: CredentialFile;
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
    let engine = this.#engines.get(folder);
    engine ??= this.#createEngine(folder ? serverStore(folder) : memoryStore(), folder);
    this.#engines.set(folder, engine);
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
