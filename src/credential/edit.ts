import { checked, flag, object, optional, text } from "../core/checks.js";
import { defined, nonEmpty, own } from "../core/json-values.js";
import { checkKeys } from "../core/options.js";
import type { Metadata } from "../plugin/auth-types.js";
import { type Change, documentOf, type Memory } from "./document.js";
import { barePrefix, withHostKeys } from "./host-keys.js";
import { isUnredacted, jsonObject } from "./values.js";

/** An operator's change. `null` or `""` clears a field; `metadata` is merged, and an `undefined` key is cleared. */
export interface CredentialEdit {
  /** This, `prefix` and `proxyUrl` apply to every record in the credential's file. */
  readonly disabled?: boolean | undefined;
  readonly prefix?: string | null | undefined;
  readonly proxyUrl?: string | null | undefined;
  readonly label?: string | null | undefined;
  readonly metadata?: Metadata | undefined;
}

function readEdit(value: unknown) {
  return checked("invalid-argument", "edit", (at) => {
    const edit = object(value, at) ?? {};
    checkKeys(edit, ["disabled", "prefix", "proxyUrl", "label", "metadata"], at);
    const clearable = (name: string) => {
      isUnredacted(edit[name], at, name);
      return edit[name] === null ? "" : optional(text, edit[name], at, name)?.trim();
    };
    const metadata = optional(jsonObject, edit.metadata, at, "metadata");
    const namedKeys = Object.keys((metadata && edit.metadata) ?? {});
    return {
      disabled: optional(flag, edit.disabled, at, "disabled"),
      prefix: barePrefix(clearable("prefix")),
      proxyUrl: clearable("proxyUrl"),
      label: clearable("label"),
      metadata: Object.fromEntries(namedKeys.map((key) => [key, metadata?.[key]])),
    };
  });
}

/**
 * The change that applies an operator's edit to the record with `recordKey`.
 *
 * @throws `invalid-argument`
 */
export function editChange(recordKey: string, provider: string, given: CredentialEdit): Change {
  const { disabled, prefix, proxyUrl, label, metadata } = readEdit(given);
  return (latest) => {
    if (!latest) return undefined;
    const type = latest.fields.type ? undefined : provider;
    const json = withHostKeys(latest.json, { type, disabled, prefix, proxy_url: proxyUrl });
    const last = own(latest.memory.edits ?? {}, recordKey);
    const edit = defined({
      ...last,
      label: label === undefined ? last?.label : label || undefined,
      metadata: nonEmpty(defined({ ...last?.metadata, ...metadata })),
    });
    const edits = nonEmpty(defined({ ...latest.memory.edits, [recordKey]: nonEmpty(edit) }));
    return documentOf(json, { ...latest.memory, edits: edits as Memory["edits"] });
  };
}
