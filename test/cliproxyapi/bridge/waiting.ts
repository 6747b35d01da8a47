import { vi } from "vitest";
import { gate } from "../../support/plugins.js";

export const waitUntil = (condition) => vi.waitUntil(condition, { timeout: 30_000, interval: 20 });

/** A handler that opens `arrived` when it is called, and answers with what `answered` is opened with. */
export function heldCall() {
  const arrived = gate();
  const answered = gate();
  function hold() {
    arrived.open();
    return answered;
  }
  return { arrived, answered, hold };
}

/** Holds the reply to the upstream's next refresh, which has spent its token by then. */
export function holdRefresh(api) {
  const { arrived, answered, hold } = heldCall();
  api.hooks.afterRefresh = hold;
  return { spent: arrived, release: answered.open };
}
