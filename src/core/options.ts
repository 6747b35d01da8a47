import { type Cursor, checked, object, optional, report } from "./checks.js";
import { PluginKitError } from "./error.js";

/** Environment variables, as the host passes them in. */
export type Env = Readonly<Record<string, string | undefined>>;

/** Reports each key that is not one of `names`. A misspelled option would otherwise be ignored. */
export function checkKeys(given: object, names: readonly string[], at: Cursor): void {
  for (const [key, value] of Object.entries(given)) {
    if (value !== undefined && !names.includes(key))
      report(at, key, "unknown-field", `is not known; use ${names.join(", ")}`);
  }
}

/**
 * A call's options, or an empty object if it has none.
 *
 * @throws `invalid-argument` for anything but an object with some of these `names`.
 */
export function knownOptions<T extends object>(options: T | undefined, names: readonly (keyof T & string)[]) {
  return checked("invalid-argument", "options", (at) => {
    const given = optional(object, options, at) ?? {};
    checkKeys(given, names, at);
    return given as Partial<T>;
  });
}

/**
 * A numeric option, or its default.
 *
 * @throws `invalid-argument` outside `min` to `max`.
 */
export function numberOption(
  name: string,
  value: number | undefined,
  fallback: number,
  min = 0,
  max = Number.POSITIVE_INFINITY,
): number {
  if (value === undefined) return fallback;
  if (typeof value === "number" && value >= min && value <= max) return value;
  const range = max === Number.POSITIVE_INFINITY ? `of at least ${min}` : `from ${min} to ${max}`;
  throw new PluginKitError("invalid-argument", `${name} must be a number ${range}`);
}

/** Calls a host's listener. Its failure, at once or later, is not ours and must not stop our work. */
export function notify(call: () => unknown): void {
  try {
    const result = call();
    if (result instanceof Promise) result.catch(() => {});
  } catch {
    // There is nowhere left to report it.
  }
}
