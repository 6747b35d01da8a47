const ISO =
  /^(\d{4})[-/](\d\d)[-/](\d\d)(?:[T ](\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?(?: [A-Z]{3,4})?$/i;
const HTTP_DATE = /^(?:[A-Z][a-z]{2}, )?\d\d? [A-Z][a-z]{2} \d{4} \d\d:\d\d:\d\d (?:GMT|UTC|[+-]\d{4})$/;

/** Go's "no time", 0001-01-01T00:00:00Z. */
export const ZERO_TIME = -62_135_596_800_000;
/** The last time with a four-digit year. */
const LAST_TIME = 253_402_300_799_999;
const FIRST_TIME = -62_167_219_200_000;

/** Milliseconds for a year-first date, which is UTC unless it has a zone. `NaN` if there is no such time. */
export function isoTime(text: string): number {
  const match = ISO.exec(text);
  if (!match) return Number.NaN;
  const [, year, month, day, hour = "0", minute = "00", second = "00", fraction = "", zone] = match;
  // A zone's name alone, such as CST, means different things in different countries.
  if (!zone && /[A-Z]$/i.test(text)) return Number.NaN;
  const [, sign, zoneHours = 0, zoneMinutes = 0] =
    (zone !== "Z" && /^([+-])(\d\d):?(\d\d)?$/.exec(zone ?? "")) || [];
  if (+hour > 23 || +minute > 59 || +second > 59 || +zoneHours > 23 || +zoneMinutes > 59) return Number.NaN;
  const date = new Date(0);
  const midnight = date.setUTCFullYear(Number(year), Number(month) - 1, Number(day));
  // A Date rolls 30 February over into March.
  if (date.getUTCMonth() !== Number(month) - 1) return Number.NaN;
  const minutes = +hour * 60 + +minute - (sign === "-" ? -1 : 1) * (+zoneHours * 60 + +zoneMinutes);
  return midnight + minutes * 60_000 + +second * 1000 + Number(fraction.padEnd(3, "0").slice(0, 3));
}

/** RFC 3339 text. A time outside the years 0 to 9999, which a plugin may use for "never", is brought inside. */
export const toIso = (ms: number): string =>
  new Date(Math.max(FIRST_TIME, Math.min(LAST_TIME, ms))).toISOString();

/** A time in the spelling of the value that it replaces: Unix seconds or milliseconds, or else RFC 3339 text. */
export function spelledLike(written: unknown, ms: number): string | number {
  if (typeof written === "string" && /^\d+$/.test(written)) return String(spelledLike(Number(written), ms));
  if (typeof written === "number") return readTime(written) === written ? ms : Math.floor(ms / 1000);
  const isSame = typeof written === "string" && /^\d{4}-.*T.*Z$/.test(written) && readTime(written) === ms;
  return isSame ? written : toIso(ms);
}

/** Milliseconds for a time as credential files spell it: `undefined` for none, and `NaN` if unreadable. */
export function readTime(value: unknown): number | undefined {
  const text = typeof value === "number" || typeof value === "string" ? String(value).trim() : (value ?? "");
  if (text === "") return undefined;
  if (typeof text !== "string") return Number.NaN;
  let ms: number;
  // 1e11 is the year 5138 in seconds, and 1973 in milliseconds.
  if (/^\d+(?:\.\d+)?$/.test(text)) ms = Math.floor(Number(text) * (Number(text) < 1e11 ? 1000 : 1));
  else ms = HTTP_DATE.test(text) ? Date.parse(text) : isoTime(text);
  if (ms === ZERO_TIME) return undefined;
  return ms > LAST_TIME + 86_400_000 ? Number.NaN : ms;
}

/** Milliseconds, if the value is a valid `Date`. */
export const timeOf = (value: unknown): number | undefined =>
  value instanceof Date && !Number.isNaN(value.getTime()) ? value.getTime() : undefined;

export const toDate = (ms: number | undefined): Date | undefined =>
  ms === undefined || Number.isNaN(ms) ? undefined : new Date(ms);
