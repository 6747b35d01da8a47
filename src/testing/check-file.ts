import type { JsonObject } from "../core/json.js";
import { someLeaf } from "../core/json-values.js";
import { refreshTokenOf } from "../credential/tokens.js";
import type { Caller } from "../invoke/guard.js";
import { callParse } from "../invoke/methods.js";
import type { AuthData } from "../plugin/auth-types.js";
import type { Trial } from "./trial.js";

export const parsing =
  ({ auth, provider }: Trial, json: JsonObject) =>
  (call: Caller): Promise<readonly AuthData[] | undefined> =>
    callParse(call, auth, { provider, path: "check.json", fileName: "check.json", json });

/** Reports a storage that lacks the refresh token of `source`. */
export function checkKept(trial: Trial, method: string, source: unknown, storage: unknown): void {
  const token = refreshTokenOf(source);
  if (token && !someLeaf(storage, (leaf) => leaf === token))
    trial.report(method, "dropped-token", "does not keep the newest refresh token in its storage");
}

/** After a restart the host has only the file, so what is stored must parse to the same grant. */
export async function checkReadsBack(
  trial: Trial,
  method: string,
  file: JsonObject,
): Promise<AuthData | undefined> {
  const again = await trial.call("parse", parsing(trial, { ...file, type: trial.provider }));
  const [record] = ("value" in again && again.value) || [];
  if (!record) return trial.report(method, "unreadable", "stores something that parse does not accept");
  checkKept(trial, method, file, record.storage);
  return record;
}
