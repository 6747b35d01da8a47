import { checksum } from "../../core/bytes.js";
import { isGiven, quote } from "../../core/checks.js";
import { chatUrl, chatUrlFault, type Operation, operationOf, splitUrl } from "../chat-url.js";
import { isOmniRoutesOwn, type Manifest, type ManifestProvider, providersOf } from "../manifest.js";

/** How the router reaches one provider through the sidecar. It is JSON-safe, and holds no secret. */
export interface SidecarRoute {
  /** The sidecar's name for the provider. Requests ask for `<name>/<upstream model>`. */
  readonly name: string;
  /** The provider's `chatUrl` when the sidecar was configured. The route is unused once that changes. */
  readonly url: string;
  /** The upstream model ids that the sidecar serves. When absent, it serves any. */
  readonly models?: readonly string[];
  /** Top-level fields of a request that the sidecar renames, changes or drops. */
  readonly alters?: readonly string[];
  /** When present, the sidecar drops every top-level field but these. */
  readonly keeps?: readonly string[];
  /** The sidecar that it was exported for. A route of the host's own has none. */
  readonly sidecar?: "bifrost" | "cliproxy";
  /** A checksum of what was exported, less the key. The route is unused once an export would differ. */
  readonly fingerprint?: string;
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
  readonly operation: Operation;
}

/** A provider's part of a sidecar's configuration, less its key, and what the sidecar then does. */
interface Plan<Entry> extends Pick<SidecarRoute, "models" | "alters" | "keeps"> {
  readonly entry: Entry;
}

/** What the exporter and the router know of one kind of sidecar. */
export interface Sidecar<Entry = unknown> {
  readonly id: NonNullable<SidecarRoute["sidecar"]>;
  /** Gives the plan, or the reason why this sidecar cannot serve the provider. */
  plan(candidate: Candidate): Plan<Entry> | string;
  /** For the fields that it passes on, tests for the values that it would change. */
  readonly changedValues: Readonly<Partial<Record<Operation, ValueTests>>>;
}

/** Gives the provider as a candidate, or the reason why no sidecar can serve it. */
function candidateOf(provider: ManifestProvider): Candidate | string {
  const { sidecar, executor, format, endpoints } = provider;
  if (!sidecar.eligible) return `not eligible; resolve this in the registry: ${sidecar.reasons.join("; ")}`;
  if (executor !== "default") {
    return `the executor is ${quote(executor)}; configure it in the sidecar and add its route yourself`;
  }
  const operation = operationOf(format);
  if (!operation) {
    return `the format is ${quote(format)}; use openai, claude or openai-responses if the upstream speaks one`;
  }
  if (!endpoints.baseUrl || endpoints.baseUrls?.includes(endpoints.baseUrl) === false) {
    return "a sidecar takes one URL; set baseUrl, to one of baseUrls if there are any";
  }
  const fault = chatUrlFault(provider);
  if (fault) return fault.message;
  return { provider, name: exportedName(provider), operation, ...splitUrl(chatUrl(provider)) };
}

/** What exporting a provider gives today, or the reason why it is skipped. It needs no key. */
export function planExport<Entry>(
  sidecar: Sidecar<Entry>,
  provider: ManifestProvider,
): { entry: Entry; route: SidecarRoute } | string {
  const candidate = candidateOf(provider);
  if (typeof candidate === "string") return candidate;
  const plan = sidecar.plan(candidate);
  if (typeof plan === "string") return plan;
  const { entry, ...serves } = plan;
  // The auth type decides whether the entry gets a key.
  const fingerprint = checksum(JSON.stringify([entry, provider.auth.type])).toString(16);
  const url = chatUrl(provider);
  return { entry, route: { name: candidate.name, url, ...serves, sidecar: sidecar.id, fingerprint } };
}

const INCOMPLETE =
  "OmniRoute's own manifest lacks modelIdPrefix, urlSuffix and caveats, which a request needs; export what buildManifest makes of the registry";

/** Offers each provider's entry to `add`, which puts it in the config with its key, or returns why not. */
export function exportProviders<Entry>(
  manifest: Manifest,
  sidecar: Sidecar<Entry>,
  add: (entry: Entry, provider: ManifestProvider, name: string) => string | undefined,
): Omit<SidecarExport, "config"> {
  const providers = providersOf(manifest);
  const isIncomplete = isOmniRoutesOwn(manifest);
  const routes: [string, SidecarRoute][] = [];
  const skipped: SidecarExport["skipped"] = [];
  for (const provider of providers) {
    const planned = isIncomplete ? INCOMPLETE : planExport(sidecar, provider);
    if (typeof planned === "string") {
      skipped.push({ provider: provider.id, reason: planned });
      continue;
    }
    const reason = add(planned.entry, provider, planned.route.name);
    if (reason) skipped.push({ provider: provider.id, reason });
    else routes.push([provider.id, planned.route]);
  }
  return { routes: Object.fromEntries(routes), skipped };
}

export const BEARER = "authorization: Bearer";

/** How the key is sent, in one spelling: `authorization: Bearer`, `x-api-key` or `x-key: Prefix`. */
function authScheme({ auth }: ManifestProvider): string {
  const header = auth.header.trim().toLowerCase();
  const prefix = auth.prefix?.trim().replace(/^bearer$/i, "Bearer");
  if (header === "bearer") return `authorization: ${prefix || "Bearer"}`;
  return prefix ? `${header}: ${prefix}` : header;
}

/** The reason to skip a provider whose key the sidecar would send in another way, if it would. */
export function authMismatch(provider: ManifestProvider, sidecar: string, sends: string): string | undefined {
  const own = authScheme(provider);
  if (provider.auth.type === "none" || own === sends) return undefined;
  return `${sidecar} would send the key as "${sends}", not ${quote(own)}; change authHeader if the upstream accepts that`;
}

/**
 * The id in lower-case letters, digits and hyphens. No two ids give the same result, and it does not
 * depend on the other providers, so adding one can never hand it another's key.
 */
export function slug(id: string): string {
  const awkward = /[^a-z\d-]|(?<![a-z\d])-|-(?![a-z\d])/g;
  return id.replace(awkward, (character) => `--${character.charCodeAt(0).toString(16)}-`);
}

/** A provider's name in a sidecar. The prefix keeps it apart from the sidecar's built-in providers. */
export const exportedName = ({ id }: ManifestProvider): string => `gw-${slug(id)}`;

/** A request's body, or an object inside it, as parsed JSON. */
export type Body = Readonly<Record<string, unknown>>;

/** Tells whether a sidecar would change the meaning of a value, which is a field of `owner`. */
export type ValueTest = (value: unknown, owner: Body, upstreamModel: string) => boolean;

/** By the name of the field. */
export type ValueTests = Readonly<Record<string, ValueTest>>;

/** A null or an empty list means the same as no field. An empty object does not: it can switch something on. */
export const saysNothing = (value: unknown): boolean =>
  !isGiven(value) || (Array.isArray(value) && value.length === 0);
