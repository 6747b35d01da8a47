import { withDeadline } from "../core/deadline.js";
import { importFile } from "./adding.js";
import { summaryOf } from "./catalog.js";
import { remove, update } from "./editing.js";
import { createLogins } from "./logins.js";
import { load } from "./reading.js";
import { assertOpen, createRuntime } from "./runtime.js";
import { createScheduler, nextRefreshAt, startDue } from "./scheduler.js";
import { get, models, refresh } from "./serving.js";
import type { AuthHost, AuthHostOptions } from "./types.js";
import { dropRetry, saveUnsaved } from "./writing.js";

/**
 * Creates a host for auth plugins. It reads nothing until `load`, and refreshes only on demand until
 * `startAutoRefresh`. Any number of hosts may share a store.
 *
 * @throws `invalid-argument`
 */
export function createAuthHost(options: AuthHostOptions): AuthHost {
  const runtime = createRuntime(options);
  const { dropExpired, endAll, ...logins } = createLogins(runtime);
  const scheduler = createScheduler(runtime, dropExpired);

  async function drain(): Promise<void> {
    while (runtime.running.size > 0) await Promise.all(runtime.running);
    await saveUnsaved(runtime);
  }

  return {
    ...logins,
    async load() {
      assertOpen(runtime);
      await saveUnsaved(runtime);
      return load(runtime);
    },
    importFile: (name, text) => importFile(runtime, name, text),
    list() {
      const now = runtime.now();
      return Array.from(runtime.slots.values(), (slot) => summaryOf(slot, now)).sort((a, b) =>
        a.id < b.id ? -1 : 1,
      );
    },
    get: (id, given) => get(runtime, id, given),
    refresh: (id, given) => refresh(runtime, id, given),
    update: (id, edit) => update(runtime, id, edit),
    remove: (id) => remove(runtime, id),
    models: (id) => models(runtime, id),
    async refreshDue() {
      assertOpen(runtime);
      dropExpired();
      await Promise.all([
        saveUnsaved(runtime),
        ...startDue(runtime).flights.map((flight) => flight.answered),
      ]);
    },
    nextRefreshAt: () => nextRefreshAt(runtime),
    startAutoRefresh() {
      assertOpen(runtime);
      return scheduler.start();
    },
    async close() {
      runtime.isClosed = true;
      scheduler.halt();
      await withDeadline("close", 2 * runtime.patienceMs, drain).catch(() => {});
      endAll();
      const files = [...runtime.files.values()];
      await Promise.all(files.map(dropRetry));
      return { unsaved: files.flatMap((file) => (file.pending.length > 0 ? file.ids : [])) };
    },
  };
}
