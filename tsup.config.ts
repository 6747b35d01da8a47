import { copyFile } from "node:fs/promises";
import { defineConfig } from "tsup";

export default defineConfig({
  entry: {
    index: "src/index.ts",
    testing: "src/testing/index.ts",
    arbitraries: "src/testing/arbitraries.ts",
    http: "src/http/index.ts",
    sidecar: "src/sidecar/index.ts",
    wire: "src/wire/index.ts",
    bridge: "src/bridge/index.ts",
    host: "src/host/index.ts",
    node: "src/node/index.ts",
    providers: "src/providers/index.ts",
  },
  format: ["esm", "cjs"],
  target: "es2022",
  platform: "neutral",
  external: [/^node:/],
  clean: true,
  // Without splitting, each CJS entry gets its own error class; without treeshake, CJS renames it.
  splitting: true,
  treeshake: true,
  removeNodeProtocol: false,
  dts: { compilerOptions: { ignoreDeprecations: "6.0", allowImportingTsExtensions: false } },
  async onSuccess() {
    await copyFile("src/manifest/manifest.schema.json", "dist/manifest.schema.json");
    await copyFile("src/bridge/bridge.c", "dist/bridge.c");
  },
});
