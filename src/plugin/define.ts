import { type Cursor, callable, checked, nonBlank, object, optional, report } from "../core/checks.js";
import { PluginKitError } from "../core/error.js";
import type { JsonObject } from "../core/json.js";
import type { AuthProvider, Awaitable } from "./auth-types.js";
import type { HostContext } from "./host-context.js";
import type { ModelProvider } from "./models.js";

/** Who made a plugin. CLIProxyAPI refuses a plugin if any of the four is blank. */
export interface PluginMetadata {
  readonly name: string;
  readonly version: string;
  readonly author: string;
  /** The source's URL. */
  readonly repository: string;
}

/** A plugin: its credentials, its models, or both. Plugins with different `S` fit in one array. */
export interface ProviderPlugin<S extends object = object> {
  readonly metadata: PluginMetadata;
  readonly auth?: AuthProvider<S> | undefined;
  readonly models?: ModelProvider<S> | undefined;
  /** Behind `/wire`: called at registration and at each reload. Throw to refuse the configuration. */
  configure?(configYaml: string, host: HostContext): Awaitable<void>;
  /** Behind `/wire`: called after the running calls have finished. CLIProxyAPI's host never asks for it. */
  shutdown?(): Awaitable<void>;
}

/** Provider ids are compared in this form. */
export const providerId = (identifier: string): string => identifier.trim().toLowerCase();

/** The provider whose models a plugin lists. */
export const modelOwner = ({ models, auth, metadata }: ProviderPlugin): string =>
  providerId(models?.provider ?? auth?.identifier ?? metadata.name);

function checkAuthShape(value: unknown, at: Cursor): void {
  const auth = object(value, at);
  if (!auth) return;
  nonBlank(auth.identifier, at, "identifier");
  callable(auth.parse, at, "parse");
  optional(callable, auth.refresh, at, "refresh");
  if (!auth.startLogin && !auth.pollLogin) return;
  callable(auth.startLogin, at, "startLogin");
  callable(auth.pollLogin, at, "pollLogin");
}

/**
 * Checks an auth provider, and returns it with its storage type: name it, as in
 * `defineAuthProvider<Tokens>({ … })`, or let `parse` imply it.
 *
 * @throws `invalid-argument`
 */
export function defineAuthProvider<S extends object = JsonObject>(
  provider: AuthProvider<S>,
): AuthProvider<S> {
  checked("invalid-argument", "auth provider", (at) => checkAuthShape(provider, at));
  return provider;
}

/**
 * Checks a plugin, and returns it.
 *
 * @throws `invalid-argument` for blank metadata, or a plugin with neither `auth` nor `models`.
 */
export function definePlugin<S extends object = JsonObject>(plugin: ProviderPlugin<S>): ProviderPlugin<S> {
  checked("invalid-argument", "plugin", (at) => {
    const { metadata, auth, models } = object(plugin, at) ?? {};
    const inMetadata = { path: ["metadata"], issues: at.issues };
    const about = object(metadata, inMetadata);
    if (about)
      for (const key of ["name", "version", "author", "repository"]) nonBlank(about[key], inMetadata, key);
    if (auth) checkAuthShape(auth, { path: ["auth"], issues: at.issues });
    else if (!models) report(at, undefined, "missing-field", "needs auth, models or both");
  });
  return plugin;
}

/**
 * An error that tells the host whether trying again can help. After `revoked` it stops until the
 * stored secret changes. After `transient` it backs off, for at least `retryAfterMs`.
 */
export function authError(
  kind: "revoked" | "transient",
  message: string,
  { retryAfterMs }: { readonly retryAfterMs?: number | undefined } = {},
): PluginKitError {
  return new PluginKitError(kind, message, { retryAfterMs });
}
