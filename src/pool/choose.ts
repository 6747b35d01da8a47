import { checksum } from "../core/bytes.js";

// Which account a request goes to next. It is all order: no account in the list is ever ruled out.

/** An account that could take the request. Its times count events: 0 is never, and higher is later. */
export interface Candidate {
  readonly id: string;
  readonly priority: number;
  /** It has failed lately. */
  readonly isLast: boolean;
  /** It has no token until a refresh ends. */
  readonly isRefreshing: boolean;
  readonly triedAt: number;
  /** When it last served the request's model. */
  readonly servedAt: number;
  /** It has refused that model since, even if the request was to blame. */
  readonly hasRefused: boolean;
  /** When it was last to blame for that model, or had to rest. */
  readonly faultedAt: number;
}

/** How a pool spreads requests over accounts of one priority. */
export type Strategy = "round-robin" | "fill-first";

/** What a request's first choice depends on. */
export interface Preference {
  readonly strategy: Strategy;
  /** The account that made the response which the request continues. */
  readonly owner: string | undefined;
  readonly conversation: string | undefined;
  /** The account that last served the conversation. */
  readonly home: string | undefined;
}

/** Negative if `a` goes before `b`. */
type Order = (a: Candidate, b: Candidate) => number;

const isHeldUp = ({ isLast, isRefreshing }: Candidate) => isLast || isRefreshing;
const byHealth: Order = (a, b) => Number(isHeldUp(a)) - Number(isHeldUp(b));
const byPriority: Order = (a, b) => b.priority - a.priority;
const byId: Order = (a, b) => (a.id < b.id ? -1 : 1);
const byLongestUntried: Order = (a, b) => a.triedAt - b.triedAt || byPriority(a, b) || byId(a, b);

/** Rendezvous hashing: every process gives a conversation the same order of accounts. */
function byHash(conversation: string): Order {
  const seed = checksum(conversation);
  function score({ id }: Candidate): number {
    const product = Math.imul(seed ^ checksum(id), 0x9e3779b1);
    return Math.imul(product ^ (product >>> 15), 0x85ebca6b);
  }
  return (a, b) => score(a) - score(b) || byId(a, b);
}

function byStrategy({ strategy, conversation }: Preference): Order {
  if (strategy === "fill-first") return byId;
  return conversation === undefined ? byLongestUntried : byHash(conversation);
}

function best(candidates: readonly Candidate[], order: Order): Candidate | undefined {
  let leader: Candidate | undefined;
  for (const candidate of candidates) if (!leader || order(candidate, leader) < 0) leader = candidate;
  return leader;
}

/** The account for a request's first attempt. */
export function chooseFirst(candidates: readonly Candidate[], preference: Preference): Candidate | undefined {
  const { owner, home } = preference;
  const own =
    (owner && candidates.find(({ id }) => id === owner)) ||
    (home && candidates.find(({ id, isLast }) => id === home && !isLast));
  if (own) return own;
  const amongEquals = byStrategy(preference);
  return best(candidates, (a, b) => {
    if (isHeldUp(a) || isHeldUp(b)) return byHealth(a, b) || byLongestUntried(a, b);
    return byPriority(a, b) || amongEquals(a, b);
  });
}

/** Those that pass `hasServed` go first: the one whose record has been clean longest, and then that served last. */
function byRecord(hasServed: (candidate: Candidate) => boolean): Order {
  return (a, b) => {
    if (hasServed(a) && hasServed(b)) return a.faultedAt - b.faultedAt || b.servedAt - a.servedAt;
    return Number(hasServed(b)) - Number(hasServed(a));
  };
}

const byAnySuccess = byRecord(({ servedAt }) => servedAt > 0);
const byUnbrokenSuccess = byRecord(({ servedAt, hasRefused }) => servedAt > 0 && !hasRefused);

/** The account to ask after a refusal. Any success counts, so that a bad request cannot hide a good account. */
export const chooseAnother = (candidates: readonly Candidate[]): Candidate | undefined =>
  best(candidates, (a, b) => byHealth(a, b) || byAnySuccess(a, b) || byLongestUntried(a, b));

/**
 * The account for a request's last attempt. A success counts only if no refusal has followed it, so that requests
 * do not keep to the same few accounts after those have all stopped working.
 */
export const chooseFinal = (candidates: readonly Candidate[]): Candidate | undefined =>
  best(candidates, (a, b) => byUnbrokenSuccess(a, b) || byHealth(a, b) || byLongestUntried(a, b));
