// Two hosts share the files of two accounts. The model is the upstream's own record of every token.
import fc from "fast-check";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { deviceCodeProvider } from "provider-plugin-kit/providers";
import { expect, test } from "vitest";
import { manualClock } from "../../support/server.js";

const ACCOUNTS = ["ann", "bob"];

/** A token is named by its kind, its account, the login that began its chain, and its place in that chain. */
const tokenName = (kind, { account, login, step }) => `${kind}-${account}-${login}-${step}`;

function parseToken(token) {
  const [, account, login, step] = token.split("-");
  return { account, login, step: Number(step) };
}

/** Refresh tokens work once, and sending one again ends its chain. Teammates share an `account_id`. */
function createUpstream() {
  const newestStep = new Map();
  const ended = new Set();
  const upstream = {
    loggingIn: undefined,
    sent: [],
    isLive(token) {
      const { login, step } = parseToken(token);
      return newestStep.get(login) === step && !ended.has(login);
    },
    async transport(request) {
      const fields = new URLSearchParams(await request.text());
      if (request.url.endsWith("/device"))
        return Response.json({ device_code: "d", verification_uri: request.url });
      if (fields.has("device_code"))
        return issue({ account: upstream.loggingIn, login: `L${newestStep.size}`, step: 0 });
      const token = fields.get("refresh_token");
      const place = parseToken(token);
      upstream.sent.push(token);
      if (upstream.isLive(token)) return issue({ ...place, step: place.step + 1 });
      ended.add(place.login);
      return Response.json({ error: "invalid_grant" }, { status: 400 });
    },
  };
  function issue(place) {
    newestStep.set(place.login, place.step);
    const tokens = { access_token: tokenName("at", place), refresh_token: tokenName("rt", place) };
    return Response.json({ ...tokens, expires_in: 3600, session: tokenName("session", place) });
  }
  return upstream;
}

const provider = deviceCodeProvider({
  identifier: "acme",
  clientId: "id",
  tokenUrl: "https://acme.test/token",
  deviceAuthorizationUrl: "https://acme.test/device",
  afterTokens({ tokens }) {
    const { account } = parseToken(tokens.access_token);
    return { account, email: `${account}@acme.test`, account_id: "team", session: tokens.session };
  },
});

async function createWorld() {
  const world = {
    disk: memoryStore(),
    clock: manualClock(),
    upstream: createUpstream(),
    hosts: [],
    /** For each host: the latest step of each chain that it has read or written since it started. */
    seen: [],
    /** By file name: whose it is, the keys that the operator has put there, and every text that it has had. */
    files: new Map(),
  };
  world.startHost = async (index) => {
    const seen = new Map();
    function note(text) {
      if (!text) return text;
      const { login, step } = parseToken(JSON.parse(text).refresh_token);
      seen.set(login, Math.max(step, seen.get(login) ?? 0));
      return text;
    }
    const { disk, upstream, clock } = world;
    const store = {
      ...disk,
      read: async (name) => note(await disk.read(name)),
      write: (name, text) => disk.write(name, note(text)),
    };
    world.seen[index] = seen;
    world.hosts[index] = createAuthHost({
      plugins: [provider],
      store,
      transport: upstream.transport,
      now: clock.now,
    });
    await world.hosts[index].load();
  };
  await world.startHost(0);
  await world.startHost(1);
  return world;
}

const readFile = async ({ disk }, name) => JSON.parse(await disk.read(name));
const pick = (items, choice) => items[choice % items.length];

