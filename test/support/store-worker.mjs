// One process that shares a store with others. Arguments: a job, a folder or PostgreSQL URL, and an upstream.
// With `--user ID`, a process that starts as root goes on as that user and group.
import { parseArgs } from "node:util";
import { createAuthHost } from "provider-plugin-kit/host";
import { fileStore } from "provider-plugin-kit/node";
import { deviceCodeProvider } from "provider-plugin-kit/providers";

const { positionals, values } = parseArgs({ allowPositionals: true, options: { user: { type: "string" } } });
const [job, place, upstream] = positionals;
if (values.user) {
  process.setgroups([]);
  process.setgid(Number(values.user));
  process.setuid(Number(values.user));
}
const store = place.startsWith("postgres")
  ? await (await import("../../docs/examples/postgres-store.mjs")).postgresStore(place)
  : fileStore(place);

async function loadedHost(onEvent) {
  const auth = deviceCodeProvider({
    identifier: "acme",
    clientId: String(process.pid),
    tokenUrl: upstream,
    deviceAuthorizationUrl: upstream,
  });
  const host = createAuthHost({ plugins: [auth], store, onEvent });
  await host.load();
  console.log("ready");
  return host;
}

const JOBS = {
  /** Refreshes once. The exit code is 0 if the new token was saved. */
  async refresh() {
    const host = await loadedHost();
    await host.refresh("a.json").catch(() => process.exit(2));
    process.exit((await host.close()).unsaved.length);
  },

  async rotate() {
    // A process that waits for the lock takes the holder's result, so it may take long to make a refresh itself.
    let hasRefreshed = false;
    const host = await loadedHost(({ type }) => {
      hasRefreshed ||= type === "refreshed";
    });
    await new Promise((resolve) => process.stdin.once("data", resolve));
    let latest = 0;
    while (latest < 200 || !hasRefreshed) {
      latest = Number((await host.refresh("a.json")).storage.access_token.slice(3));
      await new Promise((resolve) => setTimeout(resolve, Math.random() * 10));
    }
    process.exit((await host.close()).unsaved.length);
  },

  async write() {
    for (let n = 0; ; n++) {
      const text = JSON.stringify({ n, filler: String(n % 10).repeat(300_000) });
      await store.withLock("a.json", () => store.write("a.json", text));
      if (n === 0) console.log("ready");
    }
  },

  hold: () =>
    store.withLock("a.json", async () => {
      console.log("ready");
      await new Promise((resolve) => process.stdin.once("end", resolve).resume());
    }),
};
await JOBS[job]();
