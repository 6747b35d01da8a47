import { createHash } from "node:crypto";
import { inspect } from "node:util";
import fc from "fast-check";
import { redactAuth } from "provider-plugin-kit";
import { authDataArbitrary } from "provider-plugin-kit/arbitraries";
import { authorizationCodeProvider, deviceCodeProvider } from "provider-plugin-kit/providers";
import { expect, test } from "vitest";
import { acmeFile, HOUR, setUp } from "../../support/hosts.js";

const shown = (value) =>
  inspect(value, { depth: null, showHidden: false, maxStringLength: null }) + JSON.stringify(value);
const oauth = { clientId: "id", clientSecret: "CANARY-client", tokenUrl: "https://acme.test/token" };

const FAULTS = {
  "a cut-off reply": () => new Response('{"access_token":"CANARY-new","refresh_'),
  "an error that echoes the request": async (request) =>
    Response.json({ error: "invalid_grant", error_description: await request.text() }, { status: 400 }),
  "an error code that is a token": () => Response.json({ error: "CANARY-refresh" }, { status: 400 }),
  "an HTML page": async (request) => new Response(`<p>${await request.text()}`, { status: 502 }),
  "a redirect": () => Response.redirect("https://evil.test/?t=CANARY-url", 307),
  "a transport that quotes everything": async (request, via) =>
    Promise.reject(new Error(`${await request.text()} ${via.proxyUrl}`, { cause: via })),
  "a store that quotes the file": () =>
    Response.json({ access_token: "CANARY-new", refresh_token: "CANARY-newer" }),
};

test.each(Object.keys(FAULTS))("%s leaks nothing, in a refresh or in either login", async (name) => {
  const device = Response.json({
    device_code: "CANARY-device",
    user_code: "AB",
    verification_uri: "https://acme.test",
  });
  const { host, broken, clock, logs, events } = await setUp({
    files: {
      "a.json": acmeFile({
        access_token: "CANARY-access",
        refresh_token: "CANARY-refresh",
        proxy_url: "http://u:CANARY-proxy@p.test",
      }),
      "b.json": '{"token":CANARY-file}',
    },
    plugins: [
      deviceCodeProvider({
        ...oauth,
        identifier: "acme",
        deviceAuthorizationUrl: "https://acme.test/device",
      }),
      authorizationCodeProvider({
        ...oauth,
        identifier: "code",
        authorizationUrl: "https://acme.test/auth",
        identify: (tokens) => JSON.parse(tokens.access_token),
      }),
    ],
    transport: async (request, via) =>
      request.url.endsWith("/device") ? device : FAULTS[name](request, via),
  });
  broken.add("write");
  const seen = [host.report];
  const note = (promise) => promise.catch((error) => error).then((result) => seen.push(result) && result);
  await note(host.refresh("a.json"));
  clock.advance(HOUR);
  await note(host.get("a.json"));
  await note(host.update("a.json", { label: "A" }));
  await note(host.pollLogin((await note(host.startLogin("acme"))).state));
  const { state } = await note(host.startLogin("code", { redirectUrl: "http://localhost/cb" }));
  for (const given of ["wrong", state])
    await note(host.submitCallback(`/cb?code=CANARY-code&state=${given}`));
  await note(host.pollLogin(state));
  expect(events.length).toBeGreaterThan(0);
  expect(shown([seen, logs, events, host.list(), await host.close()])).not.toContain("CANARY");
});

test("a stored credential shows no secret when it is printed, and gives them when they are read", async () => {
  await fc.assert(
    fc.asyncProperty(authDataArbitrary(), async (auth) => {
      const label = `key ${auth.storage.access_token}`;
      const { host } = await setUp({
        auth: {
          parse: () => ({ handled: true, auth: { ...auth, label, disabled: false, expiresAt: undefined } }),
          refresh: undefined,
        },
      });
      const credential = await host.get(host.report.loaded[0]);
      expect(credential.storage).toEqual(auth.storage);
      expect(
        shown([credential, host.list()]) +
          inspect([credential.storage, credential.metadata, credential.attributes]),
      ).not.toContain("SECRET-");
    }),
    { numRuns: 50 },
  );
});

