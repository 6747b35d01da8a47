import { readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { filterKeys, someLeaf } from "../core/json-values.js";
import { mayBelongTo } from "../credential/document.js";
import { numberedName, randomFileName } from "../credential/file-names.js";
import { holdsAccount } from "../credential/login.js";
import { snapshotOf } from "../credential/snapshot.js";
import { EXTRAS_KEY } from "../wire/extras.js";
import type { LoginFile } from "../wire/go-logins.js";
import type { Occasion } from "../wire/occasion.js";
import { type PlaceLogin, parseFile } from "../wire/plugin-service.js";
import type { Message } from "../wire/rpc.js";
import type { AuthFile, AuthFiles } from "./auth-file.js";

type Request = Message<"AuthLoginPollRequest">;
type Reply = Message<"AuthLoginPollResponse">;

/** Where the server writes the parameters of a login's redirect. */
function callbackPath({ host, state = "" }: Request, provider: string): string | undefined {
  const name = `.oauth-${provider}-${state}.oauth`;
  return host?.authDir && /^[\w.-]+$/.test(name) ? join(host.authDir, name) : undefined;
}

/** Polls with the redirect's parameters, if they have come. They are kept until the login has ended. */
export async function pollWithCallback(
  request: Request,
  provider: string,
  poll: (request: Request) => Reply | Promise<Reply>,
): Promise<Reply> {
  const path = callbackPath(request, provider);
  if (!path) return poll(request);
  // The server does not write the file in one step. The next poll finds the whole of it.
  const callback = await readFile(path, "utf8")
    .then(JSON.parse)
    .catch(() => undefined);
  const extras = { ...Object(request.metadata?.[EXTRAS_KEY]), callback };
  const reply = await poll({ ...request, metadata: { ...request.metadata, [EXTRAS_KEY]: extras } });
  if (reply.status !== "pending") await rm(path, { force: true }).catch(() => {});
  return reply;
}

/** The login as it should be saved in `file`, or `undefined` if that may hold another account. */
async function fitInto(file: AuthFile, login: LoginFile, occasion: Occasion): Promise<LoginFile | undefined> {
  const { name } = file;
  const stored = await file.read();
  if (!stored) return { ...login, name };
  const { provider } = occasion;
  const document = file.catchUp(stored.document);
  const isOurs = mayBelongTo(provider, document);
  const parsed = isOurs && (await parseFile(occasion, { fileName: name }, document));
  if (!parsed) return undefined;

  // The copy of the access token that was made for the server ends with the token.
  const storage = parsed[0]?.storage ?? {};
  const isCopy = (key: string, value: unknown) =>
    key === "access_token" && !Object.hasOwn(storage, key) && someLeaf(storage, (leaf) => leaf === value);
  const json = filterKeys(document.json, (key, value) => !isCopy(key, value));
  const snapshot = snapshotOf({ ...document, json }, { provider, hasRefresh: true, parsed }, false);
  if (!holdsAccount(snapshot, { provider, records: login.records, proxyUrl: undefined }, name === login.name))
    return undefined;
  return { ...login, name, former: { snapshot, keys: Object.keys(stored.document.json) } };
}

const MAX_NAMES = 100;

/** A login takes over a file only from the same account, and then keeps the operator's keys and no old token. */
export function loginPlacer(files: AuthFiles): PlaceLogin {
  return async (logins, { host }, occasion) => {
    if (!host?.authDir) return logins;
    const placed: LoginFile[] = [];
    for (const login of logins) {
      let fitted: LoginFile | undefined;
      for (let attempt = 1; !fitted && attempt <= MAX_NAMES; attempt++) {
        const name = numberedName(login.name, attempt);
        if (placed.some((other) => other.name === name)) continue;
        // A file that cannot be read may be another account's, so it is left alone.
        fitted = await fitInto(files.open(join(host.authDir, name)), login, occasion).catch(() => undefined);
      }
      placed.push(fitted ?? { ...login, name: randomFileName(occasion.provider) });
    }
    return placed;
  };
}
