import {
  type AuthProvider,
  buildManifest,
  defineAuthProvider,
  definePlugin,
  type ProviderPlugin,
  toRegistryModels,
} from "provider-plugin-kit";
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
  expectTypeOf(auth).toEqualTypeOf<AuthProvider<Tokens>>();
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
