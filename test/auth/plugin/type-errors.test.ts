import { resolve } from "node:path";
import ts from "typescript";
import { expect, test } from "vitest";

const PRELUDE = `
import { type AuthProvider, defineAuthProvider, type Storable } from "provider-plugin-kit";
import { oauthProvider } from "provider-plugin-kit/providers";
interface Tokens { token: string }
declare const annotated: AuthProvider<Tokens>;
`;
const parse = `parse: ({ json }) =>
  json.type === "acme" ? { handled: true, auth: { storage: { token: String(json.token) } } } : { handled: false }`;
const parseWith = (value) =>
  `parse: () => ({ handled: true, auth: { storage: { token: "a", extra: ${value} } } })`;
const startLogin = `startLogin: ({ redirectUrl }) => ({ url: \`\${redirectUrl}\`, state: "s" })`;
const pollLogin = `pollLogin: ({ state }) => ({ status: "pending", message: state })`;
const refresh = (result) => `async refresh({ storage }, host) { return ${result}; }`;
const NOT_JSON = "storage.extra must be JSON, with no Date, Map or function in it";

/** Each row is a mistake, the provider's methods, and what the last line of its only error says. */
const MISTAKES = [
  ["pollLogin is missing", [parse, startLogin], "Property 'pollLogin' is missing"],
  ["startLogin is missing", [parse, pollLogin], "Property 'startLogin' is missing"],
  ["parse is missing", [refresh("{}")], "Property 'parse' is missing"],
  [
    "refresh is misspelled",
    [parse, "async refesh({ storage }, host) {}"],
    "Did you mean to write 'refresh'?",
  ],
  [
    "refresh is misspelled beside a login",
    [parse, startLogin, pollLogin, "refesh({ storage }, host) {}"],
    "Did you mean to write 'refresh'?",
  ],
  [
    "authorize is misspelled",
    [parse, "authorise: ({ storage }) => ({})"],
    "Did you mean to write 'authorize'?",
  ],
  [
    "parse does not say handled",
    [`parse: () => ({ auth: { storage: { token: "a" } } })`],
    "Property 'handled' is missing",
  ],
  [
    "a login succeeds with nothing",
    [parse, startLogin, `pollLogin: () => ({ status: "success" })`],
    "Property 'auth' is missing",
  ],
  [
    "a login has no state",
    [parse, `startLogin: () => ({ url: "u" })`, pollLogin],
    "Property 'state' is missing",
  ],
  [
    "an expiry is a number",
    [parse, refresh("{ expiresAt: host.now() }")],
    "'number' is not assignable to type 'Date'",
  ],
  [
    "a token is beside the storage",
    [parse, refresh("{ token: storage.token }")],
    "no properties in common with type 'RefreshResult",
  ],
  [
    "authorize is asynchronous",
    [parse, "async authorize() { return { headers: {} }; }"],
    "Property 'headers' is missing in type 'Promise",
  ],
  [
    "authorize returns bare headers",
    [parse, "authorize: ({ storage }) => ({ key: storage.token })"],
    "Property 'headers' is missing",
  ],
  [
    "prepare returns nothing",
    [parse, "prepare(request) {}"],
    "'void' is not assignable to type 'Awaitable<Request>'",
  ],
];

/** Each row is a type that JSON cannot hold, and a value of it. */
const NON_JSON = [
  ["Date", "new Date()"],
  ["{ at?: Date }[]", "[{ at: new Date() }]"],
  ["Map<string, string>", "new Map<string, string>()"],
  ["bigint", "1n"],
  ["() => string", "() => 'a'"],
];

const CORRECT = [
  [
    "a loosely typed login that is spread in",
    `const login = { startLogin: () => JSON.parse(""), pollLogin: () => JSON.parse("") };
    defineAuthProvider({ identifier: "a", ${parse}, ...login }).pollLogin.name;`,
  ],
  ["a value whose type may have a login", "defineAuthProvider<Tokens>(annotated);"],
  [
    "a method added to such a value",
    `defineAuthProvider<Tokens>({ ...annotated, ${refresh("{}")} }).refresh.name;`,
  ],
  [
    "a ready-made provider, with its redeem",
    `defineAuthProvider({ ...oauthProvider({ identifier: "a", tokenUrl: "" }) }).refresh.name;`,
  ],
  [
    "a generic wrapper",
    "<S extends Storable<S>>(auth: AuthProvider<S>): AuthProvider<S> => defineAuthProvider(auth);",
  ],
  [
    "grant, prepare and classify",
    `defineAuthProvider({ identifier: "a", ${parse}, grant: ({ token }) => token, prepare: (request) => request,
      classify: ({ status }) => (status === 403 ? { cause: "token" } : undefined) });`,
  ],
];

const call = (type, methods) => `defineAuthProvider${type}({ identifier: "acme", ${methods.join(", ")} });`;
const namedAndImplied = (name, type, methods, says) => [
  { name: `${name}, with the storage named`, code: call(`<${type}>`, methods), says },
  { name: `${name}, with the storage implied`, code: call("", methods), says },
];
const wrong = [
  ...MISTAKES.flatMap(([name, methods, says]) => namedAndImplied(name, "Tokens", methods, says)),
  ...NON_JSON.flatMap(([type, value]) =>
    namedAndImplied(
      `the storage has a ${type}`,
      `Tokens & { extra: ${type} }`,
      [parseWith(value), refresh("{ storage }")],
      NOT_JSON,
    ),
  ),
];

/** Compiles each snippet as a module of its own, in one run. Gives a function from a snippet to its errors. */
function compile(snippets) {
  const pathOf = (code) => resolve(`test/auth/plugin/snippet-${snippets.indexOf(code)}.ts`);
  const files = new Map(snippets.map((code) => [pathOf(code), PRELUDE + code]));
  const { config } = ts.readConfigFile("tsconfig.json", ts.sys.readFile);
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, resolve("."));
  const host = ts.createCompilerHost(options);
  host.readFile = (path) => files.get(path) ?? ts.sys.readFile(path);
  const program = ts.createProgram([...files.keys()], options, host);
  return (code) => {
    const file = program.getSourceFile(pathOf(code));
    const errors = [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)];
    return errors.map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText, "\n"));
  };
}

const errorsIn = compile([...wrong.map(({ code }) => code), ...CORRECT.map(([, code]) => code)]);

test.each(wrong)("one error names the mistake when $name", ({ code, says }) => {
  const errors = errorsIn(code);
  expect(errors).toHaveLength(1);
  const lines = errors[0].split("\n");
  expect(lines.at(-1)).toContain(says);
  expect(lines.length).toBeLessThanOrEqual(8);
  expect(errors[0]).not.toMatch(/Omit<|Required<|ParameterTypes/);
});

test.each(CORRECT)("%s compiles", (_, code) => expect(errorsIn(code)).toEqual([]));
