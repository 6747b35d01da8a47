import {
  type Cursor,
  callable,
  checked,
  inside,
  nonBlank,
  object,
  optional,
  report,
} from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import type { JsonObject, Storable } from "../../core/json.js";
import type { AuthProvider, Awaitable, Metadata } from "./auth-types.js";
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
  /** Behind `/wire`: called at registration, and whenever the text changes. Throw to refuse the configuration. */
  configure?(configYaml: string, host: HostContext): Awaitable<void>;
  /** Behind `/wire`: called at the end, after the running calls have finished. */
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
  for (const name of ["refresh", "grant", "authorize", "prepare", "classify"])
    optional(callable, auth[name], at, name);
  if (!auth.startLogin && !auth.pollLogin) return;
  callable(auth.startLogin, at, "startLogin");
  callable(auth.pollLogin, at, "pollLogin");
}

/**
 * Checks an auth provider, and returns it with its storage type and the methods that it was given. Name
 * the type, as in `defineAuthProvider<Tokens>({ … })`, or let `parse` imply it. It must be JSON.
 *
 * @throws `invalid-argument`
 * @example
 * ```ts
 * import { defineAuthProvider } from "provider-plugin-kit";
 *
 * export const acme = defineAuthProvider<{ key: string }>({
 *   identifier: "acme",
 *   parse: ({ json }) =>
 *     json.type === "acme" && typeof json.key === "string"
 *       ? { handled: true, auth: { storage: { key: json.key } } }
 *       : { handled: false },
 *   authorize: ({ storage }) => ({ headers: { "x-api-key": storage.key } }),
 * });
 * ```
 */
export const defineAuthProvider = ((provider: AuthProvider<object>) => {
  checkAuthProviderShape(provider);
  return provider;
}) as DefineAuthProvider;

/** @throws `invalid-argument` */
export const checkAuthProviderShape = (provider: unknown): void =>
  checked("invalid-argument", "auth provider", (at) => checkAuthShape(provider, at));

/**
 * Checks a plugin, and returns it.
 *
 * @throws `invalid-argument` for blank metadata, or a plugin with neither `auth` nor `models`.
 * @example
 * ```ts
 * import { definePlugin } from "provider-plugin-kit";
 * import { apiKeyProvider } from "provider-plugin-kit/providers";
 *
 * export const plugin = definePlugin({
 *   metadata: { name: "acme", version: "1.0.0", author: "Acme", repository: "https://git.acme.example/plugin" },
 *   auth: apiKeyProvider({ identifier: "acme" }),
 *   models: { staticModels: () => [{ id: "acme-large" }] },
 * });
 * ```
 */
export function definePlugin<S extends Storable<S> = JsonObject>(
  plugin: ProviderPlugin<S>,
): ProviderPlugin<S> {
  checked("invalid-argument", "plugin", (at) => {
    const { metadata, auth, models } = object(plugin, at) ?? {};
    const inMetadata = inside(at, "metadata");
    const about = object(metadata, inMetadata);
    if (about)
      for (const key of ["name", "version", "author", "repository"]) nonBlank(about[key], inMetadata, key);
    if (auth) checkAuthShape(auth, inside(at, "auth"));
    else if (!models) report(at, undefined, "missing-field", "needs auth, models or both");
  });
  return plugin;
}

/**
 * An error that tells the host whether trying again can help. After `revoked` it stops until the
 * stored secret changes. After `transient` it backs off, for at least `retryAfterMs`.
 *
 * @example
 * ```ts
 * import { authError } from "provider-plugin-kit";
 *
 * export function checkReply({ ok, status }: Response): void {
 *   if (!ok) throw authError(status === 410 ? "revoked" : "transient", `HTTP ${status}`);
 * }
 * ```
 */
export function authError(
  kind: "revoked" | "transient",
  message: string,
  { retryAfterMs }: { readonly retryAfterMs?: number | undefined } = {},
): PluginKitError {
  return new PluginKitError(kind, message, { retryAfterMs });
}

// The type of `defineAuthProvider`. TypeScript infers nothing once `S` is named, so only the choice of a signature can
// say which methods a provider has. When none fits, it reports on the last one alone, which is made to name the mistake.

/** An auth provider that is known to have the methods `K`. */
export type AuthProviderWith<S extends object, K extends keyof AuthProvider> = AuthProvider<S> &
  Required<Pick<AuthProvider<S>, K>>;

type Login = "startLogin" | "pollLogin";

/** Nothing fits this. It types the parameters of a method that is misspelled or out of place, or each would be an error too. */
type ParameterTypes<S extends object> = Omit<AuthProvider<S>, "parse" | "identifier"> & {
  parse: null;
  identifier: never;
  [method: string]: null | ((request: Metadata, host: HostContext) => unknown);
};

/**
 * TypeScript first tries every signature with a stricter test, which no string passes for this type. So a signature
 * that ignores the login's methods cannot win over an earlier one that checks them.
 */
type Identifier = string & { readonly secondPass?: never };

/** An object literal with one of the login's methods does not fit this. A value whose type only may have them does. */
type LoginLeftOut<S extends object, K extends keyof AuthProvider> = Omit<AuthProviderWith<S, K>, Login> & {
  identifier: Identifier;
};

/** For a provider that has the methods `K`: with a login, and without. */
interface DefineWith<K extends keyof AuthProvider> {
  <S extends Storable<S> = JsonObject>(
    provider: AuthProviderWith<S, K | Login> | ParameterTypes<S>,
  ): AuthProviderWith<S, K | Login>;
  <S extends Storable<S> = JsonObject>(
    provider: LoginLeftOut<S, K> | ParameterTypes<S>,
  ): [K] extends [never] ? AuthProvider<S> : AuthProviderWith<S, K>;
}

type NonJsonKey<S> = { [K in keyof S & string]: S[K] extends Storable<S>[K] ? never : K }[keyof S & string];

/** An error on a short property is short, so a storage that is not JSON is reported at the `identifier`. */
interface WithJsonStorage<S extends object> extends AuthProvider<S> {
  readonly identifier: [S] extends [Storable<S>]
    ? Identifier
    : `storage.${NonJsonKey<S>} must be JSON, with no Date, Map or function in it`;
}

interface WithLogin<S extends object> extends WithJsonStorage<S> {
  startLogin: NonNullable<AuthProvider<S>["startLogin"]>;
  pollLogin: NonNullable<AuthProvider<S>["pollLogin"]>;
}

interface WithoutLogin<S extends object> extends WithJsonStorage<S> {
  startLogin?: never;
  pollLogin?: never;
}

type NameTheMistake = <S extends object = JsonObject>(
  provider: WithLogin<S> | WithoutLogin<S>,
) => AuthProvider<S>;

type DefineAuthProvider = DefineWith<"refresh" | "authorize"> &
  DefineWith<"refresh"> &
  DefineWith<"authorize"> &
  DefineWith<never> &
  NameTheMistake;
