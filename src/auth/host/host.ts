import { waitAtMost } from "../../core/deadline.js";
import { knownOptions } from "../../core/options.js";
import { editChange } from "../credential/edit.js";
import { NEVER } from "../credential/schedule.js";
import { assertNotBorrowed, importFile, saveLogin } from "./add.js";
import { closeEngine, createEngine } from "./engine.js";
import type { Entry } from "./entry.js";
import type { CredentialFile } from "./file.js";
import { createLogins } from "./logins.js";
import { createPools } from "./pools.js";
import { listModels } from "./renew.js";
import { SCAN_MS } from "./scheduler.js";
import { createServing, summaryOf } from "./serving.js";
import { readSettings } from "./settings.js";
import type { AuthHost, AuthHostOptions, GetOptions, RefreshOptions } from "./types.js";

/**
 * Creates a host for auth plugins. It reads nothing until it is asked to, and refreshes only on demand until
 * `startAutoRefresh`. Any number of hosts may share a store.
 *
 * @throws `invalid-argument`
 * @example
 * ```ts
 * import { createAuthHost } from "provider-plugin-kit/host";
 * import { fileStore } from "provider-plugin-kit/node";
 * import { apiKeyProvider } from "provider-plugin-kit/providers";
 *
 * const host = createAuthHost({ plugins: [apiKeyProvider({ identifier: "acme" })], store: fileStore("auths") });
 * await host.load();
 * host.startAutoRefresh();
 * ```
 */
export function createAuthHost(options: AuthHostOptions): AuthHost {
  const engine = createEngine(readSettings(options));
  const { settings, lifetime, plugins, catalog, loader, refresher } = engine;
  const serving = createServing(engine);
  const { scheduler } = refresher;
  const autoRefreshers = new Set<object>();

  function summaries(entries: readonly Entry[]) {
    const now = settings.now();
    return entries.map((entry) => summaryOf(engine, entry, now));
  }
  const summariesIn = (files: CredentialFile[]) =>
    summaries(files.flatMap((file) => catalog.entriesIn(file)));
  const flushAll = () => Promise.all(catalog.unsavedFiles().map((file) => file.flush()));

  async function get(id: string, options: GetOptions<object> | undefined) {
    const { plugin, signal } = knownOptions(options, ["plugin", "signal"]);
    signal?.throwIfAborted();
    const entry = serving.ready(id) ?? (await serving.get(id, signal));
    return entry.credentialOf(plugin);
  }

  const logins = createLogins({
    settings,
    plugins,
    lifetime,
    save: async ({ provider, proxyUrl }, records) =>
      summariesIn(await saveLogin(engine, provider, records, proxyUrl)),
  });

  return {
    ...logins.methods,

    async load() {
      lifetime.assertOpen();
      await flushAll();
      return loader.load();
    },

    list: () => summaries(catalog.entries()).sort((a, b) => (a.id < b.id ? -1 : 1)),

    get(id: string, options?: GetOptions<object>) {
      // Every request comes this way, so a credential that is ready costs no new promise.
      const entry = options === undefined && serving.ready(id);
      return (entry ? entry.credential : get(id, options)) as never;
    },

    async refresh(id: string, options?: RefreshOptions<object>) {
      const { rejected, signal, plugin } = knownOptions(options, ["rejected", "signal", "plugin"]);
      return (await lifetime.track(serving.refresh(id, rejected, signal))).credentialOf(plugin);
    },

    pool: createPools(engine, serving),

    models: async (id) => listModels(engine, await serving.get(id)),

    async importFile(name, text, options) {
      const { replace } = knownOptions(options, ["replace"]);
      lifetime.assertOpen();
      return summariesIn([await lifetime.track(importFile(engine, name, text, replace === true))]);
    },

    async update(id, edit) {
      const { file, record, provider } = await serving.find(id);
      assertNotBorrowed(file);
      const change = editChange(record.key, provider, edit);
      await file.save(() => {
        // This throws if the newest content no longer has the credential.
        catalog.entry(id);
        return { change };
      });
    },

    async remove(id) {
      const { file } = await serving.find(id);
      assertNotBorrowed(file);
      await file.remove();
      catalog.forget(file);
    },

    async refreshDue() {
      lifetime.assertOpen();
      refresher.startDue();
      await Promise.all([flushAll(), waitAtMost(settings.shortWaitMs, loader.scanAfter(SCAN_MS))]);
      if (!lifetime.isClosed) refresher.startDue();
      await refresher.answered();
    },

    nextRefreshAt() {
      const time = refresher.nextTime();
      return time === NEVER ? undefined : new Date(time);
    },

    startAutoRefresh() {
      lifetime.assertOpen();
      const caller = {};
      if (autoRefreshers.add(caller).size === 1) {
        scheduler.start({
          tick() {
            refresher.startDue();
            return refresher.nextTime();
          },
          scan: () => void loader.scan(SCAN_MS / 2),
        });
      }
      return () => {
        if (autoRefreshers.delete(caller) && autoRefreshers.size === 0) scheduler.stop();
      };
    },

    async close(options) {
      const files = await closeEngine(engine, knownOptions(options, ["signal"]).signal);
      logins.cancelAll();
      return { unsaved: files.flatMap((file) => catalog.entriesIn(file).map(({ id }) => id)) };
    },
  };
}
