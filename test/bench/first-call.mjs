// Prints the milliseconds that a new process takes to import a builder and build one manifest.
// Arguments: the module, its function's name, and a registry's JSON file.
import { readFileSync } from "node:fs";

const [module, name, file] = process.argv.slice(2);
const registry = JSON.parse(readFileSync(file, "utf8"));
const start = performance.now();
const { [name]: build } = await import(module);
build(registry);
const ms = performance.now() - start;
process.stdout.write(String(ms));
