import { fakeHost } from "provider-plugin-kit/testing";
import { createPluginClient, createPluginHandler } from "provider-plugin-kit/wire";
import { expect, test } from "vitest";
import { acmePlugin, connect, refreshRequest } from "../../support/plugins.js";

const storage = {
  access_token: "CANARY-access-0123456789",
  odd: { list: ['CANARY "quoted"/é'] },
  pin: "CANARY",
};

/** Runs `leak` inside a plugin, and returns all that left it as log lines or as an error. */
async function leaked(leak, reply = "{}") {
  const misbehave = async (request, host) => {
    const text = await leak(request, host).catch((error) => error.message);
    host.log.error(`saw ${text}`, { text, error: new Error(text), [text]: [text], bytes: Buffer.from(text) });
    throw new Error(`failed: ${text}`, { cause: text });
  };
  const { client, traffic } = connect(
    acmePlugin({ refresh: misbehave, parse: misbehave, startLogin() {}, pollLogin: misbehave }),
  );
  const { auth } = await client.register({ configYaml: "client_secret: CANARY-yaml" });
  const host = fakeHost({
    fetch: () => new Response(reply),
    config: { proxyUrl: "http://u:CANARY-proxy@p.test" },
  });
  await auth
    .refresh(refreshRequest(storage, { attributes: { api_key: "CANARY-attribute" } }), host)
    .catch(() => {});
  await auth.parse({ json: storage }, host).catch(() => {});
  await auth.pollLogin({ state: "s", metadata: storage, callback: { code: "CANARY-code" } }, host);
  expect(host.logs).toHaveLength(3);
  return traffic
    .filter(({ method }) => method !== "host.http.do")
    .map(({ method, payload, reply }) => (method === "host.log" ? payload : reply))
    .join("\n");
}

const secretOf = (request) => request.storage ?? request.json ?? request.metadata;
const fetched = (host) => host.fetch("https://acme.test/token");

test.each([
  ["its whole request", async (request) => JSON.stringify(request)],
  ["its context", async (_, host) => JSON.stringify(host)],
  ["the start of a token", async (request) => secretOf(request).access_token.slice(0, 14)],
  ["a value, URL-encoded", async (request) => encodeURIComponent(secretOf(request).odd.list[0])],
  ["a token that it never held, by its name", async () => "refresh_token=CANARY-1 and Bearer CANARY-2"],
  [
    "a new token",
    async (_, host) => (await (await fetched(host)).json()).access_token,
    '{"access_token":"CANARY-new"}',
  ],
  ["a cut-off reply", async (_, host) => (await fetched(host)).text(), '{"jwe":"CANARY-0123456789abcdef'],
  [
    "a reply that is not JSON",
    async (_, host) => (await fetched(host)).text(),
    "<Session>CANARY-0123456789abcdef</Session>",
  ],
  ["a syntax error", async (_, host) => (await fetched(host)).json(), '{"a":CANARY-new}'],
])("a plugin that logs and throws %s leaks nothing", async (_, leak, reply = "{}") => {
  const output = await leaked(leak, reply);
  expect(output).toContain("failed: ");
  expect(output).not.toContain("CANARY");
});

test("an error's own words survive, on one line", async () => {
  const output = await leaked(
    async (_, host) => `${await (await fetched(host)).text()}\nHTTP 400`,
    '{"status":"PERMISSION_DENIED","code":"ExpiredTokenException","error":{"code":"refresh_token_reused"}}',
  );
  expect(output).toMatch(/PERMISSION_DENIED.*ExpiredTokenException/);
  expect(output).toContain(String.raw`refresh_token_reused\"}}\\u000aHTTP 400`);
});

test("the client scrubs a plugin that was not built with this library", async () => {
  const client = createPluginClient(async (method, payload, options) => {
    if (method !== "auth.refresh") return createPluginHandler(acmePlugin({ refresh() {} }))(method, payload);
    await client.handleHostCall(
      "host.log",
      JSON.stringify({ level: "WARNING", message: storage.access_token }),
      options,
    );
    return JSON.stringify({ ok: false, error: { message: atob(JSON.parse(payload).StorageJSON) } });
  });
  const host = fakeHost();
  const error = await (await client.register()).auth
    .refresh(refreshRequest(storage), host)
    .catch((thrown) => thrown);
  expect(host.logs).toEqual([{ level: "warn", message: "[REDACTED]" }]);
  expect(error.message).not.toContain("CANARY");
});
