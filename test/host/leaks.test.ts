import { inspect } from "node:util";
import fc from "fast-check";
import { redactAuth } from "provider-plugin-kit";
import { authDataArbitrary } from "provider-plugin-kit/arbitraries";
import { authorizationCodeProvider, deviceCodeProvider } from "provider-plugin-kit/providers";
import { expect, test } from "vitest";
import { acmeFile, HOUR, setUp } from "../support/hosts.js";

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
          parse: () => ({ handled: true, auth: { ...auth, label, disabled: false } }),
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
  expect([await disk.list(), await disk.read("a.json")]).toEqual([
    ["a.json"],
    expect.not.stringContaining("REDACTED"),
  ]);
});
