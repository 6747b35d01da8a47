import fc from "fast-check";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { expect, onTestFinished, test, vi } from "vitest";
import { acmeFile, HOUR, PLUGINS, rotatingUpstream } from "../../support/hosts.js";
import { manualClock } from "../../support/server.js";

// Two hosts share one account's file. Grant number g has the tokens from rt-<1000 g> upwards.

const ACTIONS = [
  ...["get", "get", "refresh", "refresh", "reject", "reject", "update", "update", "load", "refreshDue"],
  ...["age", "breakWrites", "mendWrites", "timeOut"],
  ...["importSeed", "importStranger", "importGrant", "logIn", "logInWithoutGrant"],
  ...["copy", "vanish", "comeBack"],
];
const action = fc.oneof(
  { weight: 40, arbitrary: fc.constantFrom(...ACTIONS) },
  { weight: 1, arbitrary: fc.constant("remove") },
);
const steps = fc.array(fc.tuple(fc.nat(1), action, fc.nat(8)), { minLength: 4, maxLength: 24, size: "max" });

const ACCOUNT = { email: "a@acme.test", account: "a@acme.test" };
const OPERATOR_KEYS = { priority: 5, tax_code: "eu", notes: { ticket: "OPS-1234-abcdefghijkl" } };
const SEED = JSON.stringify(acmeFile({ ...ACCOUNT, ...OPERATOR_KEYS }));
const numberOf = (token) => Number(token.slice(3));
const grantOf = (token) => Math.floor(numberOf(token) / 1000);

/** The two hosts, whose store and plugin calls finish in the order that `scheduler` chooses. */
function createWorld(scheduler, using, totals) {
  const world = {
    disk: memoryStore({ "a.json": SEED }),
    clock: manualClock(),
    upstream: rotatingUpstream(),
    writesFail: false,
    /** The operator's accepted edits. */
    edits: {},
    grantsMade: 0,
    /** The new grants that a host has accepted, by file. A login gets a new file if the old cannot be read. */
    grants: {},
    enrolling: 0,
    /** The file's text while an editor has taken it away. */
    away: undefined,
    isCopied: false,
    isRemoving: false,
    isRemoved: false,
    wentBack: false,
    newest: [new Map(), new Map()],
  };
  const pause = (label) => scheduler.schedule(Promise.resolve(), label);
  // Each operation may be overtaken both before it acts and before it reports.
  const slow =
    (label, work) =>
    (...args) =>
      pause(label)
        .then(() => work(...args))
        .finally(() => pause(`${label} done`));
  const { disk } = world;
  const write = (...args) => (world.writesFail ? Promise.reject(new Error("full")) : disk.write(...args));
  const store = {
    ...disk,
    read: slow("read", disk.read),
    write: slow("write", write),
    remove: slow("remove", disk.remove),
  };

  const { plugins, transport } = PLUGINS[using](world.upstream);
  const auth = {
    ...plugins[0],
    parse: slow("parse", plugins[0].parse),
    refresh: slow("refresh", plugins[0].refresh),
    startLogin: ({ metadata }) => ({ url: "https://acme.test", state: crypto.randomUUID(), metadata }),
    pollLogin: slow("poll", ({ metadata }) => ({
      status: "success",
      auth: { storage: { ...ACCOUNT, ...metadata }, account: ACCOUNT.account, fileName: "a.json" },
    })),
  };
  const onEvent = ({ type, message }) => {
    if (type in totals) totals[type]++;
    if (/timed out/.test(message)) totals.timeouts++;
  };
  const options = { plugins: [auth], store, transport, now: world.clock.now, timeoutMs: 100, onEvent };
  return Object.assign(world, { hosts: [createAuthHost(options), createAuthHost(options)] });
}

