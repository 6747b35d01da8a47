import { fromModelsDev } from "../../docs/examples/models-dev.mjs";
import { seededRandom } from "../support/random.mjs";
import { sharedJson } from "../support/shared.mjs";

/** A registry with the mix of fields of a real one: about eight models a provider, a third of them shared. */
export function generatedRegistry(size) {
  const random = seededRandom(size);
  const sometimes = (share, fields) => (random() < share ? fields : {});
  const registry = {};
  for (let index = 0; index < size; index++) {
    const id = `${Math.floor(random() * 36 ** 4).toString(36)}-${index}`;
    registry[id] = {
      id,
      ...sometimes(0.9, { alias: `a${index}` }),
      format: "openai",
      executor: random() < 0.25 ? id : "default",
      baseUrl: `https://api.${id}.example/v1/chat/completions`,
      authType: random() < 0.1 ? "oauth" : "apikey",
      authHeader: "bearer",
      ...sometimes(0.35, { modelsUrl: `https://api.${id}.example/v1/models`, passthroughModels: true }),
      ...sometimes(0.2, { defaultContextLength: 128_000 }),
      ...sometimes(0.1, { headers: { "x-client": "gateway" } }),
      ...sometimes(0.02, { urlSuffix: "?beta=true" }),
      models: Array.from({ length: 1 + Math.floor(random() * 15) }, (_, rank) => ({
        id:
          random() < 0.3
            ? `vendor/common-${rank}-${index % Math.ceil(size / 8)}`
            : `model-${index}-${rank}-instruct`,
        name: `Model ${index}.${rank} Instruct`,
        ...sometimes(0.25, { supportsReasoning: true }),
        ...sometimes(0.4, { contextLength: 131_072 }),
        ...sometimes(0.2, { supportsVision: false }),
        ...sometimes(0.2, { maxOutputTokens: 8192 }),
        ...sometimes(0.25, { toolCalling: true }),
        ...sometimes(0.02, { unsupportedParams: ["temperature", "top_p"] }),
      })),
    };
  }
  return JSON.parse(JSON.stringify(registry));
}

const real = sharedJson("omniroute-registry.json");

/** The targets are set for the real registry. Without it, a generated one of its size stands in. */
export const realSizeRegistry = real ?? generatedRegistry(259);
export const realSizeLabel = real ? "259 real providers" : "259 providers";

const catalog = sharedJson("models-dev-sample.json");
export const modelsDevRegistry = catalog && fromModelsDev(catalog);

/** Pairs of a label and a registry. */
export const registries = [
  ["10 providers", generatedRegistry(10)],
  [realSizeLabel, realSizeRegistry],
  ["2,590 providers", generatedRegistry(2590)],
];

/** What a gateway with no index does to find a model's provider. */
export function linearScan(manifest, name) {
  for (const provider of manifest.providers) {
    if (name.startsWith(provider.id) && name[provider.id.length] === "/") return provider;
    for (const model of provider.models) if (model.id === name) return provider;
  }
}

/** 500 names spread over a manifest: prefixed, bare and unknown. */
export function modelNames(manifest) {
  const all = manifest.providers.flatMap((p) => p.models.map((m) => [`${p.id}/${m.id}`, m.id]));
  const names = Array.from({ length: 500 }, (_, index) =>
    index % 10 === 9 ? `unlisted-${index}` : all[Math.floor((index * all.length) / 500)][index % 2],
  );
  return JSON.parse(JSON.stringify(names));
}
