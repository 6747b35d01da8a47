import { withDeadline } from "../core/deadline.js";
import { sameJson } from "../core/json-values.js";
import { asError } from "../core/network.js";
import { claimWith } from "../credential/catch-up.js";
import type { Document } from "../credential/document.js";
import { stringsIn, tokensIn } from "../credential/grant.js";
import { updateChange } from "../credential/merge.js";
import { afterRefresh, givenTimes, NEVER, timesIn } from "../credential/schedule.js";
import { type CredentialRecord, type Snapshot, snapshotOf } from "../credential/snapshot.js";
import type { Update } from "../credential/update.js";
import { callRefresh } from "../invoke/methods.js";
import type { AuthData, AuthProvider } from "../plugin/auth-types.js";
import { withoutAuthorization } from "../wire/attributes.js";
import { TOKEN_TIMEOUT_MS } from "../wire/client.js";
import { goId, goMetadata, goRecord } from "../wire/go-records.js";
import type { Occasion } from "../wire/occasion.js";
import { parseFile } from "../wire/plugin-service.js";
import { documentIn } from "../wire/records.js";
import type { Message } from "../wire/rpc.js";
import type { AuthFile } from "./auth-file.js";

type Request = Message<"AuthRefreshRequest">;

/** A new token must not wait long for the plugin's `parse`. */
const PARSE_WAIT_MS = 2000;

/** One `auth.refresh` that is being answered. */
export interface Job {
  readonly auth: AuthProvider<object>;
  readonly request: Request;
  readonly file: AuthFile;
  readonly occasion: Occasion;
  /** The occasion for the plugin's `refresh` itself, whose requests use this proxy and signal. */
  occasionWith(proxyUrl: string | undefined, signal: AbortSignal): Occasion;
}

function parse({ occasion, request, file }: Job, document: Document) {
  return parseFile(occasion, { path: request.attributes?.path, fileName: file.name }, document);
}

const snapshotWith = ({ occasion }: Job, document: Document, parsed: readonly AuthData[]): Snapshot =>
  snapshotOf(document, { provider: occasion.provider, hasRefresh: true, parsed }, false);

/** What the plugin makes of a file that holds a new token. If it cannot say, `fallback` stands in. */
async function parseOr(job: Job, document: Document, fallback: readonly AuthData[]) {
  const parsing = withDeadline("parse", PARSE_WAIT_MS, () => parse(job, document));
  return (await parsing.catch(() => undefined)) ?? fallback;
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
  const seen = new Set(stringsIn(copy.json, () => true));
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

/** Spends the file's grant, and merges the result into whatever the file holds by then. */
async function renew(job: Job, snapshot: Snapshot): Promise<Snapshot> {
  const { file, occasion } = job;
  const { document: before, claim } = snapshot;
  const record = snapshot.records[indexIn(job, snapshot)] as CredentialRecord;
  const update = await askPlugin(job, snapshot, record);

  // The old token may be spent by now, so nothing from here on may throw.
  const expected = updateChange(snapshot, record.storage, update)(before) ?? before;
  const parsed = await parseOr(job, expected, claimWith(claim, update).parsed);
  const now = occasion.now();
  const times = afterRefresh(givenTimes(update, timesIn(claim.parsed), timesIn(parsed), now), now);
  const change = updateChange(snapshot, record.storage, update, { times, isCopied: () => false });

  const { document: latest, stored } = await file.newest(before);
  const after = change(latest) ?? latest;
  file.remember(before, update, change);
  await file.replace(stored, after).catch((error) => {
    occasion.logError(file.name, `has a new token that is only in memory: ${asError(error).message}`);
  });
  const wasEdited = !sameJson(after.json, expected.json);
  return snapshotWith(job, after, wasEdited ? await parseOr(job, after, parsed) : parsed);
}

/**
 * Answers `auth.refresh` from the file, as this library's own host would. If the server has missed a newer
 * token, such as one in a reply that it discarded, it is given that one and nothing is spent.
 */
export function refreshFile(job: Job): Promise<Message<"AuthRefreshResponse">> {
  const { request, file, occasion } = job;
  const copy = documentIn(request.storage, "StorageJSON");
  return file.locked(async () => {
    const { document } = await file.newest(copy);
    const found = snapshotWith(job, document, (await parse(job, document)) ?? [{ storage: document.json }]);
    const isServerBehind = file.catchUp(copy) !== copy || hasUnseenToken(found, copy);
    const isUsable = (found.expiresAt ?? NEVER) > occasion.now();
    const snapshot = isServerBehind && isUsable ? found : await renew(job, found);

    const record = goRecord({ name: file.name, snapshot }, indexIn(job, snapshot), occasion);
    // The server's own attributes, such as the file's path, would be lost if the reply left them out.
    const attributes = { ...withoutAuthorization(request.attributes), ...record.attributes };
    const auth = { ...record, id: request.id, fileName: undefined, attributes };
    return { auth, nextRefreshAfter: record.nextRefreshAfter };
  });
}
