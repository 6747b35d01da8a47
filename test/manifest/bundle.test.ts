import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { thrown } from "../support/entries.js";

test("importing only buildManifest bundles to at most 8 KB, minified and gzipped", async () => {
  const contents = 'export { buildManifest } from "./dist/index.js"';
  const { outputFiles } = await build({
    stdin: { contents, resolveDir: process.cwd() },
    bundle: true,
    minify: true,
    format: "esm",
    write: false,
    logLevel: "error",
  });
  expect(outputFiles[0].text).toContain("sidecar-candidate");
  expect(gzipSync(outputFiles[0].contents).length).toBeLessThanOrEqual(8 * 1024);
});

test("the root entry loads as one file, and still recognises the other entries' errors", async () => {
  for (const file of ["dist/index.js", "dist/index.cjs"])
    expect(readFileSync(file, "utf8")).not.toContain("./chunk-");
  const { PluginKitError } = await import("../../dist/index.js");
  const { manifestUrl } = await import("../../dist/http.js");
  class HostError extends PluginKitError {}
  expect(thrown(manifestUrl)).toBeInstanceOf(PluginKitError);
  expect(thrown(manifestUrl)).not.toBeInstanceOf(HostError);
  expect(new HostError("closed", "")).toBeInstanceOf(HostError);
  expect(new Error()).not.toBeInstanceOf(PluginKitError);
});
