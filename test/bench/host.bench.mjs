import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { fileStore } from "provider-plugin-kit/node";
import { deviceCodeProvider } from "provider-plugin-kit/providers";
import { compare, longestStall } from "./measure.mjs";

const URLS = { tokenUrl: "https://acme.test/token", deviceAuthorizationUrl: "https://acme.test/device" };
const plugins = [deviceCodeProvider({ identifier: "acme", clientId: "id", ...URLS })];
const tokens = (n) => ({
  access_token: `at-${n}-`.padEnd(900, "a"),
  refresh_token: `rt-${n}-`.padEnd(90, "r"),
});
const fileText = (n, expired = "2099-01-01T00:00:00Z") =>
  JSON.stringify({
    type: "acme",
    ...tokens(n),
    email: `${n}@acme.test`,
    expired,
    last_refresh: "2020-01-01T00:00:00Z",
  });

async function loadedHost(store, options) {
  const host = createAuthHost({ plugins, store, ...options });
  const { loaded, broken } = await host.load();
  if (loaded.length === 0 || broken.length > 0) throw new Error("The files did not load");
  return host;
}

async function readAll(folder) {
  const names = await readdir(folder);
  const reader = async () => {
    while (names.length > 0) JSON.parse(await readFile(join(folder, names.pop()), "utf8"));
  };
  await Promise.all(Array.from({ length: 32 }, reader));
}

const usedBytes = () => process.memoryUsage().heapUsed + process.memoryUsage().arrayBuffers;

async function bytesEach(folder, size) {
  const used = () => {
    globalThis.gc();
    return usedBytes();
  };
  const before = used();
  const host = await loadedHost(fileStore(folder));
  await Promise.all(host.list().map(({ id }) => host.get(id)));
  const bytes = (used() - before) / size;
  await host.close();
  return bytes;
}

async function* singleCredential() {
  let issued = 0;
  const device = { device_code: "d", verification_uri: "https://acme.test" };
  const transport = async (request) => {
    await request.text();
    return Response.json(request.url === URLS.tokenUrl ? { ...tokens(++issued), expires_in: 3600 } : device);
  };
  const host = await loadedHost(memoryStore({ "a.json": fileText(0) }), { transport });
  const body = new URLSearchParams({ grant_type: "refresh_token", refresh_token: tokens(0).refresh_token });
  const input = "a 1 KB credential, in memory";
  const baseline = async () => (await transport(new Request(URLS.tokenUrl, { method: "POST", body }))).json();
  const exchange = { input, against: "one bare request and reply", baseline };
  yield compare({ ...exchange, path: "host `refresh`", ours: () => host.refresh("a.json") });
  async function logIn() {
    const { credentials } = await host.waitForLogin((await host.startLogin("acme")).state);
    await host.remove(credentials[0].id);
  }
  yield compare({ ...exchange, path: "device login, then `remove`", ours: logIn });
  const text = fileText(-1);
  const rewrite = {
    input,
    against: "parsing and writing the JSON",
    baseline: () => JSON.stringify(JSON.parse(text)),
  };
  yield compare({ ...rewrite, path: "`update`", ours: () => host.update("a.json", { prefix: "team" }) });
  yield compare({ ...rewrite, path: "`importFile`", ours: () => host.importFile("b.json", text) });
}

const namesUpTo = (size) => Array.from({ length: size }, (_, n) => `${n}.json`);
const credentials = (size) => `${size.toLocaleString("en")} credentials`;

const CALLS = 10_000;
const repeated = (get, names) => async () => {
  for (let call = 0; call < CALLS; call++) await get(names[(call * 7919) % names.length]);
};

