import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { postgresStore } from "../../docs/examples/postgres-store.mjs";
import {
  FIRST_TOKENS,
  hostOn,
  isPendingAfter,
  testExclusion,
  testSharedStore,
  tokenEndpoint,
} from "../support/shared-store.js";

const server = process.env.TEST_POSTGRES_URL;
/** The silence after which a lock is taken over. It is shorter than the default, which one test keeps. */
const SILENCE_MS = 3000;
const PAST_SILENCE_MS = SILENCE_MS + 1500;

const uniqueName = () => `kit_${randomUUID().replaceAll("-", "")}`;
const withParts = (url, parts) => Object.assign(new URL(url), parts).href;

async function run(url, sql) {
  const client = new pg.Client(url);
  await client.connect();
  return (await client.query(sql).finally(() => client.end())).rows;
}

/** Makes a database for this test, and returns its URL at `entrance`: the server, or a pooler before it. */
async function newDatabase(entrance = server) {
  const name = uniqueName();
  await run(server, `CREATE DATABASE ${name}`);
  onTestFinished(() => run(server, `DROP DATABASE ${name} WITH (FORCE)`));
  return withParts(entrance, { pathname: `/${name}` });
}

async function storeAt(url, options = { silenceMs: SILENCE_MS }) {
  const store = await postgresStore(url, options);
  onTestFinished(() => store.end());
  return store;
}

async function newStore(entrance) {
  const place = await newDatabase(entrance);
  return { place, store: await storeAt(place) };
}

/** A relay on loopback to the database at `url`, whose connections a test can break. */
async function relayTo(url) {
  const { hostname, port } = new URL(url);
  const sockets = new Set();
  let isRefusing = false;
  const relay = createServer((client) => {
    if (isRefusing) return client.destroy();
    const database = connect(Number(port || 5432), hostname);
    for (const socket of [client, database]) sockets.add(socket.on("error", () => {}));
    client.pipe(database).pipe(client);
  }).listen(0, "127.0.0.1");
  await once(relay, "listening");
  const forEachSocket = (action) => () => sockets.forEach(action);
  const drop = forEachSocket((socket) => socket.destroy());
  onTestFinished(() => {
    drop();
    relay.close();
  });
  return {
    url: withParts(url, { hostname: "127.0.0.1", port: relay.address().port }),
    drop,
    /** The open connections stay open, but carry nothing more. */
    silence: forEachSocket((socket) => socket.unpipe()),
    refuse(value) {
      isRefusing = value;
      drop();
    },
  };
}

/** A token endpoint that holds its replies back until `reply` is called. */
async function hangingEndpoint() {
  const endpoint = await tokenEndpoint();
  endpoint.beforeReply = new Promise((resolve) => {
    endpoint.reply = resolve;
  });
  return endpoint;
}

/** Starts a refresh on a new host, and returns once the token endpoint has it. `finish` sends the reply. */
async function startSlowRefresh(store) {
  await store.write("a.json", FIRST_TOKENS);
  const endpoint = await hangingEndpoint();
  const refreshed = (await hostOn(store, endpoint)).refresh("a.json");
  await vi.waitUntil(() => endpoint.presented.length === 1, 10_000);
  function finish() {
    endpoint.reply();
    return refreshed;
  }
  return { endpoint, finish };
}

/** Checks that a second host waits for a slow refresh, and does not send the token that it has spent. */
async function expectSecondHostToWait({ endpoint, finish }, store, waitMs) {
  const second = (await hostOn(store, endpoint)).refresh("a.json");
  expect(await isPendingAfter(waitMs, second)).toBe(true);
  expect(endpoint.presented).toEqual(["rt-0"]);
  await finish();
  await second;
  expect(endpoint.presented.slice(1)).not.toContain("rt-0");
  expect(JSON.parse(await store.read("a.json")).refresh_token).toBe(`rt-${endpoint.presented.length}`);
}

function testHungRefreshes(entrance) {
  test("200 hung refreshes keep their locks, and do not hold up another", async () => {
    const { store, place } = await newStore(entrance);
    const names = Array.from({ length: 200 }, (_, n) => `hung-${n}.json`);
    await Promise.all(names.map((name) => store.write(name, FIRST_TOKENS.replace("rt-0", `rt-${name}`))));
    await store.write("a.json", FIRST_TOKENS);
    const hungEndpoint = await hangingEndpoint();
    const hungHost = await hostOn(store, hungEndpoint, { concurrency: names.length });
    const hung = Promise.all(names.map((name) => hungHost.refresh(name)));
    await vi.waitUntil(() => hungEndpoint.presented.length === names.length, 20_000);

    const rival = await storeAt(place);
    const waiters = names.map((name) => rival.withLock(name, async () => {}));
    const endpoint = await tokenEndpoint();
    for (const each of [store, rival]) await (await hostOn(each, endpoint)).refresh("a.json");
    expect(endpoint.presented).toEqual(["rt-0", "rt-1"]);
    expect(await isPendingAfter(PAST_SILENCE_MS, Promise.race(waiters))).toBe(true);
    const renewals = await run(place, "SELECT DISTINCT xmin::text FROM credentials WHERE name LIKE 'lock/%'");
    expect(renewals, "one transaction renews every lock").toHaveLength(1);
    hungEndpoint.reply();
    await Promise.all([hung, ...waiters]);
  });
}

