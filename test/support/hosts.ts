import { authError } from "provider-plugin-kit";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { onTestFinished } from "vitest";
import { acmePlugin, gate } from "./plugins.js";
import { manualClock } from "./server.js";

export const HOUR = 3_600_000;

/** A file whose tokens are the `n`th of their grant. `expires` is relative to the test clock's start. */
export const acmeFile = (fields = {}, n = 0) => ({
  type: "acme",
  access_token: `at-${n}`,
  refresh_token: `rt-${n}`,
  expires: manualClock().now() + HOUR,
  ...fields,
});

/** An upstream with single-use refresh tokens, which ends the grant when one is used twice. */
export function rotatingUpstream() {
  const spent = new Set();
  const upstream = {
    calls: [],
    /** Set to a promise to hold the next replies back, or to a function that throws in place of a reply. */
    hold: undefined,
    fault: undefined,
    entered: gate(),
    async refresh({ id, storage }, host) {
      upstream.calls.push(storage.refresh_token);
      upstream.entered.open();
      upstream.fault?.();
      const key = `${id} ${storage.refresh_token}`;
      if (spent.has(key)) throw authError("revoked", "reused");
      spent.add(key);
      await upstream.hold;
      const n = Number(storage.refresh_token.slice(3)) + 1;
      const expires = host.now() + HOUR;
      return {
        storage: { ...storage, access_token: `at-${n}`, refresh_token: `rt-${n}`, expires },
        expiresAt: new Date(expires),
      };
    },
  };
  return upstream;
}

export const parseAcme = ({ json }) =>
  json.type === "acme"
    ? { handled: true, auth: { storage: json, expiresAt: json.expires && new Date(json.expires) } }
    : { handled: false };

/** A loaded host over a memory store whose methods can be made to fail, by name, through `broken`. */
export async function setUp({ files = { "a.json": acmeFile() }, auth = {}, plugin = {}, ...options } = {}) {
  const texts = Object.entries(files).map(([name, file]) => [
    name,
    typeof file === "string" ? file : JSON.stringify(file),
  ]);
  const disk = memoryStore(Object.fromEntries(texts));
  const [broken, accesses, events, logs] = [new Set(), [], [], []];
  const store = Object.fromEntries(
    Object.keys(disk).map((method) => [
      method,
      async (...args) => {
        accesses.push(method);
        if (broken.has(method))
          throw Object.assign(new Error(`cannot ${method} ${args[1]}`), { code: "ENOSPC" });
        return disk[method](...args);
      },
    ]),
  );
  const [clock, upstream] = [manualClock(), rotatingUpstream()];
  const plugins = [acmePlugin({ parse: parseAcme, refresh: upstream.refresh, ...auth }, plugin)];
  const log = Object.fromEntries(
    ["debug", "info", "warn", "error"].map((level) => [level, (...line) => logs.push([level, ...line])]),
  );
  /** Another process over the same files. */
  async function another(overrides = {}) {
    const host = createAuthHost({
      plugins,
      store,
      now: clock.now,
      log,
      onEvent: (event) => events.push(event),
      ...options,
      ...overrides,
    });
    onTestFinished(() => void host.close());
    return Object.assign(host, { report: await host.load() });
  }
  const read = async (name = "a.json") => JSON.parse((await disk.read(name)) ?? "null");
  const edit = async (fields, name = "a.json") =>
    disk.write(name, JSON.stringify({ ...(await read(name)), ...fields }));
  const host = await another();
  const token = async (id = "a.json", from = host) => (await from.get(id)).storage.access_token;
  const status = (from = host) => from.list()[0]?.status;
  return { host, another, disk, broken, accesses, clock, upstream, events, logs, read, edit, token, status };
}

export const fail = (error) => () => {
  throw error;
};
