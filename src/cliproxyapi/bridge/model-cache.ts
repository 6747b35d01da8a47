import { afterFailure, type Health, retryTime } from "../../auth/credential/health.js";
import { NEVER } from "../../auth/credential/schedule.js";
import type { CredentialFile } from "../../auth/host/file.js";
import { Scheduler } from "../../auth/host/scheduler.js";
import { asError } from "../../core/network.js";
import type { Message } from "../wire/rpc.js";
import { MAX_BACKOFF_MS, touch } from "./credentials.js";

type Reply = Message<"ModelResponse">;

/** The server's question about models. */
interface Question {
  readonly key: string;
  /** The plugin is asked again when this changes. */
  readonly version?: unknown;
  /** The file of the credential that it is about. */
  readonly file?: CredentialFile | undefined;
  discover(): Promise<Reply>;
}

interface Discovery {
  readonly question: Question;
  readonly reply: Promise<Reply>;
  /** The files whose credentials have been given its reply. */
  readonly files: Set<CredentialFile>;
  /** It has a failure once the reply has rejected. */
  health: Health;
}

/**
 * The server asks for every credential's models whenever one is saved, and never otherwise. This asks the plugin
 * only for what changed, and retries a failure with the backoff of a refresh.
 */
export class ModelCache {
  readonly #discoveries = new Map<string, Discovery>();
  readonly #scheduler = new Scheduler(Date.now);

  constructor() {
    this.#scheduler.start({ tick: () => this.#retryDue(), scan() {} });
  }

  get(question: Question): Promise<Reply> {
    const last = this.#discoveries.get(question.key);
    const discovery = last && last.question.version === question.version ? last : this.#start(question);
    if (question.file) discovery.files.add(question.file);
    return discovery.reply;
  }

  clear(): void {
    this.#discoveries.clear();
  }

  #start(question: Question, failed?: Discovery): Discovery {
    const files = new Set(failed?.files);
    const discovery: Discovery = { question, reply: question.discover(), files, health: {} };
    this.#discoveries.set(question.key, discovery);
    discovery.reply.then(
      () => failed && Promise.all([...files].map(touch)),
      (error) => {
        discovery.health = afterFailure(failed?.health ?? {}, asError(error), Date.now(), MAX_BACKOFF_MS);
        this.#scheduler.wakeBy(discovery.health.failure?.retryAt ?? NEVER);
      },
    );
    return discovery;
  }

  /** Starts the retries that are due, and returns when the next one is. */
  #retryDue(): number {
    const now = Date.now();
    let next = NEVER;
    for (const discovery of this.#discoveries.values()) {
      const { question, files, health } = discovery;
      if (!health.failure) continue;
      const dueAt = retryTime(health.failure, now);
      const isWanted = [...files].some(({ snapshot }) => snapshot && !snapshot.disabled);
      if (dueAt > now) next = Math.min(next, dueAt);
      else if (isWanted) this.#start(question, discovery);
      else this.#discoveries.delete(question.key);
    }
    return next;
  }
}
