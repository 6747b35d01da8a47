import { own } from "../../core/json-values.js";

// The one relation between credential files and grants. A refresh that replaces a grant continues its lineage,
// one generation on. A login starts a lineage, and notes how far the one before it had come. Two things follow:
// which of two states of a file is the earlier, and which grants are spent.

/** A file's place in the history of its grant. Grants are named by their digests. */
export interface Lineage {
  /** The first grant of the lineage, which gives it its name. */
  readonly origin: string;
  /** How many times a refresh has replaced the grant since then. */
  readonly generation: number;
  /** The grant that the file holds. The record counts only while it does. */
  readonly grant: string;
  /** The lineages that the file had before this one, and the generation that each had reached. */
  readonly earlier?: Readonly<Record<string, number>> | undefined;
  /** The name by which files of earlier releases know this grant, if that is another. It is never saved. */
  readonly alias?: string | undefined;
}

/** A grant that no refresh is known to have made. */
export const firstGeneration = (grant: string): Lineage => ({ origin: grant, generation: 0, grant });

/** The lineage after a refresh has replaced its grant with `successor`. */
export function nextGeneration({ origin, generation, earlier }: Lineage, successor: string): Lineage {
  return { origin, generation: generation + 1, grant: successor, earlier };
}

/** Every lineage that a file has had, with the highest generation that it reached. Each lower one is spent. */
export function generationsOf({ origin, generation, earlier }: Lineage): Record<string, number> {
  return { ...earlier, [origin]: generation };
}

/** The lineage `next`, in a file that had `last` until now. This spends nothing. */
export function inPlaceOf(last: Lineage, next: Lineage): Lineage {
  const earlier = generationsOf(last);
  for (const [origin, generation] of Object.entries(next.earlier ?? {}))
    earlier[origin] = Math.max(generation, own(earlier, origin) ?? 0);
  delete earlier[next.origin];
  return { ...next, earlier };
}

/** The names under which other files may list a lineage. */
export const namesOf = ({ origin, alias }: Lineage): string[] => (alias ? [origin, alias] : [origin]);

/** The highest generation of `lineage` that `other` knows of, or -1. */
function knownGeneration(lineage: Lineage, other: Lineage): number {
  const generations = generationsOf(other);
  return Math.max(...namesOf(lineage).map((name) => own(generations, name) ?? -1));
}

/** Whether `other` shows that a refresh has replaced the grant of `lineage`. */
export const isSpent = (lineage: Lineage, other: Lineage): boolean =>
  lineage.grant !== other.grant && lineage.generation < knownGeneration(lineage, other);

/** Whether `lineage` is a state that `other` has been through: before a refresh, or before a login. */
export function isEarlier(lineage: Lineage, other: Lineage): boolean {
  const cameBefore = (a: Lineage, b: Lineage) => a.generation <= knownGeneration(a, b);
  return lineage.grant !== other.grant && cameBefore(lineage, other) && !cameBefore(other, lineage);
}

/** Whether a file that holds `live` must not go back to `lineage`. An earlier login is better than a dead grant. */
export const isSuperseded = (lineage: Lineage, live: Lineage, isLiveRevoked: boolean): boolean =>
  isEarlier(lineage, live) && (!isLiveRevoked || isSpent(lineage, live));