describe.skipIf(!server)("the PostgreSQL store (needs TEST_POSTGRES_URL)", () => {
  testSharedStore(newStore);
  testHungRefreshes(server);

  test.each(["drop", "silence"])("a refresh keeps its lock when its connections fail: %s", async (fault) => {
    const place = await newDatabase();
    const relay = await relayTo(place);
    const store = await storeAt(relay.url);
    const refresh = await startSlowRefresh(store);
    // Parallel reads open every connection of the pool, so that all of them fail.
    await Promise.all(Array.from({ length: 20 }, () => store.read("a.json")));
    relay[fault]();
    await expectSecondHostToWait(refresh, await storeAt(place), PAST_SILENCE_MS);
  });

  test("a refresh keeps its lock while the database is away for everyone", async () => {
    const relay = await relayTo(await newDatabase());
    const refresh = await startSlowRefresh(await storeAt(relay.url));
    const rival = await storeAt(relay.url);
    relay.refuse(true);
    await sleep(PAST_SILENCE_MS);
    relay.refuse(false);
    await expectSecondHostToWait(refresh, rival, 1000);
  });

  test("a waiter does not count the time in which the database stalls as the holder's silence", async () => {
    const { store, place } = await newStore();
    const rival = await storeAt(place);
    let waiter;
    await store.withLock("a.json", async () => {
      waiter = rival.withLock("a.json", async () => {});
      await sleep(300);
      await run(place, `BEGIN; LOCK TABLE credentials; SELECT pg_sleep(${PAST_SILENCE_MS / 1000}); COMMIT`);
      expect(await isPendingAfter(1000, waiter)).toBe(true);
    });
    await waiter;
  });

  test("by default, a holder that stalls for 14 s keeps its lock", async () => {
    const place = await newDatabase();
    const relay = await relayTo(place);
    const refresh = await startSlowRefresh(await storeAt(relay.url));
    relay.refuse(true);
    sleep(14_000).then(() => relay.refuse(false));
    await expectSecondHostToWait(refresh, await storeAt(place, {}), 17_000);
  });

  test("a holder that is cut off loses its lock, and cannot then free its successor's", async () => {
    const place = await newDatabase();
    const relay = await relayTo(place);
    const refresh = await startSlowRefresh(await storeAt(relay.url));
    const successor = await storeAt(place);
    relay.refuse(true);
    let third;
    await successor.withLock("a.json", async () => {
      relay.refuse(false);
      await refresh.finish();
      third = successor.withLock("a.json", async () => {});
      expect(await isPendingAfter(1000, third)).toBe(true);
    });
    await third;
    expect(JSON.parse(await successor.read("a.json")).refresh_token).toBe("rt-1");
  });

  test("a role that may only read and change rows works on the table of version 0.1.0", async () => {
    const role = uniqueName();
    await run(server, `CREATE ROLE ${role} LOGIN PASSWORD '${role}'`);
    onTestFinished(() => run(server, `DROP ROLE ${role}`));
    const place = await newDatabase();
    await run(
      place,
      `REVOKE CREATE ON SCHEMA public FROM PUBLIC;
      CREATE TABLE credentials (name text PRIMARY KEY, body text NOT NULL);
      INSERT INTO credentials VALUES ('a.json', '${FIRST_TOKENS}');
      GRANT SELECT, INSERT, UPDATE, DELETE ON credentials TO ${role}`,
    );
    const store = await storeAt(withParts(place, { username: role, password: role }));
    await (await hostOn(store, await tokenEndpoint())).refresh("a.json");
    const rows = await run(place, "SELECT * FROM credentials");
    expect(rows).toEqual([{ name: "a.json", body: expect.stringContaining("rt-1") }]);
  });

  test("stores that start together on an empty database all start", async () => {
    const place = await newDatabase();
    const stores = await Promise.all(Array.from({ length: 8 }, () => storeAt(place)));
    for (const store of stores) expect(await store.list()).toEqual([]);
  });
});

for (const variable of ["TEST_PGBOUNCER_SESSION_URL", "TEST_PGBOUNCER_TRANSACTION_URL"]) {
  const pooler = process.env[variable];
  describe.skipIf(!server || !pooler)(`the PostgreSQL store behind PgBouncer (needs ${variable})`, () => {
    testExclusion(() => newStore(pooler));
    testHungRefreshes(pooler);
  });
}
