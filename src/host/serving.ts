import { quote } from "../core/checks.js";
import { timeLeft, untilAborted, withDeadline } from "../core/deadline.js";
import { PluginKitError } from "../core/error.js";
import { changesAnything, deltaOf, warnOfIssues } from "../plugin/delta.js";
import { discoverModels, type ModelInfo } from "../plugin/models.js";
import { dueAt, isRevoked, slotOf } from "./catalog.js";
import { secretOf } from "./identity.js";
import { callBriefly } from "./plugin-calls.js";
import { check } from "./reading.js";
import { flightFor, lend, type Reason } from "./refreshing.js";
import { assertOpen, type CredentialFile, type Runtime, type Slot } from "./runtime.js";
import { NEVER, retryTime } from "./schedule.js";
import { toStored } from "./snapshot.js";
import type { Abortable, AuthHost, StoredCredential } from "./types.js";

function usable(runtime: Runtime, id: string): Slot {
  const slot = slotOf(runtime, id);
  if (slot.snapshot.disabled) throw new PluginKitError("disabled", `The credential ${quote(id)} is disabled`);
  if (isRevoked(slot.file)) throw slot.file.trouble?.error;
  return slot;
}

function stored(slot: Slot): Promise<StoredCredential> {
  slot.stored ??= Promise.resolve(toStored(slot.snapshot, slot.record, slot.id, slot.file.name));
  return slot.stored;
}

/** A clock that was set back makes the copy stale, too. */
const isChecked = ({ maxStaleMs }: Runtime, { checkedAt }: CredentialFile, now: number) =>
  timeLeft(checkedAt, maxStaleMs, now) > 0;

const isExpired = ({ snapshot }: Slot, now: number) => (snapshot.expiresAt ?? NEVER) <= now;

/** Waits for the file's refresh. A timeout or an abort releases only this caller. */
async function awaitRefresh(
  runtime: Runtime,
  slot: Slot,
  reason: Reason,
  signal: AbortSignal | undefined,
): Promise<void> {
  signal?.throwIfAborted();
  const flight = flightFor(runtime, slot, reason);
  flight.hurry();
  try {
    await withDeadline("The refresh", runtime.timeoutMs, () => flight.done, signal);
  } catch (error) {
    if (!signal?.aborted && slot.file.flight === flight) flight.lapse();
    throw error;
  }
}

async function getSlowly(
  runtime: Runtime,
  id: string,
  signal: AbortSignal | undefined,
): Promise<StoredCredential> {
  assertOpen(runtime);
  signal?.throwIfAborted();
  const { file } = slotOf(runtime, id);
  if (!isChecked(runtime, file, runtime.now())) await untilAborted(check(runtime, file), signal);

  let slot = usable(runtime, id);
  let failure: unknown;
  const now = runtime.now();
  const isDue = dueAt(slot.file, now) <= now;
  // While the token still works, a refresh that has already taken too long is not worth a second wait.
  if (slot.file.flight ? isExpired(slot, now) || (isDue && !slot.file.flight.isOverdue) : isDue) {
    assertOpen(runtime);
    failure = await awaitRefresh(runtime, slot, "due", signal).catch((error) => error);
    signal?.throwIfAborted();
    slot = usable(runtime, id);
  }
  failure ??= slot.file.trouble?.error;
  if (failure && isExpired(slot, runtime.now())) throw failure;
  return stored(slot);
}

export function get(runtime: Runtime, id: string, options?: Abortable): Promise<StoredCredential> {
  const slot = runtime.slots.get(id);
  if (slot && !slot.file.trouble && !slot.snapshot.disabled && !runtime.isClosed) {
    const now = runtime.now();
    if (now < dueAt(slot.file, now) && isChecked(runtime, slot.file, now)) return stored(slot);
  }
  return getSlowly(runtime, id, options?.signal);
}

export async function refresh(
  runtime: Runtime,
  id: string,
  { rejected, signal }: Parameters<AuthHost["refresh"]>[1] = {},
): Promise<StoredCredential> {
  assertOpen(runtime);
  const { file, snapshot } = slotOf(runtime, id);
  const canRefresh = !file.isBorrowed && snapshot.claim.auth.refresh;
  // In each of these cases the store may already hold the answer.
  if (rejected || !canRefresh || snapshot.disabled || isRevoked(file)) {
    await untilAborted(check(runtime, file), signal);
    assertOpen(runtime);
  }
  const slot = usable(runtime, id);
  if (!canRefresh) return stored(slot);
  if (rejected) {
    if (secretOf(rejected.storage) !== secretOf(slot.record.storage)) return getSlowly(runtime, id, signal);
    // A storm of 401s gets one early retry, and then waits as everyone else does.
    const { trouble } = slot.file;
    if (
      trouble &&
      (trouble.failures > 1 || trouble.error.retryAfterMs) &&
      retryTime(trouble, runtime.now()) > runtime.now()
    )
      throw trouble.error;
  }
  await awaitRefresh(runtime, slot, rejected ? "rejected" : "asked", signal);
  return stored(usable(runtime, id));
}

export async function models(runtime: Runtime, id: string): Promise<ModelInfo[]> {
  await get(runtime, id);
  const slot = usable(runtime, id);
  const provider = runtime.models.get(slot.snapshot.claim.provider);
  if (!provider) return [];
  const { given, request, scope, store } = lend(runtime, slot);
  return callBriefly(runtime, scope, "model discovery", async ({ host }) => {
    const found = await discoverModels(provider, request, host);
    const delta = warnOfIssues(deltaOf(given, found.authUpdate), host);
    if (changesAnything(delta) && !slot.file.isBorrowed) await store(delta);
    return found.models;
  });
}
