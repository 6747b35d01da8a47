import { checksum } from "../../core/bytes.js";

// Which account a request goes to next. These are pure functions over plain lists.

/** An account's place in line. Times here count events: 0 is never, and higher is later. */
export interface Place {
  readonly id: string;
  readonly priority: number;
  readonly triedAt: number;
}

/** An account that could take a request, and how it has done with the request's model. */
export interface Candidate extends Place {
  /** It has failed lately. */
  readonly isLast: boolean;
  /** It has no token until a refresh ends. */
  readonly isRefreshing: boolean;
  /** It has served this model or another. */
  readonly hasServedAny: boolean;
  readonly servedAt: number;
  /** It has refused since it last served, even if the request was to blame. */
  readonly hasRefused: boolean;
  /** When it was last to blame, or had to rest. */
  readonly faultedAt: number;
}

/** How a pool spreads requests over accounts of one priority. */
export type Strategy = "round-robin" | "fill-first";

/** Negative if `a` goes before `b`. */
type Order<T = Candidate> = (a: T, b: T) => number;

export const isWell = ({ isLast, isRefreshing }: Candidate): boolean => !isLast && !isRefreshing;

const byHealth: Order = (a, b) => Number(isWell(b)) - Number(isWell(a));
const byPriority: Order<Place> = (a, b) => b.priority - a.priority;
const byId: Order<Place> = (a, b) => (a.id < b.id ? -1 : 1);
const byLongestUntried: Order<Place> = (a, b) => a.triedAt - b.triedAt || byPriority(a, b) || byId(a, b);

/** Rendezvous hashing: every process gives a conversation the same order of accounts. */
function byHash(conversation: string): Order<Place> {
  const seed = checksum(conversation);
  function score({ id }: Place): number {
    const product = Math.imul(seed ^ checksum(id), 0x9e3779b1);
    return Math.imul(product ^ (product >>> 15), 0x85ebca6b);
  }
  return (a, b) => score(a) - score(b) || byId(a, b);
}

function byStrategy(strategy: Strategy, conversation: string | undefined): Order<Place> {
  if (strategy === "fill-first") return byId;
  return conversation === undefined ? byLongestUntried : byHash(conversation);
}

/** The first in `order` that passes `isEligible`, which is asked only about one that would take the lead. */
function best<T>(
  list: readonly T[],
  order: Order<T>,
  isEligible: (item: T) => boolean = () => true,
): T | undefined {
  let leader: T | undefined;
  for (const item of list) if ((!leader || order(item, leader) < 0) && isEligible(item)) leader = item;
  return leader;
}

/** The account whose turn it is to take a new request, among those that pass `isEligible`. */
export function chooseInTurn(
  places: readonly Place[],
  strategy: Strategy,
  conversation: string | undefined,
  isEligible: (place: Place) => boolean,
): Place | undefined {
  const amongEquals = byStrategy(strategy, conversation);
  return best(places, (a, b) => byPriority(a, b) || amongEquals(a, b), isEligible);
}

/** Those that pass `hasServed` go first: the one whose record has been clean longest, and then that served last. */
function byRecord(hasServed: (candidate: Candidate) => boolean): Order {
  return (a, b) => {
    if (hasServed(a) && hasServed(b)) return a.faultedAt - b.faultedAt || b.servedAt - a.servedAt;
    return Number(hasServed(b)) - Number(hasServed(a));
  };
}

const byAnySuccess = byRecord(({ servedAt }) => servedAt > 0);
const byOtherModels: Order = (a, b) => Number(b.hasServedAny) - Number(a.hasServedAny);
const byUnbrokenSuccess = byRecord(({ servedAt, hasRefused }) => servedAt > 0 && !hasRefused);

/** The account to ask after a refusal. Any success counts, so that a bad request cannot hide a good account. */
export const chooseAnother = (candidates: readonly Candidate[]): Candidate | undefined =>
  best(
    candidates,
    (a, b) => byHealth(a, b) || byAnySuccess(a, b) || byOtherModels(a, b) || byLongestUntried(a, b),
  );

/**
 * The account for a request's last attempt, or when none is well. A success counts only if no refusal has followed
 * it, so that requests do not keep to the same few accounts after those have all stopped working.
 */
export const chooseFinal = (candidates: readonly Candidate[]): Candidate | undefined =>
  best(candidates, (a, b) => byUnbrokenSuccess(a, b) || byHealth(a, b) || byLongestUntried(a, b));
