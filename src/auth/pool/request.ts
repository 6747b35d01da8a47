import { isObject } from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import type { JsonValue } from "../../core/json.js";
import { parseOrUndefined } from "../../core/json-text.js";
import { httpUrl, readBody, withoutTrailingSlashes } from "../../core/network.js";
import { digestOf } from "../credential/tokens.js";
import type { CallerRequest } from "./port.js";

/** Names a request's conversation. `body` is its JSON, if it has any. */
export type ConversationOf = (request: {
  readonly url: string;
  readonly headers: Headers;
  readonly body: JsonValue | undefined;
}) => string | undefined;

/** A caller's request, with what a pool chooses by. */
export interface PoolRequest extends CallerRequest {
  readonly signal: AbortSignal | undefined;
  /** Empty if it names none. */
  readonly model: string;
  readonly conversation: string | undefined;
  /** The id of the response that it continues or asks for, which only the account that made it has. */
  readonly previousResponse: string | undefined;
  /** Whether a later request may continue its response. */
  readonly makesResponse: boolean;
}

/** A body that arrives as a stream is held in memory, so that it can be sent again. */
const MAX_BODY_BYTES = 268_435_456;
const MAX_NAME_LENGTH = 200;

/** Google's `/models/x:generate`, Bedrock's `/model/x/invoke` and Azure's `/deployments/x/chat`. */
const MODEL_IN_PATH = /\/models\/([^/]+):\w+$|\/(?:model|deployments)\/([^/]+)\//;
const RESPONSE_IN_PATH = /\/responses\/(resp_[^/]+)/;
/** In JSON, a quote inside a string is escaped, so this matches only real keys. */
const BODY_FIELD = /"(model|previous_response_id|prompt_cache_key)"\s*:\s*("[^"\\]*(?:\\.[^"\\]*){0,200}")/g;

/** A name that is short enough to remember. */
export function shortName(name: unknown): string | undefined {
  if (typeof name !== "string" || name === "") return undefined;
  return name.length > MAX_NAME_LENGTH ? digestOf(name) : name;
}

/** The part of a URL's path that lies under `base`. */
function pathUnder(base: URL, url: URL): string {
  const root = withoutTrailingSlashes(base.pathname);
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

function modelInPath({ pathname }: URL): string | undefined {
  const [, google, other] = MODEL_IN_PATH.exec(pathname) ?? [];
  return (google ?? other)?.replace(/%3a/gi, ":").replace(/%2f/gi, "/");
}

/** The few fields that a pool reads. Parsing a long chat costs more than sending it, so that is done only in doubt. */
function fieldsIn(text: string): Record<string, unknown> {
  const fields: Record<string, unknown> = {};
  for (const [, name = "", literal = ""] of text.matchAll(BODY_FIELD)) {
    if (name in fields) {
      const body = parseOrUndefined(text);
      return isObject(body) ? body : {};
    }
    fields[name] = parseOrUndefined(literal);
  }
  return fields;
}

function textOf({ body }: RequestInit): string {
  if (body instanceof Uint8Array) return new TextDecoder().decode(body);
  return typeof body === "string" ? body : "";
}

/** The arguments of `fetch` as one `init`, whose body can be sent more than once. */
async function reusable(input: RequestInfo | URL, init: RequestInit): Promise<RequestInit> {
  const { body = null } = init;
  const isReusable = body === null || typeof body === "string" || body instanceof Uint8Array;
  if (isReusable && !(input instanceof Request)) return init;
  const request = new Request(input, { duplex: "half", ...init } as RequestInit);
  const signal = init.signal ?? (input instanceof Request ? input.signal : undefined);
  const bytes = request.body && (await readBody(request, MAX_BODY_BYTES, signal));
  return { ...init, method: request.method, headers: request.headers, body: bytes, signal: signal ?? null };
}

/** @throws `invalid-argument` for a URL that is not under `base`. */
export async function readRequest(
  base: URL,
  conversationOf: ConversationOf | undefined,
  input: RequestInfo | URL,
  given: RequestInit = {},
): Promise<PoolRequest> {
  const url = httpUrl(input instanceof Request ? input.url : input, "The request's URL");
  const path = pathUnder(base, url);
  const init = await reusable(input, given);
  const headers = new Headers(init.headers);
  const text = textOf(init);
  const fields = fieldsIn(text);
  const modelInForm = given.body instanceof FormData ? given.body.get("model") : undefined;
  const conversation = conversationOf
    ? conversationOf({ url: url.href, headers, body: parseOrUndefined(text) })
    : (fields.prompt_cache_key ?? headers.get("session_id") ?? headers.get("session-id"));
  return {
    base,
    path,
    query: url.search,
    headers,
    init,
    signal: init.signal ?? undefined,
    model: shortName(modelInPath(url) ?? fields.model ?? modelInForm) ?? "",
    conversation: shortName(conversation),
    previousResponse: shortName(fields.previous_response_id ?? RESPONSE_IN_PATH.exec(url.pathname)?.[1]),
    makesResponse: url.pathname.endsWith("/responses"),
  };
}
