// @ts-check
import pg from "pg";

/**
 * A CredentialStore on PostgreSQL, for gateways on several machines. It needs a direct connection or
 * session pooling: a pooler in transaction mode cannot hold an advisory lock.
 *
 * @param {string} connectionString
 * @returns {Promise<import("provider-plugin-kit/host").CredentialStore & { end(): Promise<void> }>}
 */
export async function postgresStore(connectionString) {
  const queries = new pg.Pool({ connectionString, connectionTimeoutMillis: 30_000, query_timeout: 30_000 });
  // Each lock holds a connection. With one pool, waiting locks could starve the holder's own queries.
  // The server frees a lock when its connection ends; the keep-alives end a vanished machine's in 25 s.
  const locks = new pg.Pool({
    connectionString,
    max: 20,
    connectionTimeoutMillis: 60_000,
    options:
      "-c lock_timeout=60s -c tcp_keepalives_idle=10 -c tcp_keepalives_interval=5 -c tcp_keepalives_count=3",
  });
  // Without a listener, a dropped connection would end the process. The next query reports it.
  for (const pool of [queries, locks])
    pool.on("error", () => {}).on("connect", (client) => client.on("error", () => {}));

  // The column is text, not jsonb, which would reorder keys and refuse a broken file.
  await queries.query(`SELECT pg_advisory_xact_lock(hashtextextended('credentials', 0));
    CREATE TABLE IF NOT EXISTS credentials (name text PRIMARY KEY, body text NOT NULL)`);

  return {
    async list() {
      return (await queries.query("SELECT name FROM credentials")).rows.map((row) => row.name);
    },
    async read(name) {
      return (await queries.query("SELECT body FROM credentials WHERE name = $1", [name])).rows[0]?.body;
    },
    async write(name, text) {
      await queries.query(
        "INSERT INTO credentials VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET body = $2",
        [name, text],
      );
    },
    async remove(name) {
      await queries.query("DELETE FROM credentials WHERE name = $1", [name]);
    },
    async withLock(name, work) {
      const client = await locks.connect();
      try {
        await client.query("SELECT pg_advisory_lock(hashtextextended($1, 0))", [`credentials/${name}`]);
        return await work();
      } finally {
        // A connection that cannot unlock is destroyed, which frees its lock too.
        await client.query("SELECT pg_advisory_unlock_all()").then(
          () => client.release(),
          () => client.release(true),
        );
      }
    },
    async end() {
      await Promise.all([queries.end(), locks.end()]);
    },
  };
}
