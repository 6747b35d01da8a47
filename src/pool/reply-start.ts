import { waitAtMost } from "../core/deadline.js";

// A pool reads only the start of a reply. The caller still gets every byte, as soon as it arrives.

const START_BYTES = 65_536;

type Read = ReadableStreamReadResult<Uint8Array>;

/** The same reply, with a body that is read only when the caller asks. */
function withBody(
  reply: Response,
  read: () => Promise<Read>,
  cancel: (reason: unknown) => unknown,
): Response {
  const body = new ReadableStream<Uint8Array>(
    {
      async pull(controller) {
        const { done, value } = await read();
        if (done) controller.close();
        else controller.enqueue(value);
      },
      cancel: async (reason) => void (await cancel(reason)),
    },
    { highWaterMark: 0 },
  );
  return Object.defineProperty(new Response(body, reply), "url", { value: reply.url });
}

/** The first bytes of a body, as text. */
class Start {
  readonly #decoder = new TextDecoder();
  #room = START_BYTES;
  text = "";

  get isFull(): boolean {
    return this.#room <= 0;
  }

  add(chunk: Uint8Array): void {
    this.text += this.#decoder.decode(chunk.subarray(0, this.#room), { stream: true });
    this.#room -= chunk.byteLength;
  }
}

/** Reads what arrives of a body's start within `ms`. Use the reply that it returns in place of the given one. */
export async function readStart(reply: Response, ms: number): Promise<{ text: string; reply: Response }> {
  const reader = reply.body?.getReader();
  if (!reader) return { text: "", reply };
  const start = new Start();
  const reads: Promise<Read>[] = [];
  let isLate = false;
  const readAhead = async () => {
    while (!start.isFull && !isLate) {
      const read = reader.read();
      reads.push(read);
      const { done, value } = await read;
      if (done) return;
      start.add(value);
    }
  };
  isLate = !(await waitAtMost(ms, readAhead()));
  const readAgain = () => reads.shift() ?? reader.read();
  return { text: start.text, reply: withBody(reply, readAgain, (reason) => reader.cancel(reason)) };
}

/** What is told of a body's start while the caller reads it. */
export interface Watcher {
  /** Gets the text so far, and returns whether it has seen enough. `isAll` if there will be no more. */
  look(text: string, isAll: boolean): boolean;
  /** The body broke off before that. */
  fail(error: unknown): void;
}

/** The same reply, whose start `watcher` sees just before the caller does. */
export function watchStart(reply: Response, watcher: Watcher): Response {
  let start: Start | undefined = new Start();
  // The body is locked only once it is read, so that the platform can still free a reply that the caller drops.
  let reader: ReadableStreamDefaultReader<Uint8Array> | undefined;

  function show(chunk: Uint8Array | undefined): void {
    if (!start) return;
    if (chunk) start.add(chunk);
    const isAll = !chunk || start.isFull;
    if (watcher.look(start.text, isAll) || isAll) start = undefined;
  }

  async function read(): Promise<Read> {
    reader ??= (reply.body as ReadableStream<Uint8Array>).getReader();
    try {
      const result = await reader.read();
      show(result.value);
      return result;
    } catch (error) {
      if (start) watcher.fail(error);
      throw error;
    }
  }

  return withBody(reply, read, (reason) => {
    show(undefined);
    return (reader ?? reply.body)?.cancel(reason);
  });
}
