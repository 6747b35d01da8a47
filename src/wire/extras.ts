import { isObject } from "../core/checks.js";
import type { JsonObject } from "../core/json.js";
import { defined, filterKeys, nonEmpty } from "../core/json-values.js";
import type { LoginCallback } from "../plugin/auth-types.js";

/** The key of `Metadata` that carries what the Go types have no field for. */
export const EXTRAS_KEY = "plugin_kit";

interface Extras {
  readonly account?: string | undefined;
  /** What the plugin's `grant` method said, if the storage does not show it. */
  readonly grant?: string | undefined;
  readonly userCode?: string | undefined;
  readonly intervalMs?: number | undefined;
  readonly callback?: LoginCallback | undefined;
}

export function withExtras(metadata: JsonObject | undefined, extras: Extras): JsonObject | undefined {
  const given = nonEmpty(defined(extras) as JsonObject);
  return given ? { ...metadata, [EXTRAS_KEY]: given } : metadata;
}

/** Separates the plugin's own metadata from the extras, of which any that is malformed is dropped. */
export function splitExtras(all: JsonObject = {}): Extras & { metadata: JsonObject } {
  const extras = all[EXTRAS_KEY];
  if (!isObject(extras)) return { metadata: all };
  const { account, grant, userCode, intervalMs, callback }: Record<string, unknown> = extras;
  const text = (value: unknown) => (typeof value === "string" && value !== "" ? value : undefined);
  return {
    metadata: filterKeys(all, (key) => key !== EXTRAS_KEY),
    account: text(account),
    grant: typeof grant === "string" ? grant : undefined,
    userCode: text(userCode),
    intervalMs: typeof intervalMs === "number" ? intervalMs : undefined,
    callback: isObject(callback)
      ? defined({ code: text(callback.code), error: text(callback.error), iss: text(callback.iss) })
      : undefined,
  };
}
