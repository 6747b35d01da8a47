import { once } from "node:events";
import { createServer } from "node:http";
import { onTestFinished } from "vitest";

/** Serves `listener` on loopback until the test ends, and returns the origin. */
export async function serve(listener) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => {
    server.closeAllConnections();
    server.close();
  });
  return `http://127.0.0.1:${server.address().port}`;
}

/** A clock that moves only when it is told to. */
export function manualClock(time = Date.UTC(2030, 0, 1)) {
  return {
    now: () => time,
    advance(ms) {
      time += ms;
    },
  };
}
