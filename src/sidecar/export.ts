import { quote } from "../core/checks.js";
import { providersOf } from "../manifest/lookup.js";
import type { Manifest, ManifestProvider } from "../manifest/manifest-types.js";
import { authScheme, chatUrl, operationOf, slug, splitUrl } from "./upstream.js";

/** How the router reaches one provider through the sidecar. It is JSON-safe, and holds no secret. */
export interface SidecarRoute {
  /** The sidecar's name for the provider. Requests ask for `<name>/<upstream model>`. */
  readonly name: string;
  /** The provider's `chatUrl` when the sidecar was configured. The route is unused once that changes. */
  readonly url: string;
  /** The upstream model ids that the sidecar serves. When absent, it serves any. */
  readonly models?: readonly string[];
}

/** A sidecar's configuration. Every provider is in `routes` or in `skipped`. */
export interface SidecarExport<Config = object> {
  /** Write it out as JSON, or merge it into the sidecar's own file. */
  readonly config: Config;
  /** By provider id. Pass it to `createRouter`. */
  readonly routes: Record<string, SidecarRoute>;
  /** Each reason says what would have to change. */
  readonly skipped: { readonly provider: string; readonly reason: string }[];
}

/** A provider that some sidecar could serve, with its chat URL in parts. */
interface Candidate extends ReturnType<typeof splitUrl> {
  readonly provider: ManifestProvider;
  readonly name: string;
}

/** The reason to skip a provider whose key the sidecar would send in another way, if it would. */
export function authMismatch(provider: ManifestProvider, sidecar: string, sends: string): string | undefined {
  const own = authScheme(provider);
  if (provider.auth.type === "none" || own === sends) return undefined;
  return `${sidecar} would send the key as "${sends}", not ${quote(own)}; change authHeader if the upstream accepts that`;
}

function obstacle({ provider, origin, path }: Candidate): string | undefined {
  const { sidecar, executor, format, endpoints } = provider;
  if (!sidecar.eligible) return `not eligible; resolve this in the registry: ${sidecar.reasons.join("; ")}`;
  if (executor !== "default")
    return `the executor is ${quote(executor)}; configure it in the sidecar and add its route yourself`;
  const operation = operationOf(format);
  if (!operation)
    return `the format is ${quote(format)}; use openai, claude or openai-responses if the upstream speaks one`;
  if (!endpoints.baseUrl || endpoints.baseUrls?.includes(endpoints.baseUrl) === false) {
    return "a sidecar takes one URL; set baseUrl, to one of baseUrls if there are any";
  }
  const base = splitUrl(endpoints.baseUrl);
  if (
    base.origin !== origin ||
    (base.query && (endpoints.chatPath || endpoints.urlSuffix?.startsWith("?")))
  ) {
    return "baseUrl, chatPath and urlSuffix do not join into one URL; put the whole endpoint in baseUrl";
  }
  if (!path.endsWith(operation))
    return `the chat URL does not end in ${operation}; set baseUrl or chatPath to the whole endpoint`;
  return undefined;
}

/** Offers each candidate to `add`, which puts it in the config and returns its models, or returns why not. */
export function exportProviders<Config>(
  manifest: Manifest,
  config: Config,
  add: (candidate: Candidate) => string | Pick<SidecarRoute, "models">,
): SidecarExport<Config> {
  const routes: [string, SidecarRoute][] = [];
  const skipped: SidecarExport["skipped"] = [];
  for (const provider of providersOf(manifest)) {
    const url = chatUrl(provider);
    // The prefix keeps clear of the sidecars' built-in provider names.
    const candidate = { provider, name: `gw-${slug(provider.id)}`, ...splitUrl(url) };
    const outcome = obstacle(candidate) ?? add(candidate);
    if (typeof outcome === "string") skipped.push({ provider: provider.id, reason: outcome });
    else routes.push([provider.id, { name: candidate.name, url, ...outcome }]);
  }
  return { config, routes: Object.fromEntries(routes), skipped };
}