/** What each action does, as the host with index `who`. */
function actionsOf(world, who, step) {
  const { disk } = world;
  const host = world.hosts[who];
  function noteServed(call) {
    const floors = new Map(world.newest[who]);
    return call.then(({ storage: { refresh_token } }) => {
      const grant = grantOf(refresh_token);
      world.wentBack ||= numberOf(refresh_token) < floors.get(grant);
      world.newest[who].set(grant, Math.max(numberOf(refresh_token), world.newest[who].get(grant) ?? 0));
    });
  }
  /** An import or a login creates a file that is missing, so none runs while it is away or being removed. */
  async function enroll(work) {
    if (world.away || world.isRemoving) return;
    world.enrolling++;
    await work().finally(() => world.enrolling--);
  }
  async function withNewGrant(save) {
    const grant = ++world.grantsMade;
    const [{ fileName }] = await save({ access_token: `at-${grant}000`, refresh_token: `rt-${grant}000` });
    world.grants[fileName] = [...(world.grants[fileName] ?? []), grant];
  }
  async function logIn(metadata) {
    const outcome = await host.waitForLogin((await host.startLogin("acme", { metadata })).state);
    if (outcome.status !== "success") throw new Error(outcome.message);
    return outcome.credentials;
  }
  const importing = (fields) => host.importFile("a.json", JSON.stringify(acmeFile(fields)));

  return {
    get: () => noteServed(host.get("a.json")),
    refresh: () => noteServed(host.refresh("a.json")),
    reject: async () => noteServed(host.refresh("a.json", { rejected: await host.get("a.json") })),
    async update() {
      await host.update("a.json", { metadata: { [step]: who } });
      world.edits[step] = who;
    },
    async remove() {
      if (world.enrolling > 0 || world.away || world.isCopied) return;
      world.isRemoving = true;
      await host.remove("a.json");
      world.isRemoved = true;
    },
    load: host.load,
    refreshDue: host.refreshDue,
    age: () => world.clock.advance(HOUR),
    breakWrites: () => Object.assign(world, { writesFail: true }),
    mendWrites: () => Object.assign(world, { writesFail: false }),
    timeOut: () => vi.advanceTimersByTime(101),
    importSeed: () => enroll(() => host.importFile("a.json", SEED)),
    importStranger: () => enroll(() => importing({ email: "b@acme.test", refresh_token: "rt-999000" })),
    importGrant: () => enroll(() => withNewGrant((tokens) => importing({ ...ACCOUNT, ...tokens }))),
    logIn: () => enroll(() => withNewGrant(logIn)),
    logInWithoutGrant: () => enroll(() => logIn({ access_token: `login-${step}` })),
    async copy() {
      if (world.away || world.isCopied || world.isRemoving) return;
      world.isCopied = true;
      await disk.write("a copy.json", await disk.read("a.json"));
    },
    async vanish() {
      if (world.away || world.enrolling > 0 || world.isCopied || world.isRemoving) return;
      world.away = disk.read("a.json");
      await disk.remove("a.json");
    },
    async comeBack() {
      const text = await world.away;
      if (text && !(await disk.read("a.json"))) await disk.write("a.json", text);
      world.away = undefined;
    },
  };
}

test.each(Object.keys(PLUGINS))(
  "with %s, in any interleaving, no live refresh token is lost or sent twice, and no other key changes",
  async (using) => {
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => vi.useRealTimers());
    const totals = { refreshed: 0, unsaved: 0, timeouts: 0, login: 0, added: 0, removed: 0, broken: 0 };

    await fc.assert(
      fc.asyncProperty(fc.scheduler(), steps, async (scheduler, plan) => {
        const world = createWorld(scheduler, using, totals);
        const { hosts, disk, upstream } = world;
        async function advance(turns) {
          for (let turn = 0; turn < turns; turn++) {
            await new Promise(setImmediate);
            if (scheduler.count() === 0) return;
            await scheduler.waitNext(1);
          }
        }
        for (const host of hosts) await scheduler.waitFor(host.load());

        for (const [step, [who, name, turns]] of plan.entries()) {
          Promise.resolve(actionsOf(world, who, step)[name]()).catch(() => {});
          await new Promise(setImmediate);
          await advance(turns);
        }
        world.writesFail = false;
        await actionsOf(world, 0).comeBack();
        for (let round = 0; round < 4; round++) {
          await advance(10_000);
          vi.advanceTimersByTime(400);
          for (const host of hosts) host.load();
        }
        await advance(10_000);
        for (const host of hosts) expect(await scheduler.waitFor(host.close())).toEqual({ unsaved: [] });

        expect(upstream.calls, "a token was sent twice").toEqual([...new Set(upstream.calls)]);
        expect(world.wentBack, "an older token was served after a newer one").toBe(false);
        const file = JSON.parse((await disk.read("a.json")) ?? "null");
        if (world.isRemoved) return void expect(file).toBeNull();
        for (const [name, grants] of Object.entries({ "a.json": [0], ...world.grants })) {
          const { refresh_token } = JSON.parse(await disk.read(name));
          expect(upstream.calls, "the stored token is spent").not.toContain(refresh_token);
          expect(grants, "an accepted grant was lost").toContain(grantOf(refresh_token));
        }
        expect(file).toMatchObject({ ...ACCOUNT, ...OPERATOR_KEYS });
        expect(file.provider_plugin_kit?.edits?.[0].metadata ?? {}).toEqual(world.edits);
      }),
    );
    for (const [name, total] of Object.entries(totals)) expect(total, name).toBeGreaterThan(5);
  },
);
