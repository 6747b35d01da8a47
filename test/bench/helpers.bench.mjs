import {
  capabilityTags,
  redactAuth,
  redactModel,
  sidecarEligibility,
  toRegistryModels,
} from "provider-plugin-kit";
import { compare } from "./measure.mjs";
import { generatedRegistry } from "./registries.mjs";

export default async function* () {
  const [entry] = Object.values(generatedRegistry(259));
  const credential = (length) => ({
    storage: { token: crypto.randomUUID().repeat(length / 36) },
    metadata: { plan: "pro" },
  });
  const discovered = (count) =>
    Array.from({ length: count }, (_, n) => ({
      id: `m${n}`,
      contextLength: 8192,
      supportedParameters: ["tools"],
    }));
  for (const [work, input, value] of [
    [capabilityTags, "one entry", entry],
    [sidecarEligibility, "one entry", entry],
    [redactModel, "one model", entry.models[0]],
    [redactAuth, "a 1 KB credential", credential(1000)],
    [redactAuth, "a 1 MB credential", credential(1e6)],
    [toRegistryModels, "10 models", discovered(10)],
    [toRegistryModels, "10,000 models", discovered(10_000)],
  ]) {
    const against = "`JSON.stringify` of the input";
    yield compare({
      path: `\`${work.name}\``,
      input,
      against,
      ours: () => work(value),
      baseline: () => JSON.stringify(value),
    });
  }
}
