import { execFileSync } from "node:child_process";
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { entry } from "./support/entries.js";

const run = (name, ...args) =>
  execFileSync(process.execPath, [`docs/examples/${name}`, ...args], { encoding: "utf8", stdio: "pipe" });

test("the table example prints its own registry, or a file as Windows saves it", () => {
  expect(run("manifest-table.mjs")).toMatch(/^tenant +no +apikey +templated endpoint$/m);
  const file = join(mkdtempSync(join(tmpdir(), "kit-")), "registry.json");
  writeFileSync(file, `\ufeff${JSON.stringify([entry()])}\r\n`);
  expect(run("manifest-table.mjs", file)).toMatch(/^acme +yes/m);
});

test("the migration example promotes one provider, holds another and moves a native one", () => {
  expect(run("sidecar-migration.mjs")).toMatch(
    /swift: promote.*bazaar: hold.*nimbus\/large: \{"backend":"sidecar"/s,
  );
});

test("the plugin example refreshes through the wire, and keeps its refresh token", async () => {
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  await import("../docs/examples/run-plugin.ts");
  expect(log.mock.lastCall[0].storage).toMatchObject({
    session_token: "second",
    refresh_token: "long-lived",
  });
  log.mockRestore();
});
