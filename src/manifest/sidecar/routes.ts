import { type Cursor, nonBlank, object, optional, report, texts } from "../../core/checks.js";
import { checkKeys } from "../../core/options.js";
import { chatUrl, type Operation, operationOf, writtenUrl } from "../chat-url.js";
import type { Resolution } from "../lookup.js";
import type { ManifestProvider } from "../manifest.js";
import { BIFROST, usualTimeoutMs } from "./bifrost.js";
import { CLI_PROXY } from "./cliproxy.js";
import {
  type Body,
  exportedName,
  planExport,
  type Sidecar,
  type SidecarRoute,
  saysNothing,
  type ValueTests,
} from "./export.js";
import type { RouteReason } from "./router.js";

const SIDECARS: readonly Sidecar[] = [BIFROST, CLI_PROXY];

/** A route that has been checked. */
export interface Route {
  readonly name: string;
  readonly url: string;
  readonly models: readonly string[] | undefined;
  readonly alters: readonly string[] | undefined;
  readonly keeps: readonly string[] | undefined;
  /** Absent from a route of the host's own. */
  readonly sidecar: Sidecar | undefined;
  readonly fingerprint: SidecarRoute["fingerprint"];
  /** Present if the sidecar would cut off a model whose own timeout is longer than this. */
  readonly timeoutMs?: number;
}

/** Checks and copies one route. */
export function readRoute(input: unknown, at: Cursor): Route | undefined {
  const route = object(input, at);
  if (!route) return undefined;
  checkKeys(route, ["name", "url", "models", "alters", "keeps", "sidecar", "fingerprint"], at);
  const sidecar = SIDECARS.find(({ id }) => id === route.sidecar);
  if (route.sidecar && !sidecar) report(at, "sidecar", "invalid-type", "must be bifrost or cliproxy");
  return {
    name: nonBlank(route.name, at, "name") ?? "",
    url: nonBlank(route.url, at, "url") ?? "",
    models: optional(texts, route.models, at, "models"),
    alters: optional(texts, route.alters, at, "alters"),
    keeps: optional(texts, route.keeps, at, "keeps"),
    sidecar,
    fingerprint: sidecar && nonBlank(route.fingerprint, at, "fingerprint"),
  };
}

/** Adds what version 0.1.0 did not record to one of its routes, if the provider can still be exported. */
function upgraded(route: Route, provider: ManifestProvider): Route | undefined {
  // Only CLIProxyAPI's routes listed their models.
  const sidecar: Sidecar = route.models ? CLI_PROXY : BIFROST;
  const today = planExport(sidecar, provider);
  if (typeof today === "string") return undefined;
  const served = new Set(today.route.models);
  return {
    ...route,
    sidecar,
    models: route.models?.filter((model) => served.has(model)),
    // That version's configuration for CLIProxyAPI lacked the setting that protects this field.
    alters: sidecar === CLI_PROXY ? ["reasoning_effort"] : today.route.alters,
    keeps: today.route.keeps,
    ...(sidecar === BIFROST && { timeoutMs: usualTimeoutMs(provider) }),
  };
}

function fingerprintOf(sidecar: Sidecar, provider: ManifestProvider): string | undefined {
  const planned = planExport(sidecar, provider);
  return typeof planned === "string" ? undefined : planned.route.fingerprint;
}

/** The route as it applies to the provider today, or `undefined` if the sidecar's configuration is stale. */
export function currentRoute(route: Route, provider: ManifestProvider): Route | undefined {
  if (route.url !== chatUrl(provider) && route.url !== writtenUrl(provider)) return undefined;
  // The exports of version 0.1.0 named no sidecar, so only the name tells them from the host's own routes.
  if (!route.sidecar) return route.name === exportedName(provider) ? upgraded(route, provider) : route;
  if (route.fingerprint === fingerprintOf(route.sidecar, provider)) return route;
  // An export that knew of no slower model, as those of earlier releases did not, still serves the others.
  const timeoutMs = usualTimeoutMs(provider);
  const models = provider.models.filter((model) => (model.timeoutMs ?? 0) <= timeoutMs);
  const isCurrent = route.fingerprint === fingerprintOf(route.sidecar, { ...provider, models });
  return isCurrent ? { ...route, timeoutMs } : undefined;
}

/**
 * The caveats that apply to all of a provider's models, listed or not: those that no model claims as its
 * own. In a manifest that does not say which model has a caveat, that is every one.
 */
