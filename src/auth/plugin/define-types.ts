import type { JsonObject, Storable } from "../../core/json.js";
import type { AuthProvider, Metadata } from "./auth-types.js";
import type { HostContext } from "./host-context.js";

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

export type DefineAuthProvider = DefineWith<"refresh" | "authorize"> &
  DefineWith<"refresh"> &
  DefineWith<"authorize"> &
  DefineWith<never> &
  NameTheMistake;
