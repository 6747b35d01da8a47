import { authError } from "provider-plugin-kit";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { deviceCodeProvider } from "provider-plugin-kit/providers";
import { onTestFinished, vi } from "vitest";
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

/** An upstream with single-use refresh tokens: `rt-<n>` buys `rt-<n + 1>`, and a second use is refused. */
export function rotatingUpstream() {
  const spent = new Set();
  async function exchange(refreshToken) {
    upstream.calls.push(refreshToken);
    upstream.entered.open();
    upstream.fault?.();
    if (spent.has(refreshToken)) throw authError("revoked", "reused");
    spent.add(refreshToken);
    await upstream.hold;
    const n = Number(refreshToken.slice(3)) + 1;
    return { access_token: `at-${n}`, refresh_token: `rt-${n}` };
  }
  const upstream = {
    calls: [],
    /** Set to a promise to hold the next replies back, or to a function that throws in place of a reply. */
    hold: undefined,
    fault: undefined,
    entered: gate(),
    /** What the next login gives. */
    login: undefined,
    /** As the test plugin's `refresh`. */
    async refresh({ storage }, host) {
      const tokens = await exchange(storage.refresh_token);
      const expires = host.now() + HOUR;
      return { storage: { ...storage, ...tokens, expires }, expiresAt: new Date(expires) };
    },
    /** As the OAuth server of a shipped provider. */
    async transport(request) {
      const fields = new URLSearchParams(await request.text());
      if (request.url.endsWith("/device"))
        return Response.json({ device_code: "d", verification_uri: request.url });
      if (fields.has("device_code")) return Response.json({ ...upstream.login, expires_in: 3600 });
      return exchange(fields.get("refresh_token")).then(
        (tokens) => Response.json({ ...tokens, expires_in: 3600 }),
        ({ code }) =>
          Response.json({ error: code === "revoked" ? "invalid_grant" : "server_error" }, { status: 400 }),
      );
    },
  };
  return upstream;
}

/** The two kinds of plugin that host tests run with. Each gives `setUp` its options for an upstream. */
export const PLUGINS = {
  "the test plugin": (upstream) => ({
    plugins: [
      {
        identifier: "acme",
        parse: parseAcme,
        refresh: upstream.refresh,
        startLogin: () => ({ url: "https://acme.test", state: crypto.randomUUID() }),
        pollLogin(_, host) {
          const expires = host.now() + HOUR;
          const storage = { ...upstream.login, expires };
          return {
            status: "success",
            auth: { storage, account: storage.email, expiresAt: new Date(expires) },
          };
        },
      },
    ],
  }),
  deviceCodeProvider: (upstream) => ({
    transport: upstream.transport,
    plugins: [
      deviceCodeProvider({
        identifier: "acme",
        clientId: "id",
        tokenUrl: "https://acme.test/token",
        deviceAuthorizationUrl: "https://acme.test/device",
        identify: ({ email }) => ({ account: email }),
      }),
    ],
  }),
};

export const parseAcme = ({ json }) =>
  json.type === "acme"
    ? { handled: true, auth: { storage: json, expiresAt: json.expires && new Date(json.expires) } }
    : { handled: false };

/** A loaded host over a memory store whose methods can be made to fail, by name, through `broken`. */
export async function setUp({
  files = { "a.json": acmeFile() },
  auth = {},
  plugin = {},
  using,
  ...options
} = {}) {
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
    ["debug", "info", "warn", "error"].map((level) => [
      level,
      (message, fields) => logs.push({ level, message, fields }),
    ]),
  );
  /** Another process over the same files. */
  async function another(overrides = {}) {
    const host = createAuthHost({
      plugins,
      store,
      now: clock.now,
      log,
      onEvent: (event) => events.push(event),
      ...PLUGINS[using]?.(upstream),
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
  const importing = (name, file, given) => host.importFile(name, JSON.stringify(file), given);
  async function logIn(reply) {
    upstream.login = reply;
    return host.waitForLogin((await host.startLogin("acme")).state);
  }
  const eventTypes = () => events.map(({ type }) => type);
  return {
    host,
    another,
    disk,
    broken,
    accesses,
    clock,
    upstream,
    events,
    eventTypes,
    logs,
    read,
    edit,
    token,
    status,
    importing,
    logIn,
  };
}

export const fail = (error) => () => {
  throw error;
};

/** Fakes the timers and the system's clock until the test ends. The result makes `setUp` use that clock. */
export function useFakeTime() {
  vi.useFakeTimers({ now: manualClock().now() });
  onTestFinished(() => vi.useRealTimers());
  return { now: undefined };
}
