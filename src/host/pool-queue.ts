import { backoff } from "../core/deadline.js";
import { Heap } from "../core/heap.js";

/** Why a credential is passed over for a while. One that is only `suspect` is still chosen if no other is left. */
export type Rest = "limited" | "suspect";

/** One credential's place in a queue. */
interface Place {
  readonly id: string;
  readonly priority: number;
  /** When it was last chosen, as a count of choices. */
  turn: number;
  readonly rest?: Rest | undefined;
  readonly since: number;
  readonly until: number;
  /** Rests in a row, for the backoff. */
  failures: number;
}

const MAX_REST_MS = 3_600_000;

function comesFirst(a: Place, b: Place): boolean {
  if (a.rest !== b.rest) return !a.rest;
  if (a.priority !== b.priority) return a.priority > b.priority;
  return a.turn === b.turn ? a.id < b.id : a.turn < b.turn;
}

const endsFirst = (a: Place, b: Place) => a.until < b.until;

/** The order in which a pool's credentials serve one model. A choice does not look at those that rest. */
export class PoolQueue {
  readonly #isRoundRobin: boolean;
  /** Each credential's present place. The heaps may also hold older ones, which are skipped. */
  readonly #places = new Map<string, Place>();
  readonly #ready = new Heap(comesFirst);
  readonly #resting = { limited: new Heap(endsFirst), suspect: new Heap(endsFirst) };
  #turns = 0;

  constructor(isRoundRobin: boolean) {
    this.#isRoundRobin = isRoundRobin;
  }

  get size(): number {
    return this.#places.size;
  }

  copy(): PoolQueue {
    const copy = new PoolQueue(this.#isRoundRobin);
    copy.#turns = this.#turns;
    for (const place of this.#places.values()) copy.#set({ ...place });
    return copy;
  }

  /** Adds a credential, or changes its priority. */
  add(id: string, priority: number): void {
    const place = this.#places.get(id) ?? { id, turn: 0, since: 0, until: 0, failures: 0 };
    if (this.#places.get(id)?.priority !== priority) this.#set({ ...place, priority });
  }

  remove(id: string): void {
    this.#places.delete(id);
  }

  /** The next credential that is not in `tried`. */
  choose(now: number, tried: ReadonlySet<string>): string | undefined {
    this.#endRests(now);
    const skipped: Place[] = [];
    let place = this.#firstOf(this.#ready);
    while (place && tried.has(place.id)) {
      skipped.push(place);
      this.#ready.removeFirst();
      place = this.#firstOf(this.#ready);
    }
    if (place && this.#isRoundRobin) {
      this.#ready.removeFirst();
      place.turn = ++this.#turns;
      this.#ready.push(place);
    }
    for (const other of skipped) this.#ready.push(other);
    return place?.id;
  }

  /** Rests a credential for `askedMs`, or else with backoff. Requests that were already under way count once. */
  rest(id: string, rest: Rest, now: number, askedMs: number | undefined): void {
    this.#endRests(now);
    const place = this.#places.get(id);
    if (!place || (place.rest === "limited" && rest === "suspect")) return;
    const isUnderWay = place.rest === rest;
    const failures = isUnderWay ? place.failures : place.failures + 1;
    const until = now + Math.min(askedMs ?? backoff(failures, 5000, 300_000, 0), MAX_REST_MS);
    if (!isUnderWay || (askedMs !== undefined && until > place.until))
      this.#set({ ...place, rest, since: now, until, failures });
  }

  /** Ends a rest of this kind at once. */
  wake(id: string, rest: Rest): void {
    const place = this.#places.get(id);
    if (place?.rest === rest) this.#set({ ...place, rest: undefined });
  }

  noteSuccess(id: string): void {
    this.wake(id, "suspect");
    const place = this.#places.get(id);
    if (place && !place.rest) place.failures = 0;
  }

  /** When a credential's rest after a limit ends. */
  limitedUntil(id: string, now: number): number | undefined {
    const place = this.#places.get(id);
    return place?.rest === "limited" && place.until > now ? place.until : undefined;
  }

  /** When the next rest after a limit ends. */
  nextLimitEnd(): number | undefined {
    return this.#firstOf(this.#resting.limited)?.until;
  }

  #set(place: Place): void {
    this.#places.set(place.id, place);
    if (place.rest !== "limited") this.#ready.push(place);
    if (place.rest) this.#resting[place.rest].push(place);
    const heaps = [this.#ready, this.#resting.limited, this.#resting.suspect];
    if (heaps.every(({ size }) => size <= 2 * this.#places.size + 100)) return;
    for (const heap of heaps) heap.clear();
    for (const current of [...this.#places.values()]) this.#set(current);
  }

  #firstOf(heap: Heap<Place>): Place | undefined {
    while (heap.first && this.#places.get(heap.first.id) !== heap.first) heap.removeFirst();
    return heap.first;
  }

  /** A clock that was set back ends a rest, rather than stretching it. */
  #endRests(now: number): void {
    for (const heap of [this.#resting.limited, this.#resting.suspect]) {
      let place = this.#firstOf(heap);
      while (place && (place.until <= now || now < place.since - 1000)) {
        this.#set({ ...place, rest: undefined });
        place = this.#firstOf(heap);
      }
    }
  }
}
