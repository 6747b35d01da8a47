import type { Document } from "../credential/document.js";
import { groupByGrant, loginFileName, numberedName } from "../credential/file-names.js";
import type { ParsedAuth } from "../credential/grant.js";
import { withLogin } from "../credential/login.js";
import { snapshotOf } from "../credential/snapshot.js";
import type { CallContext } from "./call-context.js";
import { goRecords } from "./go-records.js";
import type { Message } from "./rpc.js";

/** Go's host shows an operator nothing but the URL, so the code that they must type goes in there. */
export function withUserCode(url: string, userCode: string | undefined): string {
  if (!userCode || url.includes(encodeURIComponent(userCode)) || !URL.canParse(url)) return url;
  const complete = new URL(url);
  complete.searchParams.set("user_code", userCode);
  return complete.href;
}

/** The records from which Go's host will save a login. Each grant gets a file of its own, or Go would write each over the last. */
export function loginRecords(all: readonly ParsedAuth[], context: CallContext): Message<"AuthData">[] {
  const { provider, auth } = context;
  const taken = new Set<string>();
  return groupByGrant(all).flatMap((records) => {
    const wanted = loginFileName(provider, records[0]);
    let name = wanted;
    for (let attempt = 2; taken.has(name); attempt++) name = numberedName(wanted, attempt);
    taken.add(name);

    const login = { provider, hasRefresh: !!auth?.refresh, records, proxyUrl: undefined };
    const { change, claim } = withLogin(undefined, login, context.now());
    const snapshot = snapshotOf(change(undefined) as Document, claim, false);
    return goRecords({ name, snapshot, isLogin: true }, context);
  });
}
