// Runs the smoke script on each runtime named: npm run test:runtimes -- node deno bun /path/to/workerd
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { build } from "esbuild";

const folder = mkdtempSync(join(tmpdir(), "plugin-kit-runtimes-"));
const bundle = (outfile, options) =>
  build({ bundle: true, format: "esm", outfile: join(folder, outfile), logLevel: "error", ...options });
await bundle("worker.js", { entryPoints: ["test/package/smoke.mjs"] });
// Runtimes that have Node's modules also get the file store.
const contents = `import { fileStore } from "provider-plugin-kit/node"; import { smoke } from "./smoke.mjs"; await smoke(fileStore("auths"));`;
await bundle("main.mjs", { stdin: { contents, resolveDir: "test/package" }, platform: "node" });
writeFileSync(
  join(folder, "config.capnp"),
  `using Workerd = import "/workerd/workerd.capnp";
  const config :Workerd.Config = (services = [(name = "smoke", worker = (
    modules = [(name = "worker.js", esModule = embed "worker.js")], compatibilityDate = "2025-01-01"))]);`,
);

const ARGUMENTS = { deno: ["run", "-A", "main.mjs"], workerd: ["test", "config.capnp"] };
for (const program of process.argv.length > 2 ? process.argv.slice(2) : [process.execPath]) {
  const [version] = execFileSync(program, ["--version"], { encoding: "utf8" }).split("\n");
  execFileSync(program, ARGUMENTS[basename(program)] ?? ["main.mjs"], { cwd: folder, stdio: "inherit" });
  console.log(`passed: ${basename(program)} ${version}`);
}
rmSync(folder, { recursive: true });
