import { withDeadline } from "../core/deadline.js";
import { updateChange } from "../credential/merge.js";
import { readRefreshed } from "../credential/refreshed.js";
import { refreshTokenOf } from "../credential/tokens.js";
import { changesAnything } from "../credential/update.js";
import { callModels, callRefresh } from "../invoke/methods.js";
import type { ModelInfo } from "../plugin/models.js";
import type { Catalog } from "./catalog.js";
import type { Entry } from "./entry.js";
import type { Plugins } from "./plugins.js";
import type { Settings } from "./settings.js";

// The two calls of a plugin that can change a stored credential, and how their results are stored.

/** The parts of a host that these calls need. */
export interface Parts {
  readonly settings: Settings;
  readonly plugins: Plugins;
  readonly catalog: Catalog;
}

/**
 * Asks the plugin for new tokens, and stores them however late they come. The caller holds the grant's lock.
 * `onKept` is called when they are served, before the write.
 */
export function renew(parts: Parts, entry: Entry, onKept: () => void): Promise<void> {
  const { settings, plugins, catalog } = parts;
  const { snapshot, record } = entry;
  plugins.proxyFor(snapshot.proxyUrl);

  return withDeadline("The refresh", settings.longTimeoutMs, async (signal) => {
    const update = await callRefresh(
      plugins.caller(entry.scope, signal),
      plugins.auth(entry.provider),
      entry.request,
    );
    const { claim, times } = await readRefreshed(snapshot, record.storage, update, {
      parse: (document) => plugins.claim(entry.file.name, document, settings.shortWaitMs),
      now: settings.now,
    });

    // By now the file may have been removed, and its name given to another.
    const file = catalog.open(entry.file.name);
    const isCopied = (grant: string) => catalog.copies.isCopied(file, grant);
    const isSameGrant = file.lastSnapshot?.grant === snapshot.grant && refreshTokenOf(record.storage);
    const copies = isSameGrant ? catalog.copies.copiesOf(file) : [];
    const original = catalog.copies.originalOf(file);
    file.keep(updateChange(snapshot, record.storage, update, { times, isCopied }), claim);
    for (const copy of copies) if (file.lastSnapshot) copy.catchUpWith(file.lastSnapshot);
    onKept();
    // This call holds the original's lock. A copy may be a link to it, and is written once that is free.
    const saving = file.flush();
    await (original === file ? saving : original.flush());
    catalog.announce(file, "refreshed");
  });
}

/** Asks the plugin for a credential's models, and stores what it learned about the credential. */
export async function listModels(parts: Parts, entry: Entry): Promise<ModelInfo[]> {
  const { plugins, catalog } = parts;
  const provider = plugins.models(entry.provider);
  if (!provider) return [];
  plugins.proxyFor(entry.snapshot.proxyUrl);
  const call = plugins.timedCaller(entry.scope, "model discovery");
  const { models, update } = await callModels(call, provider, entry.request);

  const file = catalog.open(entry.file.name);
  if (changesAnything(update) && file.snapshot && !file.isBorrowed) {
    file.keep(updateChange(entry.snapshot, entry.record.storage, update), file.snapshot.claim);
    await file.flush();
  }
  return models;
}
