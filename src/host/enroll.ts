import { checked, quote } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { readDocument } from "../credential/document.js";
import {
  groupByGrant,
  isFileName,
  loginFileName,
  numberedName,
  randomFileName,
} from "../credential/file-names.js";
import { importChange } from "../credential/import.js";
import { holdsAccount, loginChange, type NewLogin } from "../credential/login.js";
import { snapshotOf } from "../credential/snapshot.js";
import { checkUnmasked } from "../credential/tokens.js";
import { isUnredacted } from "../credential/values.js";
import type { AuthData } from "../plugin/auth-types.js";
import type { Entry } from "./entry.js";
import type { CredentialFile, Edit } from "./file.js";
import type { Loader } from "./loader.js";
import type { Parts } from "./renew.js";

// The two ways in which a credential gets into the store: an import, and a login.

/** The parts of a host that enrolling needs. */
export interface EnrollParts extends Parts {
  readonly loader: Loader;
  isRevoked(file: CredentialFile): boolean;
}

/** @throws `unsupported` */
export function assertNotBorrowed(file: CredentialFile): void {
  if (file.isBorrowed)
    throw new PluginKitError("unsupported", `${quote(file.name)} is borrowed, so it is never written`);
}

export async function importFile(
  parts: EnrollParts,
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
  const claim = await parts.plugins.claim(name, document);
  if (!claim)
    throw new PluginKitError("invalid-credential", `No plugin claims ${quote(name)}; check its "type"`);
  const storages = claim.parsed.map(({ storage }) => storage);
  checked("invalid-credential", "credential file", (at) => checkUnmasked(storages, at));

  const file = parts.catalog.open(name);
  const conflict = (reason: string, advice = ", or pass replace: true") =>
    new PluginKitError("conflict", `${quote(name)} ${reason}; choose another name${advice}`);
  const plan = (): Edit => {
    const isUnreadable = file.error !== undefined || (!file.snapshot && !file.isMissing);
    if (isUnreadable && !isForced) throw conflict("cannot be read, or no plugin claims it");
    const options = { isForced, isRevoked: parts.isRevoked(file) };
    const change = importChange(file.snapshot, snapshotOf(document, claim, false), options);
    if ("refusal" in change) throw conflict(change.refusal);
    return { change, source, overwrites: isUnreadable };
  };

  try {
    assertNotBorrowed(file);
    await file.locked(async () => {
      if (await parts.loader.isAlias(file))
        throw conflict("differs from a stored name only in letter case", "");
      await file.save(plan);
    });
  } finally {
    if (!file.lastSnapshot) parts.catalog.forget(file);
  }
  if (file.error && !file.snapshot) throw file.error;
  return file;
}

function keepLogin({ settings, plugins }: Parts, file: CredentialFile, login: NewLogin): void {
  const { provider } = login;
  const { change, parsed } = loginChange(file.snapshot, login, settings.now());
  file.keep(change, { provider, hasRefresh: plugins.auth(provider).refresh !== undefined, parsed });
}

/** Saves a login under a name if that is free, or holds the same account. `isChosen` if it is the plugin's own choice. */
function tryName(
  parts: EnrollParts,
  name: string,
  login: NewLogin,
  isChosen: boolean,
): Promise<CredentialFile | undefined> {
  const file = parts.catalog.open(name);
  const keepIfAvailable = () => {
    const { snapshot, error } = file;
    if (error?.code === "store-failed") throw error;
    const isAvailable = file.isMissing || (snapshot && !error && holdsAccount(snapshot, login, isChosen));
    if (!isAvailable) return false;
    keepLogin(parts, file, login);
    return true;
  };
  return file.locked(async () => {
    if ((await parts.loader.isAlias(file)) || !(await file.syncThen(keepIfAvailable))) return undefined;
    await file.flush();
    return file;
  });
}

const MAX_NAMES_TRIED = 100;

async function saveGrant(
  parts: EnrollParts,
  login: NewLogin,
  taken: ReadonlySet<string>,
): Promise<CredentialFile> {
  const { catalog, settings } = parts;
  const { provider, records } = login;
  const [record] = records;
  const mayBeItsFile = ({ snapshot, record: { id, account } }: Entry) => {
    if (id !== undefined && id === record.id) return true;
    // A file that another program wrote declares no account, and may still name this one.
    return (
      record.account !== undefined &&
      (account === undefined ? holdsAccount(snapshot, login, false) : account === record.account)
    );
  };
  const known = catalog.entries().filter((entry) => entry.provider === provider && mayBeItsFile(entry));
  const wanted = loginFileName(provider, record);
  const numbered = Array.from({ length: MAX_NAMES_TRIED }, (_, index) => numberedName(wanted, index + 1));
  try {
    for (const name of new Set([...known.map(({ file }) => file.name), ...numbered])) {
      if (taken.has(name) || settings.borrowed?.(name)) continue;
      const file = await tryName(parts, name, login, name === wanted);
      if (file) return file;
    }
  } catch {
    // The store cannot say whose the names are.
  }
  // No other account can have a random name, so the login is kept even while the store is down.
  const file = catalog.open(randomFileName(provider));
  if (file.isBorrowed) throw new PluginKitError("conflict", "Every name for the new credential is borrowed");
  keepLogin(parts, file, login);
  await file.flush();
  return file;
}

/** Saves what a login gave, and returns the files. */
export async function saveLogin(
  parts: EnrollParts,
  provider: string,
  records: readonly AuthData[],
  proxyUrl: string | undefined,
): Promise<CredentialFile[]> {
  const files = new Map<string, CredentialFile>();
  for (const group of groupByGrant(records)) {
    const file = await saveGrant(parts, { provider, records: group, proxyUrl }, new Set(files.keys()));
    files.set(file.name, file);
    parts.catalog.announce(file, "login");
  }
  return [...files.values()];
}
