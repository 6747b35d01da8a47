import { randomHex } from "../core/bytes.js";
import { type Cursor, mismatch, optional, report, text } from "../core/checks.js";
import type { JsonObject } from "../core/json.js";
import { providerId } from "./define.js";

/** The keys of a credential file that belong to the host, in any spelling that people use. */
export const isHostKey = (key: string): boolean => /^(?:type|disabled|prefix|proxy[-_]?url)$/i.test(key);

/** The usual spelling of such a key. */
export const hostKeyName = (key: string): string => key.toLowerCase().replace(/^proxy.*/, "proxy_url");

/** Those keys' values. */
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
    const name = hostKeyName(key);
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
    prefix: read("prefix"),
    proxyUrl: read("proxy_url"),
  };
}

/** A plain `*.json` base name, which cannot lead out of its folder. */
export const isFileName = (name: unknown): name is string =>
  typeof name === "string" && /^[^/\\\p{Cc}]{1,250}\.json$/iu.test(name);

/** A file name for a new login that is valid on every system: the plugin's, made safe, or a random one. */
export function loginFileName(provider: string, wanted: string | undefined): string {
  const stem = wanted?.replace(/\.json$/i, "") || `${provider}-${randomHex(8)}`;
  return `${stem.replace(/[^\w@+=,. -]|^[. -]|\.(?=\.)/g, "_").slice(0, 200)}.json`;
}
