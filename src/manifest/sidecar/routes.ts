import { type Cursor, nonBlank, object, optional, report, texts } from "../../core/checks.js";
import { defined, own } from "../../core/json-values.js";
import { checkKeys } from "../../core/options.js";
import { chatUrl, operationOf, writtenUrl } from "../chat-url.js";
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
} from "./export.js";
import type { RouteReason } from "./router.js";

const SIDECARS: readonly Sidecar[] = [BIFROST, CLI_PROXY];

/** A route that has been checked. */
export interface Route extends Omit<SidecarRoute, "sidecar"> {
  /** Absent from a route of the host's own. */
  readonly sidecar?: Sidecar;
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
  return defined({
    name: nonBlank(route.name, at, "name") ?? "",
    url: nonBlank(route.url, at, "url") ?? "",
    models: optional(texts, route.models, at, "models"),
    alters: optional(texts, route.alters, at, "alters"),
    keeps: optional(texts, route.keeps, at, "keeps"),
    sidecar,
    fingerprint: sidecar && nonBlank(route.fingerprint, at, "fingerprint"),
  });
}

/** Adds what version 0.1.0 did not record to one of its routes, if the provider can still be exported. */
function upgraded(route: Route, provider: ManifestProvider): Route | undefined {
  // Only CLIProxyAPI's routes listed their models.
  const sidecar: Sidecar = route.models ? CLI_PROXY : BIFROST;
  const today = planExport(sidecar, provider);
  if (typeof today === "string") return undefined;
  const served = new Set(today.route.models);
  return defined({
    ...route,
    sidecar,
    models: route.models?.filter((model) => served.has(model)),
    // That version's configuration for CLIProxyAPI lacked the setting that protects this field.
    alters: sidecar === CLI_PROXY ? ["reasoning_effort"] : today.route.alters,
    keeps: today.route.keeps,
    ...(sidecar === BIFROST && { timeoutMs: usualTimeoutMs(provider) }),
  });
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

type Found = Extract<Resolution, { status: "found" }>;
type Refusal = { readonly reason: RouteReason; readonly param?: string };

/** A provider's current route, with the top-level fields that the host has cleared for its upstream. */
export interface Target extends Route {
  readonly cleared: readonly string[];
}

/** Whether a caveat applies to a request's model: one of its own, or one that no model claims as its own. */
export function hasCaveat({ provider, model }: Found): boolean {
  const isClaimed = (name: string) => provider.models.some(({ caveats }) => caveats?.includes(name));
  return Boolean(model?.caveats?.length) || !(provider.sidecar.caveats ?? []).every(isClaimed);
}

/** Why the upstream would not get from the sidecar what the gateway would send it, if it would not. */
export function difference(found: Found, target: Target, body: Body | undefined): Refusal | undefined {
  const { provider, model } = found;
  const takesUnlisted = provider.passthroughModels || !target.sidecar;
  if (!model && !takesUnlisted) return { reason: "model-unlisted" };
  const isServed = target.models?.includes(found.upstreamModel) ?? true;
  const isCutOff = (model?.timeoutMs ?? 0) > (target.timeoutMs ?? Number.POSITIVE_INFINITY);
  if (!isServed || isCutOff) return { reason: "not-exported" };
  if ((model?.targetFormat ?? provider.format) !== provider.format) return { reason: "format-mismatch" };
  return bodyDifference(found, target, body);
}

/** Names the first field that would not arrive as the gateway sends it. With no body, any field might. */
function bodyDifference(found: Found, target: Target, body: Body | undefined): Refusal | undefined {
  // The gateway removes these from the body, and a sidecar would pass them on.
  const unsupported = found.model?.unsupportedParams ?? found.provider.unsupportedParams ?? [];
  if (!body) {
    const altersSome = target.alters?.some((name) => !target.cleared.includes(name));
    return altersSome || target.keeps || unsupported.length > 0 ? { reason: "params" } : undefined;
  }
  const removed = unsupported.find((name) => own(body, name) !== undefined);
  const param = removed ?? Object.keys(body).find((name) => isAltered(name, body, found, target));
  return param === undefined ? undefined : { reason: "params", param };
}

/** Whether a top-level field would lose its meaning. The cost depends on the number of messages, not their length. */
function isAltered(name: string, body: Body, found: Found, target: Target): boolean {
  const { alters, keeps, cleared, sidecar } = target;
  const value = body[name];
  // JSON leaves out undefined, and a sidecar that rebuilds requests leaves out whatever is empty.
  if (keeps ? saysNothing(value) : value === undefined) return false;
  const isListedAsAltered = alters?.includes(name);
  const isDropped = keeps && !keeps.includes(name);
  const isCleared = cleared.includes(name);
  if (!isCleared && (isListedAsAltered || isDropped)) return true;
  // A host that accepts the renaming of a field has not accepted another value for it, so that is still tested.
  if (isCleared && !isListedAsAltered) return false;

  const operation = operationOf(found.provider.format);
  const valueTests = operation && sidecar?.changedValues[operation];
  return own(valueTests ?? {}, name)?.(value, body, found.upstreamModel) ?? false;
}
