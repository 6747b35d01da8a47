import { quote } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import type { Manifest, ManifestProvider } from "../manifest/manifest-types.js";
import { authMismatch, exportProviders, type SidecarExport } from "./export.js";
import { BEARER, slug } from "./upstream.js";

/** The part of Bifrost's `config.json` that an export fills. */
export interface BifrostConfig {
  providers: Record<
    string,
    {
      keys: { name: string; value?: string; models: string[]; weight: number }[];
      network_config: {
        base_url: string;
        default_request_timeout_in_seconds: number;
        allow_private_network?: true;
      };
      custom_provider_config: {
        base_provider_type: string;
        is_key_less?: true;
        allowed_requests: Record<string, true>;
        request_path_overrides: Record<string, string>;
      };
    }
  >;
}

const CHAT = ["chat_completion", "chat_completion_stream"];
const RESPONSES = ["responses", "responses_stream"];

const FORMATS: Record<string, { base: string; sends: string; requests: string[] }> = {
  openai: { base: "openai", sends: BEARER, requests: CHAT },
  "openai-responses": { base: "openai", sends: BEARER, requests: RESPONSES },
  // Bifrost files an inbound Messages request under "responses".
  claude: { base: "anthropic", sends: "x-api-key", requests: [...CHAT, ...RESPONSES] },
};

const DEFAULT_TIMEOUT_MS = 120_000;
const PRIVATE_HOST =
  /^(?:(?:10|127|192\.168|172\.(?:1[6-9]|2\d|3[01])|100\.(?:6[4-9]|[7-9]\d|1[01]\d|12[0-7]))\.[\d.]+|\[(?:::1|f[cd][\da-f]{2}:.*)\]|[\w-]+|.*\.(?:local|localhost|internal|lan|svc))(?::\d+)?$/i;

const defaultKeyEnv = ({ id }: ManifestProvider) =>
  `${slug(id)
    .replaceAll("-", "_")
    .replace(/^(?=\d)/, "_")
    .toUpperCase()}_API_KEY`;

/**
 * Exports the providers that Bifrost would call exactly as the gateway does. The result holds no key,
 * only the names of environment variables: `GROQ_API_KEY` for `groq`, unless `keyEnv` gives another.
 * `keyEnv` may return `undefined` for a provider whose key is optional, to call it without one.
 *
 * @throws `invalid-argument` if `keyEnv` returns something that is not a variable's name.
 */
export function toBifrostConfig(
  manifest: Manifest,
  {
    keyEnv = defaultKeyEnv,
  }: { readonly keyEnv?: ((provider: ManifestProvider) => string | undefined) | undefined } = {},
): SidecarExport<BifrostConfig> {
  const config: BifrostConfig = { providers: {} };
  return exportProviders(manifest, config, ({ provider, name, origin, path, query }) => {
    const { base, sends, requests } = FORMATS[provider.format] as (typeof FORMATS)[string];
    const mismatch = authMismatch(provider, "Bifrost", sends);
    if (mismatch) return mismatch;
    const variable = provider.auth.type === "none" ? undefined : (keyEnv(provider) ?? undefined);
    if (variable === undefined && provider.auth.type === "apikey")
      return "it needs a key; return a name from keyEnv";
    if (variable !== undefined && !/^[A-Za-z_]\w*$/.test(variable)) {
      throw new PluginKitError(
        "invalid-argument",
        `keyEnv must return an environment variable's name for ${quote(provider.id)}`,
      );
    }

    config.providers[name] = {
      // Bifrost's schema asks for one key even of a keyless provider.
      keys: [
        { name: `${name}-key`, ...(variable && { value: `env.${variable}` }), models: ["*"], weight: 1 },
      ],
      network_config: {
        base_url: origin,
        default_request_timeout_in_seconds: Math.ceil((provider.timeoutMs || DEFAULT_TIMEOUT_MS) / 1000),
        ...(PRIVATE_HOST.test(origin.slice(origin.indexOf("//") + 2)) && { allow_private_network: true }),
      },
      custom_provider_config: {
        base_provider_type: base,
        ...(!variable && { is_key_less: true }),
        allowed_requests: Object.fromEntries(requests.map((request) => [request, true])),
        request_path_overrides: Object.fromEntries(requests.map((request) => [request, path + query])),
      },
    };
    return {};
  });
}
