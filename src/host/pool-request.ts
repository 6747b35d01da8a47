import { isObject } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { httpUrl, isLoopback, readBody, withoutTrailingSlashes } from "../core/network.js";
import { digestOf } from "../credential/tokens.js";
import type { Authorization } from "../plugin/auth-types.js";

/** A body that arrives as a stream is held in memory, so that it can be sent again. */
const MAX_BODY_BYTES = 268_435_456;
const MAX_MODEL_LENGTH = 200;

/** Headers that may carry the caller's own key, or an SDK's placeholder for one. */
const AUTH_HEADER =
  /authorization|authentication|api.?key|^key$|(?:^|[-_])(?:auth|token|secret|cookie)$|(?<!idempotency|cache|routing|affinity)[-_]key$/;
/** Headers that describe the connection on which the request came in. */
const CONNECTION_HEADER =
  /^(?:host|connection|keep-alive|content-length|transfer-encoding|expect|upgrade|te)$/;

const basePath = ({ pathname }: URL) => withoutTrailingSlashes(pathname);

/** The part of a URL's path that lies under `base`. */
function pathUnder(base: URL, url: URL): string {
  const root = basePath(base);
  const rest = url.pathname.slice(root.length);
  const isUnder = url.origin === base.origin && url.pathname.startsWith(root) && /^(?:$|\/)/.test(rest);
  // Some servers decode a slash before they resolve "..".
  const climbs = /(?:\/|%2f|%5c)(?:\.|%2e){2}(?:$|[/;]|%2f|%5c)/i.test(rest);
  if (isUnder && !climbs) return rest;
  throw new PluginKitError(
    "invalid-argument",
    `The URL is not under the pool's baseUrl, ${base.origin}${root}`,
  );
}

const MODEL_FIRST = /^\s*\{\s*"model"\s*:\s*("[^"\\]*")/;
const MODEL_LAST = /,\s*"model"\s*:\s*("[^"\\]*")\s*\}\s*$/;

/** The `model` of a JSON body. It is nearly always the first or the last key, which spares parsing the rest. */
function modelIn(body: RequestInit["body"]): unknown {
  if (typeof body !== "string" && !(body instanceof Uint8Array)) return undefined;
  const text = (start: number, end?: number) =>
    typeof body === "string" ? body.slice(start, end) : new TextDecoder().decode(body.subarray(start, end));
  try {
    const [, literal] = MODEL_FIRST.exec(text(0, 300)) ?? MODEL_LAST.exec(text(-300)) ?? [];
    const parsed = JSON.parse(literal ?? text(0));
    return literal ? parsed : isObject(parsed) && parsed.model;
  } catch {
    return undefined;
  }
}

/** A caller's request, without its credentials, in a form that can be sent more than once. */
export class PoolRequest {
  readonly signal: AbortSignal | undefined;
  readonly #base: URL;
  readonly #url: URL;
  readonly #path: string;
  readonly #init: RequestInit;
  readonly #headers: [string, string][];
  #model: { readonly name: string | undefined } | undefined;

  private constructor(base: URL, url: URL, path: string, init: RequestInit) {
    this.signal = init.signal ?? undefined;
    this.#base = base;
    this.#url = url;
    this.#path = path;
    this.#init = init;
    this.#headers = [...new Headers(init.headers)].filter(
      ([name]) => !AUTH_HEADER.test(name) && !CONNECTION_HEADER.test(name),
    );
  }

  /** @throws `invalid-argument` for a URL that is not under `base`. */
  static async from(base: URL, input: RequestInfo | URL, init: RequestInit = {}): Promise<PoolRequest> {
    const url = httpUrl(input instanceof Request ? input.url : input, "The request's URL");
    const path = pathUnder(base, url);
    const { body } = init;
    const isReusable =
      body === undefined || body === null || typeof body === "string" || body instanceof Uint8Array;
    if (isReusable && !(input instanceof Request)) return new PoolRequest(base, url, path, init);

    const request = new Request(input, { duplex: "half", ...init } as RequestInit);
    const signal = init.signal ?? (input instanceof Request ? input.signal : undefined);
    const bytes = request.body && (await readBody(request, MAX_BODY_BYTES, signal));
    const { method, headers } = request;
    return new PoolRequest(base, url, path, {
      ...init,
      method,
      headers,
      body: bytes,
      signal: signal ?? null,
    });
  }

  /** The name under which the request's limits are kept. */
  readonly model = (): string | undefined => {
    if (!this.#model) {
      const name = modelIn(this.#init.body);
      const isLong = typeof name === "string" && name.length > MAX_MODEL_LENGTH;
      this.#model = { name: isLong ? digestOf(name) : (typeof name === "string" && name) || undefined };
    }
    return this.#model.name;
  };

  /**
   * The arguments of `fetch` for one credential.
   *
   * @throws `invalid-credential` if its own address would take the secret off HTTPS.
   */
  authorized({ headers, baseUrl }: Authorization): [string, RequestInit] {
    const base = baseUrl ? new URL(baseUrl) : this.#base;
    if (base.protocol === "http:" && this.#base.protocol === "https:" && !isLoopback(base))
      throw new PluginKitError(
        "invalid-credential",
        "The credential's baseUrl must use HTTPS, as the pool's does",
      );
    const queries = [baseUrl ? base.search : "", this.#url.search]
      .filter(Boolean)
      .map((query) => query.slice(1));
    const url = `${base.origin}${basePath(base)}${this.#path}${queries.length > 0 ? "?" : ""}${queries.join("&")}`;
    const kept = this.#headers.filter(([name]) => !Object.hasOwn(headers, name));
    // A redirect would hand the credential to whoever it names.
    return [url, { ...this.#init, headers: [...kept, ...Object.entries(headers)], redirect: "manual" }];
  }
}
