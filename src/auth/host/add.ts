import { checked, quote } from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import { readDocument } from "../credential/document.js";
import {
  groupByGrant,
  isFileName,
  loginFileName,
  numberedName,
  randomFileName,
} from "../credential/file-names.js";
import type { ParsedAuth } from "../credential/grant.js";
import { isRevoked } from "../credential/health.js";
import { planImport } from "../credential/import.js";
import { holdsAccount, type NewLogin, withLogin } from "../credential/replace.js";
import { snapshotOf } from "../credential/snapshot.js";
import { checkUnmasked } from "../credential/tokens.js";
import { isUnredacted } from "../credential/values.js";
import type { Engine } from "./engine.js";
import type { Entry } from "./entry.js";
import type { CredentialFile, Edit } from "./file.js";

// The two ways in which a credential gets into the store: an import, and a login.

/** @throws `unsupported` */
export function assertNotBorrowed(file: CredentialFile): void {
  if (file.isBorrowed)
    throw new PluginKitError("unsupported", `${quote(file.name)} is borrowed, so it is never written`);
}

export async function importFile(
  engine: Engine,
  name: string,
  source: string,
  isForced: boolean,
): Promise<CredentialFile> {
  if (!isFileName(name) || typeof source !== "string")
    throw new PluginKitError(
      "invalid-argument",
      "importFile takes a plain *.json base name, and the file's text",
    );
  const document = readDocument(source);
  checked("invalid-credential", "credential file", (at) => isUnredacted(document.json, at, undefined));
  const claim = await engine.plugins.claim(name, document);
  if (!claim)
    throw new PluginKitError("invalid-credential", `No plugin claims ${quote(name)}; check its "type"`);
  const storages = claim.parsed.map(({ storage }) => storage);
  checked("invalid-credential", "credential file", (at) => checkUnmasked(storages, at));

  const file = engine.catalog.open(name);
  const conflict = (reason: string, advice = ", or pass replace: true") =>
    new PluginKitError("conflict", `${quote(name)} ${reason}; choose another name${advice}`);
  const plan = (): Edit => {
    const isUnreadable = file.error !== undefined || (!file.snapshot && !file.isMissing);
    if (isUnreadable && !isForced) throw conflict("cannot be read, or no plugin claims it");
    const incoming = snapshotOf(document, claim, false);
    const planned = planImport(file.snapshot, incoming, isRevoked(engine.refresher.healthOf(file)));
    if (planned.conflict && !isForced) throw conflict(planned.conflict);
    return { change: planned.change, source, overwrites: isUnreadable };
  };

  try {
    assertNotBorrowed(file);
    await file.locked(async () => {
      if (await engine.loader.isAlias(file))
        throw conflict("differs from a stored name only in letter case", "");
      await file.save(plan);
    });
  } finally {
    if (!file.lastSnapshot) engine.catalog.forget(file);
  }
  if (file.error && !file.snapshot) throw file.error;
  return file;
}

/** Saves a login under a name if that is free, or holds the same account. `isChosen` if it is the plugin's own choice. */
function tryName(
  engine: Engine,
  name: string,
  login: NewLogin,
  isChosen: boolean,
): Promise<CredentialFile | undefined> {
  const file = engine.catalog.open(name);
  const keepIfAvailable = () => {
    const { snapshot, error } = file;
    if (error?.code === "store-failed") throw error;
    const isAvailable = file.isMissing || (snapshot && !error && holdsAccount(snapshot, login, isChosen));
    if (isAvailable) void file.keep(withLogin(snapshot, login, engine.settings.now()));
    return isAvailable;
  };
  return file.locked(async () => {
    if (await engine.loader.isAlias(file)) return undefined;
    if (!(await file.syncThen(keepIfAvailable))) return undefined;
    await file.writing;
    return file;
  });
}

const MAX_NAMES_TRIED = 100;

/** The names of the files that may hold a login's account: first the one named `wanted`, and a backup last. */
function filesOfAccount({ catalog, grants }: Engine, login: NewLogin, wanted: string): string[] {
  const [record] = login.records;
  function mayHoldIt({ provider, snapshot, record: { id, account } }: Entry): boolean {
    if (provider !== login.provider) return false;
    if (id !== undefined && id === record.id) return true;
    if (record.account === undefined) return false;
    // A file that another program wrote declares no account, and may still name this one.
    return account === undefined ? holdsAccount(snapshot, login, false) : account === record.account;
  }
  function rank({ file, snapshot }: Entry): number {
    if (file.name === wanted) return 0;
    return snapshot.disabled || grants.refusalOf(file) ? 2 : 1;
  }
  const found = catalog.entries().filter(mayHoldIt);
  found.sort((a, b) => rank(a) - rank(b) || (a.file.name < b.file.name ? -1 : 1));
  return found.map(({ file }) => file.name);
}

async function saveGrant(
  engine: Engine,
  login: NewLogin,
  taken: ReadonlySet<string>,
): Promise<CredentialFile> {
  const { catalog, settings } = engine;
  const { provider, records } = login;
  const wanted = loginFileName(provider, records[0]);
  const numbered = Array.from({ length: MAX_NAMES_TRIED }, (_, index) => numberedName(wanted, index + 1));
  try {
    for (const name of new Set([...filesOfAccount(engine, login, wanted), ...numbered])) {
      if (taken.has(name) || settings.borrowed?.(name)) continue;
      const file = await tryName(engine, name, login, name === wanted);
      if (file) return file;
    }
  } catch {
    // The store cannot say whose the names are.
  }
  // No other account can have a random name, so the login is kept even while the store is down.
  const file = catalog.open(randomFileName(provider));
  if (file.isBorrowed) throw new PluginKitError("conflict", "Every name for the new credential is borrowed");
  await file.keep(withLogin(undefined, login, settings.now()));
  return file;
}

/** Saves what a login gave, and returns the files. */
export async function saveLogin(
  engine: Engine,
  provider: string,
  records: readonly ParsedAuth[],
  proxyUrl: string | undefined,
): Promise<CredentialFile[]> {
  const files = new Map<string, CredentialFile>();
  const hasRefresh = engine.plugins.auth(provider).refresh !== undefined;
  for (const group of groupByGrant(records)) {
    const login = { provider, hasRefresh, records: group, proxyUrl };
    const file = await saveGrant(engine, login, new Set(files.keys()));
    files.set(file.name, file);
    engine.catalog.announce(file, "login");
  }
  return [...files.values()];
}
