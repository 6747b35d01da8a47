import { startTimer, withDeadline } from "../core/deadline.js";
import { PluginKitError } from "../core/error.js";
import { cloneJson } from "../core/json-values.js";
import type { RefreshRequest } from "../plugin/auth-types.js";
import { type Delta, deltaOf, warnOfIssues } from "../plugin/delta.js";
import { secretsOf } from "../plugin/redact.js";
import { dueAt, emit, isRevoked, secretIn } from "./catalog.js";
import { deltaChange, deltaInClaim } from "./merge.js";
import { type CallScope, callPlugin, proxyFor, tryClaim } from "./plugin-calls.js";
import { sync } from "./reading.js";
import {
  asError,
  assertOpen,
  type CredentialFile,
  type Flight,
  type Runtime,
  type Slot,
  track,
} from "./runtime.js";
import { afterFailure, afterRefresh, type Times, timesIn } from "./schedule.js";
import { partsOf } from "./snapshot.js";
import { commit, withLock } from "./writing.js";

/** When the plugin could not be asked how long a token lasts. */
const UNKNOWN_LIFETIME_MS = 300_000;

/** What a plugin is given for a credential, and how to store what it changes. */
export function lend(runtime: Runtime, { id, file, snapshot, record }: Slot) {
  const { provider } = snapshot.claim;
  const given = partsOf(snapshot, record);
  const request: RefreshRequest = { id, provider, ...cloneJson(given) };
  const secrets = secretsOf(
    given.storage,
    request.storage,
    given.metadata,
    given.attributes,
    snapshot.document.json,
  );
  const scope: CallScope = { provider, proxyUrl: proxyFor(runtime, snapshot.proxyUrl), secrets };
  const changeOf = (delta: Delta, times?: Times) => deltaChange(snapshot, given, delta, times);
  const store = (delta: Delta, times?: Times) =>
    commit(runtime, file, {
      change: changeOf(delta, times),
      claim: (last) => last && deltaInClaim(snapshot, given, delta, last),
    });
  return { given, request, scope, changeOf, store };
}

/** Asks the plugin, and stores its answer however late that comes. */
async function renew(runtime: Runtime, slot: Slot, signal: () => AbortSignal): Promise<void> {
  const { file, snapshot } = slot;
  const { given, request, scope, changeOf, store } = lend(runtime, slot);
  const delta = await callPlugin(runtime, scope, signal, async ({ host }) =>
    warnOfIssues(deltaOf(given, await snapshot.claim.auth.refresh?.(request, host)), host),
  );
  let times: Times = delta;
  if (delta.expiresAt === undefined && delta.nextRefreshAfter === undefined) {
    // The plugin may have put the new expiry in the storage, where only its parse can find it.
    const claim = await tryClaim(runtime, file.name, changeOf(delta)(snapshot.document) ?? snapshot.document);
    const [read, old] = [timesIn(claim?.parsed ?? []), timesIn(snapshot.claim.parsed)];
    const ifNew = (key: keyof Times) =>
      read[key] !== old[key] && (read[key] ?? 0) > runtime.now() ? read[key] : undefined;
    times = {
      expiresAt: ifNew("expiresAt"),
      nextRefreshAfter: claim ? ifNew("nextRefreshAfter") : runtime.now() + UNKNOWN_LIFETIME_MS,
    };
  }
  file.trouble = undefined;
  await store(delta, afterRefresh(times, runtime.now()));
  emit(runtime, file, "refreshed");
}

/** Records a failure, if the secret that it concerns is still the stored one. */
function noteFailure(
  runtime: Runtime,
  file: CredentialFile,
  secret: string | undefined,
  error: PluginKitError,
): void {
  if (!file.snapshot || secretIn(file.snapshot) !== secret || isRevoked(file) || error.code === "closed")
    return;
  // A credential that cannot be refreshed, and does not need it, is not failing.
  if (error.code === "unsupported" && dueAt(file, runtime.now()) > runtime.now()) return;
  file.trouble = afterFailure(file.trouble, error, runtime.now(), Math.random());
  emit(runtime, file, error.code === "revoked" ? "revoked" : "refresh-failed", error.message);
}

/** Why to refresh. Each gives way to another process that has done it in the meantime. */
export type Reason = "due" | "asked" | "rejected";

function takeOff(runtime: Runtime, { id, file, snapshot }: Slot, reason: Reason): Flight {
  const turn = runtime.providers.get(snapshot.claim.provider)?.turn();
  let secret = secretIn(snapshot);
  let isWanted = false;
  let isStarted = false;
  let timer: ReturnType<typeof setTimeout> | undefined;
  let answer = () => {};

  async function underLock(): Promise<void> {
    // With unsaved changes this host has kept the lock, so its memory is the truth even if the store is down.
    await sync(runtime, file).catch((error) => file.unsaved?.unlock ?? Promise.reject(error));
    const isNeeded =
      reason === "due" ? dueAt(file, runtime.now()) <= runtime.now() : secretIn(file.snapshot) === secret;
    const slot = runtime.slots.get(file.ids.includes(id) ? id : (file.ids[0] ?? ""));
    if (!slot || !isNeeded || slot.snapshot.disabled || isRevoked(file)) return;
    secret = secretIn(slot.snapshot);
    await withDeadline("The refresh", runtime.patienceMs, (signal) => renew(runtime, slot, signal));
  }

  async function fly(): Promise<void> {
    try {
      if (reason === "asked") {
        // What the caller wants replaced is what is stored now, not what this process last saw.
        await sync(runtime, file).catch(() => {});
        secret = secretIn(file.snapshot);
      }
      await turn?.ready;
      if (!isWanted) assertOpen(runtime);
      isStarted = true;
      // A hung refresh keeps its lock, but not its turn: the provider's other credentials carry on.
      timer = startTimer(() => {
        flight.lapse();
        turn?.release();
        answer();
      }, runtime.timeoutMs);
      await withLock(runtime, file, underLock);
    } catch (thrown) {
      const error = asError(thrown);
      // A program that takes no lock may have spent the token first, and stored its successor.
      if (error.code === "revoked") await sync(runtime, file).catch(() => {});
      if (secretIn(file.snapshot) !== secret) return;
      noteFailure(runtime, file, secret, error);
      throw error;
    } finally {
      clearTimeout(timer);
      turn?.release();
      file.flight = undefined;
      runtime.onSchedule?.(file);
      answer();
    }
  }

  const flight: Flight = {
    answered: new Promise((resolve) => {
      answer = resolve;
    }),
    done: track(runtime, fly()),
    isOverdue: false,
    hurry() {
      if (!isWanted) turn?.hurry();
      isWanted = true;
    },
    lapse() {
      if (!isStarted || flight.isOverdue) return;
      flight.isOverdue = true;
      noteFailure(
        runtime,
        file,
        secret,
        new PluginKitError("transient", `The refresh timed out after ${runtime.timeoutMs} ms`),
      );
    },
  };
  return flight;
}

/** The refresh in progress for the slot's file, or a new one. */
export function flightFor(runtime: Runtime, slot: Slot, reason: Reason): Flight {
  slot.file.flight ??= takeOff(runtime, slot, reason);
  return slot.file.flight;
}
