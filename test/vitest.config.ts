import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import tsupConfig from "../tsup.config.ts";

const root = fileURLToPath(new URL("..", import.meta.url));

/** The files that need a process of their own. */
const ISOLATED = [
  // `vi.mock` has no effect on a module that an earlier file has loaded.
  "test/**/check-manifest.test.ts",
  "test/**/denied-rename.test.ts",
  // It counts timers, and would count one that an earlier file's connection starts.
  "test/**/scheduling.test.ts",
];

const project = (test) => ({
  root,
  resolve: {
    // Tests import the public entries by name. Child processes get the same entries from dist.
    alias: Object.entries(tsupConfig.entry).map(([name, path]) => ({
      find: new RegExp(`^provider-plugin-kit${name === "index" ? "" : `/${name}`}$`),
      replacement: root + path,
    })),
  },
  test: {
    setupFiles: ["test/support/seed.ts"],
    testTimeout: 60_000,
    hookTimeout: 120_000,
    // Node reads these certificates at every start, which can take longer than the start. No test needs them.
    env: { NODE_EXTRA_CA_CERTS: "" },
    ...test,
  },
});

export default defineConfig({
  root,
  test: {
    onConsoleLog: (line) => !line.includes("oidc-provider"),
    // Many tests wait for a child process or the disk, so it takes more workers than cores to keep these busy.
    maxWorkers: availableParallelism() + 2,
    projects: [
      project({ name: "isolated", include: ISOLATED }),
      project({
        name: "shared",
        include: ["test/**/*.test.ts"],
        exclude: ISOLATED,
        // A worker loads the source once for all its files, so a test must undo what it changes.
        isolate: false,
        typecheck: { enabled: true, include: ["test/**/*.test-d.ts"] },
      }),
    ],
  },
});
