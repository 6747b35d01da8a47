import type { JsonObject } from "../core/json.js";
import { filterKeys } from "../core/json-values.js";
import type { Memory } from "./document.js";
import { isTokenOrTime } from "./tokens.js";

// A file remembers digests of the grants that it has had, so that an old copy of it is recognised.

const KEPT = 8;
/** Stands in `spent` for the grants that are no longer listed. */
const GAP = "...";

/** The history after a refresh has spent a grant. The first grant stays listed, and so does one that is copied. */
export function afterSpending(
  memory: Memory,
  grant: string,
  isCopied: (grant: string) => boolean,
): Pick<Memory, "spent"> {
  // A file that was refreshed without keeping a history has had grants that it cannot name.
  const earlier = memory.spent ?? (memory.schedule?.refreshed_at ? [GAP] : []);
  const all = [...new Set([...earlier, grant])];
  const isKept = (digest: string, index: number) =>
    index === 0 || index >= all.length - KEPT || isCopied(digest);
  return { spent: [...new Set(all.map((digest, index) => (isKept(digest, index) ? digest : GAP)))] };
}

/** The history after a refresh has made `changes` to `storage`. */
export function afterRenewing(
  memory: Memory,
  storage: JsonObject,
  changes: JsonObject,
): Pick<Memory, "renewed" | "added"> {
  const keys = Object.keys(filterKeys(changes, (key, value) => !isTokenOrTime(key, value)));
  const extend = (known: Memory["added"], more: string[]) =>
    more.length > 0 ? [...new Set([...(known ?? []), ...more])] : known;
  const replaced = keys.filter((key) => Object.hasOwn(storage, key));
  const added = keys.filter((key) => !Object.hasOwn(storage, key));
  return { renewed: extend(memory.renewed, replaced), added: extend(memory.added, added) };
}

/** The history after a login or an import has put one grant in place of another. */
export function afterReplacing(
  enrolled: Memory["enrolled"],
  ended: string | undefined,
  next: string | undefined,
): Memory["enrolled"] {
  if (ended === undefined || ended === next) return enrolled;
  return [...new Set([...(enrolled ?? []), ended, next ?? ended])].slice(-KEPT);
}

/** The grants that the file has had. */
export function formerGrants({ spent, enrolled }: Memory): string[] {
  if (!spent && !enrolled) return [];
  return [...new Set([...(spent ?? []), ...(enrolled ?? [])])].filter((digest) => digest !== GAP);
}

/** Whether the history lists every grant that a refresh has spent. */
export const isComplete = ({ spent }: Memory): boolean => spent !== undefined && !spent.includes(GAP);
