import { type Cursor, object, report } from "../core/checks.js";
import { copyFields, plainCopy, type Values } from "./copy.js";
import { cleanEndpoints } from "./endpoints.js";
import { ENTRY } from "./fields.js";
import { hideKeys, repeatedKeys } from "./hide-keys.js";
import type { ManifestProvider } from "./manifest-types.js";
import { readModels } from "./models.js";
import type { Settings } from "./options.js";
import { eligibilityOf, type Facts, tagsOf } from "./rules.js";

/** Copies an entry's own fields, and gives the names of those that are not published. */
function copyEntry(entry: Values, at: Cursor): { draft: Values; withheld: string[]; unknown: string[] } {
  const names = Object.getOwnPropertyNames(entry);
  // A field can hide from `for...in` as a class's getter, or on purpose, to keep a secret out of logs.
  const hidesFields = entry.constructor !== Object || Object.keys(entry).length !== names.length;
  const withheld: string[] = [];
  const unknown = hidesFields ? names.filter((name) => !ENTRY.byName[name]) : [];
  const source = hidesFields ? plainCopy(entry, ENTRY) : entry;
  return { draft: copyFields(source, ENTRY, at, withheld, unknown), withheld, unknown };
}

/** Copies one registry entry. The result is whole only if no error was reported. */
export function readProvider(input: unknown, at: Cursor, settings: Settings): ManifestProvider | undefined {
  const entry = object(input, at);
  if (!entry) return undefined;
  const firstIssue = at.issues.length;
  const { draft, withheld, unknown } = copyEntry(entry, at);
  const provider = draft as unknown as ManifestProvider;
  const urls = cleanEndpoints(draft.endpoints as Values, at, settings.publicQueryParams);
  const unpublished = withheld.concat(unknown);
  const keys =
    unpublished.length > 0 ? urls.keys.concat(repeatedKeys(entry, unpublished, provider)) : urls.keys;
  const hidden = keys.length > 0 ? hideKeys(draft, keys, at) : [];
  draft.models = readModels((draft.models ?? []) as unknown[], at, withheld);

  const facts: Facts = { provider, withheld, urls, hidden, settings };
  // The host's rules are typed against a valid entry, so they never see a broken one.
  const asksHost =
    settings.rules.length > 0 && at.issues.slice(firstIssue).every((issue) => issue.severity === "warning");
  const sidecar = eligibilityOf(facts, asksHost ? hostReasons(entry, settings.rules, at) : []);
  draft.sidecar = sidecar;
  draft.capabilities = tagsOf(facts, sidecar.eligible);
  Object.freeze(provider.auth);
  Object.freeze(provider.endpoints);
  return Object.freeze(provider);
}

function hostReasons(entry: object, rules: Settings["rules"], at: Cursor): string[] {
  return rules.flatMap((rule, index) => {
    try {
      const reason = rule(entry);
      if (!reason) return [];
      if (typeof reason === "string") return reason;
    } catch {
      // The failure is reported below without its message, which may quote the entry.
    }
    report(at, undefined, "rule-failed", `options.sidecar.rules[${index}] gave no string, or threw`);
    return [];
  });
}
