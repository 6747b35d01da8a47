import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { fileStore } from "provider-plugin-kit/node";
import { deviceCodeProvider } from "provider-plugin-kit/providers";
import { compare } from "./measure.mjs";

const URLS = { tokenUrl: "https://acme.test/token", deviceAuthorizationUrl: "https://acme.test/device" };
const plugins = [deviceCodeProvider({ identifier: "acme", clientId: "id", ...URLS })];
const tokens = (n) => ({
  access_token: `at-${n}-`.padEnd(900, "a"),
  refresh_token: `rt-${n}-`.padEnd(90, "r"),
});
const fileText = (n) =>
  JSON.stringify({
    type: "acme",
    ...tokens(n),
    email: `${n}@acme.test`,
    expired: "2099-01-01T00:00:00Z",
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

async function bytesEach(folder, size) {
  const used = () => {
    globalThis.gc();
    return process.memoryUsage().heapUsed;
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
  const text = fileText(0);
  const rewrite = {
    input,
    against: "parsing and writing the JSON",
    baseline: () => JSON.stringify(JSON.parse(text)),
  };
  yield compare({ ...rewrite, path: "`update`", ours: () => host.update("a.json", { prefix: "team" }) });
  yield compare({ ...rewrite, path: "`importFile`", ours: () => host.importFile("b.json", text) });
}

export default async function* () {
  let bytesAtThousand;
  for (const size of [10, 1000, 10_000]) {
    const input = `${size.toLocaleString("en")} credentials`;
    const folder = mkdtempSync(join(tmpdir(), "plugin-kit-bench-"));
    const names = Array.from({ length: size }, (_, n) => `${n}.json`);
    for (const [n, name] of names.entries()) writeFileSync(join(folder, name), fileText(n));
    yield compare({
      path: "`load` from `fileStore`",
      input,
      against: "reading and parsing with `fs/promises`",
      ours: () => loadedHost(fileStore(folder)),
      baseline: () => readAll(folder),
      rounds: 9,
      target: 2,
    });

    const host = await loadedHost(fileStore(folder));
    const map = new Map(names.map((name) => [name, JSON.parse(readFileSync(join(folder, name), "utf8"))]));
    const inTurn = (get) => async () => {
      for (let call = 0; call < 10_000; call++) await get(names[(call * 7919) % size]);
    };
    const fresh = await loadedHost(fileStore(folder), { maxStaleMs: 600_000 });
    const lookUp = {
      input,
      against: "awaiting a `Map` look-up",
      baseline: inTurn((id) => map.get(id)),
      per: 10_000,
    };
    yield compare({ ...lookUp, path: "`get`, fresh", ours: inTurn(fresh.get), target: 10 });
    const copy = {
      input,
      against: "a shallow copy of each file",
      baseline: () => Array.from(map.values(), (file) => ({ ...file })),
    };
    if (size === 10_000)
      yield compare({ ...copy, path: "`refreshDue`, nothing due", ours: () => host.refreshDue() });
    if (size === 10_000) yield compare({ ...copy, path: "`list`", ours: () => host.list() });

    const bytes = size >= 1000 && (await bytesEach(folder, size));
    if (size === 1000) bytesAtThousand = bytes;
    if (size > 1000)
      yield {
        path: "Memory per 1 KB credential",
        input,
        value: `${(bytes / 1000).toFixed(1)} KB`,
        ratio: bytes / bytesAtThousand,
        against: "the same at 1,000",
      };
    rmSync(folder, { recursive: true });
  }
  yield* singleCredential();
}
