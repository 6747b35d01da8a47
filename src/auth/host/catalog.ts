import { quote } from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import { defined } from "../../core/json-values.js";
import { notify } from "../../core/options.js";
import { defaultId } from "../credential/file-names.js";
import type { Snapshot } from "../credential/snapshot.js";
import type { LogLevel } from "../plugin/host-context.js";
import { Entry } from "./entry.js";
import { CredentialFile, type FileContext } from "./file.js";
import type { Lifetime } from "./lifetime.js";
import type { Plugins } from "./plugins.js";
import type { Settings } from "./settings.js";
import type { AuthEvent } from "./types.js";

const LOG_LEVELS: Partial<Record<AuthEvent["type"], LogLevel>> = {
  "refresh-failed": "warn",
  broken: "warn",
  revoked: "error",
  unsaved: "error",
};

/** Told when a file's snapshot has changed. `last` are the entries that it had before. */
export type Listener = (file: CredentialFile, last: readonly Entry[]) => void;

/** The files that a host knows of, and the credential ids in them. It reads nothing itself. */
export class Catalog {
  readonly #context: FileContext;
  readonly #files = new Map<string, CredentialFile>();
  /** A missing file keeps its entries here, so that its ids still lead to it when it comes back. */
  readonly #entries = new Map<string, Entry>();
  readonly #entriesByFile = new Map<CredentialFile, readonly Entry[]>();
  /** The files whose credentials exist now. */
  readonly #present = new Set<CredentialFile>();
  readonly #listeners: Listener[] = [];
  /** During the first load: the files that it has found so far. */
  #firstLoad: Set<CredentialFile> | undefined;

  constructor(settings: Settings, plugins: Plugins, lifetime: Lifetime, isRevoked: FileContext["isRevoked"]) {
    this.#context = {
      settings,
      plugins,
      lifetime,
      isRevoked,
      onChange: (file, isOurs) => this.#onChange(file, isOurs),
      onEvent: (file, type, message) => this.announce(file, type, message),
    };
  }

  subscribe(listener: Listener): void {
    this.#listeners.push(listener);
  }

  files(): Iterable<CredentialFile> {
    return this.#files.values();
  }

  unsavedFiles(): CredentialFile[] {
    return [...this.files()].filter((file) => file.unsavedReason);
  }

  known(name: string): CredentialFile | undefined {
    return this.#files.get(name);
  }

  /** The file with this name, whether or not it exists. Use it at once: an idle, missing file may be forgotten. */
  open(name: string): CredentialFile {
    const file = this.#files.get(name) ?? new CredentialFile(name, this.#context);
    this.#files.set(name, file);
    return file;
  }

  /** Forgets a file that is missing, unless there is still work to do on it. */
  forget(file: CredentialFile): void {
    if (!file.isMissing || file.isBusy || file.unsavedReason || this.#files.get(file.name) !== file) return;
    this.#files.delete(file.name);
    this.#dropEntries(file);
  }

  find(id: string): Entry | undefined {
    const entry = this.#entries.get(id);
    return entry?.file.snapshot ? entry : undefined;
  }

  /** The file that has this id, or had it before it went missing. */
  fileOf(id: string): CredentialFile | undefined {
    return this.#entries.get(id)?.file;
  }

  /** @throws `not-found` */
  entry(id: string): Entry {
    const entry = this.find(id);
    if (entry) return entry;
    const missing = `There is no credential ${quote(String(id))}`;
    const reason = this.#files.get(id)?.error?.message;
    throw new PluginKitError("not-found", reason ? `${missing}: ${reason}` : missing);
  }

  entriesIn(file: CredentialFile): readonly Entry[] {
    return this.#present.has(file) ? (this.#entriesByFile.get(file) ?? []) : [];
  }

  entries(): Entry[] {
    return [...this.#present].flatMap((file) => this.entriesIn(file));
  }

  /** Runs the first load. Its files are not announced, and their ids do not depend on which was parsed first. */
  async duringFirstLoad(load: () => Promise<unknown>): Promise<void> {
    this.#firstLoad = new Set();
    await load().finally(() => {
      this.#firstLoad = undefined;
    });
  }

  /** Tells the host's listener and log what happened to each credential in a file. */
  announce(file: CredentialFile, type: AuthEvent["type"], message?: string): void {
    const { onEvent, log } = this.#context.settings;
    const write = (subject: string, fields: object) => {
      const line = `${subject}: ${type}${message ? `: ${message}` : ""}`;
      notify(() => log?.[LOG_LEVELS[type] ?? "info"]?.(line, fields));
    };
    const entries = this.entriesIn(file);
    for (const { id, provider } of entries) {
      notify(() => onEvent?.(defined({ type, id, provider, message })));
      write(`Credential ${quote(id)}`, { id, provider });
    }
    if (entries.length === 0 && type === "broken" && !this.#firstLoad) write(`File ${quote(file.name)}`, {});
  }

  #onChange(file: CredentialFile, isOurs: boolean): void {
    const last = this.#entriesByFile.get(file) ?? [];
    const isNew = file.snapshot !== undefined && !this.#present.has(file);
    if (file.snapshot) {
      if (isNew) this.#firstLoad?.add(file);
      this.#present.add(file);
      this.#assignIds(file, file.snapshot);
    } else {
      this.announce(file, "removed");
      this.#present.delete(file);
    }
    for (const listener of this.#listeners) listener(file, last);
    if (this.#firstLoad) return;
    if (isNew && !isOurs) this.announce(file, "added");
    const fault = file.snapshot?.settings.fault;
    if (fault && fault !== last[0]?.snapshot.settings.fault) this.announce(file, "broken", fault);
  }

  #dropEntries(file: CredentialFile): void {
    for (const entry of this.#entriesByFile.get(file) ?? []) {
      if (this.#entries.get(entry.id) === entry) this.#entries.delete(entry.id);
    }
    this.#entriesByFile.delete(file);
  }

  /** If two records want one id, the later goes by its file's name, and keeps that id from then on. */
  #assignIds(file: CredentialFile, snapshot: Snapshot): void {
    const previous = this.#entriesByFile.get(file) ?? [];
    this.#dropEntries(file);
    const displaced: Entry[] = [];
    const entries = snapshot.records.map((record, index, all) => {
      const last = previous[index];
      const hasGivenWay = last !== undefined && last.record.id === record.id && last.id !== record.id;
      const holder = record.id === undefined ? undefined : this.find(record.id);
      const takesOver = holder !== undefined && this.#goesBefore(file, holder);
      if (takesOver) displaced.push(holder);

      const mayUseOwnId = !hasGivenWay && (!holder || takesOver);
      const id = (mayUseOwnId && record.id) || this.#freeId(defaultId(file.name, index, all.length));
      const entry = new Entry(id, file, snapshot, record);
      this.#entries.set(id, entry);
      return entry;
    });
    this.#entriesByFile.set(file, entries);
    for (const holder of displaced) this.#assignIds(holder.file, holder.snapshot);
  }

  /** In the first load, an id goes to the file whose name comes first, whichever was parsed first. */
  #goesBefore(file: CredentialFile, holder: Entry): boolean {
    if (!this.#firstLoad?.has(holder.file)) return false;
    return file.name < holder.file.name && !holder.hasBeenServed;
  }

  #freeId(wanted: string): string {
    let id = wanted;
    while (this.find(id)) id += "#";
    return id;
  }
}
