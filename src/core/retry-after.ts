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
