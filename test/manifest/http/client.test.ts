import { buildManifest } from "provider-plugin-kit";
import { createManifestClient } from "provider-plugin-kit/http";
import { expect, test, vi } from "vitest";
import { entry } from "../../support/entries.js";
import { manualClock, serve } from "../../support/server.js";

const manifest = buildManifest([entry()]);
const text = JSON.stringify(manifest);
const good = (response, headers = {}) =>
  response.writeHead(200, { etag: '"1"', "cache-control": "max-age=30", ...headers }).end(text);

async function setUp(options = {}) {
  const host = { answer: good, requests: [] };
  const origin = await serve((request, response) => {
    host.requests.push(request.headers["if-none-match"]);
    host.answer(response);
  });
  const clock = manualClock();
  const errors = [];
  const url = `${origin}/m?key=secret`;
  const client = createManifestClient({
    url,
    now: clock.now,
    onError: (error) => errors.push(error),
    ...options,
  });
  return { host, clock, errors, client };
}

test("max-age is honoured, less the Age, and renewed by a 304; concurrent calls share one request", async () => {
  const { host, clock, client } = await setUp();
  host.answer = (response) => good(response, { age: "10" });
  await Promise.all([client.get(), client.get(), client.refresh()]);
  host.answer = (response) => response.writeHead(304).end();
  for (const [ms, requests] of [
    [19_999, 1],
    [1, 2],
    [29_999, 2],
    [1, 3],
    [-3_600_000, 4],
  ]) {
    clock.advance(ms);
    expect(await client.get()).toEqual(manifest);
    expect(host.requests).toHaveLength(requests);
  }
  expect(host.requests.slice(0, 2)).toEqual([undefined, '"1"']);
});

const FAULTS = {
  "HTTP 500": (response) => response.writeHead(500).end("secret"),
  "timed out": () => {},
  "timed out after": (response) => response.writeHead(200).write("{"),
  UND_ERR_SOCKET: (response) =>
    response.writeHead(200, { "content-length": 999 }).write("{", () => response.destroy()),
  "cut off": (response) => response.writeHead(200, { etag: '"2"' }).end(text.slice(0, 50)),
  HTML: (response) => response.end("<html>secret</html>"),
  providers: (response) => response.end('{"schemaVersion":1,"generatedFrom":"x"}'),
  schemaVersion: (response) => response.end(JSON.stringify({ ...manifest, schemaVersion: 2 })),
  "over 10000 bytes": (response) => response.writeHead(200).write(" ".repeat(20_000)),
};

test.each(Object.keys(FAULTS))("the last good manifest outlives a fault reported as: %s", async (cause) => {
  const { host, clock, errors, client } = await setUp({
    timeoutMs: cause.startsWith("timed") ? 500 : 30_000,
    maxBytes: 10_000,
  });
  await client.get();
  host.answer = FAULTS[cause];
  clock.advance(30_000);
  expect(await client.get()).toEqual(manifest);
  await expect(client.refresh()).rejects.toThrow(cause);
  expect(client.snapshot()).toEqual({ etag: '"1"', manifest });
  expect(errors).toHaveLength(2);
  expect(errors[0].message).not.toContain("secret");
});

test("while the host is down it backs off, and only the caller that probes waits", async () => {
  const { host, clock, client } = await setUp();
  await client.get();
  host.answer = FAULTS["HTTP 500"];
  clock.advance(30_000);
  for (let second = 0; second < 300; second++) {
    await client.get();
    clock.advance(1000);
  }
  expect(host.requests.length).toBeGreaterThan(8);
  expect(host.requests.length).toBeLessThan(15);

  let held;
  host.answer = (response) => {
    held = response;
  };
  clock.advance(60_000);
  const probe = client.get();
  await vi.waitUntil(() => held);
  expect(await client.get()).toEqual(manifest);
  held.end(JSON.stringify(buildManifest([entry({ id: "new" })])));
  expect((await probe).providers[0].id).toBe("new");
});

const inTwoMinutes = new Date(manualClock().now() + 150_000).toUTCString();

test.each([
  [503, "120", 120_000],
  [429, inTwoMinutes, 120_000],
  [503, "Tuesday, 01-Jan-30 00:02:30 GMT", 120_000],
  [503, "Tue Jan  1 00:02:30 2030", 120_000],
  [503, "999999999", 3_600_000],
])("after a %i with Retry-After: %s, get asks nothing for %i ms", async (status, header, waitMs) => {
  const { host, clock, errors, client } = await setUp();
  await client.get();
  host.answer = (response) => response.writeHead(status, { "retry-after": header }).end();
  clock.advance(30_000);
  await client.get();
  expect(errors).toMatchObject([{ code: "fetch-failed", retryAfterMs: waitMs }]);
  clock.advance(waitMs - 1);
  expect(await client.get()).toEqual(manifest);
  expect(host.requests).toHaveLength(2);
  clock.advance(1);
  await client.get();
  expect(host.requests).toHaveLength(3);
});

