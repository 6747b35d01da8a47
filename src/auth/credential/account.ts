import { isObject } from "../../core/checks.js";
import { own } from "../../core/json-values.js";
import type { AuthData } from "../plugin/auth-types.js";
import { isAccountKey, keyName, kindOf } from "./keys.js";
import type { Snapshot } from "./snapshot.js";
import { claimsIn, tokensIn } from "./tokens.js";

/** What can tell one account from another. `fileName` is the name that the plugin chose at a login. */
export type Identity = Pick<
  AuthData,
  "account" | "id" | "fileName" | "label" | "storage" | "metadata" | "attributes"
>;

/** What a file says of the account of one of its records. The plugin's storage may be only a part of the file. */
export function identityOf({ document, records }: Snapshot, id?: string): Identity {
  const record = records.find((candidate) => candidate.id === id) ?? records[0];
  const label = document.reserved.login?.[0]?.label;
  return { ...record, label, storage: { ...document.json, ...record.storage } };
}

/** On `unknown`, callers take the path that loses nothing. */
export type AccountMatch = "same" | "different" | "unknown";

/** The values of the well-known keys that name an account, at any depth or in its ID token, by key name. */
function factsOf({ account, storage, metadata, attributes }: Identity): Map<string, string> {
  const facts = new Map<string, Set<string>>();
  const walk = (value: unknown, name: string): void => {
    const isFact = isAccountKey(name);
    if (Array.isArray(value)) for (const item of value) walk(item, name);
    else if (isObject(value)) {
      // In { organization: { id } }, the id is the organization's.
      for (const key in value) walk(value[key], isFact && /^(?:uu)?id$/i.test(key) ? name : keyName(key));
    } else if (isFact && value && value !== true) {
      const text = String(value).trim();
      facts.set(name, (facts.get(name) ?? new Set()).add(name.includes("email") ? text.toLowerCase() : text));
    }
  };
  const { sub, email } = claimsIn(tokensIn(storage, "idToken")[0]);
  walk({ sub, email, ...metadata, ...attributes, ...storage }, "");
  // A declared account is the plugin's summary of the other facts, and a file from another program lacks it.
  if (account !== undefined && storage.account === account) facts.delete("account");
  return new Map(Array.from(facts, ([name, values]) => [name, [...values].sort().join("\0")]));
}

/** Whether two credentials route differently. An attribute that repeats a token differs after every login. */
function routesDiffer(a: Identity, b: Identity): boolean {
  const tokens = tokensIn([a.storage, b.storage, a.attributes, b.attributes]);
  return Object.entries(a.attributes ?? {}).some(([key, value]) => {
    const other = own(b.attributes ?? {}, key) ?? value;
    return other !== value && !tokens.some((token) => value.includes(token) || other.includes(token));
  });
}

/** Whether two credentials are for one account. The order of the two does not matter. */
export function matchAccounts(a: Identity, b: Identity): AccountMatch {
  if (a.account && b.account) return a.account === b.account ? "same" : "different";
  if (a.id && b.id && a.id !== b.id) return "different";

  const ours = factsOf(a);
  const theirs = factsOf(b);
  const shared = [...ours.keys()].filter((name) => theirs.has(name));
  if (shared.some((name) => ours.get(name) !== theirs.get(name))) return "different";

  if (a.id && b.id) return "same";
  if (routesDiffer(a, b)) return "unknown";

  // One person may have an account in each of several workspaces.
  const namesPerson = shared.some((name) => kindOf(name) === "person");
  const unshared = [...ours.keys(), ...theirs.keys()].filter((name) => !shared.includes(name));
  if (namesPerson && unshared.every((name) => kindOf(name) === "person")) return "same";

  // A plugin promises one file name for each account. It is believed unless the two describe themselves differently.
  const hasOneName = a.fileName !== undefined && a.fileName === b.fileName;
  const labelsAgree = namesPerson || !a.label || !b.label || a.label === b.label;
  return hasOneName && labelsAgree && shared.length === Math.min(ours.size, theirs.size) ? "same" : "unknown";
}