/** Each action is one host's or the operator's, on the file `name`. `choice` picks whatever else it needs. */
const ACTIONS = {
  async login(world, { host, choice }) {
    const account = pick(ACCOUNTS, choice);
    world.upstream.loggingIn = account;
    const { credentials } = await host.waitForLogin((await host.startLogin("acme")).state);
    const { fileName } = credentials[0];
    if (!world.files.has(fileName)) world.files.set(fileName, { account, keys: {}, texts: [] });
    expect(world.upstream.isLive((await readFile(world, fileName)).refresh_token), "the login was lost").toBe(
      true,
    );
  },

  async refresh(world, { host, index, name }, counts) {
    const { upstream } = world;
    const grant = (await readFile(world, name)).refresh_token;
    const wasWorking = upstream.isLive(grant);
    upstream.sent.length = 0;
    const seenBefore = new Map(world.seen[index]);
    const error = await host.refresh(name).then(
      () => undefined,
      (thrown) => thrown,
    );
    if (wasWorking) expect(error, "a working credential was refused").toBeUndefined();
    for (const other of wasWorking && upstream.sent.includes(grant) ? world.files.keys() : []) {
      expect((await readFile(world, other)).refresh_token, "a copy was left with the spent grant").not.toBe(
        grant,
      );
    }
    if (error?.code === "conflict") counts.refused++;
    for (const token of upstream.sent) {
      const { login, step } = parseToken(token);
      expect(step, "a grant was sent after its successor was seen").toBeGreaterThanOrEqual(
        seenBefore.get(login) ?? 0,
      );
    }
  },

  /** Copies a text that the file has, or once had. Every other copy is for another project, and so is no true copy. */
  async copy(world, { name, choice }) {
    const { account, texts } = world.files.get(name);
    const keys = choice % 2 ? { project: `project ${world.files.size}` } : {};
    const copy = `copy-${world.files.size}.json`;
    world.files.set(copy, { account, keys, texts: [] });
    await world.disk.write(copy, JSON.stringify({ ...JSON.parse(pick(texts, choice >> 1)), ...keys }));
  },

  /** An editor saves an old tab, while a host that has read the file's present text is running. */
  async staleSave(world, { host, name, choice }, counts) {
    const file = world.files.get(name);
    await host.load();
    const before = await readFile(world, name);
    const tab = JSON.parse(pick(file.texts, choice));
    file.keys.note = `note ${choice}`;
    await world.disk.write(name, JSON.stringify({ ...tab, ...file.keys }));
    await host.load();
    await new Promise(setImmediate);
    if (tab.refresh_token === before.refresh_token || !world.upstream.isLive(before.refresh_token)) return;
    counts.madeGood++;
    const { access_token, refresh_token, session } = before;
    expect(await readFile(world, name), "the live tokens were lost").toMatchObject({
      access_token,
      refresh_token,
      session,
    });
  },

  /** Imports a text that any file has had. */
  async import(world, { host, name, choice }, counts) {
    const file = world.files.get(name);
    const source = pick([...world.files.values()], choice);
    const text = { ...JSON.parse(pick(source.texts, choice >> 2)), ...file.keys };
    const before = await readFile(world, name);
    const error = await host.importFile(name, JSON.stringify(text)).then(
      () => undefined,
      (thrown) => thrown,
    );
    if (source.account !== file.account) expect(error?.code).toBe("conflict");
    counts[error ? "conflicts" : "imports"]++;
    const [was, is] = [before, await readFile(world, name)].map((json) => parseToken(json.refresh_token));
    if (is.login === was.login) expect(is.step, "an import went back").toBeGreaterThanOrEqual(was.step);
    // Texts from before the import are of a grant that the operator has chosen to leave.
    else file.texts.length = 0;
  },

  async edit(world, { host, name, choice }) {
    const { keys } = world.files.get(name);
    if (choice % 2) {
      keys.prefix = `p${choice}`;
      await host.update(name, { prefix: keys.prefix });
    } else {
      keys[`key_${choice}`] = "mine";
      await world.disk.write(name, JSON.stringify({ ...(await readFile(world, name)), ...keys }));
    }
  },

  async restart(world, { host, index }) {
    expect(await host.close()).toEqual({ unsaved: [] });
    await world.startHost(index);
  },
};

async function checkFiles(world) {
  expect((await world.disk.list()).sort()).toEqual([...world.files.keys()].sort());
  for (const [name, file] of world.files) {
    const text = await world.disk.read(name);
    const other = ACCOUNTS.find((account) => account !== file.account);
    expect(text, "a file gained another account's value").not.toContain(other);
    expect(JSON.parse(text), "an operator's key was lost").toMatchObject(file.keys);
    if (text !== file.texts.at(-1)) file.texts.push(text);
  }
}

const action = fc.constantFrom(...Object.keys(ACTIONS), "refresh", "refresh", "refresh");
const steps = fc.array(fc.record({ action, index: fc.nat(1), file: fc.nat(20), choice: fc.nat(200) }), {
  minLength: 10,
  maxLength: 50,
  size: "max",
});

test("no sequence of logins, refreshes, copies, old saves, imports, edits and restarts breaks a rule", async () => {
  const counts = { refused: 0, madeGood: 0, imports: 0, conflicts: 0 };
  await fc.assert(
    fc.asyncProperty(steps, async (plan) => {
      const world = await createWorld();
      const logins = [0, 1].map((choice) => ({ action: "login", index: choice, file: 0, choice }));
      for (const { action, index, file, choice } of [...logins, ...plan]) {
        const name = pick([...world.files.keys()], file);
        world.clock.advance(2000);
        await ACTIONS[action](world, { host: world.hosts[index], index, name, choice }, counts);
        await new Promise(setImmediate);
        await checkFiles(world);
      }
    }),
    { numRuns: Number(process.env.RUNS ?? 80) },
  );
  for (const [name, count] of Object.entries(counts))
    expect(count, `${name} was hardly tried`).toBeGreaterThan(20);
});
