import { toBase64 } from "../../core/bytes.js";
import { isObject, newCursor } from "../../core/checks.js";
import type { PluginKitError } from "../../core/error.js";
import type { JsonObject } from "../../core/json.js";
import { parseShallowJson } from "../../core/json-text.js";
import { defined } from "../../core/json-values.js";
import { failureCode, readBody, retryAfterMs } from "../../core/network.js";
import { authError } from "../plugin/define.js";
import type { HostContext } from "../plugin/host-context.js";
import { fieldsOf, otherValues, tokenIn } from "./file.js";
import { type ClientOptions, type OAuthStep, type PerStep, secureUrl, type TokenReply } from "./options.js";

const MAX_REPLY_BYTES = 1_048_576;

/** What an OAuth endpoint said. Servers disagree on statuses, so callers go by the body first. */
export interface Reply {
  readonly status: number;
  /** Empty if it could not be read. */
  readonly body: JsonObject;
  /** The OAuth error code. Nothing else of a reply is ever quoted: a description may echo the token. */
  readonly error: string | undefined;
  readonly retryAfterMs: number | undefined;
}

/** A request's fields. An `undefined` one is left out. */
export type Fields = Readonly<Record<string, string | undefined>>;

function readFields(text: string): JsonObject {
  if (/^\w+=/.test(text)) return Object.fromEntries(new URLSearchParams(text));
  const value = parseShallowJson(text, MAX_REPLY_BYTES, newCursor());
  return isObject(value) ? (value as JsonObject) : {};
}

/** The value, if it is spelled as an error code is, and so cannot be a token. */
export function errorCode(value: unknown): string | undefined {
  if (typeof value !== "string" || value.length > 40) return undefined;
  return /^(?:[a-z]+(?:_[a-z]+){0,5}|[A-Z]+(?:_[A-Z]+){1,5})$/.test(value) ? value.toLowerCase() : undefined;
}

const DEAD_GRANT =
  /^(?:invalid_grant|token_expired|app_session_expired|account_deactivated|(?:bad|invalid|expired|revoked)_refresh_token|refresh_token_(?:reused|expired|revoked|invalid(?:ated)?|not_found))$/;

export const meansDeadGrant = (error: string | undefined): boolean => DEAD_GRANT.test(error ?? "");

/** A reply may have a general code and a particular one. One that means a dead grant comes first. */
function errorIn({ error, error_code, code, detail }: JsonObject): string | undefined {
  const nested = Object(error);
  const places = [error, nested.code, nested.error, nested.type, error_code, code, Object(detail).code];
  const codes = places.map(errorCode);
  return codes.find(meansDeadGrant) ?? codes.find(Boolean);
}

/** A number of seconds that may have come as text, in milliseconds. */
export function secondsIn(value: unknown): number | undefined {
  return /^\d{1,10}(?:\.\d+)?$/.test(String(value).trim()) ? Number(value) * 1000 : undefined;
}

export const valuesFor = (option: PerStep | undefined, step: OAuthStep): Record<string, string> =>
  defined((typeof option === "function" ? option(step) : option) ?? {});

/** The client's id and secret: the provider's, or this account's own. */
export function clientOf(options: ClientOptions, { storage }: OAuthStep) {
  const read = (option: ClientOptions["clientId"]) =>
    (typeof option === "function" ? option(storage) : option) || undefined;
  return { client_id: read(options.clientId), client_secret: read(options.clientSecret) };
}

async function exchange(url: string, init: RequestInit, host: HostContext): Promise<Reply> {
  try {
    // A redirect would hand the secret to whoever it names.
    const response = await host.fetch(url, { ...init, redirect: "manual", signal: host.signal });
    const bytes = await readBody(response, MAX_REPLY_BYTES, host.signal);
    const body = readFields(new TextDecoder().decode(bytes).trim());
    const wait = retryAfterMs(response.headers, host.now());
    return { status: response.status, body, error: errorIn(body), retryAfterMs: wait };
  } catch (error) {
    throw authError("transient", `No reply from ${new URL(url).host}: ${failureCode(error)}`);
  }
}

/** How the client proves itself (RFC 6749, section 2.3.1). It may do so in only one way. */
function clientProof(options: ClientOptions, step: OAuthStep): { headers: Fields; fields: Fields } {
  const { client_id, client_secret } = clientOf(options, step);
  if (options.clientAuth !== "basic" || !client_id || !client_secret)
    return { headers: {}, fields: { client_id, client_secret } };
  const pair = [client_id, client_secret].map(encodeURIComponent).join(":");
  return { headers: { authorization: `Basic ${toBase64(pair)}` }, fields: {} };
}

/**
 * Sends one request as the client.
 *
 * @throws `transient` if there is no reply.
 */
export function post(
  options: ClientOptions,
  url: string,
  fields: Fields,
  step: OAuthStep,
  host: HostContext,
): Promise<Reply> {
  const isJson = options.bodyFormat === "json";
  const proof = clientProof(options, step);
  const headers: Record<string, string> = {
    accept: "application/json",
    "content-type": isJson ? "application/json" : "application/x-www-form-urlencoded",
  };
  for (const [name, value] of Object.entries(valuesFor(options.headers, step)))
    headers[name.toLowerCase()] = value;
  Object.assign(headers, proof.headers);

  const all: Record<string, string> = { ...valuesFor(options.params, step) };
  Object.assign(all, defined(proof.fields), defined(fields));
  const body = isJson ? JSON.stringify(all) : String(new URLSearchParams(all));
  return exchange(url, { method: "POST", headers, body }, host);
}

/** Sends a request that the author made, under the same rules. */
export async function send(request: Request, host: HostContext): Promise<Reply> {
  const { url, method, headers } = request;
  secureUrl(url, "The token request");
  return exchange(url, { method, headers, body: request.body && (await request.arrayBuffer()) }, host);
}

/** The tokens in a reply, in their usual spelling, wherever and however the server wrote them. */
export function grantedBy({ status, error, body }: Reply): TokenReply | undefined {
  const fields = fieldsOf(body, ["accessToken", "refreshToken"]);
  const token = (name: string) => tokenIn(fields, name, newCursor());
  // A refusal may quote the token that it was sent.
  const access_token = token("access_token") ?? (status < 300 && !error ? token("token") : undefined);
  if (!access_token) return undefined;
  const named = defined({ refresh_token: token("refresh_token"), id_token: token("id_token") });
  return { ...otherValues(fields, []), ...body, ...named, access_token };
}

export function describeFailure({ status, error }: Reply): string {
  if (error) return `The server answered ${error} (HTTP ${status})`;
  if (status >= 300 && status < 400)
    return `The server answered with a redirect (HTTP ${status}), which is not followed`;
  if (status < 300) return `The server's reply (HTTP ${status}) is cut off, or lacks a required field`;
  return `The server's reply (HTTP ${status}) gives no OAuth error`;
}

export const transientFailure = (reply: Reply): PluginKitError =>
  authError("transient", describeFailure(reply), reply);

/** Whether a refusal is the server's bad moment, and not its decision. */
export function mayPass({ status, error }: Reply): boolean {
  if (status === 408 || status === 429 || error === "server_error" || error === "temporarily_unavailable")
    return true;
  if (status >= 500) return error !== "invalid_grant";
  return status < 300 && !error;
}
