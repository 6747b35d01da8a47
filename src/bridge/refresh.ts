import { join } from "node:path";
import { withDeadline } from "../core/deadline.js";
import { sameJson } from "../core/json-values.js";
import { asError } from "../core/network.js";
import { catchUp } from "../credential/catch-up.js";
import { type Document, mayBelongTo } from "../credential/document.js";
import { isExpired } from "../credential/health.js";
import { updateChange } from "../credential/merge.js";
import { readRefreshed } from "../credential/refreshed.js";
import { type Claim, type CredentialRecord, type Snapshot, snapshotOf } from "../credential/snapshot.js";
import { textsIn, tokensIn } from "../credential/tokens.js";
import type { Update } from "../credential/update.js";
import { callRefresh } from "../invoke/methods.js";
import type { AuthProvider } from "../plugin/auth-types.js";
import { withoutAuthorization } from "../wire/attributes.js";
import { TOKEN_TIMEOUT_MS } from "../wire/client.js";
import { goId, goMetadata, goRecord } from "../wire/go-records.js";
import type { Occasion } from "../wire/occasion.js";
import { parseFile } from "../wire/plugin-service.js";
import { documentIn } from "../wire/records.js";
import type { Message } from "../wire/rpc.js";
import type { AuthFile } from "./auth-file.js";
import type { Content, Copies, Holder } from "./copies.js";

type Request = Message<"AuthRefreshRequest">;

/** A new token must not wait long for the plugin's `parse`. */
const PARSE_WAIT_MS = 2000;

/** One `auth.refresh` that is being answered. */
export interface Job {
  readonly auth: AuthProvider<object>;
  readonly request: Request;
  readonly file: AuthFile;
  readonly copies: Copies;
  readonly occasion: Occasion;
  /** The occasion for the plugin's `refresh` itself, whose requests use this proxy and signal. */
  occasionWith(proxyUrl: string | undefined, signal: AbortSignal): Occasion;
}

/** What the plugin makes of the content of `file`, or `undefined` if it is not the plugin's. */
async function claimOf({ occasion }: Job, file: AuthFile, document: Document): Promise<Claim | undefined> {
  const { provider } = occasion;
  if (!mayBelongTo(provider, document)) return undefined;
  const path = file.folder && join(file.folder, file.name);
  const parsed = await parseFile(occasion, { path, fileName: file.name }, document);
  return parsed && { provider, hasRefresh: true, parsed, json: document.json };
}

/** The same, but `undefined` too if the plugin fails or is slow. */
const quickClaimOf = (job: Job, file: AuthFile, document: Document) =>
  withDeadline("parse", PARSE_WAIT_MS, () => claimOf(job, file, document)).catch(() => undefined);

async function readOther(job: Job, other: AuthFile): Promise<Content> {
  const document = await other.liveContent();
  if (!document || !mayBelongTo(job.occasion.provider, document)) return { spent: [] };
  const claim = await quickClaimOf(job, other, document);
  return { snapshot: claim && snapshotOf(document, claim, false), spent: document.memory.spent ?? [] };
}

/** The position of the record that the server has asked about. */
function indexIn({ request, file }: Job, snapshot: Snapshot): number {
  const ids = snapshot.records.map((_, index) => goId({ name: file.name, snapshot }, index));
  // For a file in a subfolder, the server's id starts with that folder.
  const index = ids.findIndex((id) => request.id === id || request.id?.endsWith(`/${id}`));
  return Math.max(0, index);
}

/** Whether the file has a token that the server's copy of it lacks. */
function hasUnseenToken({ document, records }: Snapshot, copy: Document): boolean {
  const seen = textsIn(copy.json);
  const inFile = new Set(tokensIn(document.json));
  return tokensIn(records[0].storage).some((token) => inFile.has(token) && !seen.has(token));
}

function askPlugin(job: Job, snapshot: Snapshot, record: CredentialRecord): Promise<Update> {
  const request = {
    id: job.request.id ?? "",
    provider: job.occasion.provider,
    storage: record.storage,
    metadata: goMetadata(snapshot, record),
    attributes: { ...withoutAuthorization(job.request.attributes), ...record.attributes },
  };
  return withDeadline("The refresh", TOKEN_TIMEOUT_MS, (signal) =>
    callRefresh(job.occasionWith(snapshot.proxyUrl, signal()).call, job.auth, request),
  );
}

