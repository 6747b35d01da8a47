import { waitAtMost } from "../core/deadline.js";

// A pool reads only the start of a reply. The caller still gets every byte, as soon as it arrives.

const START_BYTES = 65_536;
/** An event may repeat a whole prompt. Its start says what it is. */
const LINE_START_LENGTH = 4096;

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

/** The start of each of a body's first lines. */
class LineStarts {
  readonly #decoder = new TextDecoder();
  #lineLength = 0;
  text = "";

  add(chunk: Uint8Array): void {
    const parts = this.#decoder.decode(chunk, { stream: true }).split("\n");
    for (const [index, part] of parts.entries()) {
      if (index > 0) {
        this.text += "\n";
        this.#lineLength = 0;
      }
      this.text += part.slice(0, Math.max(0, LINE_START_LENGTH - this.#lineLength));
      this.#lineLength += part.length;
    }
  }
}

/** Reads what arrives of a body's start within `ms`. Use the reply that it returns in place of the given one. */
export async function readStart(reply: Response, ms: number): Promise<{ text: string; reply: Response }> {
  const reader = reply.body?.getReader();
  if (!reader) return { text: "", reply };
  const decoder = new TextDecoder();
  let text = "";
  let room = START_BYTES;
  const reads: Promise<Read>[] = [];
  let isLate = false;
  const readAhead = async () => {
    while (room > 0 && !isLate) {
      const read = reader.read();
      reads.push(read);
      const { done, value } = await read;
      if (done) return;
      text += decoder.decode(value.subarray(0, room), { stream: true });
      room -= value.byteLength;
    }
  };
  isLate = !(await waitAtMost(ms, readAhead()));
  const readAgain = () => reads.shift() ?? reader.read();
  return { text, reply: withBody(reply, readAgain, (reason) => reader.cancel(reason)) };
}

/** What is told of a body's start while the caller reads it. */
export interface Watcher {
  /** Gets the start of each line so far, and returns whether it has seen enough. `isAll` if there will be no more. */
  look(text: string, isAll: boolean): boolean;
  /** The body broke off before that. */
  fail(error: unknown): void;
}

/** The same reply, whose start `watcher` sees just before the caller does. */
export function watchStart(reply: Response, watcher: Watcher): Response {
  let start: LineStarts | undefined = new LineStarts();
  // The body is locked only once it is read, so that the platform can still free a reply that the caller drops.
  let reader: ReadableStreamDefaultReader<Uint8Array> | undefined;

  function show(chunk: Uint8Array | undefined): void {
    if (!start) return;
    if (chunk) start.add(chunk);
    const isAll = !chunk || start.text.length >= START_BYTES;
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
