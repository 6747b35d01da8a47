import { PluginKitError } from "../core/error.js";
import { upstreamModelId } from "../manifest/catalog.js";
import type { Manifest, ManifestProvider } from "../manifest/manifest-types.js";
import { authMismatch, exportProviders, type SidecarExport } from "./export.js";
import { BEARER } from "./upstream.js";

interface CliProxyModel {
  name: string;
  alias: string;
  "display-name": string;
  "max-context-length"?: number;
}

interface CliProxyEntry {
  prefix: string;
  "base-url": string;
  models: CliProxyModel[];
}

/** The part of CLIProxyAPI's `config.yaml` that an export fills. It holds the keys themselves. */
export interface CliProxyConfig {
  "openai-compatibility": (CliProxyEntry & { name: string; "api-key-entries": { "api-key": string }[] })[];
  "claude-api-key": (CliProxyEntry & { "api-key": string })[];
  "codex-api-key": (CliProxyEntry & { "api-key": string })[];
}

/** Each format's section, and what CLIProxyAPI appends to `base-url` there. */
const FORMATS: Record<string, { section: keyof CliProxyConfig; appends: string }> = {
  openai: { section: "openai-compatibility", appends: "/chat/completions" },
  claude: { section: "claude-api-key", appends: "/v1/messages?beta=true" },
  "openai-responses": { section: "codex-api-key", appends: "/responses" },
};

function servedModels(provider: ManifestProvider): CliProxyModel[] {
  const served = new Map<string, CliProxyModel>();
  for (const model of provider.models) {
    const name = upstreamModelId(provider, model.id);
    // CLIProxyAPI trims names, ignores their case, and cuts off a trailing "(...)" as a thinking level.
    if (name !== name.trim() || served.has(name.toLowerCase()) || name.endsWith(")")) continue;
    const context = model.contextLength ?? provider.defaultContextLength;
    const entry = { name, alias: name, "display-name": model.name };
    served.set(name.toLowerCase(), context ? { ...entry, "max-context-length": context } : entry);
  }
  return [...served.values()];
}

/**
 * Exports the providers that CLIProxyAPI would call exactly as the gateway does. CLIProxyAPI has no
 * syntax for environment variables, so `config` holds what `apiKey` returns: treat it as a secret.
 *
 * @throws `invalid-argument` without `apiKey`.
 */
export function toCliProxyConfig(
  manifest: Manifest,
  options: { readonly apiKey: (provider: ManifestProvider) => string | undefined },
): SidecarExport<CliProxyConfig> {
  if (typeof options?.apiKey !== "function")
    throw new PluginKitError("invalid-argument", "apiKey must be a function");
  const config: CliProxyConfig = { "openai-compatibility": [], "claude-api-key": [], "codex-api-key": [] };
  return exportProviders(manifest, config, ({ provider, name, origin, path, query }) => {
    const { section, appends } = FORMATS[provider.format] as (typeof FORMATS)[string];
    const url = origin + path + query;
    const base = url.slice(0, -appends.length);
    if (!url.endsWith(appends) || /\?|\/$/.test(base)) {
      return `CLIProxyAPI only calls URLs that end in ${appends}; change baseUrl or urlSuffix if the upstream accepts that`;
    }
    const isAnthropic =
      section === "claude-api-key" && /^https:\/\/api\.anthropic\.com(?::443)?$/i.test(origin);
    const mismatch = authMismatch(provider, "CLIProxyAPI", isAnthropic ? "x-api-key" : BEARER);
    if (mismatch) return mismatch;
    const models = servedModels(provider);
    if (models.length === 0)
      return "CLIProxyAPI serves only listed models; add some to the provider's models";

    const given = provider.auth.type === "none" ? "" : (options.apiKey(provider) ?? "");
    if (typeof given !== "string")
      throw new PluginKitError("invalid-argument", "apiKey must return a string, not a promise");
    const key = given.trim();
    if (/\p{Cc}/u.test(key))
      return "its key holds a line break or another control character; correct the key";
    const entry = { prefix: name, "base-url": base, models };
    if (section === "openai-compatibility" && (key || provider.auth.type !== "apikey")) {
      config[section].push({ name, ...entry, "api-key-entries": key ? [{ "api-key": key }] : [] });
    } else if (section !== "openai-compatibility" && key) config[section].push({ "api-key": key, ...entry });
    else
      return "CLIProxyAPI needs a key for it; return one from apiKey, with an authType of apikey or optional";
    return { models: models.map((model) => model.alias) };
  });
}
