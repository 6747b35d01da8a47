/** Why a call failed. `docs/errors.md` says what to do about each code. */
export type ErrorCode =
  | "invalid-argument"
  | "invalid-registry"
  | "invalid-manifest"
  | "invalid-credential"
  | "invalid-message"
  | "fetch-failed"
  | "not-found"
  | "unsupported"
  | "conflict"
  | "disabled"
  | "revoked"
  | "transient"
  | "proxy-unavailable"
  | "store-failed"
  | "closed";

/** One finding about an input. */
export interface Issue {
  /** An error makes the input unusable; a warning does not. */
  readonly severity: "error" | "warning";
  /** A stable name for the kind of finding, such as `invalid-type`. */
  readonly code: string;
  /** The place, such as `groq.models[3].contextLength`. Empty for the input as a whole. */
  readonly path: string;
  /** The cause. It never holds a secret. */
  readonly message: string;
}

const BRAND = Symbol.for("provider-plugin-kit.error");

/** The only error that this package throws. Test for it with {@link isPluginKitError}. */
export class PluginKitError extends Error {
  override readonly name = "PluginKitError";
  /** Why the call failed. */
  declare readonly code: ErrorCode;
  /** Every fault found in the input. Empty when the input was not at fault. */
  declare readonly issues: readonly Issue[];
  /** How long the upstream asked its caller to wait, when it said. */
  declare readonly retryAfterMs: number | undefined;

  /** The root entry, and the ESM and CJS builds, each have a copy of this class. Any of them will do. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    // biome-ignore lint/complexity/noThisInStatic: a subclass must not claim its parent's errors
    return this === PluginKitError ? isPluginKitError(value) : super[Symbol.hasInstance](value);
  }

  constructor(
    code: ErrorCode,
    message: string,
    details: { issues?: readonly Issue[] | undefined; retryAfterMs?: number | undefined } = {},
  ) {
    super(message);
    this.code = code;
    this.issues = details.issues ?? [];
    this.retryAfterMs = details.retryAfterMs;
    Object.defineProperty(this, BRAND, { value: true });
  }
}

/**
 * Recognises a {@link PluginKitError} from any copy of the package.
 *
 * @example
 * ```ts
 * import { isPluginKitError } from "provider-plugin-kit";
 *
 * export const needsLogin = (error: unknown) => isPluginKitError(error) && error.code === "revoked";
 * ```
 */
export function isPluginKitError(value: unknown): value is PluginKitError {
  return typeof value === "object" && value !== null && BRAND in value;
}
