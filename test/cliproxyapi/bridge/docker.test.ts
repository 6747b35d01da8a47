import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { temporaryFolder } from "../../support/folders.js";
import { childrenOf, compile, compileBridge, hasCompiler, here, speakFrames } from "./support.mjs";
import { waitUntil } from "./waiting.js";

/** A plugin that still has something to save for a while after the server has gone. */
const SLOW_PLUGIN = `
  import { writeFileSync } from "node:fs";
  import { Socket } from "node:net";
  new Socket({ fd: 3 }).resume().on("close", () => setTimeout(() => writeFileSync("saved", ""), 300));
  writeFileSync("started", "");`;

describe.skipIf(!hasCompiler)("the Docker recipe's start.sh (needs cc on Linux)", () => {
  test.each([
    { end: "a stop", status: 128 + 15, cause: (script) => script.kill("SIGTERM") },
    {
      end: "a crash",
      status: 128 + 9,
      cause: (script) => process.kill(childrenOf(script.pid)[0], "SIGKILL"),
    },
  ])("outlasts the plugin after $end, and gives the server's status", async ({ status, cause }) => {
    const folder = temporaryFolder();
    const server = compile(here("host.c"), join(folder, "server"));
    compileBridge(join(folder, "acme.so"));
    writeFileSync(join(folder, "acme.mjs"), SLOW_PLUGIN);
    const script = spawn("sh", [here("../../../docs/examples/docker/start.sh"), server, "./acme.so"], {
      cwd: folder,
      stdio: ["ignore", "ignore", "ignore", "pipe"],
    });
    onTestFinished(() => void script.kill());
    const call = speakFrames(script.stdio[3], () => {});
    await call("test.load");
    call("plugin.register").catch(() => {});
    await waitUntil(() => existsSync(join(folder, "started")));

    cause(script);
    const [exitStatus] = await once(script, "exit");
    expect(existsSync(join(folder, "saved"))).toBe(true);
    expect(exitStatus).toBe(status);
  });
});
