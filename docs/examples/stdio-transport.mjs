/** Starts each frame, so that nothing else on the stream is taken for one. */
const MARK = "plugin-frame ";

/** Calls `onLine` with each line of a stream. `readline` would not do: from Node 24 it also splits at U+2028. */
function eachLine(input, onLine) {
  let start = "";
  input.setEncoding("utf8").on("data", (text) => {
    const pieces = text.split("\n");
    pieces[0] = start + pieces[0];
    start = pieces.pop();
    for (const line of pieces) onLine(line);
  });
}

/**
 * Carries calls both ways over a pair of streams, one JSON line each. The wire has no request ids, so
 * the transport adds them. `answer` gets the other side's calls; the result makes ours.
 */
export function lineTransport(input, output, answer) {
  const waiting = new Map();
  let lastId = 0;
  let isClosed = false;
  // The first line break ends any line that the plugin has left unfinished on its standard output.
  const send = (frame) => output.write(`\n${MARK}${JSON.stringify(frame)}\n`);
  function close() {
    isClosed = true;
    for (const { reject } of waiting.values()) reject(new Error("closed"));
    waiting.clear();
  }

  async function receive(line) {
    if (!line.startsWith(MARK)) return;
    const { id, method, payload, reply } = JSON.parse(line.slice(MARK.length));
    if (method !== undefined) return send({ id, reply: await answer(method, payload) });
    waiting.get(id)?.resolve(reply);
    waiting.delete(id);
  }

  output.on("error", close);
  input.on("error", close).on("close", close);
  // A line that cannot be read must not end the calls in progress.
  eachLine(input, (line) => receive(line).catch(() => {}));

  return (method, payload) =>
    new Promise((resolve, reject) => {
      if (isClosed) throw new Error("closed");
      waiting.set(++lastId, { resolve, reject });
      send({ id: lastId, method, payload });
    });
}
