import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import tsupConfig from "../tsup.config.ts";

const root = fileURLToPath(new URL("..", import.meta.url));

export default defineConfig({
  root,
  resolve: {
    // Tests import the public entries by name. Child processes get the same entries from dist.
    alias: Object.entries(tsupConfig.entry).map(([name, path]) => ({
      find: new RegExp(`^provider-plugin-kit${name === "index" ? "" : `/${name}`}$`),
      replacement: root + path,
    })),
  },
  test: {
    include: ["test/**/*.test.ts"],
    setupFiles: ["test/support/seed.ts"],
    testTimeout: 60_000,
    hookTimeout: 120_000,
    onConsoleLog: (line) => !line.includes("oidc-provider"),
    typecheck: { enabled: true, include: ["test/**/*.test-d.ts"] },
  },
});
