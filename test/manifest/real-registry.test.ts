import { buildManifest, checkRegistry, indexManifest, parseManifest } from "provider-plugin-kit";
import { checkManifest } from "provider-plugin-kit/testing";
import { describe, expect, test } from "vitest";
import { hasShared, sharedJson, sharedText } from "../support/shared.mjs";

const registry = sharedJson("omniroute-registry.json");
const theirs = sharedJson("omniroute-manifest.json");
const without = (value, ...keys) =>
  Object.fromEntries(Object.entries(value).filter(([key]) => !keys.includes(key)));
const ADDED_REASONS = ["session cookie auth", "templated endpoint", "non-HTTP endpoint", "redacted endpoint"];

describe.skipIf(!hasShared)("OmniRoute's registry (needs ../shared)", () => {
  test("every field of OmniRoute's manifest is reproduced, but for the known departures", () => {
    const ours = buildManifest(registry).providers.map((provider) => ({
      ...without(provider, "modelIdPrefix", "acceptedModelIdPrefixes", "unsupportedParams"),
      endpoints: without(provider.endpoints, "urlSuffix", "messagesUrl"),
      models: provider.models.map((model) => without(model, "aliases", "maxInputTokens")),
      sidecar: {
        eligible: provider.sidecar.eligible,
        reasons: provider.sidecar.reasons.filter((reason) => !ADDED_REASONS.includes(reason)),
      },
    }));
    const expected = structuredClone(theirs.providers).sort((a, b) => (a.id < b.id ? -1 : 1));
    const openai = expected.find(({ id }) => id === "openai");
    openai.models.splice(
      openai.models.findLastIndex(({ id }) => id === "gpt-4o"),
      1,
    );
    for (const provider of expected.filter(({ id }) => id === "snowflake" || id === "udio")) {
      provider.sidecar.eligible = false;
      provider.capabilities = provider.capabilities.filter((tag) => tag !== "sidecar-candidate");
    }
    expect(ours).toStrictEqual(expected);
  });

  test("177 are eligible, no canary appears, and the one warning is the repeated model", () => {
    const manifest = buildManifest(registry);
    const { provider } = indexManifest(manifest);
    expect(manifest.providers.filter(({ sidecar }) => sidecar.eligible)).toHaveLength(177);
    expect(provider("snowflake").sidecar.reasons).toEqual(["templated endpoint"]);
    expect(provider("udio").sidecar.reasons).toEqual(["session cookie auth"]);
    expect(JSON.stringify(manifest)).not.toContain("CANARY");
    expect(checkManifest(manifest, registry)).toEqual([]);
    expect(checkRegistry(registry)).toMatchObject([{ severity: "warning", code: "duplicate-model" }]);
  });

  test("the usage tags differ for exactly the documented providers", () => {
    const { providers } = buildManifest(registry, { usage: sharedJson("omniroute-usage.json") });
    const only = (has, lacks) =>
      providers
        .filter(({ capabilities: tags }) => tags.includes(has) && !tags.includes(lacks))
        .map(({ id }) => id);
    expect(only("usage-fetch", "usage-supported")).toEqual(["opencode", "opencode-zen", "xai"]);
    expect(only("usage-supported", "usage-fetch")).toEqual(["xiaomi-mimo-token-plan"]);
  });

  test("a bare model id with several owners is never guessed", () => {
    const manifest = buildManifest(registry);
    const { provider, resolve } = indexManifest(manifest);
    const ids = new Set(manifest.providers.flatMap(({ models }) => models.map(({ id }) => id)));
    for (const id of ids) {
      const owners = manifest.providers.filter(({ models }) => models.some((model) => model.id === id));
      if (id.includes("/") && provider(id.split("/")[0])) expect(resolve(id).via).toBe("prefix");
      else if (owners.length > 1) expect(resolve(id).candidates).toEqual(owners);
      else expect(resolve(id).provider).toBe(owners[0]);
    }
    expect(resolve("gpt-4o").status).toBe("ambiguous");
  });

  test("parseManifest reads OmniRoute's own output whole", () => {
    expect(parseManifest(sharedText("omniroute-manifest.json"))).toStrictEqual(theirs);
  });
});
