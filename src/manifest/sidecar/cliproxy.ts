import { isGiven } from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import { knownOptions } from "../../core/options.js";
import type { Operation } from "../chat-url.js";
import { upstreamModelId } from "../lookup.js";
import type { Manifest, ManifestProvider } from "../manifest.js";
import {
  authMismatch,
  BEARER,
  exportProviders,
  type Sidecar,
  type SidecarExport,
  type ValueTests,
} from "./export.js";

interface CliProxyModel {
  name: string;
  alias: string;
  "display-name": string;
  "max-context-length"?: number;
  thinking: { levels: string[] };
}

interface CliProxyEntry {
  name: string;
  prefix: string;
  "base-url": string;
  "disable-cooling": true;
  "request-retry": 0;
  models: CliProxyModel[];
}

type CliProxyKeys = { "api-key": string }[];

/** The part of CLIProxyAPI's `config.yaml` that an export fills, by `configVersion`. It holds the keys. */
export type CliProxyConfig<Version extends 8 | undefined = undefined> = Version extends 8
  ? { "api-keys": { "openai-compatibility": (CliProxyEntry & { keys: CliProxyKeys })[] } }
  : {
      "openai-compatibility": (CliProxyEntry & { "api-key-entries": CliProxyKeys })[];
      /** Always empty, because CLIProxyAPI rewrites every request that it sends from this section. */
      "claude-api-key": [];
      /** Always empty, for the same reason. */
      "codex-api-key": [];
    };

/** What CLIProxyAPI does to requests for these operations, whatever its settings. */
const ALWAYS_REWRITTEN: Partial<Record<Operation, string>> = {
  "/messages": "it adds cache_control, and drops temperature and top_p",
  "/responses": "it forces store and stream, adds a tool, and drops max_output_tokens and other fields",
};

/** A model with no list of its own has its `reasoning_effort` clamped to low, medium or high. */
const EFFORTS = ["none", "auto", "minimal", "low", "medium", "high", "xhigh", "max"];

/** CLIProxyAPI refuses a chat request for these names, whoever serves them. */
const IMAGE_ONLY = /(?:^|\/)(?:gpt-image-(?:1\.5|2)|grok-imagine-image(?:-quality|-2\.0)?)$/i;

function servedModels(provider: ManifestProvider): CliProxyModel[] {
  const served = new Map<string, CliProxyModel>();
  for (const model of provider.models) {
    const name = upstreamModelId(provider, model.id);
    // CLIProxyAPI trims names, ignores their case, and cuts off a trailing "(...)" as a thinking level.
    const isChanged = name !== name.trim() || served.has(name.toLowerCase()) || name.endsWith(")");
    if (isChanged || IMAGE_ONLY.test(name)) continue;
    const context = model.contextLength ?? provider.defaultContextLength;
    served.set(name.toLowerCase(), {
      name,
      alias: name,
      "display-name": model.name,
      ...(context ? { "max-context-length": context } : {}),
      thinking: { levels: [...EFFORTS] },
    });
  }
  return [...served.values()];
}

const CHANGED_VALUES: ValueTests = {
  reasoning_effort: (effort) => !EFFORTS.includes(effort as string),
  // These three each say whether to show the reasoning. Of several, it overwrites all but one.
  reasoning(reasoning, body) {
    const { exclude, summary } = Object(reasoning);
    return [exclude, summary, body.include_reasoning].filter(isGiven).length > 1;
  },
  // It takes a body that has these and no messages for a Responses request, and translates it.
  input: (_, body) => body.messages === undefined,
  instructions: (_, body) => body.messages === undefined,
  // It turns on a stream's usage report, even where the caller turned it off.
  stream_options: (options) => Object(options).include_usage === false,
};