test("no redacted value can be written to the store", async () => {
  const redacted = (request) => redactAuth(request).storage;
  const auth = {
    refresh: (request) => ({
      storage: { ...redacted(request), access_token: "new" },
      metadata: redacted(request),
    }),
    startLogin: () => ({ url: "https://acme.test", state: "s" }),
    pollLogin: () => ({ status: "success", auth: redactAuth({ storage: acmeFile() }) }),
  };
  const { host, disk, read } = await setUp({
    auth,
    files: { "a.json": acmeFile({ proxy_url: "http://u:pw@p.test" }) },
    transport: fetch,
  });
  const copy = JSON.parse(JSON.stringify(await host.refresh("a.json")));
  for (const edit of [{ proxyUrl: copy.proxyUrl }, { metadata: copy.storage }])
    await expect(host.update("a.json", edit)).rejects.toThrow("redacted");
  expect((await host.waitForLogin((await host.startLogin("acme")).state)).message).toContain("redacted");
  expect(await read()).toMatchObject({ access_token: "new", refresh_token: "rt-0" });
  expect(await disk.list()).toEqual(["a.json"]);
  expect(await disk.read("a.json")).not.toContain("REDACTED");
});

/** What an operator can see after a refresh that fails with the message that `describe` gives. */
async function afterFailure(file, describe) {
  const refresh = async (request, host) => Promise.reject(new Error(await describe(request, host)));
  const transport = async () =>
    new Response("", {
      status: 500,
      headers: { "x-acme-next": "CANARY-reply", "x-request-id": "req-0123456789abcdef" },
    });
  const { host, logs, events } = await setUp({
    files: { "a.json": acmeFile(file) },
    auth: { refresh },
    transport,
  });
  const error = await host.refresh("a.json").catch((thrown) => thrown);
  return { message: error.message, output: shown([error, host.list(), logs, events]) };
}

test.each([
  ["the path", "https://acme.test/bot1CANARY/renew", {}],
  ["the query", "https://acme.test/renew?t=CANARY-1&x=a%2FCANARY", {}],
  ["a header", "https://acme.test/renew", { "x-acme-auth": "CANARY", "x-sig": "v1 CANARY-2" }],
])("a token that a plugin made, and sent in %s, is redacted", async (_, url, headers) => {
  const { message, output } = await afterFailure({}, async (_, host) => {
    const reply = await host.fetch(url, { headers });
    return `${url} ${Object.values(headers)} answered ${[...reply.headers.values()]}`;
  });
  expect(output).not.toContain("CANARY");
  expect(message).toMatch(/acme\.test.*renew.*req-0123456789abcdef/);
});

test("plain words of the file survive in an error, unless they are a password", async () => {
  const file = {
    auth_method: "oauth",
    status: "active",
    note: "ask the billing team",
    tokens: { scope: "openid" },
    password: "hunter",
  };
  const text = "oauth user is inactive, ask the billing team for openid";
  expect((await afterFailure(file, () => `${text} hunter`)).message).toBe(`${text} [REDACTED]`);
});

test("any 12 characters of a large credential are found, however they are escaped", async () => {
  const parts = Array.from({ length: 2000 }, (_, n) =>
    createHash("sha512").update(`${n}`).digest("base64").repeat(20),
  );
  const piece = parts[1234].slice(70, 100);
  const { message } = await afterFailure(
    { parts },
    () => `<${parts[7].slice(5, 17)}> <${encodeURIComponent(piece)}>`,
  );
  expect(message).toBe("<[REDACTED]> <[REDACTED]>");
});

test.each([12, 13, 40])("every run of 12 characters in a secret of %i is found", async (length) => {
  const secret = createHash("sha256").update("secret").digest("hex").slice(0, length);
  for (let start = 0; start + 12 <= length; start++) {
    const { message } = await afterFailure({ parts: [secret] }, () => `<${secret.slice(start, start + 12)}>`);
    expect(message).toBe("<[REDACTED]>");
  }
});

test("each part of a credential prints redacted, at any depth", async () => {
  const tokens = { access_token: "CANARY-a", list: [{ odd: "CANARY-b" }] };
  const parse = ({ json }) => ({
    handled: true,
    auth: { storage: json, metadata: { headers: { a: "CANARY-a", plan: "pro" } } },
  });
  const { host } = await setUp({ files: { "a.json": { type: "acme", tokens } }, auth: { parse } });
  const { storage, metadata } = await host.get("a.json");
  const printed = inspect([
    storage.tokens,
    storage.tokens.list,
    storage.tokens.list[0],
    { ...storage.tokens.list },
    metadata.headers,
  ]);
  expect(printed).not.toContain("CANARY");
  expect(printed).toMatch(/access_token.*odd.*pro/s);
  expect(storage.tokens).toEqual(tokens);
});
