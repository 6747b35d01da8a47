import { checked, quote } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { inTurn, limiter } from "../core/limiter.js";
import type { AuthData } from "../plugin/auth-types.js";
import { groupByGrant, isFileName, loginFileName, numberedName } from "../plugin/file.js";
import { jsonObject } from "../plugin/results.js";
import { emit, fileNamed, summariesOf } from "./catalog.js";
import { loginDocument, replaceChange, withLoginTimes } from "./changes.js";
import { readDocument } from "./document.js";
import { writable } from "./editing.js";
import { couldBeSameAccount, type Identity } from "./identity.js";
import { claimOf, tryClaim } from "./plugin-calls.js";
import { sync } from "./reading.js";
import { asError, assertOpen, type CredentialFile, type Runtime } from "./runtime.js";
import type { Claim } from "./snapshot.js";
import type { CredentialSummary } from "./types.js";
import { commit, save, withLock } from "./writing.js";

/** The lock is shared within this host, so two additions to one name must also take turns. */
function claimName<T>(runtime: Runtime, file: CredentialFile, work: () => Promise<T>): Promise<T> {
  file.adder ??= limiter(1);
  const { adder } = file;
  return withLock(runtime, file, () => inTurn(adder(), work));
}

/** Whether a name is free, or holds the same account. Call it within `claimName`. Rejects if the store fails. */
async function isAvailable(
  runtime: Runtime,
  file: CredentialFile,
  provider: string,
  next: Identity,
): Promise<boolean> {
  const presence = await sync(runtime, file).catch((error) =>
    asError(error).code === "store-failed" ? Promise.reject(error) : "broken",
  );
  if (presence !== "claimed" || !file.snapshot) return presence === "missing";
  const { claim, records, document } = file.snapshot;
  const record = records.find(({ id }) => id === next.id) ?? records[0];
  const old = {
    ...record,
    storage: { ...document.json, ...record?.storage },
    label: document.memory.login?.[0]?.label,
  };
  return claim.provider === provider && couldBeSameAccount(old, next);
}

const storageIn = (file: CredentialFile) => file.snapshot?.records[0]?.storage ?? {};

export async function importFile(
  runtime: Runtime,
  name: string,
  source: string,
): Promise<CredentialSummary[]> {
  assertOpen(runtime);
  if (!isFileName(name) || typeof source !== "string") {
    throw new PluginKitError(
      "invalid-argument",
      "importFile takes a plain *.json base name, and the file's text",
    );
  }
  const document = readDocument(source);
  checked("invalid-credential", "credential file", (at) => jsonObject(document.json, at));
  const claim = await claimOf(runtime, name, document);
  if (!claim)
    throw new PluginKitError("invalid-credential", `No plugin claims ${quote(name)}; check its "type"`);

  const file = writable(runtime, name);
  return claimName(runtime, file, async () => {
    if (
      !(await isAvailable(runtime, file, claim.provider, {
        ...(claim.parsed[0] as AuthData),
        label: undefined,
      }))
    ) {
      throw new PluginKitError(
        "conflict",
        `${quote(name)} holds another account, or cannot be read; choose another name`,
      );
    }
    const { disabled, prefix, proxyUrl } = document.fields;
    const change = replaceChange(document, storageIn(file), {
      type: claim.provider,
      disabled,
      prefix,
      proxy_url: proxyUrl,
    });
    await save(runtime, file, { change, claim: () => claim }, source);
    return summariesOf(runtime, file);
  });
}

type Owner = Omit<Claim, "parsed">;

const MAX_NAMES_TRIED = 100;

async function saveGrant(
  runtime: Runtime,
  { provider, auth }: Owner,
  records: AuthData[],
  proxyUrl: string | undefined,
  taken: Set<string>,
): Promise<CredentialFile> {
  const [first] = records as [AuthData];
  const put = async (file: CredentialFile) => {
    const replace = replaceChange(loginDocument(records, provider), storageIn(file), { proxy_url: proxyUrl });
    const change = withLoginTimes(replace, records, runtime.now());
    const document = change(file.snapshot?.document);
    const claim = (document && (await tryClaim(runtime, file.name, document))) ?? {
      provider,
      auth,
      parsed: records,
    };
    await commit(runtime, file, { change, claim: () => claim });
    return file;
  };

  const known = first.id === undefined ? undefined : runtime.slots.get(first.id)?.file.name;
  const wanted = known ?? loginFileName(provider, first.fileName ?? first.id);
  try {
    for (let attempt = 1; attempt <= MAX_NAMES_TRIED; attempt++) {
      const name = numberedName(wanted, attempt);
      if (taken.has(name) || runtime.options.borrowed?.(name)) continue;
      const file = fileNamed(runtime, name);
      if (
        await claimName(
          runtime,
          file,
          async () => (await isAvailable(runtime, file, provider, first)) && put(file),
        )
      )
        return file;
    }
  } catch {
    // The store cannot say whose the name is.
  }
  // A random name is nobody's, so the login is kept even while the store is down.
  const name = loginFileName(provider, undefined);
  if (runtime.options.borrowed?.(name))
    throw new PluginKitError("conflict", "Every name for the new credential is borrowed");
  return put(fileNamed(runtime, name));
}

/** Saves what a login gave. */
export async function saveLogin(
  runtime: Runtime,
  owner: Owner,
  records: readonly AuthData[],
  proxyUrl: string | undefined,
): Promise<CredentialSummary[]> {
  const taken = new Set<string>();
  const summaries: CredentialSummary[] = [];
  for (const group of groupByGrant(records)) {
    const file = await saveGrant(runtime, owner, group, proxyUrl, taken);
    taken.add(file.name);
    emit(runtime, file, "login");
    summaries.push(...summariesOf(runtime, file));
  }
  return summaries;
}
