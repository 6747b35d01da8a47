import fc from "fast-check";
import {
  buildManifest,
  capabilityTags,
  chatUrl,
  checkRegistry,
  indexManifest,
  type Manifest,
  type ManifestOptions,
  parseManifest,
  type RegistryEntry,
  redactModel,
} from "provider-plugin-kit";
import { registryArbitrary } from "provider-plugin-kit/arbitraries";
import { manifestEndpoint } from "provider-plugin-kit/http";
import { type Router, toBifrostConfig } from "provider-plugin-kit/sidecar";
import { checkManifest } from "provider-plugin-kit/testing";
import { expectTypeOf, test } from "vitest";

const base = { format: "openai", executor: "default", authType: "apikey", authHeader: "bearer" } as const;

test("a host's own entry interface", () => {
  interface HostEntry {
    id: string;
    format: string;
    executor: string;
    authType: "apikey" | "oauth";
    authHeader: string;
    region: "eu" | "us";
    urlBuilder?: (base: string) => string;
    models: { id: string; name: string; price: number }[];
  }
  interface HostRegistry {
    groq: HostEntry;
  }
  const registry = {} as Record<string, HostEntry>;
  expectTypeOf(buildManifest(registry)).toEqualTypeOf<Manifest>();
  buildManifest({} as HostRegistry, { sidecar: { rules: [(entry) => entry.region] } });
  buildManifest([] as HostEntry[], { sidecar: { rules: [(entry) => entry.region] } });
  checkRegistry(registry, { sidecar: { rules: [(entry) => entry.region] } });
  checkRegistry(JSON.parse("0") as unknown, { sidecar: { rules: [(entry) => entry.id] } });
  // @ts-expect-error the host's entries have no such field
  buildManifest(registry, { sidecar: { rules: [(entry) => entry.zone] } });
  // @ts-expect-error a required field is missing
  buildManifest({} as Record<string, Omit<HostEntry, "format">>);
});

test("an as const registry", () => {
  const registry = { groq: { ...base, id: "groq", tier: 1, models: [{ id: "m", aliases: ["n"] }] } } as const;
  buildManifest(registry, { sidecar: { rules: [(entry) => (entry.tier > 1 ? "tier" : undefined)] } });
  const wrong = { groq: { ...base, id: "groq", timeoutMs: "5" } } as const;
  // @ts-expect-error a count must be a number
  buildManifest(wrong);
  // @ts-expect-error a rule returns a reason, not a flag
  buildManifest(registry, { sidecar: { rules: [() => true] } });
});

test("an inline literal with extra fields", () => {
  const manifest = buildManifest(
    { groq: { ...base, id: "groq", alias: null, team: "ml", models: [{ id: "m", price: 1 }] } },
    { sidecar: { rules: [(entry) => entry.team] } },
  );
  buildManifest([{ ...base, id: "groq", team: "ml" }]);
  capabilityTags({ ...base, id: "groq", team: "ml" });
  redactModel({ id: "m", price: 1 });
  // @ts-expect-error a model needs an id
  buildManifest({ groq: { ...base, id: "groq", models: [{ name: "M" }] } });
  // @ts-expect-error an entry needs an id
  buildManifest([{ ...base }]);
  // @ts-expect-error the manifest is read-only
  manifest.providers.pop();
});

test("public fields keep the host's types", () => {
  interface Cost {
    input: number;
  }
  interface HostEntry extends RegistryEntry {
    status: "beta" | "stable" | null;
    owner: string;
    models: { id: string; cost?: Cost }[];
  }
  const registry = {} as Record<string, HostEntry>;
  const options = { publicFields: { provider: ["status"], model: ["cost"] } } as const;
  const manifest = buildManifest(registry, options);
  const found = indexManifest(manifest).resolve("m");
  if (found.status === "found") {
    expectTypeOf(found.provider.extra?.status).toEqualTypeOf<"beta" | "stable" | undefined>();
    expectTypeOf(found.model?.extra?.cost).toEqualTypeOf<Cost | undefined>();
    // @ts-expect-error it was not made public
    found.provider.extra?.owner;
    chatUrl(found.provider);
  }
  manifestEndpoint(manifest);
  toBifrostConfig(manifest);
  checkManifest(manifest, registry, options);
  checkRegistry(registry, options);
  expectTypeOf(parseManifest("").providers[0]?.extra?.status).toEqualTypeOf<unknown>();

  const declared: ManifestOptions<HostEntry> = options;
  expectTypeOf(buildManifest(registry, declared).providers[0]?.extra?.owner).toEqualTypeOf<
    string | undefined
  >();
  buildManifest(registry, {} as ManifestOptions);
  // @ts-expect-error the host's entries have no such field
  buildManifest(registry, { publicFields: { provider: ["state"] } });
  // @ts-expect-error a private field
  buildManifest(registry, { publicFields: { provider: ["oauth"] } });
});

test("a public field that only some entries have, or that no type knows", () => {
  const manifest = buildManifest(
    {
      a: { ...base, id: "a", label: "A", models: [{ id: "m", price: 1 }, { id: "n" }] },
      b: { ...base, id: "b" },
    },
    { publicFields: { provider: ["label"], model: ["price"] }, sidecar: { rules: [(entry) => entry.id] } },
  );
  expectTypeOf(manifest.providers[0]?.extra?.label).toEqualTypeOf<string | undefined>();
  expectTypeOf(manifest.providers[0]?.models[0]?.extra?.price).toEqualTypeOf<number | undefined>();
  const untyped = buildManifest(JSON.parse("{}"), {
    publicFields: { provider: ["label"], model: ["price"] },
  });
  expectTypeOf(untyped.providers[0]?.models[0]?.extra?.price).toBeAny();
});

test("generated entries have the host's own fields", () => {
  fc.property(registryArbitrary({ extraFields: { seats: fc.nat() } }), (registry) => {
    expectTypeOf(registry.acme?.seats).toEqualTypeOf<number | undefined>();
    buildManifest(registry, { sidecar: { rules: [(entry) => (entry.seats > 1 ? "shared" : undefined)] } });
  });
});

test("route takes a name, or any body with a model", () => {
  const { route } = {} as Router;
  route("swift/m");
  route({ model: "swift/m", messages: [], max_tokens: 5 });
  // @ts-expect-error a body needs a model
  route({ messages: [] });
});
