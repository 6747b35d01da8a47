import { checksum } from "../../core/bytes.js";
import {
  type Cursor,
  checked,
  count,
  inside,
  list,
  object,
  optional,
  type Reader,
  report,
  text,
  texts,
} from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import type { JsonObject } from "../../core/json.js";
import { MAX_CREDENTIAL_LENGTH, parseCredential, stringifyExact } from "../../core/json-text.js";
import { filterKeys, nonEmpty } from "../../core/json-values.js";
import { readTime } from "../../core/time.js";
import { type HostFields, isHostKey, readHostFields } from "./host-keys.js";
import type { Lineage } from "./lineage.js";

/** The one key of a credential file that is this library's. */
export const RESERVED_KEY = "provider_plugin_kit";

/** What a login said of one record, and `parse` may not be able to say again. */
export type LoginRecord = {
  readonly id?: string | undefined;
  readonly account?: string | undefined;
  readonly label?: string | undefined;
  readonly attributes?: Readonly<Record<string, string>> | undefined;
  readonly metadata?: JsonObject | undefined;
  /** Where its storage differs from the first record's. */
  readonly storage?: JsonObject | undefined;
};

/** What the host keeps under the reserved key, as it is in the file. */
export type Reserved = {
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
  readonly lineage?: Omit<Lineage, "alias"> | undefined;
  /** The storage's keys, besides well-known tokens and times, whose values logins and refreshes have replaced. */
  readonly renewed?: readonly string[] | undefined;
  /** Those that they have only added. */
  readonly added?: readonly string[] | undefined;
  /** From earlier releases: the digests of grants that were spent, or were only replaced. */
  readonly spent?: readonly string[] | undefined;
  readonly enrolled?: readonly string[] | undefined;
};

/** A credential file's content. */
export interface Document {
  /** Every key but the reserved one. */
  readonly json: JsonObject;
  readonly fields: HostFields;
  readonly reserved: Reserved;
}

/**
 * Every write is a change: a function from the file's newest content to its next. So no write erases an edit.
 * `undefined` means that there is no file.
 */
export type Change = (latest: Document | undefined) => Document | undefined;

export const documentOf = (json: JsonObject, reserved: Reserved): Document => ({
  json,
  reserved,
  fields: checked("invalid-credential", "credential file", (at) => readHostFields(json, at)),
});

/** A lineage as a file keeps it. */
export const savedLineage = ({ origin, generation, grant, earlier }: Lineage): Reserved["lineage"] => ({
  origin,
  generation,
  grant,
  earlier: nonEmpty(earlier),
});

/** The content that a plugin's `parse` is given. Its `type` is in the usual spelling. */
export const jsonToParse = ({ json, fields }: Document): JsonObject =>
  fields.type ? { ...json, type: fields.type } : json;

/** A checksum of the plugin's part of a file, whatever the order of its top-level keys. It is part of the file format. */
export function stampOf(json: JsonObject): string {
  let sum = 0;
  for (const key in json) {
    const value = json[key];
    if (value === undefined || isHostKey(key)) continue;
    sum = (sum + checksum(key + (typeof value === "string" ? value : JSON.stringify(value)))) >>> 0;
  }
  return sum.toString(16);
}

const checkRecord: Reader<unknown> = (value, outer, key) => {
  const at = inside(outer, key);
  const fields = object(value, at) ?? {};
  for (const name of ["id", "account", "label"]) optional(text, fields[name], at, name);
  for (const name of ["attributes", "metadata", "storage"]) optional(object, fields[name], at, name);
};

const checkLineage: Reader<unknown> = (value, outer, key) => {
  const at = inside(outer, key);
  const lineage = object(value, at);
  if (!lineage) return;
  for (const name of ["origin", "grant"]) text(lineage[name], at, name);
  count(lineage.generation, at, "generation");
  for (const [origin, generation] of Object.entries(optional(object, lineage.earlier, at, "earlier") ?? {}))
    count(generation, inside(at, "earlier"), origin);
};

/** Checks the reserved key, which people can edit too. What it does not know it leaves in place. */
function readReserved(value: unknown, at: Cursor): Reserved {
  const reserved = object(value, at) ?? { version: 1 };
  if (reserved.version !== 1)
    report(at, "version", "unsupported-version", "must be 1, the only version that this release reads");
  const schedule = optional(object, reserved.schedule, at, "schedule") ?? {};
  for (const name of ["refreshed_at", "next_refresh_after", "expires_at"]) {
    if (Number.isNaN(readTime(schedule[name])))
      report(inside(at, "schedule"), name, "invalid-time", "is not a time");
  }
  list(checkRecord, reserved.login ?? [], at, "login");
  optional(object, reserved.metadata, at, "metadata");
  optional(checkLineage, reserved.lineage, at, "lineage");
  for (const name of ["spent", "renewed", "added", "enrolled"]) optional(texts, reserved[name], at, name);
  for (const [key, edit] of Object.entries(optional(object, reserved.edits, at, "edits") ?? {}))
    checkRecord(edit, inside(at, "edits"), key);
  return filterKeys(reserved as JsonObject, (key, item) => key !== "version" && item !== null);
}

/**
 * A file's content, from all the keys of its parsed text.
 *
 * @throws `invalid-credential`, which names the place and never quotes the file.
 */
export function documentFrom(all: JsonObject): Document {
  if (all[RESERVED_KEY] === undefined) return documentOf(all, {});
  const { [RESERVED_KEY]: value, ...json } = all;
  return checked("invalid-credential", "credential file", (at) => ({
    json,
    fields: readHostFields(json, at),
    reserved: readReserved(value, inside(at, RESERVED_KEY)),
  }));
}

/** @throws `invalid-credential`, which names the place and never quotes the file. */
export const readDocument = (source: string): Document =>
  documentFrom(checked("invalid-credential", "credential file", (at) => parseCredential(source, at)));

/** The value of the reserved key, or `undefined` if there is nothing to remember. */
export function reservedValue(reserved: Reserved): JsonObject | undefined {
  const remembers = Object.values(reserved).some((value) => value !== undefined);
  return remembers ? { version: 1, ...reserved } : undefined;
}

/** The file's text. Large integers keep the digits that they had in `source`. */
export function writeDocument({ json, reserved }: Document, source: string | undefined): string {
  const written = `${stringifyExact({ ...json, [RESERVED_KEY]: reservedValue(reserved) }, source, 2)}\n`;
  if (written.length <= MAX_CREDENTIAL_LENGTH) return written;
  throw new PluginKitError(
    "invalid-credential",
    `The credential file would be over ${MAX_CREDENTIAL_LENGTH} characters`,
  );
}
