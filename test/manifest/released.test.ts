// released/saved.json holds what version 0.1.0 wrote from released/registry.json and variedRegistry(260).
import { createHash } from "node:crypto";
import { buildManifest, parseManifest } from "provider-plugin-kit";
import { expect, test } from "vitest";
import { variedRegistry } from "../support/varied-registry.mjs";
import registry from "./released/registry.json";
import saved from "./released/saved.json";

test("a manifest saved by 0.1.0 loads whole", () => {
  expect(parseManifest(JSON.stringify(saved.manifest))).toStrictEqual(saved.manifest);
});

test("a registry gives the bytes that it gave in 0.1.0, but for each model's own caveats", () => {
  expect(JSON.stringify(buildManifest(registry))).toBe(JSON.stringify(saved.manifest));
  const large = JSON.stringify(buildManifest(variedRegistry(260)), function (key, value) {
    return key === "caveats" && "id" in this ? undefined : value;
  });
  expect(createHash("sha256").update(large).digest("hex")).toBe(saved.variedManifestSha256);
});
