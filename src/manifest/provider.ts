import {
  type Cursor,
  count,
  flag,
  isBlank,
  nonBlank,
  object,
  optional,
  report,
  text,
  texts,
} from "../core/checks.js";
import { readEndpoints } from "./endpoints.js";
import { rawEntry } from "./fields.js";
import type { ManifestProvider } from "./manifest-types.js";
import { readModels } from "./models.js";
import type { Settings } from "./options.js";
import { eligibilityOf, type Facts, tagsOf } from "./rules.js";

/** Copies one registry entry. The result is whole only if no error was reported. */
export function readProvider(input: unknown, at: Cursor, settings: Settings): ManifestProvider | undefined {
  const source = object(input, at);
  if (!source) return undefined;
  const entry = rawEntry(source);
  const firstIssue = at.issues.length;

  const id = nonBlank(entry.id, at, "id") ?? "";
  const written = optional(text, entry.alias, at, "alias");
  const alias = written === undefined || isBlank(written) ? undefined : written;
  const format = nonBlank(entry.format, at, "format");
  const executor = nonBlank(entry.executor, at, "executor") ?? "";
  const type = nonBlank(entry.authType, at, "authType") ?? "";
  const header = nonBlank(entry.authHeader, at, "authHeader") ?? "";
  const prefix = optional(text, entry.authPrefix, at, "authPrefix");
  const auth = Object.freeze(prefix ? { type, header, prefix } : { type, header });
  const passthroughModels = optional(flag, entry.passthroughModels, at, "passthroughModels") ?? false;
  const urls = readEndpoints(entry, at, settings.publicQueryParams);
  const { endpoints } = urls;

  const provider: { -readonly [K in keyof ManifestProvider]?: unknown } = alias
    ? { id, alias, format, executor, auth, endpoints, capabilities: null, passthroughModels }
    : { id, format, executor, auth, endpoints, capabilities: null, passthroughModels };
  if (entry.defaultContextLength !== null)
    provider.defaultContextLength = count(entry.defaultContextLength, at, "defaultContextLength");
  if (entry.timeoutMs !== null) provider.timeoutMs = count(entry.timeoutMs, at, "timeoutMs");
  if (entry.modelIdPrefix !== null) provider.modelIdPrefix = text(entry.modelIdPrefix, at, "modelIdPrefix");
  if (entry.acceptedModelIdPrefixes !== null)
    provider.acceptedModelIdPrefixes = texts(entry.acceptedModelIdPrefixes, at, "acceptedModelIdPrefixes");
  if (entry.unsupportedParams !== null)
    provider.unsupportedParams = texts(entry.unsupportedParams, at, "unsupportedParams");
  const modelCaveats: string[] = [];
  provider.models = readModels(entry.models, at, modelCaveats);

  // The host's rules are typed against a valid entry, so they never see a broken one.
  const askHost =
    settings.rules.length > 0 && at.issues.slice(firstIssue).every((issue) => issue.severity === "warning");
  const facts: Facts = { entry, id, alias, executor, auth, urls, modelCaveats, settings };
  const sidecar = eligibilityOf(facts, askHost ? hostReasons(source, settings.rules, at) : undefined);
  provider.sidecar = sidecar;
  provider.capabilities = tagsOf(facts, sidecar.eligible);
  return Object.freeze(provider) as ManifestProvider;
}

function hostReasons(entry: object, rules: Settings["rules"], at: Cursor): string[] {
  return rules.flatMap((rule, index) => {
    try {
      const reason = rule(entry);
      if (!reason) return [];
      if (typeof reason === "string") return reason;
    } catch {
      // Reported below without its message, which may quote the entry.
    }
    return (
      report(at, undefined, "rule-failed", `options.sidecar.rules[${index}] gave no string, or threw`) ?? []
    );
  });
}
