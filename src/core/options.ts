import { PluginKitError } from "./error.js";

/** Environment variables, as the host passes them in. */
export type Env = Readonly<Record<string, string | undefined>>;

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
