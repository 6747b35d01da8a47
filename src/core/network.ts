import { isPluginKitError, PluginKitError } from "./error.js";

/**
 * Reads a body, and stops at `maxBytes` or when `signal` aborts.
 *
 * @throws `transient` past the limit.
 */
export async function readBody(
  { body }: Response | Request,
  maxBytes: number,
  signal?: AbortSignal,
): Promise<Uint8Array<ArrayBuffer>> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  const reader = body?.getReader();
  const cancel = () => void reader?.cancel().catch(() => {});
  signal?.addEventListener("abort", cancel);
  try {
    while (reader && !signal?.aborted) {
      const { value: chunk } = await reader.read();
      if (!chunk) break;
      size += chunk.byteLength;
      if (size > maxBytes) throw new PluginKitError("transient", `the body is over ${maxBytes} bytes`);
      chunks.push(chunk);
    }
    signal?.throwIfAborted();
  } catch (error) {
    cancel();
    throw error;
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
  const bytes = new Uint8Array(size);
  let offset = 0;
  for (const chunk of chunks) {
    bytes.set(chunk, offset);
    offset += chunk.byteLength;
  }
  return bytes;
}

/** Why I/O failed, by its code alone: a platform's message may quote a URL, a header or a body. */
export function failureCode(error: unknown): string {
  if (isPluginKitError(error)) return error.message;
  const { code, cause, name } = Object(error);
  const known = [code, cause?.code, name].find((text) =>
    /^(?:E[A-Z_]+|[A-Z]+_[A-Z_]+|[A-Za-z]*Error)$/.test(text),
  );
  return known ?? "an unknown error";
}

/** Our own code throws only our own errors. Anything else is a fault in it, and may quote a secret. */
export const asError = (thrown: unknown): PluginKitError =>
  isPluginKitError(thrown)
    ? thrown
    : new PluginKitError("transient", `Unexpected failure: ${failureCode(thrown)}`);

/**
 * Parses a URL that a host configured. The error names `what`, never the text.
 *
 * @throws `invalid-argument` unless it is an absolute http(s) URL with no user-info or control character.
 */
export function httpUrl(text: unknown, what: string): URL {
  const refuse = (cause: string) => new PluginKitError("invalid-argument", `${what} ${cause}`);
  if (/\p{Cc}/u.test(String(text))) throw refuse("holds a line break or another control character");
  let url: URL;
  try {
    url = new URL(String(text));
  } catch {
    throw refuse("is not an absolute http(s) URL");
  }
  if (url.protocol !== "https:" && url.protocol !== "http:") throw refuse("is not an absolute http(s) URL");
  if (url.username || url.password) throw refuse("must not hold a user name or password");
  return url;
}

/** A `Response`, without its body if the status allows none. */
export const toResponse = (status: number, headers: HeadersInit, body: BodyInit): Response =>
  new Response(status === 204 || status === 205 || status === 304 ? null : body, { status, headers });

export const isHeaderName = (text: string): boolean => /^[\w!#$%&'*+.^`|~-]+$/.test(text);

export const isHeaderValue = (text: string): boolean => /^[\t -~]*$/.test(text);

/** The look-behind keeps the time linear on a long run of slashes. */
export const withoutTrailingSlashes = (path: string): string => path.replace(/(?<!\/)\/+$/, "");

export const isLoopback = ({ hostname }: URL): boolean =>
  /^(?:localhost|127(?:\.\d+){3}|\[::1\])$/.test(hostname);

const REQUESTS: unique symbol = /* @__PURE__ */ Symbol("requests");

/**
 * Keeps a request in memory for as long as its reply's body is. Once a request has been collected, its signal
 * no longer follows the caller's, and a stream could not be aborted.
 */
export function keepAlive(request: Request, reply: Response): Response {
  if (!reply.body) return reply;
  const holder: ReadableStream & { [REQUESTS]?: Request[] } = reply.body;
  holder[REQUESTS] = [...(holder[REQUESTS] ?? []), request];
  return reply;
}

/**
 * How long a `Retry-After` header asks its reader to wait (RFC 9110, section 10.2.3), given as seconds or
 * as an HTTP date. A date in the past gives 0, and a missing or unreadable header gives `undefined`.
 * The caller sets its own upper limit.
 */
export function retryAfterMs(headers: Headers, now: number): number | undefined {
  const value = headers.get("retry-after")?.trim() ?? "";
  if (/^\d+(?:\.\d+)?$/.test(value)) return Math.ceil(Number(value) * 1000);
  // Date.parse makes a date of almost any text, so the text must start with a weekday, as HTTP dates do.
  if (!/^(?:mon|tue|wed|thu|fri|sat|sun)/i.test(value)) return undefined;
  // The oldest form of HTTP date ends in its year and names no zone, but it is in GMT too.
  const time = Date.parse(/ \d{4}$/.test(value) ? `${value} GMT` : value);
  return Number.isNaN(time) ? undefined : Math.max(0, time - now);
}