test.each(["0", "-5", "soon 7", "Mon, 01 Jan 2001 00:00:00 GMT"])(
  "Retry-After: %s leaves the usual backoff",
  async (header) => {
    const { host, clock, client } = await setUp();
    host.answer = (response) => response.writeHead(503, { "retry-after": header }).end();
    for (const [ms, requests] of [
      [0, 1],
      [500, 1],
      [500, 2],
    ]) {
      clock.advance(ms);
      await expect(client.get()).rejects.toThrow("503");
      expect(host.requests).toHaveLength(requests);
    }
  },
);

const serving =
  (...ids) =>
  (response) =>
    response.end(JSON.stringify(buildManifest(ids.map((id) => entry({ id })))));

test("an empty manifest may come first, but does not replace a full one", async () => {
  const { host, clock, errors, client } = await setUp();
  host.answer = serving();
  expect((await client.get()).providers).toEqual([]);
  host.answer = good;
  await client.refresh();
  host.answer = serving();
  clock.advance(30_000);
  expect(await client.get()).toEqual(manifest);
  expect(client.snapshot()).toEqual({ etag: '"1"', manifest });
  expect(errors).toMatchObject([
    { code: "invalid-manifest", message: expect.stringContaining("no providers") },
  ]);
});

test("the host's own test replaces that rule", async () => {
  const accept = async (next, current) => next.providers.length >= current.providers.length - 1;
  const { host, client } = await setUp({ accept, cached: { manifest } });
  host.answer = serving();
  expect((await client.refresh()).providers).toEqual([]);
  host.answer = serving("a", "b", "c");
  await client.refresh();
  host.answer = serving("a");
  await expect(client.refresh()).rejects.toThrow("accept refused it");
  expect(client.snapshot().manifest.providers).toHaveLength(3);
});

test("a test that throws keeps the manifest out", async () => {
  const { client } = await setUp({ accept: () => JSON.parse("secret") });
  await expect(client.get()).rejects.toMatchObject({
    code: "invalid-manifest",
    message: expect.not.stringContaining("secret"),
  });
});

test("get does not wait out a long timeout when it has a manifest", async () => {
  const { host, client } = await setUp({ cached: { manifest }, timeoutMs: 600_000 });
  host.answer = () => {};
  expect(await Promise.all([client.get(), client.get()])).toEqual([manifest, manifest]);
});

test("with nothing cached, a 304 is asked about once more, and then fails", async () => {
  const { host, clock, client } = await setUp();
  host.answer = (response) => response.writeHead(304).end();
  await expect(client.get()).rejects.toMatchObject({ code: "fetch-failed" });
  await expect(client.get()).rejects.toThrow("304");
  expect(host.requests).toEqual([undefined, undefined]);
  host.answer = good;
  clock.advance(1000);
  expect(await client.get()).toEqual(manifest);
});

test("a snapshot carries the client through a restart while the host is down", async () => {
  const first = await setUp();
  await first.client.get();
  const { host, client } = await setUp({ cached: JSON.parse(JSON.stringify(first.client.snapshot())) });
  host.answer = FAULTS["HTTP 500"];
  expect(await client.get()).toEqual(manifest);
  expect(host.requests).toEqual(['"1"']);
});

test.each([{ etag: '"1"', manifest: { schemaVersion: 1 } }, { etag: '"1"' }, "junk"])(
  "a corrupt cache %j sends no If-None-Match",
  async (cached) => {
    const { host, errors, client } = await setUp({ cached });
    expect(await client.get()).toEqual(manifest);
    expect(host.requests).toEqual([undefined]);
    expect(errors).toMatchObject([{ code: "invalid-manifest" }]);
  },
);

test.each([
  ["ignores its signal", () => new Promise(() => {})],
  ["throws", () => JSON.parse("secret")],
])("a fetch that %s, and an onError that throws, do no harm", async (_, fetch) => {
  const onError = () => JSON.parse("");
  const client = createManifestClient({
    url: "http://gateway.test",
    fetch,
    timeoutMs: 10,
    cached: { manifest },
    onError,
  });
  expect(await client.get()).toEqual(manifest);
  await expect(client.refresh()).rejects.toThrow(/timed out after 10 ms$|SyntaxError$/);
});
