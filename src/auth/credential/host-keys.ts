import {
  type Cursor,
  inside,
  isObject,
  mismatch,
  newCursor,
  optional,
  report,
  text,
  texts,
} from "../../core/checks.js";
import type { JsonObject } from "../../core/json.js";
import { defined, filterKeys } from "../../core/json-values.js";
import { isHeaderName, isHeaderValue } from "../../core/network.js";
import { providerId } from "../plugin/define.js";
import { keyName, kindOf } from "./keys.js";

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

/** How an operator wants an account used. The keys are CLIProxyAPI's, in any spelling. */
export interface OperatorSettings {
  /** A pool chooses the highest. */
  readonly priority: number;
  /** In lower case. `*` stands for any text. */
  readonly excludedModels: readonly string[];
  /** Sent with each request. The names are in lower case. */
  readonly headers: Readonly<Record<string, string>>;
  /** Why a setting is ignored, if one is. */
  readonly fault: string | undefined;
}

/** A number, or text that spells one. */
function readPriority(value: unknown, at: Cursor): number {
  const priority = typeof value === "string" ? Number(value) : (value ?? 0);
  if (typeof priority === "number" && Number.isFinite(priority)) return priority;
  return mismatch(value, at, "priority", "a number") ?? 0;
}

function readExcludedModels(value: unknown, at: Cursor): string[] {
  const names = typeof value === "string" ? value.split(",") : optional(texts, value, at, "excluded_models");
  return (names ?? []).map((name) => name.trim().toLowerCase()).filter(Boolean);
}

/** A value is never quoted, since it may be a secret. */
function readHeaders(value: unknown, at: Cursor): Record<string, string> {
  if (!isObject(value ?? {})) return mismatch(value, at, "headers", "an object") ?? {};
  const headers: [string, string][] = [];
  for (const [written, content] of Object.entries(value ?? {})) {
    const name = written.trim().toLowerCase();
    if (!isHeaderName(name)) report(at, "headers", "invalid-header", "has a name that is not a header's");
    else if (typeof content !== "string" || !isHeaderValue(content.trim()))
      report(inside(at, "headers"), name, "invalid-header", "must be text that a header can carry");
    else if (content.trim() !== "") headers.push([name, content.trim()]);
  }
  return Object.fromEntries(headers);
}

/** Reads a file's settings. One that cannot be read is reported and ignored, because the credential still works. */
export function readOperatorSettings(json: JsonObject): OperatorSettings {
  const keys = Object.keys(json).filter((key) => kindOf(key) === "setting");
  const at = newCursor();
  function setting(name: string): unknown {
    const values = keys.filter((key) => keyName(key) === keyName(name)).map((key) => json[key]);
    if (new Set(values.map((value) => JSON.stringify(value))).size <= 1) return values[0];
    return report(at, name, "duplicate-field", "is given twice, in two spellings, with different values");
  }
  return {
    priority: readPriority(setting("priority"), at),
    excludedModels: readExcludedModels(setting("excluded_models"), at),
    headers: readHeaders(setting("headers"), at),
    fault: at.issues.map(({ path, message }) => `Ignored ${path}: ${message}`).join(". ") || undefined,
  };
}

/** Sets a file's priority, in the usual spelling. `null` removes it. */
export function withPriority(json: JsonObject, priority: number | null): JsonObject {
  const others = filterKeys(json, (key) => keyName(key) !== "priority");
  return priority === null ? others : { ...others, priority };
}
