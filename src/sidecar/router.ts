import { isObject } from "../core/checks.js";
import { timeLeft } from "../core/deadline.js";
import { sharedCaveats } from "../manifest/catalog.js";
import { type Operation, operationOf } from "../manifest/chat-url.js";
import { indexManifest, type Resolution } from "../manifest/lookup.js";
import type { Manifest, ManifestProvider } from "../manifest/manifest-types.js";
import { isOmniRoutesOwn } from "../manifest/origin.js";
import { type Body, type ParamCheck, paramCheck } from "./params.js";
import {
  isSwitchedOff,
  type RouterOptions,
  type RouterSettings,
  readRouterOptions,
} from "./router-options.js";
import { currentRoute } from "./routes.js";

/** Why a request stays on the gateway. The first that applies is given, in this order. */
export type RouteReason =
  | "disabled"
  | "provider-unknown"
  | "ambiguous"
  | "ineligible"
  | "not-exported"
  | "model-unlisted"
  | "format-mismatch"
  | "params"
  | "not-promoted"
  | "cooldown";

/** Where to send one request. `provider` is the provider's id. */
export type RouteDecision =
  | {
      readonly backend: "sidecar";
      readonly provider: string;
      /** The model name to send to the sidecar. */
      readonly model: string;
      /** The operation to call on the sidecar. Absent only for the host's own route in another format. */
      readonly operation: Operation | undefined;
      /** Whether to retry on the gateway if the sidecar fails. */
      readonly fallback: boolean;
    }
  | {
      readonly backend: "ts";
      readonly reason: RouteReason;
      readonly provider?: string;
      /** With `params`, when the body was given: the field that kept the request on the gateway. */
      readonly param?: string;
      /** With `cooldown`: how much of it is left. */
      readonly retryAfterMs?: number;
    };

/** Decides, and sends nothing: the host makes the request and reports how it went. */
export interface Router {
  /**
   * Takes the request's body, in the provider's format. A model's name alone does not show which fields
   * the request has, so it gives `params` wherever a field is always altered, and checks no values.
   */
  route<RequestBody extends { readonly model: string }>(modelOrBody: string | RequestBody): RouteDecision;
  /** Starts a provider's cooldown. With no id, the sidecar itself is down, and every provider waits. */
  reportFailure(providerId?: string): void;
  /** Ends the cooldown that `reportFailure` started with the same argument. */
  reportSuccess(providerId?: string): void;
}

/** A current route, ready for look-ups. */
interface Target {
  readonly name: string;
  readonly operation: Operation | undefined;
  readonly models: ReadonlySet<string> | undefined;
  readonly takesUnlisted: boolean;
  readonly timeoutMs: number;
  /** Whether a caveat applies to all of the provider's models. */
  readonly hasCaveats: boolean;
  readonly params: ParamCheck;
}

function targetsOf(manifest: Manifest, settings: RouterSettings): Map<ManifestProvider, Target> {
  const targets = new Map<ManifestProvider, Target>();
  const isIncomplete = isOmniRoutesOwn(manifest);
  for (const provider of manifest.providers) {
    const saved = settings.routes.get(provider.id);
    const route = saved && currentRoute(saved, provider);
    if (!route || (route.sidecar && isIncomplete)) continue;
    const operation = operationOf(provider.format);
    const valueTests = operation && route.sidecar?.changedValues[operation];
    const cleared = ["*", provider.id].flatMap((id) => settings.clearedParams.get(id) ?? []);
    targets.set(provider, {
      name: route.name,
      operation,
      models: route.models && new Set(route.models),
      takesUnlisted: provider.passthroughModels || !route.sidecar,
      timeoutMs: route.timeoutMs ?? Number.POSITIVE_INFINITY,
      hasCaveats: sharedCaveats(provider).length > 0,
      params: paramCheck(route, valueTests ?? {}, cleared),
    });
  }
  return targets;
}

type Found = Extract<Resolution, { status: "found" }>;
type Refusal = { readonly reason: RouteReason; readonly param?: string };

