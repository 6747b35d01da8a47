import { defined } from "../core/json-values.js";
import { toDate } from "../core/time.js";
import { failureAt, isRevoked, reasonToWithhold } from "../credential/health.js";
import { NEVER } from "../credential/schedule.js";
import type { Engine } from "./engine.js";
import type { Entry } from "./entry.js";
import type { CredentialStatus, CredentialSummary } from "./types.js";

function statusOf(
  { refresher, grants }: Engine,
  { file, snapshot }: Entry,
  now: number,
): { status: CredentialStatus; error?: string | undefined } {
  const health = refresher.healthOf(file);
  if (snapshot.disabled) return { status: "disabled", error: file.error?.message };
  if (isRevoked(health)) return { status: "revoked", error: health.failure?.error.message };
  if (file.unsavedReason) return { status: "unsaved", error: file.unsavedReason };
  const error =
    file.error ??
    grants.refusalOf(file) ??
    failureAt(health, now)?.error ??
    reasonToWithhold(snapshot, health, now);
  const message = error?.message ?? snapshot.settings.fault;
  return message ? { status: "failing", error: message } : { status: "active" };
}

export function summaryOf(engine: Engine, entry: Entry, now: number): CredentialSummary {
  const { id, provider, label, file, snapshot } = entry;
  const { status, error } = statusOf(engine, entry, now);
  const dueAt = engine.refresher.dueAt(file, now);
  return defined({
    id,
    provider,
    fileName: file.name,
    label,
    status,
    borrowed: file.isBorrowed,
    prefix: snapshot.prefix,
    nextRefreshAfter: dueAt === NEVER ? undefined : toDate(dueAt),
    expiresAt: toDate(snapshot.expiresAt),
    error,
  });
}
