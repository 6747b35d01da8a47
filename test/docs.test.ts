import { spawnSync } from "node:child_process";
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join, resolve } from "node:path";
import { expect, test } from "vitest";
import { temporaryFolder } from "./support/folders.js";
import { setUp } from "./support/hosts.js";

const pages = [
  "README.md",
  ...readdirSync("docs")
    .filter((name) => name.endsWith(".md"))
    .map((name) => `docs/${name}`),
];
const blocks = (page, language) =>
  [...readFileSync(page, "utf8").matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "gms"))].map(
    ([, code]) => code,
  );

test("every snippet compiles against the built package, and those that need no server run", () => {
  const app = temporaryFolder();
  mkdirSync(join(app, "node_modules"));
  symlinkSync(resolve("."), join(app, "node_modules/provider-plugin-kit"));
  for (const name of ["@types", "fast-check"])
    symlinkSync(resolve("node_modules", name), join(app, "node_modules", name));
  writeFileSync(join(app, "package.json"), '{ "type": "module" }');
  copyFileSync("docs/examples/acme-plugin.ts", join(app, "acme-plugin.ts"));
  copyFileSync("docs/examples/registry.mjs", join(app, "registry.ts"));
  const snippets = pages.flatMap((page) =>
    blocks(page, "ts").map((code, index) => ({ name: `${page.replace(/\W/g, "-")}-${index}`, code })),
  );
  for (const { name, code } of snippets) writeFileSync(join(app, `${name}.ts`), code);

  const run = (...args) => {
    const { status, stdout, stderr } = spawnSync(process.execPath, args, { cwd: app, encoding: "utf8" });
    expect(status, stdout + stderr).toBe(0);
    return stdout;
  };
  run(
    resolve("node_modules/typescript/bin/tsc"),
    "--strict",
    "--skipLibCheck",
    "--module",
    "nodenext",
    "--types",
    "node",
    ...snippets.map(({ name }) => `${name}.ts`),
  );
  const runnable = snippets.filter(({ code }) => !/\.listen\(|createManifestClient/.test(code));
  const outputs = runnable.map(({ name }) => run(`${name}.js`));
  expect(runnable.length).toBeGreaterThan(10);
  expect(JSON.parse(outputs[0])).toEqual(JSON.parse(blocks("README.md", "json")[0]));
});

test("the credential file in the manual loads", async () => {
  const { host } = await setUp({ files: { "a.json": blocks("docs/hosting.md", "json")[0] } });
  expect(host.list()).toMatchObject([{ prefix: "team", nextRefreshAfter: new Date("2030-01-01T00:55:00Z") }]);
});

test("every link leads to a file", () => {
  const links = pages.flatMap((page) =>
    [...readFileSync(page, "utf8").matchAll(/\]\((?!http)([^)#]+)/g)].map(([, path]) =>
      join(dirname(page), path),
    ),
  );
  expect([links.length > 20, links.filter((path) => !existsSync(path))]).toEqual([true, []]);
});
