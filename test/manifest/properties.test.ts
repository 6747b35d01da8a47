import fc from "fast-check";
import {
  buildManifest,
  capabilityTags,
  checkRegistry,
  isPluginKitError,
  parseManifest,
  sidecarEligibility,
} from "provider-plugin-kit";
import { registryArbitrary, registryEntryArbitrary } from "provider-plugin-kit/arbitraries";
import { checkManifest } from "provider-plugin-kit/testing";
import { expect, test } from "vitest";
import { entry, isDeepFrozen } from "../support/entries.js";

const forRegistries = (check) => () =>
  fc.assert(fc.property(registryArbitrary(), (registry) => void check(registry)));
const objectsIn = (value) =>
  typeof value === "object" && value ? [value, ...Object.values(value).flatMap(objectsIn)] : [];
const reversed = (value) => {
  if (Array.isArray(value)) return value.map(reversed);
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(
    Object.entries(value)
      .reverse()
      .map(([key, inner]) => [key, reversed(inner)]),
  );
};
const junk = fc.anything({
  withBigInt: true,
  withMap: true,
  withDate: true,
  withNullPrototype: true,
  withSparseArray: true,
  withTypedArray: true,
});

test(
  "the JSON round trip is the identity, and parseManifest accepts the result",
  forRegistries((registry) => {
    const manifest = buildManifest(registry);
    expect(JSON.parse(JSON.stringify(manifest))).toStrictEqual(manifest);
    expect(parseManifest(JSON.stringify(manifest))).toStrictEqual(manifest);
  }),
);

test(
  "tags are sorted and unique, and agree with eligibility, whatever the options",
  forRegistries((registry) => {
    const ids = Object.keys(registry);
    const options = {
      usage: { fetchers: ids, supported: ids },
      freeTier: ids,
      sidecar: { executors: ["web"] },
      publicFields: { model: ["price"] },
    };
    const manifest = buildManifest(registry, options);
    expect(checkManifest(manifest, registry, options)).toEqual([]);
    for (const { id, capabilities, sidecar } of manifest.providers) {
      expect(capabilityTags(registry[id], options)).toEqual(capabilities);
      expect(sidecarEligibility(registry[id], options)).toEqual(sidecar);
    }
  }),
);

test(
  "no planted secret appears, in the manifest or in issues",
  forRegistries((registry) => {
    expect(JSON.stringify([buildManifest(registry), checkRegistry(registry)])).not.toContain("SECRET-");
  }),
);

test("a secret in a field of the wrong type is not quoted", () => {
  const field = fc.constantFrom(
    ...Object.keys(entry()),
    "timeoutMs",
    "models",
    "baseUrls",
    "passthroughModels",
  );
  fc.assert(
    fc.property(registryEntryArbitrary(), field, (valid, key) => {
      const issues = checkRegistry([{ ...valid, [key]: { "SECRET-key": "SECRET-value" } }]);
      expect(issues.some(({ severity }) => severity === "error")).toBe(true);
      expect(JSON.stringify(issues)).not.toContain("SECRET-");
    }),
  );
});

test(
  "key order does not matter",
  forRegistries((registry) => {
    const bytes = JSON.stringify(buildManifest(registry));
    expect(JSON.stringify(buildManifest(reversed(registry)))).toBe(bytes);
    expect(JSON.stringify(buildManifest(Object.values(registry).reverse()))).toBe(bytes);
    expect(checkRegistry(reversed(registry))).toEqual(checkRegistry(registry));
  }),
);

test(
  "the output is frozen; the input is never changed, frozen or shared",
  forRegistries((registry) => {
    const before = fc.stringify(registry);
    const manifest = buildManifest(registry);
    expect(isDeepFrozen(manifest)).toBe(true);
    expect(fc.stringify(registry)).toBe(before);
    expect(objectsIn(registry).filter(Object.isFrozen)).toEqual([]);
  }),
);

test("checkRegistry never throws, and finds an error exactly when buildManifest throws", () => {
  const spoiled = fc.tuple(registryEntryArbitrary(), fc.nat(), junk).map(([valid, index, value]) => {
    const keys = Object.keys(valid);
    return [{ ...valid, [keys[index % keys.length]]: value }];
  });
  fc.assert(
    fc.property(fc.oneof(junk, spoiled), (input) => {
      const errors = checkRegistry(input).filter(({ severity }) => severity === "error");
      if (errors.length === 0) expect(checkManifest(buildManifest(input))).toEqual([]);
      else expect(() => buildManifest(input)).toThrow(expect.objectContaining({ issues: errors }));
    }),
    { numRuns: 1000 },
  );
});

test("parseManifest throws only our error", () => {
  const wrapped = junk.map((value) => ({ schemaVersion: 1, generatedFrom: "x", providers: [value] }));
  fc.assert(
    fc.property(fc.oneof(junk, wrapped, fc.json()), (input) => {
      expect(() => parseManifest(input)).toThrow(expect.toSatisfy(isPluginKitError));
    }),
  );
});
