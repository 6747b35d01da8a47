// Times the first buildManifest of a new process, against version 0.1.0 built from the git history.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { buildSync } from "esbuild";
import { median } from "./measure.mjs";
import { realSizeLabel, realSizeRegistry } from "./registries.mjs";

const RELEASED_COMMIT = "a0d3558";
const PROCESSES = 31;
const root = fileURLToPath(new URL("../..", import.meta.url));

const FIRST_CALL = `
  import { readFileSync } from "node:fs";
  const [library, file] = process.argv.slice(1);
  const { buildManifest } = await import(library);
  const registry = JSON.parse(readFileSync(file, "utf8"));
  const start = process.hrtime.bigint();
  buildManifest(registry);
  const end = process.hrtime.bigint();
  console.log(String(Number(end - start) / 1e6));`;

/** Both versions are bundled in the same way, so that only their code differs. */
function bundle(project, outfile) {
  buildSync({
    entryPoints: [join(project, "src/index.ts")],
    bundle: true,
    format: "esm",
    target: "es2022",
    outfile,
  });
  return pathToFileURL(outfile).href;
}

function checkOutReleased(folder) {
  try {
    const archive = execFileSync("git", ["archive", RELEASED_COMMIT, "src"], {
      cwd: root,
      stdio: "pipe",
      maxBuffer: 2 ** 26,
    });
    execFileSync("tar", ["-x", "-C", folder], { input: archive });
    return true;
  } catch {
    return false;
  }
}

export function* firstCallRows() {
  const folder = mkdtempSync(join(tmpdir(), "plugin-kit-bench-"));
  try {
    if (!checkOutReleased(folder)) {
      console.error(
        `Skipped: the first call of buildManifest, which needs git, tar and commit ${RELEASED_COMMIT}`,
      );
      return;
    }
    const file = join(folder, "registry.json");
    writeFileSync(file, JSON.stringify(realSizeRegistry));
    const current = bundle(root, join(folder, "current.mjs"));
    const released = bundle(folder, join(folder, "released.mjs"));
    const time = (library) =>
      Number(execFileSync(process.execPath, ["--input-type=module", "-e", FIRST_CALL, library, file]));
    const pairs = Array.from({ length: PROCESSES }, () => ({ ours: time(current), theirs: time(released) }));
    yield {
      path: "`buildManifest`, first call in a process",
      input: realSizeLabel,
      against: "version 0.1.0",
      ms: median(pairs.map(({ ours }) => ours)),
      ratio: median(pairs.map(({ ours, theirs }) => ours / theirs)),
      target: 0.75,
    };
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