export const CLI_PROXY: Sidecar<CliProxyEntry> = {
  id: "cliproxy",
  changedValues: { "/chat/completions": CHANGED_VALUES },
  plan({ provider, name, operation, origin, path, query }) {
    const rewrite = ALWAYS_REWRITTEN[operation];
    if (rewrite) {
      return `CLIProxyAPI always rewrites ${provider.format} requests: ${rewrite}; keep the provider on the gateway`;
    }
    const baseUrl = origin + path.slice(0, -operation.length);
    if (query || baseUrl.endsWith("/")) {
      return `CLIProxyAPI only calls URLs that end in ${operation}; change baseUrl or urlSuffix if the upstream accepts that`;
    }
    const mismatch = authMismatch(provider, "CLIProxyAPI", BEARER);
    if (mismatch) return mismatch;
    const models = servedModels(provider);
    if (models.length === 0)
      return "CLIProxyAPI serves only listed models; add some to the provider's models";
    const entry: CliProxyEntry = {
      // CLIProxyAPI adds reasoning.exclude to the requests of a provider with this word in its name.
      name: name.replaceAll("openrouter", "open_router"),
      prefix: name,
      "base-url": baseUrl,
      // Otherwise one 401 or 404 blocks the model for half an hour, and a failed request is sent again.
      "disable-cooling": true,
      "request-retry": 0,
      models,
    };
    return { entry, models: models.map((model) => model.alias) };
  },
};

/** A provider's key, or "" if it has none. */
function keyOf(provider: ManifestProvider, apiKey: (provider: ManifestProvider) => unknown): string {
  if (provider.auth.type === "none") return "";
  const key = apiKey(provider) ?? "";
  if (typeof key === "string") return key.trim();
  throw new PluginKitError("invalid-argument", "apiKey must return a string, not a promise");
}

/**
 * Exports the providers that CLIProxyAPI would call exactly as the gateway does. CLIProxyAPI has no
 * syntax for environment variables, so `config` holds what `apiKey` returns: treat it as a secret.
 * Pass `configVersion: 8` for version 8, which discards the older layout if its file has the newer one.
 *
 * @throws `invalid-argument` without `apiKey`, or for another `configVersion`.
 * @example
 * ```ts
 * import type { Manifest } from "provider-plugin-kit";
 * import { toCliProxyConfig } from "provider-plugin-kit/sidecar";
 *
 * declare const manifest: Manifest;
 * declare const keys: Map<string, string>;
 * const { config, routes } = toCliProxyConfig(manifest, { apiKey: ({ id }) => keys.get(id) });
 * const configYaml = JSON.stringify({ host: "127.0.0.1", port: 8317, ...config }); // JSON is valid YAML.
 * ```
 */
export function toCliProxyConfig<Version extends 8 | undefined = undefined>(
  manifest: Manifest,
  options: {
    readonly apiKey: (provider: ManifestProvider) => string | undefined;
    readonly configVersion?: Version;
  },
): SidecarExport<CliProxyConfig<Version>> {
  const { apiKey, configVersion } = knownOptions(options, ["apiKey", "configVersion"]);
  if (typeof apiKey !== "function") {
    throw new PluginKitError("invalid-argument", "apiKey must be a function");
  }
  if (isGiven(configVersion) && configVersion !== 8) {
    throw new PluginKitError(
      "invalid-argument",
      "configVersion must be 8, or left out for an earlier version",
    );
  }
  const entries: object[] = [];
  const { routes, skipped } = exportProviders(manifest, CLI_PROXY, (entry, provider) => {
    const key = keyOf(provider, apiKey);
    if (/\p{Cc}/u.test(key))
      return "its key holds a line break or another control character; correct the key";
    if (!key && provider.auth.type === "apikey") return "it needs a key; return one from apiKey";
    const keys: CliProxyKeys = key ? [{ "api-key": key }] : [];
    entries.push(configVersion === 8 ? { ...entry, keys } : { ...entry, "api-key-entries": keys });
    return undefined;
  });
  const config =
    configVersion === 8
      ? { "api-keys": { "openai-compatibility": entries } }
      : { "openai-compatibility": entries, "claude-api-key": [], "codex-api-key": [] };
  if (configVersion === 8) {
    // It renames this field to max_tokens, which OpenAI's reasoning models refuse.
    for (const route of Object.values(routes)) Object.assign(route, { alters: ["max_completion_tokens"] });
  }
  return { config: config as CliProxyConfig<Version>, routes, skipped };
}
