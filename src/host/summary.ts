import { defined } from "../core/json-values.js";
import { toDate } from "../core/time.js";
import { failureAt, isRevoked, reasonToWithhold } from "../credential/health.js";
import { NEVER } from "../credential/schedule.js";
import type { Copies } from "./copies.js";
import type { Entry } from "./entry.js";
import type { Refresher } from "./refresher.js";
import type { CredentialStatus, CredentialSummary } from "./types.js";

function statusOf(
  { file, snapshot }: Entry,
  refresher: Refresher,
  copies: Copies,
  now: number,
): { status: CredentialStatus; error?: string | undefined } {
  const health = refresher.healthOf(file);
  if (snapshot.disabled) return { status: "disabled", error: file.error?.message };
  if (isRevoked(health)) return { status: "revoked", error: health.failure?.error.message };
  if (file.unsavedReason) return { status: "unsaved", error: file.unsavedReason };
  const error =
    file.error ??
    copies.problemOf(file) ??
    failureAt(health, now)?.error ??
    reasonToWithhold(snapshot, health, now);
  return error ? { status: "failing", error: error.message } : { status: "active" };
}

export function summaryOf(
  entry: Entry,
  refresher: Refresher,
  copies: Copies,
  now: number,
): CredentialSummary {
  const { id, provider, label, file, snapshot } = entry;
  const { status, error } = statusOf(entry, refresher, copies, now);
  const dueAt = refresher.dueAt(file, now);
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