/** Why the upstream would not get from the sidecar what the gateway would send it, if it would not. */
function difference(found: Found, target: Target, body: Body | undefined): Refusal | undefined {
  const { provider, model } = found;
  if (!model && !target.takesUnlisted) return { reason: "model-unlisted" };
  const isServed = target.models?.has(found.upstreamModel) ?? true;
  const isCutOff = (model?.timeoutMs ?? 0) > target.timeoutMs;
  if (!isServed || isCutOff) return { reason: "not-exported" };
  if ((model?.targetFormat ?? provider.format) !== provider.format) return { reason: "format-mismatch" };

  // The gateway removes these from the body, and a sidecar would pass them on.
  const unsupported = model?.unsupportedParams ?? provider.unsupportedParams;
  if (!body) return target.params.needsBody || unsupported?.length ? { reason: "params" } : undefined;
  const removed = unsupported?.find((name) => Object.hasOwn(body, name) && body[name] !== undefined);
  const param = removed ?? target.params.firstAltered(body, found.upstreamModel);
  return param === undefined ? undefined : { reason: "params", param };
}

/**
 * Creates the gate between the gateway's own route and a sidecar. A function is called on each
 * request, and its manifest is indexed again only when it returns another object.
 *
 * @throws `invalid-argument` for an unknown mode or a malformed route.
 * @example
 * ```ts
 * import type { Manifest } from "provider-plugin-kit";
 * import { createRouter, toBifrostConfig } from "provider-plugin-kit/sidecar";
 *
 * declare const manifest: Manifest;
 * const router = createRouter(manifest, { routes: toBifrostConfig(manifest).routes, mode: "auto" });
 * const decision = router.route({ model: "swift/swift-70b", messages: [], temperature: 0 });
 * console.log(decision.backend === "sidecar" ? decision.operation : decision.reason);
 * ```
 */
export function createRouter(source: Manifest | (() => Manifest), options: RouterOptions): Router {
  const settings = readRouterOptions(options);
  const { mode, cooldownMs } = settings;
  const { env, prefer, share } = options;
  const now = options.now ?? Date.now;
  const random = options.random ?? Math.random;
  /** When each provider last failed. The key `undefined` stands for the sidecar itself. */
  const failedAt = new Map<string | undefined, number>();

  function prepare(manifest: Manifest) {
    const index = indexManifest(manifest, { prefer });
    return { manifest, index, targets: targetsOf(manifest, settings) };
  }
  // Starting with an empty manifest checks `prefer` now, and not on the first request.
  let prepared = prepare(
    typeof source === "function" ? { schemaVersion: 1, generatedFrom: "", providers: [] } : source,
  );

  function cooldownLeft(id: string | undefined): number {
    if (!failedAt.has(id)) return 0;
    const left = timeLeft(failedAt.get(id), cooldownMs, now());
    if (left === 0) failedAt.delete(id);
    return left;
  }

  function route(request: unknown): RouteDecision {
    if (mode === "ts" || isSwitchedOff(env)) return { backend: "ts", reason: "disabled" };
    const manifest = typeof source === "function" ? source() : source;
    if (prepared.manifest !== manifest) prepared = prepare(manifest);
    const body = isObject(request) ? request : undefined;
    const found = prepared.index.resolve((body ? body.model : request) as string);
    if (found.status !== "found") {
      return { backend: "ts", reason: found.status === "unknown" ? "provider-unknown" : "ambiguous" };
    }

    const { id: provider, sidecar } = found.provider;
    if (!sidecar.eligible) return { backend: "ts", reason: "ineligible", provider };
    const target = prepared.targets.get(found.provider);
    if (!target) return { backend: "ts", reason: "not-exported", provider };
    const refusal = difference(found, target, body);
    if (refusal) return { backend: "ts", provider, ...refusal };

    const usualShare = target.hasCaveats || found.model?.caveats?.length ? 0 : 1;
    const part = share ? share(provider) : usualShare;
    const isChosen = part >= 1 || random() < part;
    if (!isChosen) return { backend: "ts", reason: "not-promoted", provider };
    const retryAfterMs = Math.max(cooldownLeft(undefined), cooldownLeft(provider));
    if (retryAfterMs > 0) return { backend: "ts", reason: "cooldown", provider, retryAfterMs };
    const model = `${target.name}/${found.upstreamModel}`;
    return { backend: "sidecar", provider, model, operation: target.operation, fallback: mode === "auto" };
  }

  return {
    route,
    reportFailure(id) {
      if (id === undefined || settings.routes.has(id)) failedAt.set(id, now());
    },
    reportSuccess(id) {
      failedAt.delete(id);
    },
  };
}
