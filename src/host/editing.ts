import { checked, flag, object, optional, quote, text } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import type { AuthData } from "../plugin/auth-types.js";
import { isUnredacted, jsonObject } from "../plugin/results.js";
import { fileNamed, slotOf } from "./catalog.js";
import { editChange } from "./changes.js";
import { assertOpen, type CredentialFile, type Runtime } from "./runtime.js";
import type { CredentialEdit } from "./types.js";
import { removeFile, save } from "./writing.js";

export function writable(runtime: Runtime, name: string): CredentialFile {
  assertOpen(runtime);
  if (runtime.options.borrowed?.(name))
    throw new PluginKitError("unsupported", `${quote(name)} is borrowed, so it is never written`);
  return fileNamed(runtime, name);
}

function readEdit(value: unknown): CredentialEdit {
  return checked("invalid-argument", "edit", (at) => {
    const edit = object(value, at) ?? {};
    const clearable = (name: string) => {
      isUnredacted(edit[name], at, name);
      return edit[name] === null ? "" : optional(text, edit[name], at, name)?.trim();
    };
    const metadata = optional(jsonObject, edit.metadata, at, "metadata");
    const cleared = Object.fromEntries(
      Object.keys((metadata && edit.metadata) ?? {}).map((key) => [key, undefined]),
    );
    return {
      disabled: optional(flag, edit.disabled, at, "disabled"),
      prefix: clearable("prefix"),
      proxyUrl: clearable("proxyUrl"),
      label: clearable("label"),
      metadata: metadata && { ...cleared, ...metadata },
    };
  });
}

export async function update(runtime: Runtime, id: string, given: CredentialEdit): Promise<void> {
  const { file, snapshot, record } = slotOf(runtime, id);
  const edit = readEdit(given);
  // A plugin may have copied these out of the file, and its copy must not outlive the original.
  const withoutCopies = (auth: AuthData): AuthData => ({
    ...auth,
    prefix: edit.prefix === undefined ? auth.prefix : undefined,
    proxyUrl: edit.proxyUrl === undefined ? auth.proxyUrl : undefined,
  });
  await save(runtime, writable(runtime, file.name), {
    change: editChange(record.key, snapshot.claim.provider, edit),
    claim: (last) => last && { ...last, parsed: last.parsed.map(withoutCopies) },
  });
  slotOf(runtime, id);
}

export const remove = async (runtime: Runtime, id: string): Promise<void> =>
  removeFile(runtime, writable(runtime, slotOf(runtime, id).file.name));
