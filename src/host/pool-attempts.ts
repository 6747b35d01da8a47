import { untilAborted, waitAtMost } from "../core/deadline.js";
import type { PluginKitError } from "../core/error.js";
import { asError } from "../core/network.js";
import { retryAfterMs } from "../core/retry-after.js";
import { hasNewTokens } from "../credential/tokens.js";
import type { Engine } from "./engine.js";
import type { Entry } from "./entry.js";
import type { PoolMembers } from "./pool-members.js";
import type { PoolRequest } from "./pool-request.js";
import type { Serving } from "./serving.js";

/** The parts of a host that a pool uses. */
export interface PoolParts extends Engine {
  readonly serving: Serving;
}

/** Other requests may replace a token while this one is under way. It follows them only so far. */
const MAX_RETRIES = 3;

const discard = (response: Response | undefined) => void response?.body?.cancel().catch(() => {});

/** One request's way through a pool's credentials. */
export class Attempts {
  readonly #parts: PoolParts;
  readonly #members: PoolMembers;
  readonly #request: PoolRequest;
  readonly #tried = new Set<string>();
  /** By id: the retries after a 401. */
  readonly #retries = new Map<string, number>();
  /** The refreshes that were too slow to wait for while other credentials were left. */
  readonly #slow = new Map<string, Promise<{ id: string; entry: Promise<Entry> }>>();
  /** Whether the request has already waited its one short while for a refresh. */
  #hasWaited = false;
  #lastReply: Response | undefined;
  #lastError: PluginKitError | undefined;

  constructor(parts: PoolParts, members: PoolMembers, request: PoolRequest) {
    this.#parts = parts;
    this.#members = members;
    this.#request = request;
  }

  async run(provider: string): Promise<Response> {
    try {
      void this.#members.lookAround(false);
      return (
        (await this.#tryEach()) ?? (await this.#tryLastResorts()) ?? this.#lastReply ?? this.#unsent(provider)
      );
    } catch (error) {
      discard(this.#lastReply);
      throw error;
    }
  }

  async #tryEach(): Promise<Response | undefined> {
    const { settings, catalog, refresher, serving } = this.#parts;
    const { signal, model } = this.#request;
    for (;;) {
      signal?.throwIfAborted();
      const id = this.#members.queueFor(model).choose(settings.now(), this.#tried);
      if (id === undefined) return undefined;
      this.#tried.add(id);
      const ready = serving.ready(id);
      const known = ready ? undefined : catalog.find(id);
      const mustRefresh = known && refresher.needsRefreshFirst(known);
      const reply = await (mustRefresh
        ? this.#tryIfSoon(id, serving.get(id, signal))
        : this.#tryOne(id, ready ?? serving.get(id, signal)));
      if (reply) return reply;
    }
  }

  /** Credentials that have just become usable in the store, and then the slow ones, as their refreshes end. */
  async #tryLastResorts(): Promise<Response | undefined> {
    const looking = Promise.resolve(this.#members.lookAround(true));
    await untilAborted(waitAtMost(this.#parts.settings.shortWaitMs, looking), this.#request.signal);
    let reply = await this.#tryEach();
    while (!reply && this.#slow.size > 0) {
      const { id, entry } = await Promise.race(this.#slow.values());
      this.#slow.delete(id);
      reply = await this.#tryOne(id, entry);
    }
    return reply;
  }

  /** Sends the request if a credential's refresh ends soon. Otherwise the credential is put aside for when no other is left. */
  async #tryIfSoon(id: string, entry: Promise<Entry>): Promise<Response | undefined> {
    if (!this.#hasWaited && (await waitAtMost(this.#parts.settings.shortWaitMs, entry)))
      return this.#tryOne(id, entry);
    this.#hasWaited = true;
    const ended = () => ({ id, entry });
    this.#slow.set(id, entry.then(ended, ended));
    this.#members.rest(id, undefined, "suspect");
    return undefined;
  }

  /** Sends the request with one credential. It gives nothing if the next should be tried. */
  async #tryOne(id: string, pending: Entry | Promise<Entry>): Promise<Response | undefined> {
    const { settings, plugins, refresher } = this.#parts;
    const { signal, model } = this.#request;
    const prepared = await this.#prepare(id, pending);
    if (!prepared) return undefined;
    const { entry, url, init } = prepared;
    const reply = await plugins.send(url, init, entry.snapshot.proxyUrl).catch((error) => {
      // The fault may be in this account's proxy or address, so the next requests try the others first.
      if (!signal?.aborted) this.#members.rest(id, undefined, "suspect");
      throw error;
    });
    discard(this.#lastReply);
    this.#lastReply = reply;

    const { status, headers } = reply;
    if (status === 401) return this.#afterRejection(entry);
    if (this.#retries.has(id)) refresher.noteRepair(entry.file);
    if (status !== 402 && status !== 429) {
      this.#members.queueFor(model).noteSuccess(id);
      return reply;
    }
    this.#members.rest(
      id,
      status === 429 ? model() : undefined,
      "limited",
      retryAfterMs(headers, settings.now()),
    );
    return undefined;
  }

  #afterRejection({ id, record }: Entry): Promise<Response | undefined> | undefined {
    const { catalog, serving } = this.#parts;
    const { signal, model } = this.#request;
    const retries = this.#retries.get(id) ?? 0;
    this.#retries.set(id, retries + 1);
    const isReplaced = hasNewTokens(record.storage, (catalog.find(id)?.record ?? record).storage);
    if (retries === 0 || (isReplaced && retries < MAX_RETRIES))
      return this.#tryIfSoon(id, serving.refresh(id, record, signal));
    this.#members.rest(id, model(), "suspect");
    return undefined;
  }

  /** The request as one credential sends it, or nothing if that credential cannot serve. */
  async #prepare(id: string, pending: Entry | Promise<Entry>) {
    const { plugins, catalog, lifetime, serving } = this.#parts;
    const { signal, model } = this.#request;
    try {
      let entry = await pending;
      // It may have changed while it was put aside, or have left the pool.
      if (catalog.find(id) !== entry) entry = await serving.get(id, signal);
      if (!this.#members.has(entry)) return undefined;
      plugins.proxyFor(entry.snapshot.proxyUrl);
      const [url, init] = this.#request.authorized(entry.authorization(plugins.auth(entry.provider)));
      return { entry, url, init };
    } catch (error) {
      signal?.throwIfAborted();
      lifetime.assertOpen();
      this.#lastError = asError(error);
      this.#members.rest(id, this.#retries.has(id) ? model() : undefined, "suspect");
      const file = catalog.fileOf(id);
      if (file) this.#members.review(file);
      return undefined;
    }
  }

  /** The answer when nothing was sent: a 429 while some credential rests, and otherwise an error. */
  #unsent(provider: string): Response {
    const wakesAt = this.#members.queueFor(this.#request.model).nextLimitEnd();
    if (wakesAt === undefined) throw this.#lastError ?? this.#members.whyEmpty();
    const seconds = Math.max(1, Math.ceil((wakesAt - this.#parts.settings.now()) / 1000));
    const error = {
      type: "rate_limit_error",
      message: `Every credential of ${provider} is resting after a limit`,
    };
    return Response.json({ error }, { status: 429, headers: { "retry-after": String(seconds) } });
  }
}
