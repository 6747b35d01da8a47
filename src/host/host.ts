import { waitAtMost } from "../core/deadline.js";
import { editChange } from "../credential/edit.js";
import { isRevoked } from "../credential/health.js";
import { NEVER } from "../credential/schedule.js";
import { Catalog } from "./catalog.js";
import { assertNotBorrowed, type EnrollParts, importFile, saveLogin } from "./enroll.js";
import type { Entry } from "./entry.js";
import type { CredentialFile } from "./file.js";
import { Lifetime } from "./lifetime.js";
import { Loader } from "./loader.js";
import { createLogins } from "./logins.js";
import { Plugins } from "./plugins.js";
import { createPool, readPoolOptions } from "./pool.js";
import { Refresher } from "./refresher.js";
import { listModels } from "./renew.js";
import { SCAN_MS } from "./scheduler.js";
import { createServing } from "./serving.js";
import { readSettings } from "./settings.js";
import { summaryOf } from "./summary.js";
import type { AuthHost, AuthHostOptions, GetOptions, Pool, RefreshOptions } from "./types.js";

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
  const settings = readSettings(options);
  const lifetime = new Lifetime();
  const plugins = new Plugins(settings);
  const catalog = new Catalog(settings, plugins, lifetime);
  const loader = new Loader(settings, catalog);
  const refresher = new Refresher({ settings, plugins, catalog }, lifetime);
  const serving = createServing(settings, lifetime, catalog, loader, refresher);
  const parts: EnrollParts = {
    settings,
    plugins,
    catalog,
    loader,
    isRevoked: (file) => isRevoked(refresher.healthOf(file)),
  };
  const { scheduler } = refresher;
  const pools = new Map<string, Pool>();
  const autoRefreshers = new Set<object>();

  function summaries(entries: readonly Entry[]) {
    const now = settings.now();
    return entries.map((entry) => summaryOf(entry, refresher, catalog.copies, now));
  }
  const summariesIn = (files: CredentialFile[]) =>
    summaries(files.flatMap((file) => catalog.entriesIn(file)));
  const flushAll = () => Promise.all(catalog.unsavedFiles().map((file) => file.flush()));

  const logins = createLogins({
    settings,
    plugins,
    lifetime,
    save: async ({ provider, proxyUrl }, records) =>
      summariesIn(await saveLogin(parts, provider, records, proxyUrl)),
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
      const entry = options?.signal?.aborted ? undefined : serving.ready(id);
      if (entry?.isOf(options?.plugin)) return entry.credential as never;
      return serving.get(id, options?.signal).then((found) => found.credentialOf(options?.plugin));
    },

    async refresh(id: string, { rejected, signal, plugin }: RefreshOptions<object> = {}) {
      return (await lifetime.track(serving.refresh(id, rejected, signal))).credentialOf(plugin);
    },

    pool(given) {
      lifetime.assertOpen();
      const options = readPoolOptions(given);
      const key = JSON.stringify(options);
      const pool = pools.get(key) ?? createPool({ ...parts, refresher, lifetime, serving }, options);
      pools.set(key, pool);
      return pool;
    },

    models: async (id) => listModels(parts, await serving.get(id)),

    async importFile(name, text, { replace } = {}) {
      lifetime.assertOpen();
      return summariesIn([await lifetime.track(importFile(parts, name, text, replace === true))]);
    },

    async update(id, edit) {
      const { file, record, provider } = await serving.find(id);
      assertNotBorrowed(file);
      const change = editChange(record.key, provider, edit);
      await file.save(() => catalog.entry(id) && { change });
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
      const time = scheduler.nextTime();
      return time === NEVER ? undefined : new Date(time);
    },

    startAutoRefresh() {
      lifetime.assertOpen();
      const caller = {};
      if (autoRefreshers.add(caller).size === 1) {
        scheduler.start(
          () => refresher.startDue(),
          () => void loader.scan(SCAN_MS / 2),
        );
      }
      return () => {
        if (autoRefreshers.delete(caller) && autoRefreshers.size === 0) scheduler.stop();
      };
    },

    async close() {
      scheduler.stop();
      await waitAtMost(2 * settings.longTimeoutMs, lifetime.close());
      logins.cancelAll();
      await Promise.all(catalog.unsavedFiles().map((file) => file.close()));
      return {
        unsaved: catalog.unsavedFiles().flatMap((file) => catalog.entriesIn(file).map(({ id }) => id)),
      };
    },
  };
}
