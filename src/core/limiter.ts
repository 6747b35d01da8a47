/** A place in a limiter's queue. */
export interface Turn {
  readonly ready: Promise<void>;
  /** Moves it ahead of every turn that is not urgent. */
  hurry(): void;
  /** Gives the turn up, whether it has come or not. Later calls do nothing. */
  release(): void;
}

interface Waiter {
  state: "waiting" | "running" | "done";
  start(): void;
}

/** Lets `size` turns run at once, in order of arrival. */
export function limiter(size: number): () => Turn {
  const urgent = { items: [] as Waiter[], head: 0 };
  const ordinary = { items: [] as Waiter[], head: 0 };
  const queues = [urgent, ordinary];
  let running = 0;

  function pump(): void {
    for (const queue of queues) {
      while (running < size && queue.head < queue.items.length) {
        const waiter = queue.items[queue.head++] as Waiter;
        if (waiter.state !== "waiting") continue;
        waiter.state = "running";
        running++;
        waiter.start();
      }
      if (queue.head * 2 > queue.items.length)
        Object.assign(queue, { items: queue.items.slice(queue.head), head: 0 });
    }
  }

  return () => {
    const waiter: Waiter = { state: "waiting", start() {} };
    const ready = new Promise<void>((resolve) => {
      waiter.start = resolve;
    });
    ordinary.items.push(waiter);
    pump();
    return {
      ready,
      hurry() {
        if (waiter.state === "waiting") urgent.items.push(waiter);
      },
      release() {
        if (waiter.state === "running") running--;
        waiter.state = "done";
        pump();
      },
    };
  };
}

/** Runs `work` in a turn. */
export async function inTurn<T>(turn: Turn, work: () => Promise<T>): Promise<T> {
  await turn.ready;
  try {
    return await work();
  } finally {
    turn.release();
  }
}
