import { quote } from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import { sameJson } from "../../core/json-values.js";
import { grantName, grantOf } from "../credential/grant.js";
import { generationsOf, isSpent, type Lineage, namesOf, nextGeneration } from "../credential/lineage.js";
import { lineageWith, type Refreshed, shareOf } from "../credential/refreshed.js";
import type { Snapshot } from "../credential/snapshot.js";
import { digestOf } from "../credential/tokens.js";
import type { Catalog } from "./catalog.js";
import type { CredentialFile } from "./file.js";
import { type CredentialStore, type Release, takeLock } from "./store.js";

/** The lineage of a grant that a refresh may use up. No other grant is locked, shared or refused. */
const spendable = (snapshot: Snapshot | undefined): Lineage | undefined =>
  snapshot?.grant?.canBeSpent ? snapshot.lineage : undefined;

/** Names a file's grant among those of all providers, if it can be spent. */
function keyOf(snapshot: Snapshot | undefined): string | undefined {
  const lineage = spendable(snapshot);
  return lineage && snapshot?.grant && `${snapshot.claim.provider} ${grantName(snapshot.grant, lineage)}`;
}

/** What a file has in common with any other that may hold its grant by now: that grant, its lineage, or its account. */
function kinshipsOf(snapshot: Snapshot | undefined): string[] {
  const lineage = spendable(snapshot);
  if (!snapshot || !lineage) return [];
  const { account = lineage.origin } = snapshot.records[0];
  return [lineage.grant, lineage.origin, account].map((name) => `${snapshot.claim.provider} ${name}`);
}

/** The names of the store's locks that a refresh holds. No file has such a name. */
interface Locks {
  /** With copies, it keeps other hosts from refreshing the successor before each copy has it. */
  readonly lineage?: string | undefined;
  readonly grant?: string;
}

/** A refresh that waits for its grant. */
export interface Attempt {
  isNeeded(): boolean;
  /** Reads the files that this host has not seen yet, any of which may be a copy. */
  readNewFiles(): Promise<void>;
  /** Asks the plugin, and says whether it did. */
  run(): Promise<boolean>;
}

/** Applies the lineage relation to a host's files, so that no grant is sent twice, whichever file holds it. */
export class Grants {
  readonly #store: CredentialStore;
  readonly #catalog: Catalog;
  /** By provider and origin: the highest generation that this host has seen, and where. It outlives the file. */
  readonly #newest = new Map<string, { generation: number; lineage: Lineage; fileName: string }>();
  /** By kinship: the names of the files that were last seen with it. */
  readonly #kin = new Map<string, Set<string>>();
  /** By key: the names of the borrowed files, whose grants are another program's to spend. */
  readonly #borrowed = new Map<string | undefined, string>();
  /** The refreshes whose own file could not be written. */
  readonly #unsaved = new WeakMap<CredentialFile, Refreshed>();

