import { type Cursor, checked, list, object, optional, type Reader, report, text } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { MAX_CREDENTIAL_LENGTH, parseCredential, stringifyExact } from "../core/json-text.js";
import { filterKeys } from "../core/json-values.js";
import { readTime } from "../core/time.js";
import { type HostFields, readHostFields } from "../plugin/file.js";

/** The one key of a credential file that is this library's. */
const RESERVED_KEY = "provider_plugin_kit";

/** What a login said of one record, and `parse` may not be able to say again. */
export type LoginRecord = {
  readonly id?: string | undefined;
  readonly label?: string | undefined;
  readonly attributes?: Readonly<Record<string, string>> | undefined;
  readonly metadata?: JsonObject | undefined;
  /** Where its storage differs from the first record's. */
  readonly storage?: JsonObject | undefined;
};

/** What the host keeps under the reserved key, as it is in the file. */
export type Memory = {
  /** The times from the last login or refresh. They hold while the rest of the file matches `stamp`. */
  readonly schedule?:
    | {
        readonly stamp: string;
        readonly refreshed_at?: string | undefined;
        readonly next_refresh_after?: string | undefined;
        readonly expires_at?: string | undefined;
      }
    | undefined;
  readonly login?: readonly LoginRecord[] | undefined;
  /** What refreshes have set. */
  readonly metadata?: JsonObject | undefined;
  /** The operator's, by the record's own id or else its position. */
  readonly edits?:
    | Readonly<
        Record<string, { readonly label?: string | undefined; readonly metadata?: JsonObject | undefined }>
      >
    | undefined;
};

/** A credential file's content. */
export interface Document {
  /** Every key but the reserved one. */
  readonly json: JsonObject;
  readonly fields: HostFields;
  readonly memory: Memory;
}

/** Turns the newest content, or none, into what should be saved, or nothing. */
export type Change = (latest: Document | undefined) => Document | undefined;

export const documentOf = (json: JsonObject, memory: Memory): Document => ({
  json,
  memory,
  fields: checked("invalid-credential", "credential file", (at) => readHostFields(json, at)),
});

/** Checks the reserved key, which people can edit too. What it does not know it leaves in place. */
function readMemory(value: unknown, outer: Cursor): Memory {
  const inside = (...path: (string | number)[]) => ({ path: [RESERVED_KEY, ...path], issues: outer.issues });
  const memory = object(value, inside()) ?? { version: 1 };
  if (memory.version !== 1)
    report(inside(), "version", "unsupported-version", "must be 1, the only version that this release reads");
  const record: Reader<unknown> = (item, at, key) => {
    const here = inside(...at.path.slice(1), key as string);
    const fields = object(item, here) ?? {};
    for (const name of ["id", "label"]) optional(text, fields[name], here, name);
    for (const name of ["attributes", "metadata", "storage"]) optional(object, fields[name], here, name);
  };
  const schedule = optional(object, memory.schedule, inside(), "schedule") ?? {};
  for (const name of ["refreshed_at", "next_refresh_after", "expires_at"]) {
    if (Number.isNaN(readTime(schedule[name])))
      report(inside("schedule"), name, "invalid-time", "is not a time");
  }
  list(record, memory.login ?? [], inside(), "login");
  optional(object, memory.metadata, inside(), "metadata");
  for (const [key, edit] of Object.entries(optional(object, memory.edits, inside(), "edits") ?? {}))
    record(edit, inside("edits"), key);
  return filterKeys(memory as JsonObject, (key, item) => key !== "version" && item !== null);
}

/** @throws `invalid-credential`, which names the place and never quotes the file. */
export function readDocument(source: string): Document {
  return checked("invalid-credential", "credential file", (at) => {
    const all = parseCredential(source, at);
    if (!all) return undefined;
    if (all[RESERVED_KEY] === undefined) return { json: all, fields: readHostFields(all, at), memory: {} };
    const { [RESERVED_KEY]: reserved, ...json } = all;
    return { json, fields: readHostFields(json, at), memory: readMemory(reserved, at) };
  });
}

/** The file's text. Large integers keep the digits that they had in `source`. */
export function writeDocument({ json, memory }: Document, source: string | undefined): string {
  const remembers = Object.values(memory).some((value) => value !== undefined);
  const written = `${stringifyExact({ ...json, [RESERVED_KEY]: remembers ? { version: 1, ...memory } : undefined }, source, 2)}\n`;
  if (written.length <= MAX_CREDENTIAL_LENGTH) return written;
  throw new PluginKitError(
    "invalid-credential",
    `The credential file would be over ${MAX_CREDENTIAL_LENGTH} characters`,
  );
}
