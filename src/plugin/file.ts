import { checksum, randomHex } from "../core/bytes.js";
import { type Cursor, mismatch, optional, report, text } from "../core/checks.js";
import type { JsonObject } from "../core/json.js";
import { cloneJson } from "../core/json-values.js";
import { isSecretName } from "../redaction/secrets.js";
import type { AuthData } from "./auth-types.js";
import { providerId } from "./define.js";
import { isRefreshToken, tokensIn } from "./rotation.js";

/** The keys of a credential file that belong to the host, in any spelling that people use. */
export const isHostKey = (key: string): boolean => /^(?:type|disabled|prefix|proxy[-_]?url)$/i.test(key);

/** The usual spelling of such a key. */
export const hostKeyName = (key: string): string => key.toLowerCase().replace(/^proxy.*/, "proxy_url");

/** Those keys' values. */
export interface HostFields {
  readonly type: string | undefined;
  readonly disabled: boolean | undefined;
  readonly prefix: string | undefined;
  readonly proxyUrl: string | undefined;
}

const SWITCH = new Map<string, boolean | undefined>([
  ["true", true],
  ["1", true],
  ["false", false],
  ["0", false],
  ["", undefined],
]);

/** Reads the host's keys. A misread one would enable a credential or bypass its proxy, so none is guessed. */
export function readHostFields(file: JsonObject, at: Cursor): HostFields {
  const found: Record<string, unknown> = {};
  for (const key in file) {
    if (!isHostKey(key) || file[key] === null) continue;
    const name = hostKeyName(key);
    if (name in found && found[name] !== file[key] && found[name] !== "" && file[key] !== "") {
      report(at, name, "duplicate-field", "is given twice, in two spellings, with different values");
    }
    found[name] ||= file[key];
  }
  const switched = String(found.disabled ?? "")
    .trim()
    .toLowerCase();
  if (!SWITCH.has(switched) || typeof found.disabled === "object")
    mismatch(found.disabled, at, "disabled", "true or false");
  const read = (name: string) => optional(text, found[name], at, name)?.trim();
  return {
    type: providerId(read("type") ?? "") || undefined,
    disabled: SWITCH.get(switched),
    prefix: read("prefix"),
    proxyUrl: read("proxy_url"),
  };
}

/** A plain `*.json` base name, which cannot lead out of its folder. */
export const isFileName = (name: unknown): name is string =>
  typeof name === "string" && /^[^/\\\p{Cc}]{1,250}\.json$/iu.test(name);

/** A file name for a new login that is valid on every system: the plugin's, made safe, or a random one. */
export function loginFileName(provider: string, wanted: string | undefined): string {
  const stem = wanted?.replace(/\.json$/i, "") || `${provider}-${randomHex(8)}`;
  const safe = stem.replace(/[^\w@+=,. -]|^[. -]|\.(?=\.)/g, "_").slice(0, 200);
  // Two names that differ only in what was replaced are still two accounts.
  return `${safe}${safe === stem ? "" : `-${checksum(stem).toString(16)}`}.json`;
}

/** The name to try when `name` is taken. The first attempt is the name itself. */
export const numberedName = (name: string, attempt: number): string =>
  attempt === 1 ? name : name.replace(/(?=\.json$)/i, `-${attempt}`);

/** The id of a record that has none of its own. */
export const defaultId = (fileName: string, index: number, records: number): string =>
  records > 1 ? `${fileName}#${index + 1}` : fileName;

/** Splits a login's records into files. They share one only if they ask for one name and hold one grant. */
export function groupByGrant(records: readonly AuthData[]): [AuthData, ...AuthData[]][] {
  const groups = new Map<string, [AuthData, ...AuthData[]]>();
  for (const record of records) {
    const grant = [isRefreshToken, isSecretName, () => true]
      .map((isWanted) => tokensIn(record.storage, isWanted))
      .find((found) => found.length > 0);
    const key = JSON.stringify([record.fileName, grant?.sort()]);
    if (!groups.get(key)?.push(record)) groups.set(key, [record]);
  }
  return [...groups.values()];
}

/** A plugin's own copy of a file, with its `type` in the form that providers are compared in. */
export const jsonForParse = (json: JsonObject, { type }: HostFields): JsonObject =>
  cloneJson(type ? { ...json, type } : json);
