import { buildManifest, checkRegistry, indexManifest, parseManifest } from "provider-plugin-kit";
import { compare } from "./measure.mjs";
import { generatedRegistry, linearScan, modelNames, registries } from "./registries.mjs";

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
      target: target(1),
    });
    yield compare({ ...stringify, path: "`checkRegistry`", ours: () => checkRegistry(registry) });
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
  const [small, large] = [generatedRegistry(259), generatedRegistry(2590)];
  yield compare({
    path: "`buildManifest`",
    input: "2,590 providers",
    against: "itself on 259",
    ours: () => buildManifest(large),
    baseline: () => buildManifest(small),
    target: 15,
  });
}
