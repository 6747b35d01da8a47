import { quote } from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import { cloneJson, defined } from "../../core/json-values.js";
import { toDate } from "../../core/time.js";
import { proxyToUse } from "../credential/host-keys.js";
import { redactName, sealed } from "../credential/redact.js";
import type { CredentialRecord, Snapshot } from "../credential/snapshot.js";
import { callAuthorize } from "../invoke/methods.js";
import type { Authorization, AuthProvider, RefreshRequest } from "../plugin/auth-types.js";
import { providerId } from "../plugin/define.js";
import type { CredentialFile } from "./file.js";
import type { CallScope } from "./plugins.js";
import type { GetOptions, StoredCredential } from "./types.js";

/** One credential id, as one snapshot of its file has it. The next snapshot gets new entries. */
export class Entry {
  readonly id: string;
  readonly file: CredentialFile;
  readonly snapshot: Snapshot;
  readonly record: CredentialRecord;
  #credential: Promise<StoredCredential> | undefined;
  #authorization: Authorization | undefined;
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

  #isOf(plugin: GetOptions<object>["plugin"]): boolean {
    if (!plugin) return true;
    if (typeof plugin !== "object")
      throw new PluginKitError(
        "invalid-argument",
        "The plugin option takes the plugin itself, not its identifier",
      );
    const auth = "identifier" in plugin ? plugin : plugin.auth;
    return providerId(auth?.identifier ?? "") === this.provider;
  }

  /**
   * The credential, with the storage type of the plugin that the caller expects.
   *
   * @throws `not-found` if it is another plugin's.
   */
  credentialOf<S extends object>(plugin: GetOptions<object>["plugin"]): Promise<StoredCredential<S>> {
    if (this.#isOf(plugin)) return this.credential as Promise<StoredCredential<S>>;
    throw new PluginKitError(
      "not-found",
      `The credential ${quote(this.id)} belongs to another plugin, ${this.provider}`,
    );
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

  /** How a request carries the credential. `auth` is its plugin, which is asked once. */
  authorization(auth: AuthProvider<object>): Authorization {
    this.#authorization ??= callAuthorize(auth, this.record);
    return this.#authorization;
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
