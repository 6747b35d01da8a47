import { checked, nonBlank, object, optional, texts } from "../core/checks.js";
import { timeLeft } from "../core/deadline.js";
import { PluginKitError } from "../core/error.js";
import { type Env, numberOption } from "../core/options.js";
import { indexManifest, providersOf } from "../manifest/lookup.js";
import type { Manifest, ManifestProvider } from "../manifest/manifest-types.js";
import type { SidecarRoute } from "./export.js";
import { chatUrl, writtenUrl } from "./upstream.js";

/** `ts` keeps everything on the gateway. `bifrost` is `auto` with no cooldown and no fallback. */
export type RelayMode = "ts" | "auto" | "bifrost";

/** Why a request stays on the gateway. The first that applies is given, in this order. */
export type RouteReason =
  | "disabled"
  | "provider-unknown"
  | "ambiguous"
  | "ineligible"
  | "not-exported"
  | "format-mismatch"
  | "not-promoted"
  | "cooldown";

/** Where to send one request. `provider` is the provider's id. */
export type RouteDecision =
  | {
      readonly backend: "sidecar";
      readonly provider: string;
      /** The model name to send to the sidecar. */
      readonly model: string;
      /** Whether to retry on the gateway if the sidecar fails. */
      readonly fallback: boolean;
    }
  | {
      readonly backend: "ts";
      readonly reason: RouteReason;
      readonly provider?: string;
      /** With `cooldown`: how much of it is left. */
      readonly retryAfterMs?: number;
    };

/** What a router needs. All but `share` are read once, when it is created. */
export interface RouterOptions {
  /** An export's `routes`, and any of the host's own. */
  readonly routes: Readonly<Record<string, SidecarRoute>>;
  /** Gives `OMNIROUTE_RELAY_BACKEND`, when there is no `mode`. With neither, the mode is `ts`. */
  readonly env?: Env | undefined;
  readonly mode?: RelayMode | undefined;
  /** Providers that win a bare model name with several owners, best first. */
  readonly prefer?: readonly string[] | undefined;
  /** The part of a provider's requests to send, from 0 to 1. Defaults to 0 with caveats, else 1. */
  readonly share?: ((providerId: string) => number) | undefined;
  /** Defaults to 5,000. */
  readonly cooldownMs?: number | undefined;
  /** Defaults to `Date.now`. */
  readonly now?: (() => number) | undefined;
  /** Defaults to `Math.random`. */
  readonly random?: (() => number) | undefined;
}

/** Decides, and sends nothing: the host makes the request and reports how it went. */
export interface Router {
  route(model: string): RouteDecision;
  /** Starts a provider's cooldown. With no id, the sidecar itself is down, and every provider waits. */
  reportFailure(providerId?: string): void;
  /** Ends the cooldown that `reportFailure` started with the same argument. */
  reportSuccess(providerId?: string): void;
}

function readMode({ mode, env }: RouterOptions): RelayMode {
  const value =
    String(mode ?? env?.OMNIROUTE_RELAY_BACKEND ?? "")
      .trim()
      .toLowerCase() || "ts";
  if (value === "ts" || value === "auto" || value === "bifrost") return value;
  const source = mode === undefined ? "OMNIROUTE_RELAY_BACKEND" : "mode";
  throw new PluginKitError("invalid-argument", `${source} must be ts, auto or bifrost`);
}

function readRoutes(input: unknown) {
  return checked("invalid-argument", "router options", (at) => {
    at.path.push("routes");
    const routes = Object.entries(object(input, at) ?? {}).map(([id, value]) => {
      const here = { path: ["routes", id], issues: at.issues };
      const route = object(value, here) ?? {};
      const models = optional(texts, route.models, here, "models");
      const prefix = `${nonBlank(route.name, here, "name")}/`;
      return [
        id,
        { prefix, url: nonBlank(route.url, here, "url"), models: models && new Set(models) },
      ] as const;
    });
    return new Map(routes);
  });
}

/**
 * Creates the gate between the gateway's own route and a sidecar. A function is called on each
 * request, and its manifest is indexed again only when it returns another object.
 *
 * @throws `invalid-argument` for an unknown mode or a malformed route.
 */
export function createRouter(source: Manifest | (() => Manifest), options: RouterOptions): Router {
  const routes = readRoutes(options?.routes);
  const { prefer, share, now = Date.now, random = Math.random } = options;
  const mode = readMode(options);
  const cooldownMs = mode === "bifrost" ? 0 : numberOption("cooldownMs", options.cooldownMs, 5000);
  /** When each provider last failed. The sidecar itself is `undefined`. */
  const failedAt = new Map<string | undefined, number>();

  function prepare(manifest: Manifest) {
    const isCurrent = (provider: ManifestProvider) => {
      const url = routes.get(provider.id)?.url;
      return url !== undefined && (url === chatUrl(provider) || url === writtenUrl(provider));
    };
    const current = new Map(
      providersOf(manifest)
        .filter(isCurrent)
        .map((provider) => [provider, routes.get(provider.id)]),
    );
    return { manifest, current, index: indexManifest(manifest, { prefer }) };
  }
  // Starting with an empty manifest checks `prefer` now, and not on the first request.
  let prepared = prepare(
    typeof source === "function" ? { schemaVersion: 1, generatedFrom: "", providers: [] } : source,
  );

  function cooldownLeft(id: string | undefined): number {
    const left = timeLeft(failedAt.get(id), cooldownMs, now());
    if (left === 0) failedAt.delete(id);
    return left;
  }

  function route(model: string): RouteDecision {
    if (mode === "ts") return { backend: "ts", reason: "disabled" };
    const manifest = typeof source === "function" ? source() : source;
    if (prepared.manifest !== manifest) prepared = prepare(manifest);
    const found = prepared.index.resolve(model);
    if (found.status !== "found") {
      return { backend: "ts", reason: found.status === "unknown" ? "provider-unknown" : "ambiguous" };
    }

    const { id: provider, sidecar, format } = found.provider;
    if (!sidecar.eligible) return { backend: "ts", reason: "ineligible", provider };
    const target = prepared.current.get(found.provider);
    if (!target || target.models?.has(found.upstreamModel) === false)
      return { backend: "ts", reason: "not-exported", provider };
    if ((found.model?.targetFormat ?? format) !== format)
      return { backend: "ts", reason: "format-mismatch", provider };
    const part = share ? share(provider) : Number(!sidecar.caveats?.length);
    if (!(part >= 1 || random() < part)) return { backend: "ts", reason: "not-promoted", provider };
    const retryAfterMs = failedAt.size && Math.max(cooldownLeft(undefined), cooldownLeft(provider));
    if (retryAfterMs > 0) return { backend: "ts", reason: "cooldown", provider, retryAfterMs };
    return {
      backend: "sidecar",
      provider,
      model: target.prefix + found.upstreamModel,
      fallback: mode === "auto",
    };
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
