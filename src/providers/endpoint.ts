import { toBase64 } from "../core/bytes.js";
import { isObject, newCursor } from "../core/checks.js";
import type { PluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import { parseShallowJson } from "../core/json-text.js";
import { defined } from "../core/json-values.js";
import { failureCode, readBody } from "../core/network.js";
import { authError } from "../plugin/define.js";
import type { HostContext } from "../plugin/host-context.js";
import type { OAuthOptions, TokenReply } from "./options.js";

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

function readFields(text: string): JsonObject {
  if (/^\w+=/.test(text)) return Object.fromEntries(new URLSearchParams(text));
  const value = parseShallowJson(text, MAX_REPLY_BYTES, newCursor());
  return isObject(value) ? (value as JsonObject) : {};
}

/** The value, if it is spelled as an error code is, and so cannot be a token. */
export const errorCode = (value: unknown): string | undefined =>
  typeof value === "string" &&
  value.length <= 40 &&
  /^(?:[a-z]+(?:_[a-z]+){0,5}|[A-Z]+(?:_[A-Z]+){1,5})$/.test(value)
    ? value.toLowerCase()
    : undefined;

const errorIn = ({ error }: JsonObject) =>
  (isObject(error) ? [error.code, error.error, error.type] : [error]).map(errorCode).find(Boolean);

/** A number of seconds that may have come as text, in milliseconds. */
export function secondsIn(value: unknown): number | undefined {
  return /^\d{1,10}(?:\.\d+)?$/.test(String(value).trim()) ? Number(value) * 1000 : undefined;
}

/**
 * Sends one request as the client (RFC 6749, section 2.3.1).
 *
 * @throws `transient` if there is no reply.
 */
export async function post(
  options: OAuthOptions,
  url: string,
  fields: Record<string, string | undefined>,
  host: HostContext,
): Promise<Reply> {
  const { clientId, clientSecret, bodyFormat = "form" } = options;
  const isBasic = options.clientAuth === "basic" && !!clientSecret;
  const all = {
    ...options.params,
    ...defined({
      client_id: clientId,
      client_secret: isBasic ? undefined : clientSecret || undefined,
      ...fields,
    }),
  };
  try {
    const headers = new Headers({
      accept: "application/json",
      "content-type": `application/${bodyFormat === "json" ? "json" : "x-www-form-urlencoded"}`,
    });
    for (const [name, value] of Object.entries(options.headers ?? {})) headers.set(name, value);
    if (isBasic)
      headers.set(
        "authorization",
        `Basic ${toBase64([clientId, clientSecret].map(encodeURIComponent).join(":"))}`,
      );
    const body = bodyFormat === "json" ? JSON.stringify(all) : String(new URLSearchParams(all));
    // A redirect would hand the secret to whoever it names.
    const response = await host.fetch(url, {
      method: "POST",
      headers,
      body,
      redirect: "manual",
      signal: host.signal,
    });
    const reply = readFields(
      new TextDecoder().decode(await readBody(response, MAX_REPLY_BYTES, host.signal)).trim(),
    );
    const retryAfter = response.headers.get("retry-after") ?? "";
    const retryAfterMs =
      secondsIn(retryAfter) ?? (Math.max(0, Date.parse(retryAfter) - host.now()) || undefined);
    return { status: response.status, body: reply, error: errorIn(reply), retryAfterMs };
  } catch (error) {
    throw authError("transient", `No reply from ${new URL(url).host}: ${failureCode(error)}`);
  }
}

export function grantedBy({ body }: Reply): TokenReply | undefined {
  return typeof body.access_token === "string" && body.access_token.trim() !== ""
    ? (body as TokenReply)
    : undefined;
}

export function describeFailure({ status, error }: Reply): string {
  if (error) return `The server answered ${error} (HTTP ${status})`;
  if (status >= 300 && status < 400)
    return `The server answered with a redirect (HTTP ${status}), which is not followed`;
  return `The server's reply (HTTP ${status}) ${status < 300 ? "is cut off, or lacks a required field" : "gives no OAuth error"}`;
}

export const transientFailure = (reply: Reply): PluginKitError =>
  authError("transient", describeFailure(reply), reply);

/** Whether a refusal is the server's bad moment, and not its decision. */
export const isPassing = ({ status, error }: Reply): boolean =>
  !error ||
  error === "server_error" ||
  error === "temporarily_unavailable" ||
  status === 429 ||
  (status >= 500 && error !== "invalid_grant");
