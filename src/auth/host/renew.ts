import { withDeadline } from "../../core/deadline.js";
import { readRefreshed, withUpdate } from "../credential/refreshed.js";
import { changesAnything } from "../credential/update.js";
import { callModels, callRefresh } from "../invoke/methods.js";
import type { ModelInfo } from "../plugin/models.js";
import type { Engine } from "./engine.js";
import type { Entry } from "./entry.js";

// The two calls of a plugin that can change a stored credential, and how their results are stored.

/** The parts of an engine that these calls need. */
export type EngineParts = Omit<Engine, "refresher">;

/**
 * Asks the plugin for new tokens, and stores them however late they come. The caller holds the grant's lock.
 * `onKept` is called when they are served, before the write.
 */
export function renew(parts: EngineParts, entry: Entry, onKept: () => void): Promise<void> {
  const { settings, plugins, catalog, grants } = parts;
  const { snapshot, record } = entry;
  plugins.assertCanSend(snapshot.proxyUrl);

  return withDeadline("The refresh", settings.longTimeoutMs, async (signal) => {
    const update = await callRefresh(
      plugins.caller(entry.scope, signal),
      plugins.auth(entry.provider),
      entry.request,
    );
    const refreshed = await readRefreshed(snapshot, record.storage, update, {
      parse: (document) => plugins.claim(entry.file.name, document, settings.shortWaitMs),
      now: settings.now,
    });

    // By now the file may have been removed, and its name given to another.
    const file = catalog.open(entry.file.name);
    const { change } = withUpdate(snapshot, record.storage, update, refreshed);
    const writing = file.keep({ change, claim: refreshed.claim });
    grants.share(file, refreshed);
    onKept();
    await writing;
    catalog.announce(file, "refreshed");
  });
}

/** Asks the plugin for a credential's models, and stores what it learned about the credential. */
export async function listModels(parts: EngineParts, entry: Entry): Promise<ModelInfo[]> {
  const { plugins, catalog } = parts;
  const provider = plugins.models(entry.provider);
  if (!provider) return [];
  plugins.assertCanSend(entry.snapshot.proxyUrl);
  const call = plugins.timedCaller(entry.scope, "model discovery");
  const { models, update } = await callModels(call, provider, entry.request);

  const file = catalog.open(entry.file.name);
  if (changesAnything(update) && file.snapshot && !file.isBorrowed) {
    const { change } = withUpdate(entry.snapshot, entry.record.storage, update);
    await file.keep({ change, claim: file.snapshot.claim });
  }
  return models;
}
