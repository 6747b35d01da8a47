import { buildManifest, checkRegistry, indexManifest, parseManifest } from "provider-plugin-kit";
import { checkManifest } from "provider-plugin-kit/testing";
import { describe, expect, test } from "vitest";
import { inOmniRoutesForm } from "../support/entries.js";
import { hasShared, sharedJson, sharedText } from "../support/shared.mjs";
import { variedRegistry } from "../support/varied-registry.mjs";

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
      models: provider.models.map((model) =>
        without(model, "aliases", "maxInputTokens", "timeoutMs", "caveats"),
      ),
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

  test("177 are eligible, no canary appears, and the warnings are a repeated model and nine partial URLs", () => {
    const manifest = buildManifest(registry);
    const { provider } = indexManifest(manifest);
    expect(manifest.providers.filter(({ sidecar }) => sidecar.eligible)).toHaveLength(177);
    expect(provider("snowflake").sidecar.reasons).toEqual(["templated endpoint"]);
    expect(provider("udio").sidecar.reasons).toEqual(["session cookie auth"]);
    expect(JSON.stringify(manifest)).not.toContain("CANARY");
    expect(checkManifest(manifest, registry)).toEqual([]);
    expect(
      checkRegistry(registry)
        .map(({ code }) => code)
        .sort(),
    ).toEqual(["duplicate-model", ...Array(9).fill("incomplete-url")]);
  });

  test("its two real stand-in keys raise no alarm", () => {
    const unredacted = structuredClone(registry);
    unredacted.kilocode.anonymousApiKey = "anonymous";
    unredacted.aihorde.anonymousApiKey = "0000000000";
    expect(checkManifest(buildManifest(unredacted), unredacted)).toEqual([]);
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

  test("parseManifest reads OmniRoute's own output whole", () => {
    expect(parseManifest(sharedText("omniroute-manifest.json"))).toStrictEqual(theirs);
  });
});

describe("a generated registry of the same size", () => {
  const generated = variedRegistry(260);
  const manifest = buildManifest(generated);

  test("198 are eligible, nothing private appears, and only the faulty URLs get a warning", () => {
    // 26 have their own executor, 26 use OAuth, and 10 have a template, a cookie, a key in the URL or a pool.
    expect(manifest.providers.filter(({ sidecar }) => sidecar.eligible)).toHaveLength(260 - 26 - 26 - 10);
    expect(JSON.stringify(manifest)).not.toContain("PRIVATE-");
    const aboutUrls = checkRegistry(generated).filter(({ code }) => code !== "duplicate-model");
    expect(aboutUrls.map(({ code }) => code).sort()).toEqual([
      "incomplete-url",
      "incomplete-url",
      "redacted-url",
      "redacted-url",
    ]);
  });

  test("the usage tags differ for the providers that are named by alias", () => {
    const aliased = manifest.providers.filter(({ alias }) => alias).slice(0, 20);
    const names = aliased.map(({ id, alias }, index) => (index < 10 ? id : alias));
    const { providers } = buildManifest(generated, { usage: { fetchers: names, supported: names } });
    const tagged = (tag) =>
      providers.filter(({ capabilities }) => capabilities.includes(tag)).map(({ id }) => id);
    expect(tagged("usage-fetch")).toEqual(aliased.map(({ id }) => id));
    expect(tagged("usage-supported")).toEqual(names.slice(0, 10));
  });

  test("parseManifest reads it whole in OmniRoute's form, with its locale order and repeated models", () => {
    const foreign = inOmniRoutesForm(manifest);
    foreign.providers.reverse();
    foreign.providers[0].models.push(foreign.providers[0].models[0]);
    expect(parseManifest(JSON.stringify(foreign))).toStrictEqual(foreign);
  });
});

describe.each([
  ["OmniRoute's registry (needs ../shared)", registry],
  ["a generated registry", variedRegistry(260)],
])("%s", (_, source) => {
  test.skipIf(!source)("a bare model id with several owners is never guessed", () => {
    const manifest = buildManifest(source);
    const { provider, resolve } = indexManifest(manifest);
    const ids = new Set(manifest.providers.flatMap(({ models }) => models.map(({ id }) => id)));
    let shared = 0;
    for (const id of ids) {
      const owners = manifest.providers.filter(({ models }) => models.some((model) => model.id === id));
      if (id.includes("/") && provider(id.split("/")[0])) expect(resolve(id).via).toBe("prefix");
      else if (owners.length === 1) expect(resolve(id).provider).toBe(owners[0]);
      else {
        expect(resolve(id).candidates).toEqual(owners);
        shared++;
      }
    }
    expect(shared).toBeGreaterThan(10);
  });
});
