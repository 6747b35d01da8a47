import { cloneJson, defined } from "../core/json-values.js";
import { toDate } from "../core/time.js";
import { proxyToUse } from "../credential/host-keys.js";
import { redactName, sealed } from "../credential/redact.js";
import type { CredentialRecord, Snapshot } from "../credential/snapshot.js";
import type { RefreshRequest } from "../plugin/auth-types.js";
import type { CredentialFile } from "./file.js";
import type { CallScope } from "./plugins.js";
import type { StoredCredential } from "./types.js";

/** One credential id, as one snapshot of its file has it. The next snapshot gets new entries. */
export class Entry {
  readonly id: string;
  readonly file: CredentialFile;
  readonly snapshot: Snapshot;
  readonly record: CredentialRecord;
  #credential: Promise<StoredCredential> | undefined;
  #label: string | undefined;

  constructor(id: string, file: CredentialFile, snapshot: Snapshot, record: CredentialRecord) {
    this.id = id;
    this.file = file;
    this.snapshot = snapshot;
    this.record = record;
  }

  get provider(): string {
    return this.snapshot.claim.provider;
  }

  /** What `get` returns. It is made once, as a promise, so that `get` allocates nothing. */
  get credential(): Promise<StoredCredential> {
    this.#credential ??= Promise.resolve(this.#makeCredential());
    return this.#credential;
  }

  get hasBeenServed(): boolean {
    return this.#credential !== undefined;
  }

  /** The label, less any token. */
  get label(): string {
    const { label, storage } = this.record;
    this.#label ??= label === undefined ? this.id : redactName(label, storage);
    return this.#label;
  }

  /** What a plugin is told of the credential. */
  get request(): RefreshRequest {
    const { storage, metadata, attributes } = this.record;
    return { id: this.id, provider: this.provider, storage, metadata, attributes };
  }

  get scope(): CallScope {
    return { provider: this.provider, proxyUrl: this.snapshot.proxyUrl, json: this.snapshot.document.json };
  }

  #makeCredential(): StoredCredential {
    const { disabled, prefix, proxyUrl, nextRefreshAfter, expiresAt } = this.snapshot;
    return sealed(
      defined({
        ...cloneJson(this.request),
        fileName: this.file.name,
        account: this.record.account,
        label: this.record.label ?? this.id,
        disabled,
        prefix,
        proxyUrl: proxyToUse(proxyUrl),
        nextRefreshAfter: toDate(nextRefreshAfter),
        expiresAt: toDate(expiresAt),
      }),
    );
  }
}
