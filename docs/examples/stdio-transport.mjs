import { createInterface } from "node:readline";

/**
 * Carries calls both ways over a pair of streams, one JSON line each. The wire has no request ids, so
 * the transport adds them. `answer` gets the other side's calls; the result makes ours.
 */
export function lineTransport(input, output, answer) {
  const waiting = new Map();
  let lastId = 0;
  let isClosed = false;
  const send = (frame) => output.write(`${JSON.stringify(frame)}\n`);
  function close() {
    isClosed = true;
    for (const { reject } of waiting.values()) reject(new Error("closed"));
    waiting.clear();
  }

  async function receive(line) {
    const { id, method, payload, reply } = JSON.parse(line);
    if (method !== undefined) return send({ id, reply: await answer(method, payload) });
    waiting.get(id)?.resolve(reply);
    waiting.delete(id);
  }

  output.on("error", close);
  createInterface({ input })
    // A stray console.log in the plugin is not a frame, and must not end the calls in progress.
    .on("line", (line) => receive(line).catch(() => {}))
    .on("close", close);

  return (method, payload) =>
    new Promise((resolve, reject) => {
      if (isClosed) throw new Error("closed");
      waiting.set(++lastId, { resolve, reject });
      send({ id: lastId, method, payload });
    });
}
