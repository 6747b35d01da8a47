import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const root = fileURLToPath(new URL("..", import.meta.url));

export default defineConfig({
  root,
  resolve: {
    // Tests import the public entries by name. Child processes get the same entries from dist.
    alias: [
      { find: /^provider-plugin-kit$/, replacement: `${root}src/index.ts` },
      { find: /^provider-plugin-kit\/arbitraries$/, replacement: `${root}src/testing/arbitraries.ts` },
      { find: /^provider-plugin-kit\/(\w+)$/, replacement: `${root}src/$1/index.ts` },
    ],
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
