import {
  type Cursor,
  callable,
  checked,
  isObject,
  object,
  optional,
  type Reader,
  texts,
} from "../../core/checks.js";
import { timeLeft } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { type Env, knownOptions, numberOption } from "../../core/options.js";
import { type Operation, operationOf } from "../chat-url.js";
import { indexManifest } from "../lookup.js";
import { isOmniRoutesOwn, type Manifest, type ManifestProvider } from "../manifest.js";
import type { SidecarRoute } from "./export.js";
import { currentRoute, difference, hasCaveat, readRoute, type Target } from "./routes.js";

/** `ts` keeps everything on the gateway. `bifrost` is `auto` with no cooldown and no fallback. */
export type RelayMode = "ts" | "auto" | "bifrost";

/** What a router needs. All but `share` and the kill switch are read once, when it is created. */
export interface RouterOptions {
  /** An export's `routes`, and any of the host's own. */
  readonly routes: Readonly<Record<string, SidecarRoute>>;
  /**
   * OmniRoute's variables. `OMNIROUTE_RELAY_BACKEND`, or else `RELAY_ROUTING_BACKEND`, stands in for `mode`,
   * and `OMNIROUTE_BIFROST_FAILURE_COOLDOWN_MS` for `cooldownMs`. `BIFROST_ENABLED=0` is the kill switch:
   * it keeps everything on the gateway, whatever the mode.
   */
  readonly env?: Env | undefined;
  /** Defaults to `ts`. */
  readonly mode?: RelayMode | undefined;
  /** Providers that win a bare model name with several owners, best first. */
  readonly prefer?: readonly string[] | undefined;
  /**
   * Top-level request fields that may go to the sidecar although it alters them or anything inside them, by
   * provider id, or under `*` for every provider. Check the upstream first.
   */
  readonly clearedParams?: Readonly<Record<string, readonly string[]>> | undefined;
  /** The part of a provider's requests to send, from 0 to 1. Defaults to 1, or 0 for a model with a caveat. */
  readonly share?: ((providerId: string) => number) | undefined;
  /** Defaults to 5,000. */
  readonly cooldownMs?: number | undefined;
  /** Defaults to `Date.now`. */
  readonly now?: (() => number) | undefined;
  /** Defaults to `Math.random`. */
  readonly random?: (() => number) | undefined;
}

const OPTIONS = [
  "routes",
  "env",
  "mode",
  "prefer",
  "clearedParams",
  "share",
  "cooldownMs",
  "now",
  "random",
] as const;

const MODE_VARIABLES = ["OMNIROUTE_RELAY_BACKEND", "RELAY_ROUTING_BACKEND"];
const COOLDOWN_VARIABLE = "OMNIROUTE_BIFROST_FAILURE_COOLDOWN_MS";

const cleaned = (value: unknown) =>
  String(value ?? "")
    .trim()
    .toLowerCase();

/** OmniRoute knows only `0`, but an operator who writes `false` means the same. */
const isSwitchedOff = (env: Env | undefined): boolean =>
  /^\s*(?:0|false|no|off)\s*$/i.test(env?.BIFROST_ENABLED ?? "");

function readMode({ mode, env }: RouterOptions): RelayMode {
  const variable = mode ? undefined : MODE_VARIABLES.find((name) => cleaned(env?.[name]));
  const value = cleaned(variable ? env?.[variable] : mode) || "ts";
  if (value === "ts" || value === "auto" || value === "bifrost") return value;
  throw new PluginKitError("invalid-argument", `${variable ?? "mode"} must be ts, auto or bifrost`);
}

function readCooldownMs({ cooldownMs, env }: RouterOptions): number {
  const written = cleaned(env?.[COOLDOWN_VARIABLE]);
  if (cooldownMs !== undefined || !written) return numberOption("cooldownMs", cooldownMs, 5000);
  return numberOption(COOLDOWN_VARIABLE, Number(written), 0);
}

/** Reads an object of values by provider id. */
function byProvider<T>(read: Reader<T>, input: unknown, at: Cursor, key: string): Map<string, T | undefined> {
  const entries = Object.entries(object(input, at, key) ?? {});
  return new Map(entries.map(([id, value]) => [id, read(value, { path: [key, id], issues: at.issues })]));
}

/** Checks the options, and reads those that need more than a default. */
function readRouterOptions(options: RouterOptions) {
  const given = knownOptions(options, OPTIONS);
  const tables = checked("invalid-argument", "router options", (at) => {
    for (const name of ["share", "now", "random"] as const) optional(callable, given[name], at, name);
    return {
      routes: byProvider(readRoute, given.routes, at, "routes"),
      clearedParams: byProvider(texts, given.clearedParams ?? {}, at, "clearedParams"),
    };
  });
  const mode = readMode(options);
  return { ...tables, mode, cooldownMs: mode === "bifrost" ? 0 : readCooldownMs(options) };
}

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
  const { routes, clearedParams, mode, cooldownMs } = readRouterOptions(options);
  const { env, prefer, share } = options;
  const now = options.now ?? Date.now;
  const random = options.random ?? Math.random;
  /** When each provider last failed. The key `undefined` stands for the sidecar itself. */
  const failedAt = new Map<string | undefined, number>();

  function prepare(manifest: Manifest) {
    const index = indexManifest(manifest, { prefer });
    const isIncomplete = isOmniRoutesOwn(manifest);
    const targets = new Map<ManifestProvider, Target>();
    for (const provider of manifest.providers) {
      const saved = routes.get(provider.id);
      const current = saved && currentRoute(saved, provider);
      if (!current || (current.sidecar && isIncomplete)) continue;
      const cleared = ["*", provider.id].flatMap((id) => clearedParams.get(id) ?? []);
      targets.set(provider, { ...current, cleared });
    }
    return { manifest, index, targets };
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

  const isDrawn = (part: number) => part >= 1 || random() < part;

  function route(request: unknown): RouteDecision {
    if (mode === "ts" || isSwitchedOff(env)) return { backend: "ts", reason: "disabled" };
    const manifest = typeof source === "function" ? source() : source;
    if (prepared.manifest !== manifest) prepared = prepare(manifest);
    const body = isObject(request) ? request : undefined;
    const found = prepared.index.resolve((body ? body.model : request) as string);
    if (found.status !== "found") {
      return { backend: "ts", reason: found.status === "unknown" ? "provider-unknown" : "ambiguous" };
    }

    const { id: provider, sidecar, format } = found.provider;
    if (!sidecar.eligible) return { backend: "ts", reason: "ineligible", provider };
    const target = prepared.targets.get(found.provider);
    if (!target) return { backend: "ts", reason: "not-exported", provider };
    const refusal = difference(found, target, body);
    if (refusal) return { backend: "ts", provider, ...refusal };

    const isPromoted = share ? isDrawn(share(provider)) : !hasCaveat(found);
    if (!isPromoted) return { backend: "ts", reason: "not-promoted", provider };
    const retryAfterMs = Math.max(cooldownLeft(undefined), cooldownLeft(provider));
    if (retryAfterMs > 0) return { backend: "ts", reason: "cooldown", provider, retryAfterMs };
    const model = `${target.name}/${found.upstreamModel}`;
    return { backend: "sidecar", provider, model, operation: operationOf(format), fallback: mode === "auto" };
  }

  return {
    route,
    reportFailure(id) {
      if (id === undefined || routes.has(id)) failedAt.set(id, now());
    },
    reportSuccess(id) {
      failedAt.delete(id);
    },
  };
}
