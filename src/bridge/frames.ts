import type { Duplex } from "node:stream";
import { PluginKitError } from "../core/error.js";
import type { Call } from "../wire/rpc.js";

// The Node side of the frames that bridge.c describes.

const HEADER_BYTES = 12;
const HEARTBEAT_MS = 10_000;
const SHARED_BUFFER_BYTES = 1_048_576;

interface Frame {
  readonly id: number;
  /** Empty in a reply. */
  readonly method: string;
  readonly body: string;
}

/** Returns a function that writes frames. It reuses one buffer, since a new one costs more than the write. */
function frameWriter(socket: Duplex): (frame: Frame) => void {
  const shared = Buffer.allocUnsafe(SHARED_BUFFER_BYTES);
  return ({ id, method, body }) => {
    // One UTF-16 code unit takes at most three bytes. An unfinished write may still be using the shared buffer.
    const mostBytes = HEADER_BYTES + 3 * (method.length + body.length);
    const canShare = mostBytes <= shared.length && socket.writableLength === 0;
    const bytes = canShare ? shared : Buffer.allocUnsafe(mostBytes);
    const methodBytes = bytes.write(method, HEADER_BYTES);
    const bodyBytes = bytes.write(body, HEADER_BYTES + methodBytes);
    bytes.writeUInt32BE(id, 0);
    bytes.writeUInt32BE(methodBytes, 4);
    bytes.writeUInt32BE(bodyBytes, 8);
    socket.write(bytes.subarray(0, HEADER_BYTES + methodBytes + bodyBytes));
  };
}

/** Returns a function that takes a stream's chunks, and calls `onFrame` with each whole frame. */
function frameReader(onFrame: (frame: Frame) => void): (chunk: Buffer) => void {
  let chunks: Buffer[] = [];
  let size = 0;
  /** Chunks are joined only once there are this many bytes, so a large frame is copied once. */
  let needed = HEADER_BYTES;

  return (chunk) => {
    chunks.push(chunk);
    size += chunk.length;
    if (size < needed) return;
    let bytes = chunks.length === 1 ? chunk : Buffer.concat(chunks);
    while (bytes.length >= HEADER_BYTES) {
      const bodyStart = HEADER_BYTES + bytes.readUInt32BE(4);
      needed = bodyStart + bytes.readUInt32BE(8);
      if (bytes.length < needed) break;
      const method = bytes.toString("utf8", HEADER_BYTES, bodyStart);
      onFrame({ id: bytes.readUInt32BE(0), method, body: bytes.toString("utf8", bodyStart, needed) });
      bytes = bytes.subarray(needed);
      needed = HEADER_BYTES;
    }
    chunks = bytes.length > 0 ? [bytes] : [];
    size = bytes.length;
  };
}

/** Answers the calls that come on `socket`. `answer` must never reject. `onEnd` is called when they end. */
export function answerCalls(socket: Duplex, answer: Call, onEnd: () => void): void {
  const send = frameWriter(socket);
  let unanswered = 0;
  async function receive({ id, method, body }: Frame): Promise<void> {
    unanswered++;
    send({ id, method: "", body: await answer(method, body) });
    unanswered--;
  }
  // During a long chat, a reply to no call tells bridge.c that this process is not stuck.
  setInterval(() => unanswered > 0 && send({ id: 0, method: "", body: "" }), HEARTBEAT_MS).unref();
  socket.on("data", frameReader(receive)).on("end", onEnd).on("error", onEnd);
}

/** Returns the way to make calls on `socket`. They fail once the other side has gone. */
export function makeCalls(socket: Duplex): Call {
  const send = frameWriter(socket);
  const waiting = new Map<number, { resolve(reply: string): void; reject(error: Error): void }>();
  let lastId = 0;
  let ended: PluginKitError | undefined;

  function end(): void {
    ended = new PluginKitError("closed", "The server has stopped");
    for (const { reject } of waiting.values()) reject(ended);
    waiting.clear();
  }

  function receive({ id, body }: Frame): void {
    waiting.get(id)?.resolve(body);
    waiting.delete(id);
  }

  socket.on("data", frameReader(receive)).on("end", end).on("error", end);

  return (method, body) =>
    new Promise((resolve, reject) => {
      if (ended) throw ended;
      lastId = (lastId + 1) % 2 ** 32;
      waiting.set(lastId, { resolve, reject });
      send({ id: lastId, method, body });
    });
}
