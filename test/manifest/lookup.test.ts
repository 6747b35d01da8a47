import { buildManifest, indexManifest } from "provider-plugin-kit";
import { describe, expect, test } from "vitest";
import { entry } from "../support/entries.js";

const manifest = buildManifest([
  entry({ id: "aiml", models: [{ id: "gpt-4o" }, { id: "meta/llama" }] }),
  entry({ id: "openai", alias: "oa", models: [{ id: "gpt-4o", aliases: ["omni", "o1"] }, { id: "o1" }] }),
  entry({ id: "nvidia", models: [{ id: "nvidia/nemo" }, { id: "__proto__" }] }),
  entry({
    id: "fw",
    modelIdPrefix: "acct/models/",
    acceptedModelIdPrefixes: ["acct/routers/"],
    models: [{ id: "kimi" }],
  }),
]);
const { provider, resolve } = indexManifest(manifest);

test.each([
  ["oa/gpt-4o", "openai", "gpt-4o", "gpt-4o", "prefix"],
  ["openai/omni", "openai", "gpt-4o", "gpt-4o", "prefix"],
  ["omni", "openai", "gpt-4o", "gpt-4o", "catalog"],
  ["o1", "openai", "o1", "o1", "catalog"],
  ["openai/new", "openai", undefined, "new", "prefix"],
  ["meta/llama", "aiml", "meta/llama", "meta/llama", "catalog"],
  ["nvidia/nemo", "nvidia", "nvidia/nemo", "nvidia/nemo", "prefix"],
  ["nvidia/nvidia/nemo", "nvidia", "nvidia/nemo", "nvidia/nemo", "prefix"],
  ["__proto__", "nvidia", "__proto__", "__proto__", "catalog"],
  ["kimi", "fw", "kimi", "acct/models/kimi", "catalog"],
  ["fw/acct/models/kimi", "fw", "kimi", "acct/models/kimi", "prefix"],
  ["fw/acct/models/x", "fw", undefined, "acct/models/x", "prefix"],
  ["fw/acct/routers/x", "fw", undefined, "acct/routers/x", "prefix"],
])("%s is found at %s", (name, providerId, modelId, upstreamModel, via) => {
  const found = resolve(name);
  expect(found).toMatchObject({ provider: { id: providerId }, upstreamModel, via });
  expect(found.model?.id).toBe(modelId);
});

test.each(["", "nope", "nope/gpt-4o", "openai/", "constructor", "constructor/x", undefined])(
  "%j is unknown",
  (name) => {
    expect(resolve(name)).toEqual({ status: "unknown" });
    expect(provider(name)).toBeUndefined();
  },
);

test("several owners are ambiguous, unless one is preferred", () => {
  expect(resolve("gpt-4o")).toEqual({ status: "ambiguous", candidates: [provider("aiml"), provider("oa")] });
  expect(indexManifest(manifest, { prefer: ["fw", "nobody"] }).resolve("gpt-4o").status).toBe("ambiguous");
  const preferred = indexManifest(manifest, { prefer: ["fw", "oa", "aiml"] }).resolve("gpt-4o");
  expect(preferred).toMatchObject({ provider: { id: "openai" }, via: "preference" });
});

describe("letter case", () => {
  const index = indexManifest(
    buildManifest([
      entry({
        id: "acme",
        modelIdPrefix: "Acct/",
        models: [{ id: "Acme-M3", aliases: ["Fast"] }, { id: "Shared" }],
      }),
      entry({ id: "twins", models: [{ id: "Ab" }, { id: "aB" }, { id: "SHARED" }] }),
      entry({ id: "hub", passthroughModels: true, models: [{ id: "Acme/Big" }] }),
    ]),
  );

  test.each([
    ["acme/acme-m3", "Acct/Acme-M3"],
    ["acme/FAST", "Acct/Acme-M3"],
    ["acme/acct/acme-m3", "Acct/Acme-M3"],
    ["ACME/acme-m3", "Acct/Acme-M3"],
    ["acme-m3", "Acct/Acme-M3"],
    ["hub/acme/big", "Acme/Big"],
    ["Acme/Big", "Acme/Big"],
    ["twins/aB", "aB"],
    ["SHARED", "SHARED"],
  ])("%s goes upstream as %s", (name, upstreamModel) => {
    expect(index.resolve(name)).toMatchObject({ upstreamModel, model: expect.anything() });
  });

  test("two matches in another case are not guessed between", () => {
    expect(index.resolve("twins/ab")).toEqual({
      status: "found",
      provider: index.provider("twins"),
      upstreamModel: "ab",
      via: "prefix",
    });
    expect(index.resolve("ab").status).toBe("unknown");
    expect(index.resolve("shared").status).toBe("ambiguous");
  });

  test("a provider in another case leads only to a model that it lists", () => {
    expect(index.resolve("HUB/unlisted").status).toBe("unknown");
  });
});

describe("a model whose id starts with a provider's name", () => {
  const ownerOf = (name, prefer, openai = {}) => {
    const hosts = ["groq", "other"].map((id) => entry({ id, models: [{ id: "openai/gpt-oss-120b" }] }));
    return indexManifest(buildManifest([entry({ id: "openai", ...openai }), ...hosts]), { prefer }).resolve(
      name,
    );
  };

  test.each(["openai/gpt-oss-120b", "openai/GPT-OSS-120B"])(
    "%s goes to a preferred provider that lists it",
    (name) => {
      expect(ownerOf(name, ["openai", "groq"])).toMatchObject({
        provider: { id: "groq" },
        upstreamModel: "openai/gpt-oss-120b",
        via: "preference",
      });
    },
  );

  test.each([
    ["nobody is preferred", undefined, {}],
    ["it lists the model", ["groq"], { models: [{ id: "gpt-oss-120b" }] }],
    ["it passes models through", ["groq"], { passthroughModels: true }],
  ])("stays with the named provider when %s", (_, prefer, openai) => {
    expect(ownerOf("openai/gpt-oss-120b", prefer, openai)).toMatchObject({
      provider: { id: "openai" },
      via: "prefix",
    });
  });
});
