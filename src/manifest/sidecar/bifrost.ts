import { callable, checked, quote } from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import { knownOptions } from "../../core/options.js";
import type { Manifest, ManifestProvider } from "../manifest.js";
import { REQUEST_FIELDS } from "./bifrost-requests.js";
import { authMismatch, BEARER, exportProviders, type Sidecar, type SidecarExport, slug } from "./export.js";

interface BifrostEntry {
  network_config: {
    base_url: string;
    default_request_timeout_in_seconds: number;
    stream_idle_timeout_in_seconds: number;
    allow_private_network?: true;
  };
  custom_provider_config: {
    base_provider_type: string;
    is_key_less?: true;
    allowed_requests: Record<string, true>;
    request_path_overrides: Record<string, string>;
  };
}

/** The part of Bifrost's `config.json` that an export fills. */
export interface BifrostConfig {
  providers: Record<
    string,
    BifrostEntry & { keys: { name: string; value?: string; models: string[]; weight: number }[] }
  >;
}

const CHAT = ["chat_completion", "chat_completion_stream"];
const RESPONSES = ["responses", "responses_stream"];

/** How Bifrost serves each operation, and how it `sends` the key. */
const SUPPORT = {
  "/chat/completions": { baseType: "openai", sends: BEARER, requestTypes: CHAT },
  "/responses": { baseType: "openai", sends: BEARER, requestTypes: RESPONSES },
  // Bifrost files an inbound Messages request under "responses".
  "/messages": { baseType: "anthropic", sends: "x-api-key", requestTypes: [...CHAT, ...RESPONSES] },
};

/** The timeout of a model that has none of its own. OmniRoute's default is ten minutes. */
export const usualTimeoutMs = (provider: ManifestProvider): number => provider.timeoutMs || 600_000;

/** Bifrost refuses an idle timeout outside this range. */
const IDLE_SECONDS = { min: 5, max: 3600 };

const PRIVATE_HOSTS = [
  /^(?:10|127|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.[\d.]+$/,
  // This is 100.64.0.0/10, which carriers and Tailscale use.
  /^100\.(?:6[4-9]|[7-9]\d|1[01]\d|12[0-7])\.[\d.]+$/,
  /^\[(?:::1|f[cd][\da-f]{2}:.*)\]$/i,
  /^[\w-]+$|\.(?:local|localhost|internal|lan|svc)$/i,
];

function isPrivate(origin: string): boolean {
  const host = origin.slice(origin.indexOf("//") + 2).replace(/:\d+$/, "");
  return PRIVATE_HOSTS.some((pattern) => pattern.test(host));
}

export const BIFROST: Sidecar<BifrostEntry> = {
  id: "bifrost",
  changedValues: REQUEST_FIELDS,
  plan({ provider, operation, origin, path, query }) {
    const { baseType, sends, requestTypes } = SUPPORT[operation];
    const mismatch = authMismatch(provider, "Bifrost", sends);
    if (mismatch) return mismatch;
    // Bifrost has one timeout for a provider, and it must cut off none of the models.
    let longestMs = usualTimeoutMs(provider);
    for (const { timeoutMs = 0 } of provider.models) longestMs = Math.max(longestMs, timeoutMs);
    const seconds = Math.ceil(longestMs / 1000);
    const entry: BifrostEntry = {
      network_config: {
        base_url: origin,
        default_request_timeout_in_seconds: seconds,
        stream_idle_timeout_in_seconds: Math.min(IDLE_SECONDS.max, Math.max(IDLE_SECONDS.min, seconds)),
        ...(isPrivate(origin) && { allow_private_network: true }),
      },
      custom_provider_config: {
        base_provider_type: baseType,
        allowed_requests: Object.fromEntries(requestTypes.map((type) => [type, true])),
        request_path_overrides: Object.fromEntries(requestTypes.map((type) => [type, path + query])),
      },
    };
    // It becomes max_completion_tokens, which some upstreams ignore. They then run uncapped.
    const alters = operation === "/chat/completions" ? ["max_tokens"] : [];
    const keeps = Object.keys(REQUEST_FIELDS[operation]).filter((name) => !alters.includes(name));
    return { entry, alters, keeps };
  },
};

function defaultKeyEnv({ id }: ManifestProvider): string {
  const name = `${slug(id).replaceAll("-", "_").toUpperCase()}_API_KEY`;
  return /^\d/.test(name) ? `_${name}` : name;
}

/** The name of the environment variable that holds a provider's key, if it has a key. */
function keyVariableOf(
  provider: ManifestProvider,
  keyEnv: (provider: ManifestProvider) => string | undefined,
): string | undefined {
  if (provider.auth.type === "none") return undefined;
  const variable = keyEnv(provider) ?? undefined;
  if (variable === undefined || /^[A-Za-z_]\w*$/.test(variable)) return variable;
  const message = `keyEnv must return an environment variable's name for ${quote(provider.id)}`;
  throw new PluginKitError("invalid-argument", message);
}

/**
 * Exports the providers that Bifrost would call at the gateway's own URL, with the same auth header. The
 * result holds no key, only the names of environment variables: `GROQ_API_KEY` for `groq`, unless `keyEnv`
 * gives another. `keyEnv` may return `undefined` for a provider whose key is optional, to call it without one.
 *
 * @throws `invalid-argument` if `keyEnv` returns something that is not a variable's name.
 * @example
 * ```ts
 * import type { Manifest } from "provider-plugin-kit";
 * import { toBifrostConfig } from "provider-plugin-kit/sidecar";
 *
 * declare const manifest: Manifest;
 * const { config, routes, skipped } = toBifrostConfig(manifest);
 * const configJson = JSON.stringify(config, null, 2);
 * for (const { provider, reason } of skipped) console.log(`${provider}: ${reason}`);
 * ```
 */
export function toBifrostConfig(
  manifest: Manifest,
  options?: { readonly keyEnv?: ((provider: ManifestProvider) => string | undefined) | undefined },
): SidecarExport<BifrostConfig> {
  const keyEnv = knownOptions(options, ["keyEnv"]).keyEnv ?? defaultKeyEnv;
  checked("invalid-argument", "options", (at) => callable(keyEnv, at, "keyEnv"));
  const config: BifrostConfig = { providers: {} };
  const result = exportProviders(manifest, BIFROST, (entry, provider, name) => {
    const variable = keyVariableOf(provider, keyEnv);
    if (!variable && provider.auth.type === "apikey") return "it needs a key; return a name from keyEnv";
    if (!variable) entry.custom_provider_config.is_key_less = true;
    // Bifrost's schema asks for one key even of a keyless provider.
    const key = {
      name: `${name}-key`,
      ...(variable && { value: `env.${variable}` }),
      models: ["*"],
      weight: 1,
    };
    config.providers[name] = { keys: [key], ...entry };
    return undefined;
  });
  return { config, ...result };
}
