// Prints the benchmark table. Arguments pick suites by name: npm run bench -- manifest
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { cpus } from "node:os";
import { fileURLToPath } from "node:url";
import { hasShared } from "../support/shared.mjs";

const round = (value) => Number(value.toPrecision(value < 1 ? 2 : 3));
const time = (ms) =>
  ms >= 1 ? `${round(ms)} ms` : ms >= 1e-3 ? `${round(ms * 1e3)} µs` : `${round(ms * 1e6)} ns`;

const names = process.argv.slice(2);
if (names[0] === "--suite") {
  const { default: rows } = await import(`./${names[1]}`);
  for await (const { path, input, ms, ratio, against, target, value = time(ms) } of rows()) {
    const verdict = target === undefined ? "" : `${target}${ratio > target ? " **missed**" : ""}`;
    console.log(`| ${path} | ${input} | ${value} | ${round(ratio)} | ${against} | ${verdict} |`);
  }
} else {
  console.log(`Node ${process.versions.node}, ${cpus().length} × ${cpus()[0].model}`);
  if (!hasShared) console.log("Skipped: the rows that need the third-party data in ../shared/data");
  console.log("\n| Path | Input | Cost | Ratio | To | Target |\n|---|---|---|---|---|---|");
  for (const file of readdirSync(new URL(".", import.meta.url))) {
    if (!file.endsWith(".bench.mjs") || (names.length > 0 && !names.includes(file.split(".")[0]))) continue;
    // A process per suite keeps one suite's heap and optimised code out of the next one's figures.
    const args = ["--expose-gc", fileURLToPath(import.meta.url), "--suite", file];
    if (spawnSync(process.execPath, args, { stdio: "inherit" }).status !== 0) process.exitCode = 1;
  }
}
