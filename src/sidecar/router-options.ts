import { type Cursor, callable, checked, object, optional, type Reader, texts } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import { type Env, knownOptions, numberOption } from "../core/options.js";
import type { SidecarRoute } from "./export.js";
import { type Route, readRoute } from "./routes.js";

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
   * Request fields that may go to the sidecar although it alters them, by provider id, or under `*` for
   * every provider. Check the upstream first.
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
export const isSwitchedOff = (env: Env | undefined): boolean =>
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

/** The options that need more than a default. */
export interface RouterSettings {
  readonly routes: ReadonlyMap<string, Route | undefined>;
  readonly clearedParams: ReadonlyMap<string, readonly string[] | undefined>;
  readonly mode: RelayMode;
  readonly cooldownMs: number;
}

export function readRouterOptions(options: RouterOptions): RouterSettings {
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