/** A credential after `auth.refresh`, and the other files that have yet to be written with its new tokens. */
interface Outcome {
  readonly snapshot: Snapshot;
  readonly holders: readonly Holder[];
}

function logUnsaved({ occasion }: Job, file: AuthFile, error: unknown): void {
  occasion.logError(file.name, `has a new token that is only in memory: ${asError(error).message}`);
}

/** Spends the file's grant, and merges the result into whatever the file holds by then. */
async function renew(job: Job, snapshot: Snapshot): Promise<Outcome> {
  const { file, copies, occasion } = job;
  const before = snapshot.document;
  const record = snapshot.records[indexIn(job, snapshot)] as CredentialRecord;
  const holders = await copies.holdersOf(snapshot.grant, file, (other) => readOther(job, other));
  const update = await askPlugin(job, snapshot, record);

  // The old token may be spent by now, so nothing from here on may throw.
  const parse = (document: Document) => quickClaimOf(job, file, document);
  const means = { parse, now: occasion.now };
  const { claim, times } = await readRefreshed(snapshot, record.storage, update, means);
  const isCopied = (grant: string) => copies.isCopied(file, grant);
  const change = updateChange(snapshot, record.storage, update, { times, isCopied });

  const { document: latest, stored } = await file.newest(before);
  const after = change(latest) ?? latest;
  file.remember(before, update, change);
  copies.noteChange(file);
  for (const holder of holders) {
    const live = snapshotOf(change(before) ?? before, claim, false);
    holder.file.remember(holder.snapshot.document, update, catchUp(holder.snapshot, live).change);
    copies.noteChange(holder.file);
  }
  await file.replace(stored, after).catch((error) => logUnsaved(job, file, error));
  const claimAfter = sameJson(after.json, claim.json) ? claim : await parse(after);
  return { snapshot: snapshotOf(after, claimAfter ?? claim, false), holders };
}

/** Renews the credential, unless there is a newer token than the one in the server's `copy`. The file is locked. */
async function bringUpToDate(job: Job, copy: Document): Promise<Outcome> {
  const { file, copies, occasion } = job;
  const { refreshCount } = file;
  const { document } = await file.newest(copy);
  const unclaimed = { provider: occasion.provider, hasRefresh: true, parsed: [{ storage: document.json }] };
  const snapshot = snapshotOf(document, (await claimOf(job, file, document)) ?? unclaimed, false);
  const isServerBehind = file.catchUp(copy) !== copy || hasUnseenToken(snapshot, copy);
  if (isServerBehind && !isExpired(snapshot, occasion.now())) return { snapshot, holders: [] };

  const renewed = await copies.exclusively(snapshot.grant, async () => {
    const wasRenewedByCopy = file.refreshCount !== refreshCount;
    return wasRenewedByCopy ? undefined : renew(job, snapshot);
  });
  return renewed ?? bringUpToDate(job, copy);
}

/**
 * Answers `auth.refresh` from the file, as this library's own host would. If the server has missed a newer
 * token, such as one in a reply that it discarded, it is given that one and nothing is spent.
 */
export async function refreshFile(job: Job): Promise<Message<"AuthRefreshResponse">> {
  const { request, file, occasion } = job;
  const copy = documentIn(request.storage, "StorageJSON");
  const { snapshot, holders } = await file.locked(() => bringUpToDate(job, copy));
  // Another holder may be a link to this file, and so is written only now that the lock is free.
  for (const { file: other } of holders) await other.repair().catch((error) => logUnsaved(job, other, error));

  const record = goRecord({ name: file.name, snapshot }, indexIn(job, snapshot), occasion);
  // The server's own attributes, such as the file's path, would be lost if the reply left them out.
  const attributes = { ...withoutAuthorization(request.attributes), ...record.attributes };
  const auth = { ...record, id: request.id, fileName: undefined, attributes };
  return { auth, nextRefreshAfter: record.nextRefreshAfter };
}