async function* fromFiles(size) {
  const input = credentials(size);
  const folder = mkdtempSync(join(tmpdir(), "plugin-kit-bench-"));
  const names = namesUpTo(size);
  for (const [n, name] of names.entries()) writeFileSync(join(folder, name), fileText(n));
  const load = () => loadedHost(fileStore(folder));
  const reading = {
    input,
    against: "reading and parsing with `fs/promises`",
    baseline: () => readAll(folder),
  };
  yield compare({ ...reading, path: "`load` from `fileStore`", ours: load, rounds: 9, target: 2 });

  const host = await load();
  const busy = names.slice(0, 10);
  const map = new Map(names.map((name) => [name, {}]));
  yield compare({
    path: "`get`, in steady use",
    input: `10 of ${input}`,
    against: "awaiting a `Map` look-up",
    ours: repeated(host.get, busy),
    baseline: repeated((id) => map.get(id), busy),
    per: CALLS,
    target: 3,
  });

  if (size === 10_000) {
    // The clock moves on between calls, so that each credential was last used over a second ago.
    let calls = 0;
    const idle = await loadedHost(fileStore(folder), { now: () => Date.now() + calls });
    const nextName = () => names[(calls++ * 7919) % size];
    for (const _ of names) await idle.get(nextName());
    yield compare({
      path: "`get`, seldom used",
      input,
      against: "reading its file with `fs/promises`",
      ours: () => idle.get(names[(calls++ * 7919) % size]),
      baseline: () => readFile(join(folder, nextName()), "utf8"),
      target: 1.5,
    });
    const copy = () => Array.from(map.values(), (file) => ({ ...file, ...tokens(0) }));
    yield compare({
      path: "`list`",
      input,
      against: "making an object for each",
      ours: host.list,
      baseline: copy,
    });
    yield budget("`load`, longest stall", input, await longestStall(load), 100);
    const bytes = await bytesEach(folder, size);
    const value = `${(bytes / 1000).toFixed(1)} KB`;
    yield {
      path: "Memory per credential",
      input,
      value,
      ratio: bytes / fileText(0).length,
      against: "its file",
    };
  }
  rmSync(folder, { recursive: true });
}

/** A row for a time that has a limit of its own, in milliseconds. */
const budget = (path, input, ms, limit) => ({
  path,
  input,
  ms,
  ratio: ms / limit,
  against: `${limit} ms`,
  target: 1,
});

async function* hungRefresh() {
  const soon = new Date(Date.now() + 240_000).toISOString();
  const store = memoryStore({ "fresh.json": fileText(0), "due.json": fileText(1, soon) });
  let answer;
  const reply = new Promise((resolve) => {
    answer = resolve;
  });
  const host = await loadedHost(store, { transport: () => reply });
  host.startAutoRefresh();
  yield await compare({
    path: "`get`, while its refresh hangs",
    input: "auto-refresh on",
    against: "a fresh `get`",
    ours: repeated(host.get, ["due.json"]),
    baseline: repeated(host.get, ["fresh.json"]),
    per: CALLS,
    target: 1.2,
  });
  answer(new Response("", { status: 503 }));
  await host.close();
}

/** A host whose first `dueCount` credentials are due each time that the result is called. */
async function ticking(size, dueCount) {
  let time = Date.UTC(2030, 0, 1);
  const parse = ({ json }) => ({
    handled: true,
    auth: { storage: json, nextRefreshAfter: new Date(json.due) },
  });
  const files = namesUpTo(size).map((name, n) => [
    name,
    JSON.stringify({ refresh_token: `rt-${n}`, due: n < dueCount ? "2030" : "2099" }),
  ]);
  const refresh = ({ storage }) => ({
    storage: { refresh_token: `${storage.refresh_token.split(" ")[0]} ${time}` },
    nextRefreshAfter: new Date(time + 1),
  });
  const store = memoryStore(Object.fromEntries(files));
  const host = await loadedHost(store, {
    plugins: [{ identifier: "acme", parse, refresh }],
    now: () => time,
  });
  return () => {
    time += 1000;
    return host.refreshDue();
  };
}

async function* ticks() {
  for (const size of [1000, 10_000]) {
    yield compare({
      path: "A scheduler tick that refreshes 10",
      input: credentials(size),
      against: "the same among 10",
      ours: await ticking(size, 10),
      baseline: await ticking(10, 10),
    });
  }
}

export default async function* () {
  for (const size of [10, 1000, 10_000]) yield* fromFiles(size);
  yield* hungRefresh();
  yield* singleCredential();
  yield* ticks();
}