  constructor(store: CredentialStore, catalog: Catalog) {
    this.#store = store;
    this.#catalog = catalog;
    catalog.subscribe((file, [last]) => this.#onChange(file, last?.snapshot));
  }

  /** Why a file's grant must not be sent, if it must not. */
  refusalOf({ snapshot }: CredentialFile): PluginKitError | undefined {
    if (!snapshot?.canRefresh) return undefined;
    const refusal = (cause: string) => new PluginKitError("conflict", `${cause}; remove it, or log in again`);
    const spender = this.#spenderOf(snapshot);
    if (spender) return refusal(`Its grant is a spent copy of one in ${quote(spender)}`);
    const lender = this.#borrowed.get(keyOf(snapshot));
    if (lender && this.#catalog.known(lender))
      return refusal(`Its grant is a copy of one in ${quote(lender)}, which is borrowed`);
    return undefined;
  }

  /**
   * Runs a refresh if it is still needed once nobody else can send the file's grant. Returns whether it ran.
   *
   * @throws `conflict` if the grant must not be sent, or the error that keeps the file from being locked or read.
   */
  async exclusively(file: CredentialFile, attempt: Attempt): Promise<boolean> {
    while (attempt.isNeeded()) {
      const locks = this.#locksFor(file);
      const hasRun = await this.#withLocks(file, locks, async () => {
        await this.#readAgain(file, attempt);
        // What was read may call for other locks.
        if (!attempt.isNeeded() || !sameJson(this.#locksFor(file), locks)) return false;
        const refusal = this.refusalOf(file);
        if (refusal) throw refusal;
        return attempt.run();
      });
      if (hasRun) return true;
    }
    return false;
  }

  /** Gives each other file that holds the refreshed grant its share of the result. */
  share(file: CredentialFile, refreshed: Refreshed): void {
    const { before, claim } = refreshed;
    const lineage = spendable(before) && lineageWith(before, grantOf(claim.parsed));
    if (!lineage) return;
    this.#note(claim.provider, lineage, file.name);
    for (const holder of this.#relativesOf(file, before)) this.#offer(holder, refreshed);
    this.#unsaved.set(file, refreshed);
    void file.saved?.then(() => {
      if (!file.unsavedReason) this.#unsaved.delete(file);
    });
  }

  #locksFor(file: CredentialFile): Locks {
    const snapshot = file.lastSnapshot;
    const key = keyOf(snapshot);
    if (!snapshot || !key) return {};
    const lineage = `${snapshot.claim.provider} ${snapshot.lineage?.origin}`;
    const hasRelatives = this.#relativesOf(file, snapshot).length > 0;
    return {
      grant: `.grant-${digestOf(key)}.json`,
      lineage: hasRelatives ? `.lineage-${digestOf(lineage)}.json` : undefined,
    };
  }

  /** Runs `work` under these locks and the file's. The grant's may be kept long, so whoever waits for it holds no other. */
  async #withLocks(file: CredentialFile, locks: Locks, work: () => Promise<boolean>): Promise<boolean> {
    let releaseGrant: Release | undefined;
    let releaseLineage: Release | undefined;
    try {
      if (locks.grant) releaseGrant = await takeLock(this.#store, locks.grant);
      if (locks.lineage) releaseLineage = await takeLock(this.#store, locks.lineage);
      return await file.locked(work);
    } finally {
      // A copy may be a link to the file, so its write could finish only now.
      await Promise.all(this.#relativesOf(file, file.lastSnapshot).map(({ writing }) => writing));
      await releaseLineage?.();
      // While the successor is only in memory, other hosts cannot tell that the stored grant is spent.
      if (file.saved && this.#locksFor(file).grant !== locks.grant) void file.saved.then(releaseGrant);
      else await releaseGrant?.();
    }
  }

  /** Reads the file, and every other that another host may have refreshed in its place. */
  async #readAgain(file: CredentialFile, attempt: Attempt): Promise<void> {
    await file.sync();
    // With unsaved changes this host has kept the lock, so its memory is the truth even if the store is down.
    if (file.error && !file.unsavedReason) throw file.error;
    if (!attempt.isNeeded() || !spendable(file.snapshot)) return;
    await attempt.readNewFiles();
    await Promise.all(this.#relativesOf(file, file.snapshot).map((relative) => relative.sync()));
  }

  /** The other files that were last seen to be kin to `snapshot`, a state of `file`. */
  #relativesOf(file: CredentialFile, snapshot: Snapshot | undefined): CredentialFile[] {
    const names = new Set(kinshipsOf(snapshot).flatMap((kinship) => [...(this.#kin.get(kinship) ?? [])]));
    names.delete(file.name);
    return [...names].flatMap((name) => this.#catalog.known(name) ?? []);
  }

  #noteKin(name: string, last: Snapshot | undefined, next: Snapshot | undefined): void {
    for (const kinship of kinshipsOf(last)) {
      const names = this.#kin.get(kinship);
      if (names?.delete(name) && names.size === 0) this.#kin.delete(kinship);
    }
    for (const kinship of kinshipsOf(next))
      this.#kin.set(kinship, (this.#kin.get(kinship) ?? new Set()).add(name));
  }

  #offer(holder: CredentialFile, refreshed: Refreshed): void {
    const { snapshot } = holder;
    const isHolder = snapshot?.canRefresh && keyOf(snapshot) === keyOf(refreshed.before);
    const kept = isHolder && shareOf(snapshot, refreshed);
    if (kept) void holder.keep(kept);
  }

  #note(provider: string, lineage: Lineage, fileName: string): void {
    for (const [origin, generation] of Object.entries(generationsOf(lineage))) {
      const key = `${provider} ${origin}`;
      if (generation > (this.#newest.get(key)?.generation ?? 0))
        this.#newest.set(key, { generation, lineage, fileName });
    }
  }

  /** The name of the file in which a refresh has replaced this one's grant. */
  #spenderOf(snapshot: Snapshot): string | undefined {
    const lineage = spendable(snapshot);
    if (!lineage) return undefined;
    const known = namesOf(lineage).map((name) => this.#newest.get(`${snapshot.claim.provider} ${name}`));
    return known.find((newest) => newest && isSpent(lineage, newest.lineage))?.fileName;
  }

  #onChange(file: CredentialFile, last: Snapshot | undefined): void {
    const { snapshot } = file;
    this.#noteKin(file.name, last, snapshot);
    if (!snapshot?.lineage) return;
    this.#note(snapshot.claim.provider, snapshot.lineage, file.name);
    if (file.isBorrowed) {
      this.#noteBorrowed(file, snapshot, last);
      return;
    }
    // A file that was renamed during its refresh turns up with the grant that the refresh has spent.
    const spender = this.#catalog.known(this.#spenderOf(snapshot) ?? "");
    const refreshed = spender && spender !== file && this.#unsaved.get(spender);
    if (refreshed) this.#offer(file, refreshed);
  }

  /** The other program keeps no record, so each new grant in its file counts as having replaced the last. */
  #noteBorrowed(file: CredentialFile, snapshot: Snapshot, last: Snapshot | undefined): void {
    const key = keyOf(snapshot);
    if (key === keyOf(last) && this.#borrowed.has(key)) return;
    this.#borrowed.delete(keyOf(last));
    if (key) this.#borrowed.set(key, file.name);
    if (!last || key === keyOf(last)) return;
    for (const { lastSnapshot } of this.#relativesOf(file, last)) {
      if (lastSnapshot?.lineage && keyOf(lastSnapshot) === keyOf(last))
        this.#note(last.claim.provider, nextGeneration(lastSnapshot.lineage, ""), file.name);
    }
  }
}
