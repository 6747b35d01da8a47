import { copyFile, readFile } from "node:fs/promises";
import { dirname, relative, resolve } from "node:path";
import type { Plugin } from "esbuild";
import { defineConfig } from "tsup";

/**
 * Gives the root entry its own copy of each module that it imports. Shared with the other entries, they would
 * make a dozen chunks, and loading that many files takes as long as the first build of a manifest.
 */
const rootInOneFile: Plugin = {
  name: "root-in-one-file",
  setup(build) {
    build.onResolve({ filter: /^\..*\.js$/ }, ({ path, importer, namespace }) => {
      const isInRoot = namespace === "root" || importer === resolve("src/index.ts");
      if (!isInRoot) return undefined;
      return {
        path: relative(".", resolve(dirname(importer), path.replace(/js$/, "ts"))),
        namespace: "root",
      };
    });
    build.onLoad({ filter: /./, namespace: "root" }, async ({ path }) => ({
      contents: await readFile(path),
      loader: "ts",
    }));
  },
};

const entry = {
  index: "src/index.ts",
  testing: "src/testing/index.ts",
  arbitraries: "src/testing/arbitraries.ts",
  http: "src/manifest/http/index.ts",
  sidecar: "src/manifest/sidecar/index.ts",
  wire: "src/cliproxyapi/wire/index.ts",
  bridge: "src/cliproxyapi/bridge/index.ts",
  host: "src/auth/host/index.ts",
  node: "src/auth/node/index.ts",
  providers: "src/auth/providers/index.ts",
};

/** What `tsc -p src` has written. Given the sources, tsup would start the compiler again for each entry. */
const declarations = Object.fromEntries(
  Object.entries(entry).map(([name, path]) => [name, path.replace(/^src(.*)\.ts$/, ".declarations$1.d.ts")]),
);

export default defineConfig({
  entry,
  format: ["esm", "cjs"],
  target: "es2022",
  platform: "neutral",
  external: [/^node:/],
  clean: true,
  // Without splitting, each CJS entry repeats what it shares; without treeshake, CJS renames the error class.
  splitting: true,
  treeshake: true,
  esbuildPlugins: [rootInOneFile],
  removeNodeProtocol: false,
  dts: { entry: declarations },
  async onSuccess() {
    await copyFile("src/manifest/manifest.schema.json", "dist/manifest.schema.json");
    await copyFile("src/cliproxyapi/bridge/bridge.c", "dist/bridge.c");
  },
});
