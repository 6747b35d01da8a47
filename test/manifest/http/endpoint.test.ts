import { createHash } from "node:crypto";
import { buildManifest } from "provider-plugin-kit";
import {
  createManifestClient,
  MANIFEST_PATH,
  manifestEndpoint,
  manifestUrl,
  manifestUrlHeader,
} from "provider-plugin-kit/http";
import { describe, expect, test } from "vitest";
import { entry, thrown } from "../../support/entries.js";
import { serve } from "../../support/server.js";

const manifest = buildManifest([entry({ models: [{ id: "模型" }] })]);
const etag = `"${createHash("sha256").update(JSON.stringify(manifest)).digest("base64url")}"`;
const { respond, fetch: handle } = manifestEndpoint(manifest);

test("on node:http: 200, then 304, then 200 after the registry changes", async () => {
  let current = manifest;
  const statuses = [];
  const endpoint = manifestEndpoint(() => current);
  const origin = await serve(async (request, response) => {
    const { status, headers, body } = await endpoint.respond(request);
    statuses.push(status);
    response.writeHead(status, headers).end(body);
  });
  const url = manifestUrl({ origin });
  const client = createManifestClient({ url });
  const conditional = () => fetch(url, { headers: { "If-None-Match": etag } });

  expect(await (await fetch(url)).json()).toEqual(manifest);
  expect(await client.get()).toEqual(manifest);
  expect(await (await conditional()).text()).toBe("");
  expect(await client.refresh()).toEqual(manifest);
  current = buildManifest([entry({ id: "other" })]);
  expect(await (await conditional()).json()).toEqual(current);
  expect(await client.refresh()).toEqual(current);
  expect(statuses).toEqual([200, 200, 304, 304, 200, 200]);
});

test.each([
  [{ "if-none-match": etag }, 304],
  [{ "If-None-Match": `W/${etag}` }, 304],
  [{ "IF-NONE-MATCH": ['"a"', ` "b,c" , ${etag}`] }, 304],
  [new Headers({ "If-None-Match": "*" }), 304],
  [{ "if-none-match": '"a,*,b"' }, 200],
  [{ "if-none-match": etag.slice(1, -1) }, 200],
  [{ get: "a header with that name" }, 200],
])("%j gives %i", async (headers, status) => {
  const reply = await respond({ method: "GET", headers });
  expect(reply).toMatchObject({ status, headers: { etag, "cache-control": "public, max-age=60" } });
  expect(reply.body === undefined).toBe(status === 304);
});

test("HEAD and OPTIONS work, and other methods get 405", async () => {
  const get = await respond({ method: "GET" });
  expect(await respond({ method: "HEAD" })).toEqual({ status: 200, headers: get.headers });
  expect(get.headers["content-length"]).toBe(String(get.body.length));
  for (const [method, status] of [
    ["OPTIONS", 204],
    ["POST", 405],
  ]) {
    const response = await handle(new Request("http://gateway.test", { method }));
    expect(response.status).toBe(status);
    expect(response.headers.get("allow")).toBe("GET, HEAD, OPTIONS");
  }
});

test("the body is computed once, and every response can be read", async () => {
  expect((await respond({})).body).toBe((await respond({})).body);
  for (let round = 0; round < 2; round++) {
    expect(await (await handle(new Request("http://gateway.test"))).json()).toEqual(manifest);
  }
});

test("an asynchronous source is awaited, and its failure is not remembered", async () => {
  let source = () => Promise.reject(new Error("the database is down"));
  const endpoint = manifestEndpoint(() => source());
  await expect(endpoint.respond({})).rejects.toThrow("the database is down");
  source = async () => manifest;
  const first = await endpoint.respond({});
  expect(first.headers.etag).toBe(etag);
  expect((await endpoint.respond({})).body).toBe(first.body);
});

test("sources that finish out of order each give their own body and ETag", async () => {
  const other = buildManifest([entry({ id: "other" })]);
  const pending = [];
  const endpoint = manifestEndpoint(() => new Promise((resolve) => pending.push(resolve)));
  const slow = endpoint.respond({});
  const fast = endpoint.respond({});
  pending[1](other);
  pending[0](manifest);
  expect((await slow).headers.etag).toBe(etag);
  expect(JSON.parse(new TextDecoder().decode((await fast).body))).toEqual(other);
});

test("a manifest that is rebuilt keeps its body until its content changes", async () => {
  const registry = [entry()];
  const endpoint = manifestEndpoint(() => buildManifest(registry));
  const first = await endpoint.respond({});
  expect((await endpoint.respond({})).body).toBe(first.body);
  registry[0].timeoutMs = 5;
  const changed = await endpoint.respond({});
  expect(changed.headers.etag).not.toBe(first.headers.etag);
  expect(JSON.parse(new TextDecoder().decode(changed.body))).toEqual(buildManifest(registry));
});

test.each([
  ["a registry", { acme: entry() }],
  ["a registry's entries in a copy of a manifest", { ...manifest, providers: [entry()] }],
  [
    "the same in an heir of a manifest",
    Object.create(manifest, { providers: { value: [entry()], enumerable: true } }),
  ],
  ["nothing", undefined],
])("%s, passed by mistake, is not published", async (_, mistake) => {
  let source = manifest;
  const endpoint = manifestEndpoint(() => source);
  await endpoint.respond({});
  source = mistake;
  await expect(endpoint.respond({})).rejects.toMatchObject({ code: "invalid-manifest" });
});

describe("manifestUrl", () => {
  const env = (value) => ({ OMNIROUTE_PROVIDER_MANIFEST_URL: value });

  test.each([
    [{ origin: "https://gw.test/" }, `https://gw.test${MANIFEST_PATH}`],
    [{ origin: "http://gw.test:8080/base//", env: env(" ") }, `http://gw.test:8080/base${MANIFEST_PATH}`],
    [{ origin: "https://gw.test", env: env(" https://cdn.test/é.json ") }, "https://cdn.test/%C3%A9.json"],
  ])("%j", (location, url) => {
    expect(manifestUrlHeader(location)).toEqual({ "X-OmniRoute-Provider-Manifest-Url": url });
  });

  test.each([
    [{}, "Pass origin"],
    [{ origin: "gw.test:8080" }, "http(s)"],
    [{ env: env("file:///secret") }, "http(s)"],
    [{ env: env("https://gw.test/\r\nX-Evil: secret") }, "line break"],
    [{ origin: "https://user:secret@gw.test" }, "password"],
    [{ origin: "https://gw.test?key=secret" }, "query"],
  ])("refuses %j", (location, cause) => {
    const { message } = thrown(() => manifestUrl(location));
    expect(message).toContain(cause);
    expect(message).not.toContain("secret");
  });
});
