import { isAccountKey, isTimeKey } from "../auth/credential/keys.js";
import { tokensIn } from "../auth/credential/tokens.js";
import { expiryOfReply } from "../auth/providers/tokens.js";
import type { JsonObject } from "../core/json.js";
import { filterKeys, mapLeaves } from "../core/json-values.js";
import { isErrorCode, isSecretPair, isTokenLike } from "../core/redaction/secrets.js";

// The scenario's `fetch` shows once how its upstream answers. From that recording the checker plays the upstream.

export type Upstream = (request: Request) => Response | Promise<Response>;

/** A request of the plugin's. */
export interface Sent {
  readonly url: string;
  /** Its headers, its query, and its body as a form or as JSON. */
  readonly fields: JsonObject;
  /** All of it as text, in which a token can be found whether or not it was URL-encoded. */
  readonly sent: string;
}

/** A request, and its reply. */
interface Exchange extends Sent {
  readonly response: Response;
  readonly text: string;
  /** The reply as an object. A bare token is `{ token }`, and other text is empty. */
  readonly json: JsonObject;
}

/** No server gives this lifetime, and it is under the hour that plugins like to assume. */
const ODD_LIFETIME_SECONDS = 2777;
const BARE_TOKEN = /^[\w.~+/=-]{6,}$/;

export function answer(status: number, body: JsonObject, headers = {}): Upstream {
  return () => Response.json(body, { status, headers });
}

/** Failures that pass, by what the upstream does. */
export const OUTAGES: Readonly<Record<string, Upstream>> = {
  "answers 408": answer(408, {}),
  "answers 429": answer(429, { error: "rate_limited" }, { "retry-after": "120" }),
  "answers 500": answer(500, { error: "server_error" }),
  "answers 502": answer(502, {}),
  "answers 503": () => new Response("Busy", { status: 503 }),
  "answers 504": answer(504, {}),
  "cannot be reached": () => Promise.reject(new TypeError("fetch failed")),
};

function jsonIn(text: string): JsonObject {
  try {
    return Object(JSON.parse(text));
  } catch {
    return BARE_TOKEN.test(text) && !isErrorCode(text) ? { token: text } : {};
  }
}

export async function readRequest(request: Request): Promise<Sent> {
  const { url, headers } = request;
  const body = await request.clone().text();
  const pairs = [...headers, ...new URL(url).searchParams, ...new URLSearchParams(body)];
  const fields = { ...Object.fromEntries(pairs), ...jsonIn(body) };
  return { url, fields, sent: [url, body, ...pairs.map(([, value]) => value)].join("\n") };
}

/** What passed between the plugin and the upstream in one call. */
export class Recording {
  readonly exchanges: Exchange[] = [];
  /** The text of every request. */
  sent = "";

  /** The exchange that brought the tokens. */
  get granting(): Exchange | undefined {
    return this.exchanges.find(({ json }) => tokensIn(json).length > 0) ?? this.exchanges.at(-1);
  }

  get reply(): JsonObject {
    return this.granting?.json ?? {};
  }

  /** Whether the upstream speaks OAuth, in which case it is known what its errors look like. */
  get isOAuth(): boolean {
    return this.sent.includes("grant_type") || Boolean(this.reply.access_token);
  }

  /** The requests that have this `grant_type`, or a field for the value of such a grant. */
  grants(type: string, isField: (key: string) => boolean): Exchange[] {
    return this.exchanges.filter(
      ({ fields }) => fields.grant_type === type || Object.keys(fields).some(isField),
    );
  }

  /** The reply without what only describes its tokens: their lifetime, scope and owner. */
  get bareReply(): JsonObject {
    const isDetail = (key: string) => isTimeKey(key) || isAccountKey(key);
    return filterKeys(this.reply, (key) => !isDetail(key) && !["id_token", "scope", "ttl"].includes(key));
  }

  /** The milliseconds that the reply gives its token. */
  lifetime(now: number, reply = this.reply): number | undefined {
    // A ttl of over 11 days is more likely in milliseconds.
    const ttl = Number(reply.ttl);
    const expires_in = ttl >= 1e6 ? ttl / 1000 : ttl;
    const expiry = expiryOfReply({ expires_in, ...reply, access_token: String(reply.access_token) }, now);
    return expiry && expiry - now;
  }

  /** The reply with an unusual lifetime, if it is clear where that goes and nothing else in it would disagree. */
  withOddLifetime(now: number): JsonObject {
    const { reply } = this;
    const statesNoTime = reply.access_token && !Object.keys(reply).some((name) => /expir|ttl/i.test(name));
    const stated = ["expires_in", "expiresIn", "ttl"].find((name) => Number(reply[name]) < 1e6);
    const key = statesNoTime ? "expires_in" : stated;
    if (!key || this.lifetime(now, { ...reply, [key]: undefined })) return reply;
    return { ...reply, [key]: ODD_LIFETIME_SECONDS };
  }

  async send(request: Request, upstream: Upstream): Promise<Exchange> {
    const read = await readRequest(request);
    const response = await upstream(request);
    const text = await response.clone().text();
    const exchange = { ...read, response, text, json: jsonIn(text) };
    this.exchanges.push(exchange);
    this.sent += `${read.sent}\n`;
    return exchange;
  }

  /** An upstream for one call. It answers as recorded, but with `instead` for the tokens, and `later` after them. */
  replay(instead: Upstream, later?: Upstream): Upstream {
    const left = new Set(this.exchanges);
    let hasGranted = false;
    return (request) => {
      if (hasGranted && later) return later(request);
      const before = [...left].find(({ url }) => url === request.url);
      if (before) left.delete(before);
      if (before && before !== this.granting) return new Response(before.text || null, before.response);
      hasGranted = true;
      return instead(request);
    };
  }

  /** As `replay`, with another `reply` for the tokens, in the form that they had. */
  replayWith(reply: JsonObject, later?: Upstream): Upstream {
    const { text = "", response } = this.granting ?? {};
    const body = text.trimStart().startsWith("{") ? JSON.stringify(reply) : String(reply.token ?? text);
    return this.replay(() => new Response(body || null, response), later);
  }
}

/** Numbers each text that may be a token and is not in `kept`. It keeps its prefix and, if it is a JWT, its claims. */
export function withNewTokens(json: JsonObject, serial: number, kept?: ReadonlySet<unknown>): JsonObject {
  // Tokens are searched for as text, so the new one must not begin with the whole of the old.
  const mark = (last: string) => `${last === "x" ? "y" : "x"}${serial}x${last}`;
  return mapLeaves(json, (leaf, key) => {
    if (typeof leaf !== "string" || kept?.has(leaf) || !BARE_TOKEN.test(leaf)) return leaf;
    return isSecretPair(key, leaf) || isTokenLike(leaf) ? leaf.replace(/[^.]?$/, mark) : leaf;
  });
}
