import { untilAborted, waitAtMost } from "../../core/deadline.js";
import { isRevoked } from "../credential/health.js";
import { Catalog } from "./catalog.js";
import type { CredentialFile } from "./file.js";
import { Grants } from "./grants.js";
import { Lifetime } from "./lifetime.js";
import { Loader } from "./loader.js";
import { Plugins } from "./plugins.js";
import { Refresher } from "./refresher.js";
import type { Settings } from "./settings.js";

/** What reads, locks, refreshes and saves the credentials of one store. The host and the bridge each drive one. */
export interface Engine {
  readonly settings: Settings;
  readonly lifetime: Lifetime;
  readonly plugins: Plugins;
  readonly catalog: Catalog;
  readonly loader: Loader;
  readonly grants: Grants;
  readonly refresher: Refresher;
}

/** @throws `invalid-argument` */
export function createEngine(settings: Settings): Engine {
  const lifetime = new Lifetime(settings.waitUntil);
  const plugins = new Plugins(settings);
  const catalog = new Catalog(settings, plugins, lifetime, (file) => isRevoked(refresher.healthOf(file)));
  const loader = new Loader(settings, catalog);
  const grants = new Grants(settings.store, catalog);
  const refresher: Refresher = new Refresher({ settings, lifetime, plugins, catalog, loader, grants });
  return { settings, lifetime, plugins, catalog, loader, grants, refresher };
}

/**
 * Lets the running work finish, unless `signal` aborts first, and leaves each file with its live tokens. Returns
 * the files whose newest token may be lost: it could not be written, or its refresh has not answered.
 */
export async function closeEngine(engine: Engine, signal?: AbortSignal): Promise<CredentialFile[]> {
  const { settings, lifetime, catalog, loader, refresher } = engine;
  const wait = (ms: number, work: Promise<unknown>) =>
    waitAtMost(
      ms,
      untilAborted(work, signal).catch(() => {}),
    );

  refresher.scheduler.stop();
  await wait(2 * settings.longTimeoutMs, lifetime.close());
  // An old save that came a moment ago has not been read yet, and only this process can still make it good.
  const withHistory = [...catalog.files()].filter(({ snapshot }) => snapshot?.canRefresh && snapshot.lineage);
  await wait(settings.timeoutMs, loader.read(withHistory.map(({ name }) => name)));
  await Promise.all(catalog.unsavedFiles().map((file) => file.close()));
  return [...new Set([...catalog.unsavedFiles(), ...refresher.filesInProgress()])];
}
