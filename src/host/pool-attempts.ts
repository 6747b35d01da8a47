import { untilAborted, waitAtMost } from "../core/deadline.js";
import type { PluginKitError } from "../core/error.js";
import { asError } from "../core/network.js";
import { retryAfterMs } from "../core/retry-after.js";
import type { Entry } from "./entry.js";
import type { Lifetime } from "./lifetime.js";
import type { Plugins } from "./plugins.js";
import type { MemberParts, PoolMembers } from "./pool-members.js";
import type { PoolRequest } from "./pool-request.js";
import type { Serving } from "./serving.js";

/** The parts of a host that a pool uses. */
export interface PoolParts extends MemberParts {
  readonly plugins: Plugins;
  readonly lifetime: Lifetime;
  readonly serving: Serving;
}

const discard = (response: Response | undefined) => void response?.body?.cancel().catch(() => {});

/** One request's way through a pool's credentials. */
export class Attempts {
  readonly #parts: PoolParts;
  readonly #members: PoolMembers;
  readonly #request: PoolRequest;
  readonly #tried = new Set<string>();
  /** Those that have had their refresh after a 401. */
  readonly #retried = new Set<string>();
  /** Credentials whose refresh was too slow to wait for while others were left. */
  readonly #slow: { id: string; entry: Promise<Entry> }[] = [];
  #lastReply: Response | undefined;
  #lastError: PluginKitError | undefined;

  constructor(parts: PoolParts, members: PoolMembers, request: PoolRequest) {
    this.#parts = parts;
    this.#members = members;
    this.#request = request;
  }

  async run(provider: string): Promise<Response> {
    const { settings } = this.#parts;
    const { signal, model } = this.#request;
    try {
      void this.#members.lookAround(false);
      let reply = await this.#tryEach();
      if (reply) return reply;
      await untilAborted(
        waitAtMost(settings.shortWaitMs, Promise.resolve(this.#members.lookAround(true))),
        signal,
      );
      reply = await this.#tryEach();
      while (!reply && this.#slow.length > 0) {
        // Whichever refresh ends first.
        const ended = await Promise.race(
          this.#slow.map((slow) =>
            slow.entry.then(
              () => slow,
              () => slow,
            ),
          ),
        );
        this.#slow.splice(this.#slow.indexOf(ended), 1);
        reply = await this.#tryOne(ended.id, ended.entry);
      }
      return reply ?? this.#lastReply ?? this.#unsent(provider, this.#members.queueFor(model).nextLimitEnd());
    } catch (error) {
      discard(this.#lastReply);
      throw error;
    }
  }

  async #tryEach(): Promise<Response | undefined> {
    const { settings, serving } = this.#parts;
    const { signal, model } = this.#request;
    for (;;) {
      signal?.throwIfAborted();
      const id = this.#members.queueFor(model).choose(settings.now(), this.#tried);
      if (id === undefined) return undefined;
      this.#tried.add(id);
      const entry = serving.ready(id) ?? serving.get(id, signal);
      if (entry instanceof Promise && !(await this.#comesSoon(id, entry))) continue;
      const reply = await this.#tryOne(id, entry);
      if (reply) return reply;
    }
  }

  /** Whether a credential is ready within a short wait. If not, it is put aside for when no other is left. */
  async #comesSoon(id: string, entry: Promise<Entry>): Promise<boolean> {
    // `get` itself may wait this long for a store or an early refresh, and still serve.
    if (await waitAtMost(this.#parts.settings.shortWaitMs + 100, entry)) return true;
    this.#slow.push({ id, entry });
    this.#members.rest(id, undefined, "suspect");
    return false;
  }

  /** Sends the request with one credential. It gives nothing if the next should be tried. */
  async #tryOne(id: string, pending: Entry | Promise<Entry>): Promise<Response | undefined> {
    const { settings, plugins, serving, refresher } = this.#parts;
    const { signal, model } = this.#request;
    const prepared = await this.#prepare(id, pending);
    if (!prepared) return undefined;
    const { entry, url, init } = prepared;
    const reply = await plugins.send(url, init, entry.snapshot.proxyUrl);
    discard(this.#lastReply);
    this.#lastReply = reply;

    const { status, headers } = reply;
    const isRetry = this.#retried.has(id);
    if (status === 401 && !isRetry) {
      this.#retried.add(id);
      const renewed = serving.refresh(id, entry.record, signal);
      return (await this.#comesSoon(id, renewed)) ? this.#tryOne(id, renewed) : undefined;
    }
    if (status !== 401 && isRetry) refresher.noteRepair(entry.file);
    if (status === 401) this.#members.rest(id, model(), "suspect");
    else if (status === 402 || status === 429)
      this.#members.rest(
        id,
        status === 429 ? model() : undefined,
        "limited",
        retryAfterMs(headers, settings.now()),
      );
    else {
      this.#members.queueFor(model).noteSuccess(id);
      return reply;
    }
    return undefined;
  }

  /** The request as one credential sends it, or nothing if that credential cannot serve. */
  async #prepare(id: string, pending: Entry | Promise<Entry>) {
    const { plugins, catalog, lifetime } = this.#parts;
    try {
      const entry = await pending;
      // While it was being read, its file may have moved to another prefix or provider.
      if (!this.#members.has(entry)) return undefined;
      plugins.proxyFor(entry.snapshot.proxyUrl);
      const [url, init] = this.#request.authorized(entry.authorization(plugins.auth(entry.provider)));
      return { entry, url, init };
    } catch (error) {
      this.#request.signal?.throwIfAborted();
      lifetime.assertOpen();
      this.#lastError = asError(error);
      this.#members.rest(id, this.#retried.has(id) ? this.#request.model() : undefined, "suspect");
      const file = catalog.fileOf(id);
      if (file) this.#members.review(file);
      return undefined;
    }
  }

  /** The answer when nothing was sent: a 429 while some credential rests, and otherwise an error. */
  #unsent(provider: string, wakesAt: number | undefined): Response {
    if (wakesAt === undefined) throw this.#lastError ?? this.#members.whyEmpty();
    const seconds = Math.max(1, Math.ceil((wakesAt - this.#parts.settings.now()) / 1000));
    const error = {
      type: "rate_limit_error",
      message: `Every credential of ${provider} is resting after a limit`,
    };
    return Response.json({ error }, { status: 429, headers: { "retry-after": String(seconds) } });
  }
}
