import { checked, flag, isGiven, mismatch, object, optional, text } from "../../core/checks.js";
import { defined, nonEmpty, own } from "../../core/json-values.js";
import { checkKeys } from "../../core/options.js";
import type { Metadata } from "../plugin/auth-types.js";
import { type Change, documentOf, type Reserved } from "./document.js";
import { barePrefix, withHostKeys, withPriority } from "./host-keys.js";
import { carriedOver } from "./schedule.js";
import { isUnredacted, jsonObject } from "./values.js";

/** An operator's change. `null` or `""` clears a field; `metadata` is merged, and an `undefined` key is cleared. */
export interface CredentialEdit {
  /** This, `prefix`, `proxyUrl` and `priority` apply to every record in the credential's file. */
  readonly disabled?: boolean | undefined;
  readonly prefix?: string | null | undefined;
  readonly proxyUrl?: string | null | undefined;
  /** A pool chooses the highest. */
  readonly priority?: number | null | undefined;
  readonly label?: string | null | undefined;
  readonly metadata?: Metadata | undefined;
}

function readEdit(value: unknown) {
  return checked("invalid-argument", "edit", (at) => {
    const edit = object(value, at) ?? {};
    checkKeys(edit, ["disabled", "prefix", "proxyUrl", "priority", "label", "metadata"], at);
    const clearable = (name: string) => {
      isUnredacted(edit[name], at, name);
      return edit[name] === null ? "" : optional(text, edit[name], at, name)?.trim();
    };
    if (isGiven(edit.priority) && !Number.isSafeInteger(edit.priority))
      mismatch(edit.priority, at, "priority", "an integer");
    const metadata = optional(jsonObject, edit.metadata, at, "metadata");
    const namedKeys = Object.keys((metadata && edit.metadata) ?? {});
    return {
      disabled: optional(flag, edit.disabled, at, "disabled"),
      prefix: barePrefix(clearable("prefix")),
      proxyUrl: clearable("proxyUrl"),
      priority: edit.priority as CredentialEdit["priority"],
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
  const { disabled, prefix, proxyUrl, priority, label, metadata } = readEdit(given);
  return (latest) => {
    if (!latest) return undefined;
    const type = latest.fields.type ? undefined : provider;
    const prioritized = priority === undefined ? latest.json : withPriority(latest.json, priority);
    const json = withHostKeys(prioritized, { type, disabled, prefix, proxy_url: proxyUrl });
    const last = own(latest.reserved.edits ?? {}, recordKey);
    const edit = defined({
      ...last,
      label: label === undefined ? last?.label : label || undefined,
      metadata: nonEmpty(defined({ ...last?.metadata, ...metadata })),
    });
    const edits = nonEmpty(defined({ ...latest.reserved.edits, [recordKey]: nonEmpty(edit) }));
    return documentOf(json, {
      ...latest.reserved,
      schedule: carriedOver(latest, json),
      edits: edits as Reserved["edits"],
    });
  };
}
