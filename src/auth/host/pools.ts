import { quote } from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import { reasonToWithhold } from "../credential/health.js";
import { holdsSameTokens, type Snapshot } from "../credential/snapshot.js";
import { providerId } from "../plugin/define.js";
import { History } from "../pool/history.js";
import { checkPoolOptions, createPool, type PoolOptions } from "../pool/pool.js";
import type { PoolHost } from "../pool/port.js";
import type { Engine } from "./engine.js";
import type { Entry } from "./entry.js";
import { SCAN_MS } from "./scheduler.js";
import { sendWithCredential } from "./send.js";
import { type Serving, summaryOf } from "./serving.js";
import type { Pool } from "./types.js";

/** Whether a file has gone, or has another key or login. A refresh leaves it the same account. */
function isReplaced(last: Snapshot, next: Snapshot | undefined): boolean {
  if (last.lineage && next?.lineage) return last.lineage.origin !== next.lineage.origin;
  return !next || (!next.claim.hasRefresh && !holdsSameTokens(last, next));
}

/** Connects pools to a host's engine, and returns the host's `pool` method. */
export function createPools(engine: Engine, serving: Serving): (options: PoolOptions) => Pool {
  const { settings, lifetime, plugins, catalog, loader, refresher } = engine;
  const history = new History();
  /** By provider, until any file changes. */
  const entries = new Map<string, Entry[]>();

  catalog.subscribe((file, last) => {
    entries.clear();
    for (const { id, snapshot } of last) if (isReplaced(snapshot, file.snapshot)) history.forget(id);
  });

  function entriesOf(provider: string): Entry[] {
    const found = entries.get(provider) ?? catalog.entries().filter((entry) => entry.provider === provider);
    entries.set(provider, found);
    return found;
  }

  function createPort(provider: string): PoolHost {
    const auth = plugins.auth(provider);
    if (!auth.authorize)
      throw new PluginKitError(
        "unsupported",
        `The plugin ${quote(provider)} has no authorize method, so a pool cannot use its credentials`,
      );
    return {
      auth,
      shortWaitMs: settings.shortWaitMs,
      now: settings.now,
      assertOpen: () => lifetime.assertOpen(),
      accounts: () => entriesOf(provider),
      find(id) {
        const entry = catalog.find(id);
        return entry?.provider === provider ? entry : undefined;
      },
      lookForAccounts: (isUrgent) => loader.scanAfter(isUrgent ? settings.maxStaleMs : SCAN_MS),
      whyUnusable({ file, snapshot }: Entry, now) {
        const reason = reasonToWithhold(snapshot, refresher.healthOf(file), now);
        return reason && refresher.dueAt(file, now) > now ? reason : undefined;
      },
      needsRefresh: (id) => refresher.needsRefreshFirst(catalog.entry(id)),
      isRefreshing: (entry: Entry, now) => refresher.isAwaitingRefresh(entry, now),
      get: (id, signal) => serving.ready(id) ?? serving.get(id, signal),
      refresh: ({ id, record }, signal) => serving.refresh(id, record, signal),
      noteRepair: ({ file }: Entry) => refresher.noteRepair(file),
      async send(entry: Entry, request) {
        // The file may have become another provider's since it was chosen.
        if (entry.provider === provider) return sendWithCredential(engine, entry, request);
        return new PluginKitError("not-found", `The credential ${quote(entry.id)} belongs to another plugin`);
      },
    };
  }

  return (options) => {
    lifetime.assertOpen();
    checkPoolOptions(options);
    const port = createPort(providerId(options.provider));
    const { members, fetch } = createPool(port, history, options);
    return {
      fetch,
      servedBy: (reply) => history.servedBy.get(reply),
      list() {
        const now = settings.now();
        const all = (members() as Entry[]).map((entry) => ({
          ...summaryOf(engine, entry, now),
          priority: entry.snapshot.settings.priority,
          rests: history.rests(entry.id, now),
        }));
        return all.sort((a, b) => (a.id < b.id ? -1 : 1));
      },
    };
  };
}
