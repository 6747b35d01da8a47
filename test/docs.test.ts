import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import ts from "typescript";
import { afterAll, expect, test } from "vitest";
import { temporaryFolder } from "./support/folders.js";
import { setUp } from "./support/hosts.js";

const read = (path) => readFileSync(path, "utf8");
const definesAcme = (code) => code.includes("export const acme");
const isPage = (path) => /^(?:README|docs\/[\w-]+)\.md$/.test(path);
const pages = ["README.md", ...readdirSync("docs").map((name) => `docs/${name}`)].filter(isPage);
const blocks = (text, language) =>
  Array.from(text.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "gms")), ([, code]) => code);

/** The declaration files that have been parsed, by path. Parsing them again would take most of each compilation. */
const declarations = new Map();
afterAll(() => declarations.clear());

/** Does what `tsc` does with these arguments in `folder`, and gives its errors as text. */
function compileIn(folder, args) {
  const { options, fileNames, errors } = ts.parseCommandLine(args);
  const host = ts.createCompilerHost(options);
  const parse = host.getSourceFile;
  host.getCurrentDirectory = () => folder;
  host.getSourceFile = (path, ...rest) => {
    if (path.startsWith(folder)) return parse(path, ...rest);
    if (!declarations.has(path)) declarations.set(path, parse(path, ...rest));
    return declarations.get(path);
  };
  const paths = fileNames.map((name) => join(folder, name));
  const program = ts.createProgram(paths, options, host);
  const problems = [...errors, ...ts.getPreEmitDiagnostics(program), ...program.emit().diagnostics];
  return ts.formatDiagnostics(problems, host);
}

/** An empty project in which the built package is installed. */
function newApp() {
  const app = temporaryFolder();
  mkdirSync(join(app, "node_modules"));
  symlinkSync(resolve("."), join(app, "node_modules/provider-plugin-kit"));
  for (const name of ["@types", "fast-check", "openai"])
    symlinkSync(resolve("node_modules", name), join(app, "node_modules", name));
  const write = (name, text) => writeFileSync(join(app, name), text);
  write("package.json", '{ "type": "module" }');
  function run(...args) {
    const { status, stdout, stderr } = spawnSync(process.execPath, args, { cwd: app, encoding: "utf8" });
    expect(status, stdout + stderr).toBe(0);
    return stdout;
  }
  const options = ["--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node"];
  const compile = (args) => expect(compileIn(app, [...options, ...args])).toBe("");
  return { write, run, compile };
}

/** Compiles a manual's TypeScript snippets, runs those that need no server, and gives what each printed. */
function runSnippets(paths, readFile) {
  const { write, run, compile } = newApp();
  write("acme-plugin.ts", readFile("docs/examples/acme-plugin.ts"));
  write("acme.ts", blocks(readFile("README.md"), "ts").find(definesAcme));
  write("registry.ts", readFile("docs/examples/registry.mjs"));
  const snippets = paths.flatMap((path) =>
    blocks(readFile(path), "ts").map((code, index) => ({
      name: `${path.replace(/\W/g, "-")}-${index}`,
      code,
    })),
  );
  for (const { name, code } of snippets) write(`${name}.ts`, code);
  compile(snippets.map(({ name }) => `${name}.ts`));
  const runnable = snippets.filter(({ code }) => !/\.listen\(|createManifestClient|servePlugin\(/.test(code));
  expect(runnable.length).toBeGreaterThan(10);
  return runnable.map(({ name }) => run(`${name}.js`));
}

test("every snippet compiles against the built package, and those that need no server run", () => {
  const [first] = runSnippets(pages, read);
  expect(JSON.parse(first)).toEqual(JSON.parse(blocks(read("README.md"), "json")[0]));
});

const git = (...args) => spawnSync("git", args, { encoding: "utf8" }).stdout ?? "";

test.for(["a0d3558", "83cb17f"])("so do the snippets of the release at %s", (release, { skip }) => {
  const releasedPages = git("ls-tree", "-r", "--name-only", release).split("\n").filter(isPage);
  skip(releasedPages.length === 0, "needs the git history");
  const [first] = runSnippets(releasedPages, (path) => git("show", `${release}:${path}`));
  expect(JSON.parse(first)).toEqual(JSON.parse(blocks(git("show", `${release}:README.md`), "json")[0]));
});

test("every @example compiles", () => {
  const { write, compile } = newApp();
  const sources = readdirSync("src", { recursive: true }).filter((path) => path.endsWith(".ts"));
  const names = sources.flatMap((path) =>
    blocks(read(`src/${path}`).replace(/^ +\* ?/gm, ""), "ts").map((code, index) => {
      const name = `${path.replace(/\W/g, "-")}-${index}.ts`;
      write(name, code);
      return name;
    }),
  );
  expect(names.length).toBeGreaterThan(30);
  compile(names);
});

test.each([
  ["JavaScript", "mjs"],
  ["strict TypeScript", "mts"],
])("the getting-started page leads to a served request, as %s", (_, extension) => {
  const { write, run, compile } = newApp();
  for (const name of ["stand-in.mjs", "stand-in.d.mts"]) write(name, read(`docs/examples/${name}`));
  const page = read("docs/getting-started.md");
  const names = Array.from(
    page.matchAll(/Save this as\s`(\w+)\.mjs`/g),
    ([, name]) => `${name}.${extension}`,
  );
  for (const [index, code] of blocks(page, "js").entries()) write(names[index], code);
  if (extension === "mts") compile(["--noUncheckedIndexedAccess", ...names]);
  for (const _ of [1, 2]) expect(run("login.mjs")).toMatch(/WDJB-MJHT.*Logged in as team@acme.example/s);
  expect(run("chat.mjs")).toBe("Hello from acme-large\n");
  expect(run("-p", "String(fs.readdirSync('auths').length)")).toBe("1\n");
});

test("the credential file in the manual loads", async () => {
  const { host } = await setUp({ files: { "a.json": blocks(read("docs/credential-files.md"), "json")[0] } });
  expect(host.list()).toMatchObject([{ prefix: "team", status: "active" }]);
});

const anchorsIn = (page) =>
  Array.from(read(page).matchAll(/^#+ (.*)/gm), ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

test("every link leads to a file that ships in the package, and to a heading in it", () => {
  const shipped = [...JSON.parse(read("package.json")).files, "README.md", "LICENSE"];
  const links = [...pages, "CHANGELOG.md"].flatMap((page) =>
    Array.from(read(page).matchAll(/\]\((?!http)([^)#]*)#?([^)]*)/g), ([, path, anchor]) => ({
      target: path ? join(dirname(page), path) : page,
      anchor,
    })),
  );
  const works = ({ target, anchor }) =>
    existsSync(target) &&
    shipped.includes(target.split("/")[0]) &&
    (!anchor || anchorsIn(target).includes(anchor));
  expect(links.length).toBeGreaterThan(40);
  expect(links.filter((link) => !works(link))).toEqual([]);
});
