// @ts-check
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

// A lock is a row named "lock/<name>", which no credential can be named. Its body is the holder's id and
// the time of its last heartbeat. It belongs to no connection, so it outlives a dropped one.
const HEARTBEAT_MS = 500;
const POLL_MS = 100;
const LOCK_WAIT_MS = 60_000;

/**
 * A CredentialStore on PostgreSQL, for gateways on several machines. It connects directly, or through
 * PgBouncer in session or transaction mode.
 *
 * @param {string} connectionString
 * @param {{ silenceMs?: number }} [options] How long a waiter must watch a lock go without a heartbeat before it
 * takes the lock over. Keep it well below the minute for which a waiter waits.
 * @returns {Promise<import("provider-plugin-kit/host").CredentialStore & { end(): Promise<void> }>}
 */
export async function postgresStore(connectionString, { silenceMs = 15_000 } = {}) {
  // The pool is small because, in session mode, each connection takes one of PgBouncer's few.
  const pool = new pg.Pool({
    connectionString,
    max: 4,
    connectionTimeoutMillis: 30_000,
    query_timeout: 30_000,
  });
  // Without a listener, a dropped connection would end the process. The next query opens a new one.
  pool.on("error", () => {}).on("connect", (client) => client.on("error", () => {}));

  // Even CREATE TABLE IF NOT EXISTS needs the right to create, so it runs only if the table is missing.
  // The body is text, not jsonb, which would reorder keys and refuse a broken file.
  if (!(await pool.query("SELECT to_regclass('credentials') AS found")).rows[0].found) {
    await pool.query(`SELECT pg_advisory_xact_lock(hashtextextended('credentials', 0));
      CREATE TABLE IF NOT EXISTS credentials (name text PRIMARY KEY, body text NOT NULL)`);
  }

  /** @type {(name: string) => Promise<string | undefined>} */
  const read = async (name) =>
    (await pool.query("SELECT body FROM credentials WHERE name = $1", [name])).rows[0]?.body;

  /** @type {(lock: string, holder: string) => Promise<void>} */
  async function acquire(lock, holder) {
    const deadline = performance.now() + LOCK_WAIT_MS;
    let lastSeen;
    let silentMs = 0;
    while (performance.now() < deadline) {
      const seen = await read(lock);
      // Only the pauses between answers count. While the database is away, no holder can be heard.
      silentMs = seen === lastSeen ? silentMs + POLL_MS : 0;
      lastSeen = seen;
      if (seen === undefined || silentMs >= silenceMs) {
        const { rowCount } = await pool.query(
          "INSERT INTO credentials VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET body = $2 WHERE credentials.body = $3",
          [lock, holder, seen],
        );
        if (rowCount === 1) return;
      }
      await sleep(POLL_MS);
    }
    throw Object.assign(new Error(`The lock was not free within ${LOCK_WAIT_MS} ms`), { code: "ETIMEDOUT" });
  }

  /** The locks that this store holds, by holder id. One query renews them all. */
  const held = new Map();
  function renewLocks() {
    if (held.size === 0) return;
    const query = {
      text: `UPDATE credentials SET body = split_part(body, ' ', 1) || ' ' || now()
        WHERE name = ANY($1) AND split_part(body, ' ', 1) = ANY($2)`,
      values: [[...held.values()], [...held.keys()]],
      // A connection that has stopped answering is replaced well before the locks would be lost.
      query_timeout: 2 * HEARTBEAT_MS,
    };
    pool.query(query).catch(() => {});
  }
  const heartbeat = setInterval(renewLocks, HEARTBEAT_MS).unref();

  return {
    read,
    async list() {
      const { rows } = await pool.query("SELECT name FROM credentials WHERE name NOT LIKE 'lock/%'");
      return rows.map((row) => row.name);
    },
    async write(name, text) {
      await pool.query("INSERT INTO credentials VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET body = $2", [
        name,
        text,
      ]);
    },
    async remove(name) {
      await pool.query("DELETE FROM credentials WHERE name = $1", [name]);
    },
    async withLock(name, work) {
      const lock = `lock/${name}`;
      const holder = randomUUID();
      await acquire(lock, holder);
      held.set(holder, lock);
      try {
        return await work();
      } finally {
        held.delete(holder);
        // If this fails, the row goes silent, and the next waiter takes it over.
        await pool
          .query("DELETE FROM credentials WHERE name = $1 AND starts_with(body, $2)", [lock, holder])
          .catch(() => {});
      }
    },
    async end() {
      clearInterval(heartbeat);
      await pool.end();
    },
  };
}
