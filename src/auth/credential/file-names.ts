import { checksum, randomHex } from "../../core/bytes.js";
import type { AuthData } from "../plugin/auth-types.js";
import { grantValueOf, type ParsedAuth } from "./grant.js";
import { digestOf, tokensIn } from "./tokens.js";

/** Whether a name is a plain `*.json` base name, which cannot lead out of its folder. */
export const isFileName = (name: unknown): name is string =>
  typeof name === "string" && /^[^/\\\p{Cc}]{1,250}\.json$/iu.test(name);

export const randomFileName = (provider: string): string => safeFileName(`${provider}-${randomHex(8)}`);

/** A file name that is valid on every system. */
export function safeFileName(wanted: string): string {
  const stem = wanted.replace(/\.json$/i, "");
  const safe = stem.replace(/[^\w@+=,. -]|^[. -]|^$|\.(?=\.)/g, "_").slice(0, 200);
  // Two names that differ only in the replaced characters must stay different.
  return `${safe}${safe === stem ? "" : `-${checksum(stem).toString(16)}`}.json`;
}

/** The name that a login's record asks for. */
export function loginFileName(provider: string, { fileName, id, account }: AuthData): string {
  // The digest keeps apart two accounts whose names differ only in letter case.
  const wanted = fileName ?? id ?? (account && `${provider}-${account.slice(0, 80)}-${digestOf(account)}`);
  return wanted ? safeFileName(wanted) : randomFileName(provider);
}

/** The name to try when `name` is taken. The first attempt is the name itself. */
export const numberedName = (name: string, attempt: number): string =>
  attempt === 1 ? name : name.replace(/(?=\.json$)/i, `-${attempt}`);

/** The id of a record that has none of its own. */
export const defaultId = (fileName: string, index: number, records: number): string =>
  records > 1 ? `${fileName}#${index + 1}` : fileName;

/** The records of a login that go into one file. */
export type LoginGroup = [ParsedAuth, ...ParsedAuth[]];

/** Splits a login's records into files. They share one only if they ask for one name and hold one grant. */
export function groupByGrant(records: readonly ParsedAuth[]): LoginGroup[] {
  const groups = new Map<string, LoginGroup>();
  for (const record of records) {
    const { fileName, storage } = record;
    const tokens = grantValueOf(record) ?? tokensIn(storage).sort().join();
    const key = JSON.stringify([fileName, tokens || storage]);
    const group = groups.get(key);
    if (group) group.push(record);
    else groups.set(key, [record]);
  }
  return [...groups.values()];
}
