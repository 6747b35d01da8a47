import { type Cursor, nonBlank, object, optional, report, texts } from "../core/checks.js";
import { checkKeys } from "../core/options.js";
import { chatUrl, writtenUrl } from "../manifest/chat-url.js";
import type { ManifestProvider } from "../manifest/manifest-types.js";
import { BIFROST, usualTimeoutMs } from "./bifrost.js";
import { CLI_PROXY } from "./cliproxy.js";
import { planExport, type Sidecar, type SidecarRoute } from "./export.js";
import { exportedName } from "./upstream.js";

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
