import { gzipSync } from "node:zlib";
import { build } from "esbuild";
import { expect, test } from "vitest";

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
