import { type Cursor, mismatch, optional, report, text } from "../core/checks.js";
import type { JsonObject } from "../core/json.js";
import { defined, filterKeys } from "../core/json-values.js";
import { providerId } from "../plugin/define.js";

/** Whether a key of a credential file belongs to the host, in any spelling that people use. */
export const isHostKey = (key: string): boolean => /^(?:type|disabled|prefix|proxy[-_]?url)$/i.test(key);

const usualSpelling = (hostKey: string): string => hostKey.toLowerCase().replace(/^proxy.*/, "proxy_url");

/** The values of the host's keys. */
export interface HostFields {
  readonly type: string | undefined;
  readonly disabled: boolean | undefined;
  readonly prefix: string | undefined;
  readonly proxyUrl: string | undefined;
}

const SWITCH = new Map<string, boolean | undefined>([
  ["true", true],
  ["1", true],
  ["false", false],
  ["0", false],
  ["", undefined],
]);

/** Reads the host's keys. A misread one would enable a credential or bypass its proxy, so none is guessed. */
export function readHostFields(file: JsonObject, at: Cursor): HostFields {
  const found: Record<string, unknown> = {};
  for (const key in file) {
    if (!isHostKey(key) || file[key] === null) continue;
    const name = usualSpelling(key);
    if (name in found && found[name] !== file[key] && found[name] !== "" && file[key] !== "") {
      report(at, name, "duplicate-field", "is given twice, in two spellings, with different values");
    }
    found[name] ||= file[key];
  }
  const switched = String(found.disabled ?? "")
    .trim()
    .toLowerCase();
  if (!SWITCH.has(switched) || typeof found.disabled === "object")
    mismatch(found.disabled, at, "disabled", "true or false");
  const read = (name: string) => optional(text, found[name], at, name)?.trim();
  return {
    type: providerId(read("type") ?? "") || undefined,
    disabled: SWITCH.get(switched),
    prefix: barePrefix(read("prefix")),
    proxyUrl: read("proxy_url"),
  };
}

/** A model prefix without the slashes that people write around it. */
export const barePrefix = (prefix: string | undefined): string | undefined =>
  prefix?.trim().replace(/^\/+|(?<!\/)\/+$/g, "");

/** The proxy that a setting names. `direct` and `none` are CLIProxyAPI's words for no proxy, not even the default. */
export function proxyToUse(own: string | undefined, fallback?: string): string | undefined {
  const proxyUrl = own || fallback;
  return proxyUrl && !/^(?:direct|none)$/i.test(proxyUrl.trim()) ? proxyUrl : undefined;
}

/** Sets the host's keys that `values` names, in their usual spelling. A blank value removes the key. */
export function withHostKeys(json: JsonObject, values: JsonObject): JsonObject {
  const given = defined(values);
  const isOtherSpelling = (key: string) => isHostKey(key) && !(key in given) && usualSpelling(key) in given;
  const isCleared = (key: string) => Object.hasOwn(given, key) && given[key] === "";
  return filterKeys({ ...json, ...given }, (key) => !isOtherSpelling(key) && !isCleared(key));
}
