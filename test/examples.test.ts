import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { entry } from "./support/entries.js";
import { temporaryFolder } from "./support/folders.js";

const run = (name, ...args) =>
  execFileSync(process.execPath, [`docs/examples/${name}`, ...args], { encoding: "utf8", stdio: "pipe" });

test("the table example prints its own registry, or a file as Windows saves it", () => {
  expect(run("manifest-table.mjs")).toMatch(/^tenant +no +apikey +templated endpoint$/m);
  const file = join(temporaryFolder(), "registry.json");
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

test("the device login example logs in, refreshes, and prints no token", () => {
  const output = run("device-login.mjs");
  expect(output).toMatch(/WDJB-MJHT.*event: login.*event: refreshed.*changed: true/s);
  expect(output).not.toMatch(/(?:access|refresh)-\d/);
});