function sharedCaveats({ sidecar, models }: ManifestProvider): string[] {
  return (sidecar.caveats ?? []).filter((name) => !models.some((model) => model.caveats?.includes(name)));
}

/** Which top-level fields of a request would not reach one upstream with their meaning. */
interface ParamCheck {
  /** Whether a request whose body is unknown may have such a field. */
  readonly needsBody: boolean;
  /** The first such field of a body. Its cost depends on the number of messages, but not on their length. */
  firstAltered(body: Body, upstreamModel: string): string | undefined;
}

/** Makes the check for a route, less the fields that the host has cleared for its upstream. */
function paramCheck(
  { alters = [], keeps }: { alters: readonly string[] | undefined; keeps: readonly string[] | undefined },
  valueTests: ValueTests,
  cleared: readonly string[],
): ParamCheck {
  const altered = alters.filter((name) => !cleared.includes(name));
  const passed = keeps && new Set([...keeps, ...cleared]);
  const isChanged = new Map(Object.entries(valueTests));
  // A host that accepts the renaming of a field has not accepted another value for it.
  for (const name of cleared) if (!alters.includes(name)) isChanged.delete(name);
  for (const name of altered) isChanged.set(name, () => true);

  return {
    needsBody: altered.length > 0 || passed !== undefined,
    firstAltered(body, upstreamModel) {
      for (const name in body) {
        const value = body[name];
        // JSON leaves out undefined, and a sidecar that rebuilds requests leaves out whatever is empty.
        if (passed ? saysNothing(value) : value === undefined) continue;
        if (passed && !passed.has(name)) return name;
        if (isChanged.get(name)?.(value, body, upstreamModel)) return name;
      }
      return undefined;
    },
  };
}

/** A current route, ready for look-ups. */
export interface Target {
  readonly name: string;
  readonly operation: Operation | undefined;
  readonly models: ReadonlySet<string> | undefined;
  readonly takesUnlisted: boolean;
  readonly timeoutMs: number;
  /** Whether a caveat applies to all of the provider's models. */
  readonly hasCaveats: boolean;
  readonly params: ParamCheck;
}

/** Prepares a current route. `cleared` has the fields that the host lets through for this provider. */
export function targetOf(route: Route, provider: ManifestProvider, cleared: readonly string[]): Target {
  const operation = operationOf(provider.format);
  const valueTests = operation && route.sidecar?.changedValues[operation];
  return {
    name: route.name,
    operation,
    models: route.models && new Set(route.models),
    takesUnlisted: provider.passthroughModels || !route.sidecar,
    timeoutMs: route.timeoutMs ?? Number.POSITIVE_INFINITY,
    hasCaveats: sharedCaveats(provider).length > 0,
    params: paramCheck(route, valueTests ?? {}, cleared),
  };
}

type Found = Extract<Resolution, { status: "found" }>;
type Refusal = { readonly reason: RouteReason; readonly param?: string };

/** Why the upstream would not get from the sidecar what the gateway would send it, if it would not. */
export function difference(found: Found, target: Target, body: Body | undefined): Refusal | undefined {
  const { provider, model } = found;
  if (!model && !target.takesUnlisted) return { reason: "model-unlisted" };
  const isServed = target.models?.has(found.upstreamModel) ?? true;
  const isCutOff = (model?.timeoutMs ?? 0) > target.timeoutMs;
  if (!isServed || isCutOff) return { reason: "not-exported" };
  if ((model?.targetFormat ?? provider.format) !== provider.format) return { reason: "format-mismatch" };
  return bodyDifference(found, target.params, body);
}

/** Names the first field that would not arrive as the gateway sends it. With no body, any field might. */
function bodyDifference(found: Found, params: ParamCheck, body: Body | undefined): Refusal | undefined {
  // The gateway removes these from the body, and a sidecar would pass them on.
  const unsupported = found.model?.unsupportedParams ?? found.provider.unsupportedParams ?? [];
  if (!body) {
    const mayDiffer = params.needsBody || unsupported.length > 0;
    return mayDiffer ? { reason: "params" } : undefined;
  }
  const removed = unsupported.find((name) => Object.hasOwn(body, name) && body[name] !== undefined);
  const param = removed ?? params.firstAltered(body, found.upstreamModel);
  return param === undefined ? undefined : { reason: "params", param };
}
