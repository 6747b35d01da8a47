import { buildManifest, indexManifest } from "provider-plugin-kit";
import { expect, test } from "vitest";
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
])("%s is found at %s", (name, ...expected) => {
  const found = resolve(name);
  expect([found.provider.id, found.model?.id, found.upstreamModel, found.via]).toEqual(expected);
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
