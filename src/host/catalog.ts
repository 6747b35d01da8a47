import { quote } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { defined } from "../core/json-values.js";
import { notify } from "../core/options.js";
import { toDate } from "../core/time.js";
import { defaultId } from "../plugin/file.js";
import { redactName } from "../plugin/redact.js";
import { secretOf } from "./identity.js";
import type { CredentialFile, Runtime, Slot } from "./runtime.js";
import { NEVER, refreshTime, retryTime } from "./schedule.js";
import type { Snapshot } from "./snapshot.js";
import type { AuthEvent, CredentialStatus, CredentialSummary } from "./types.js";

// The files and credential ids that the host knows of, in memory.

export function fileNamed(runtime: Runtime, name: string): CredentialFile {
  let file = runtime.files.get(name);
  if (!file) {
    const isBorrowed = Boolean(runtime.options.borrowed?.(name));
    file = {
      name,
      isBorrowed,
      snapshot: undefined,
      ids: [],
      text: undefined,
      checkedAt: -NEVER,
      version: 0,
      reads: 0,
      pending: [],
    };
    runtime.files.set(name, file);
  }
  return file;
}

export function forgetIfIdle({ files }: Runtime, file: CredentialFile): void {
  if (!file.snapshot && !file.lock && file.reads === 0 && files.get(file.name) === file)
    files.delete(file.name);
}

export function slotOf(runtime: Runtime, id: string): Slot {
  const slot = runtime.slots.get(id);
  if (!slot)
    throw new PluginKitError(
      "not-found",
      `There is no credential ${quote(String(id))}; load() finds new files`,
    );
  return slot;
}

/** Equal for two snapshots that hold the same tokens. */
export const secretIn = (snapshot: Snapshot | undefined): string | undefined =>
  snapshot?.records.map(({ storage }) => secretOf(storage)).join();

const LEVELS = { "refresh-failed": "warn", revoked: "error", unsaved: "error" } as const;

export function emit(
  { options }: Runtime,
  { ids, snapshot }: CredentialFile,
  type: AuthEvent["type"],
  message?: string,
): void {
  if (!snapshot) return;
  const { provider } = snapshot.claim;
  const level = LEVELS[type as keyof typeof LEVELS] ?? "info";
  for (const id of ids) {
    notify(() => options.onEvent?.(defined({ type, id, provider, message })));
    notify(() =>
      options.log?.[level]?.(`Credential ${quote(id)}: ${type}${message ? `: ${message}` : ""}`, {
        id,
        provider,
      }),
    );
  }
}

/** Makes a snapshot the file's current one, and gives its records their ids. */
export function publish(runtime: Runtime, file: CredentialFile, snapshot: Snapshot | undefined): void {
  const { slots } = runtime;
  const { trouble, snapshot: before } = file;
  if (!snapshot) emit(runtime, file, "removed");
  // A failure belongs to one secret. One that may pass also belongs to one route to the upstream.
  if (
    trouble &&
    (secretIn(snapshot) !== secretIn(before) ||
      (trouble.error.code !== "revoked" && snapshot?.proxyUrl !== before?.proxyUrl))
  ) {
    file.trouble = undefined;
  }
  const previous = file.ids.map((id) => slots.get(id));
  for (const id of file.ids) slots.delete(id);
  file.snapshot = snapshot;
  file.ids = (snapshot?.records ?? []).map((record, index, all) => {
    // A plugin may give two records one id. The later one then goes by its file, and keeps that id.
    const last = previous[index];
    const isFree =
      record.id !== undefined &&
      !slots.has(record.id) &&
      (last?.record.id !== record.id || last.id === record.id);
    let id = isFree ? record.id : defaultId(file.name, index, all.length);
    while (slots.has(id)) id += "#";
    slots.set(id, { id, file, snapshot: snapshot as Snapshot, record, stored: undefined, label: undefined });
    return id;
  });
  runtime.onSchedule?.(file);
}

export const isRevoked = (file: CredentialFile): boolean => file.trouble?.error.code === "revoked";

/** When the file should next be refreshed, backoff included. */
export function dueAt({ snapshot, trouble }: CredentialFile, now: number): number {
  if (!snapshot || snapshot.disabled) return NEVER;
  return trouble ? retryTime(trouble, now) : refreshTime(snapshot, now);
}

function statusOf({ file, snapshot }: Slot): CredentialStatus {
  if (snapshot.disabled) return "disabled";
  if (isRevoked(file)) return "revoked";
  if (file.unsaved) return "unsaved";
  return file.trouble ? "failing" : "active";
}

export function summaryOf(slot: Slot, now: number): CredentialSummary {
  const { id, file, snapshot, record } = slot;
  slot.label ??= record.label === undefined ? id : redactName(record.label, record.storage);
  const status = statusOf(slot);
  const due = dueAt(file, now);
  return defined({
    id,
    provider: snapshot.claim.provider,
    fileName: file.name,
    label: slot.label,
    status,
    borrowed: file.isBorrowed,
    prefix: snapshot.prefix,
    nextRefreshAfter: due === NEVER ? undefined : toDate(due),
    expiresAt: toDate(snapshot.expiresAt),
    error: (status === "unsaved" ? file.unsaved : file.trouble)?.error.message,
  });
}

export const summariesOf = (runtime: Runtime, file: CredentialFile): CredentialSummary[] =>
  file.ids.map((id) => summaryOf(slotOf(runtime, id), runtime.now()));
