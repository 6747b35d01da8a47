import {
  type AuthProvider,
  buildManifest,
  defineAuthProvider,
  definePlugin,
  type JsonObject,
  type ProviderPlugin,
  toRegistryModels,
} from "provider-plugin-kit";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { apiKeyProvider } from "provider-plugin-kit/providers";
import type { Message, WireMessage } from "provider-plugin-kit/wire";
import { expectTypeOf, test } from "vitest";

interface Tokens {
  access_token: string;
  refresh_token: string;
}
const metadata = { name: "n", version: "1", author: "a", repository: "r" };
const tokens: Tokens = { access_token: "a", refresh_token: "r" };
const parse = () => ({ handled: false }) as const;

test("storage declared as an interface flows from parse to refresh and to the models", () => {
  const auth = defineAuthProvider({
    identifier: "acme",
    parse: ({ json }) => (json.type ? { handled: true, auth: { storage: tokens } } : { handled: false }),
    async refresh({ storage }) {
      expectTypeOf(storage).toEqualTypeOf<Tokens>();
      return { storage: { access_token: storage.refresh_token } };
    },
  });
  expectTypeOf(auth).toExtend<AuthProvider<Tokens>>();
  definePlugin({
    metadata,
    auth,
    models: { modelsForAuth: ({ storage }) => [{ id: storage.access_token }] },
  });
});

test("plugins with different storage sit in one array", () => {
  const oauth = defineAuthProvider<Tokens>({ identifier: "a", parse, refresh: () => ({}) });
  const keyed = defineAuthProvider<{ key: number }>({ identifier: "b", parse });
  const plugins: ProviderPlugin[] = [
    definePlugin({ metadata, auth: oauth }),
    definePlugin({ metadata, auth: keyed }),
  ];
  const providers: AuthProvider<object>[] = [oauth, keyed, defineAuthProvider({ identifier: "c", parse })];
  expectTypeOf([plugins, providers]).toBeArray();
});

test("mistakes do not compile", () => {
  defineAuthProvider<Tokens>({
    identifier: "acme",
    // @ts-expect-error handled is missing
    parse: () => ({ auth: { storage: tokens } }),
    // @ts-expect-error success needs auth
    pollLogin: () => ({ status: "success" }),
    // @ts-expect-error a refresh cannot change attributes, even beside a valid field
    refresh: async () => ({ storage: { access_token: "b" }, attributes: { region: "eu" } }),
  });
  defineAuthProvider<Tokens>({
    identifier: "acme",
    // @ts-expect-error the storage lacks a key
    parse: () => ({ handled: true, auth: { storage: { access_token: "a" } } }),
    // @ts-expect-error a token is not a number
    refresh: () => ({ storage: { access_token: 1 } }),
  });
  // @ts-expect-error a refresh cannot change the operator's fields
  defineAuthProvider<Tokens>({ identifier: "acme", parse, refresh: () => ({ storage: {}, proxyUrl: "" }) });
});

test("a provider remembers which methods it was given, whether or not its storage type is named", () => {
  const refresh = () => ({});
  const login = {
    startLogin: () => ({ url: "", state: "" }),
    pollLogin: () => ({ status: "pending" }) as const,
  };
  const named = defineAuthProvider<Tokens>({ identifier: "a", parse, refresh, ...login });
  expectTypeOf(named.refresh).toBeFunction();
  expectTypeOf(named.pollLogin).toBeFunction();
  expectTypeOf(named.authorize).toBeNullable();
  const implied = defineAuthProvider({
    identifier: "a",
    parse: () => ({ handled: true, auth: { storage: tokens } }),
    authorize: ({ storage }) => ({ headers: { authorization: storage.access_token } }),
  });
  expectTypeOf(implied.authorize).toBeFunction();
  expectTypeOf(implied.refresh).toBeNullable();

  const annotated: AuthProvider<Tokens> = named;
  defineAuthProvider(annotated);
  defineAuthProvider({ ...annotated, refresh });
});

test("a login needs both its methods, and storage must be JSON", () => {
  // @ts-expect-error pollLogin is missing
  defineAuthProvider({ identifier: "a", parse, startLogin: () => ({ url: "", state: "" }) });
  // @ts-expect-error a Date does not survive the file
  defineAuthProvider<{ expires: Date }>({ identifier: "a", parse });
  // @ts-expect-error nor does a nested one
  defineAuthProvider<{ all: { expires?: Date }[] }>({ identifier: "a", parse });
  const parseDate = () => ({ handled: true, auth: { storage: { expires: new Date() } } }) as const;
  // @ts-expect-error nor one whose type is implied
  defineAuthProvider({ identifier: "a", parse: parseDate });
  defineAuthProvider<{ tokens: Tokens[]; rest: JsonObject; loose: Record<string, unknown> }>({
    identifier: "a",
    parse,
  });
});

test("a credential has the storage type of the plugin that the caller names", async () => {
  const auth = defineAuthProvider<Tokens>({ identifier: "a", parse });
  const host = createAuthHost({ plugins: [auth], store: memoryStore() });
  const credential = await host.get("a.json", { plugin: auth });
  expectTypeOf(credential.storage).toEqualTypeOf<Tokens>();
  expectTypeOf((await host.refresh("a.json", { rejected: credential })).storage).toEqualTypeOf<Tokens>();
  expectTypeOf(
    (await host.get("a.json", { plugin: definePlugin({ metadata, auth }) })).storage,
  ).toEqualTypeOf<Tokens>();
  expectTypeOf(
    (await host.get("a.json", { plugin: apiKeyProvider({ identifier: "b" }) })).storage.api_key,
  ).toBeString();
  expectTypeOf((await host.get("a.json")).storage).toEqualTypeOf<JsonObject>();
});

test("an interface works as metadata", () => {
  defineAuthProvider<Tokens>({
    identifier: "a",
    parse: () => ({ handled: true, auth: { storage: tokens, metadata: tokens } }),
    startLogin: () => ({ url: "", state: "", metadata: tokens }),
    pollLogin: () => ({ status: "pending", metadata: tokens }),
    refresh: () => ({ metadata: tokens }),
  });
});

test("discovered models fit a registry", () => {
  buildManifest([
    {
      id: "a",
      format: "openai",
      executor: "default",
      authType: "none",
      authHeader: "none",
      models: toRegistryModels([]),
    },
  ]);
});

test("wire shapes have Go's names, and decoded messages have ours", () => {
  expectTypeOf<WireMessage<"AuthData">["NextRefreshAfter"]>().toEqualTypeOf<string | null | undefined>();
  expectTypeOf<Message<"AuthData">["nextRefreshAfter"]>().toEqualTypeOf<Date | undefined>();
});
