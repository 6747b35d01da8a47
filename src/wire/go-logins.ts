import type { Document } from "../credential/document.js";
import { groupByGrant, type LoginGroup, loginFileName, numberedName } from "../credential/file-names.js";
import { loginChange } from "../credential/login.js";
import { type Snapshot, snapshotOf } from "../credential/snapshot.js";
import type { AuthData } from "../plugin/auth-types.js";
import { goRecords } from "./go-records.js";
import type { Occasion } from "./occasion.js";
import type { Message } from "./rpc.js";

/** A file that Go's host will save for a login. */
export interface LoginFile {
  readonly name: string;
  readonly records: LoginGroup;
  /** The same account's file that it replaces, if that is known, and all the keys of that file. */
  readonly former?: { readonly snapshot: Snapshot; readonly keys: readonly string[] };
}

/** Go's host shows an operator nothing but the URL, so the code that they must type goes in there. */
export function withUserCode(url: string, userCode: string | undefined): string {
  if (!userCode || url.includes(encodeURIComponent(userCode)) || !URL.canParse(url)) return url;
  const complete = new URL(url);
  complete.searchParams.set("user_code", userCode);
  return complete.href;
}

/** Gives each grant of a login a file with a safe name of its own. Go would write each record over the last. */
export function loginFiles(all: readonly AuthData[], provider: string): LoginFile[] {
  const taken = new Set<string>();
  return groupByGrant(all).map((records) => {
    const wanted = loginFileName(provider, records[0]);
    let name = wanted;
    for (let attempt = 2; taken.has(name); attempt++) name = numberedName(wanted, attempt);
    taken.add(name);
    return { name, records };
  });
}

/** The records from which Go's host will save a login's file. */
export function loginRecords(
  { name, records, former }: LoginFile,
  occasion: Occasion,
): Message<"AuthData">[] {
  const { provider, auth } = occasion;
  const login = { provider, records, proxyUrl: undefined };
  const { change, parsed } = loginChange(former?.snapshot, login, occasion.now());
  const document = change(former?.snapshot.document) as Document;
  const snapshot = snapshotOf(document, { provider, hasRefresh: !!auth?.refresh, parsed }, false);
  // Go brings back each key of an older file that the metadata lacks, even if it holds an old token.
  const cleared = Object.fromEntries((former?.keys ?? []).map((key) => [key, null]));
  return goRecords({ name, snapshot, repeated: { ...cleared, ...document.json } }, occasion);
}
