import { buildManifest, checkRegistry, indexManifest, parseManifest } from "provider-plugin-kit";
import { checkManifest } from "provider-plugin-kit/testing";
import { firstCallRows } from "./first-call.mjs";
import { compare } from "./measure.mjs";
import { generatedRegistry, linearScan, modelNames, realSizeLabel, registries } from "./registries.mjs";

export default async function* () {
  for (const [input, registry] of registries) {
    const manifest = buildManifest(registry);
    const text = JSON.stringify(manifest);
    // The targets are set for registries of real size and above.
    const target = (ratio) => (manifest.providers.length > 100 ? ratio : undefined);
    const stringify = {
      input,
      against: "`JSON.stringify` of the manifest",
      baseline: () => JSON.stringify(manifest),
    };
    yield compare({
      ...stringify,
      path: "`buildManifest`",
      ours: () => buildManifest(registry),
      target: input === realSizeLabel ? 1.2 : undefined,
    });
    yield compare({ ...stringify, path: "`checkRegistry`", ours: () => checkRegistry(registry) });
    yield compare({
      ...stringify,
      path: "`checkManifest`, with the registry",
      ours: () => checkManifest(manifest, registry),
      target: target(10),
    });
    yield compare({ ...stringify, path: "`indexManifest`", ours: () => indexManifest(manifest) });
    yield compare({
      path: "`parseManifest`",
      input,
      against: "`JSON.parse`",
      ours: () => parseManifest(text),
      baseline: () => JSON.parse(text),
      target: target(2),
    });
    const { resolve } = indexManifest(manifest);
    const names = modelNames(manifest);
    yield compare({
      path: "`resolve`",
      input,
      against: "a linear scan",
      ours: () => names.map((name) => resolve(name)),
      baseline: () => names.map((name) => linearScan(manifest, name)),
      per: names.length,
      target: target(0.05),
    });
  }
  const small = generatedRegistry(259);
  const large = generatedRegistry(2590);
  yield compare({
    path: "`buildManifest`",
    input: "2,590 providers",
    against: "itself on 259",
    ours: () => buildManifest(large),
    baseline: () => buildManifest(small),
    target: 15,
  });
  yield* firstCallRows();
}
