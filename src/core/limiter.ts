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
  const urgent: Waiter[] = [];
  const ordinary: Waiter[] = [];
  let running = 0;

  function startWaiters(): void {
    while (running < size) {
      const waiter = urgent.shift() ?? ordinary.shift();
      if (!waiter) return;
      if (waiter.state !== "waiting") continue;
      waiter.state = "running";
      running++;
      waiter.start();
    }
  }

  return () => {
    const waiter: Waiter = { state: "waiting", start() {} };
    const ready = new Promise<void>((resolve) => {
      waiter.start = resolve;
    });
    ordinary.push(waiter);
    startWaiters();
    return {
      ready,
      hurry() {
        if (waiter.state === "waiting") urgent.push(waiter);
      },
      release() {
        if (waiter.state === "running") running--;
        waiter.state = "done";
        startWaiters();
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
