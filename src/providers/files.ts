import type { ParseRequest } from "../plugin/auth-types.js";
import { providerId } from "../plugin/define.js";

/**
 * Whether a file's `type` names the provider. An untyped file is never claimed: its keys are the same
 * for every upstream, and a guess would send a secret to the wrong one.
 */
export const isOfType = ({ json }: ParseRequest, identifier: string): boolean =>
  typeof json.type === "string" && providerId(json.type) === providerId(identifier);

/** A key's value, under its usual name or a spelling such as `apiKey` or `API-KEY`. */
export function field({ json }: Pick<ParseRequest, "json">, name: string): unknown {
  if (json[name] !== undefined) return json[name];
  const loose = (key: string) => key.replace(/[-_]/g, "").toLowerCase();
  const wanted = loose(name);
  for (const key in json)
    if (key.length >= wanted.length && key.length <= name.length && loose(key) === wanted) return json[key];
  return undefined;
}

/** The name that a file gives its account. */
export const labelIn = ({ json }: ParseRequest): string | undefined =>
  [json.label, json.email, json.account].find(
    (value): value is string => typeof value === "string" && value !== "",
  );
