import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { createAuthHost } from "provider-plugin-kit/host";
import { deviceCodeProvider } from "provider-plugin-kit/providers";
import { checkCredentialStore } from "provider-plugin-kit/testing";
import { expect, onTestFinished, test } from "vitest";
import { acmeFile } from "./hosts.js";
import { seededRandom } from "./random.mjs";
import { serve } from "./server.js";

/** Starts `store-worker.mjs`, and waits until it is ready. */
export async function worker(...args) {
  const child = spawn(process.execPath, ["test/support/store-worker.mjs", ...args], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  onTestFinished(() => child.kill("SIGKILL"));
  const exited = once(child, "exit");
  await once(child.stdout, "data");
  return Object.assign(child, { exited });
}

/** The text of a credential file that holds the first tokens of a grant, which are not yet due. */
export const FIRST_TOKENS = JSON.stringify({
  type: "acme",
  access_token: "at-0",
  refresh_token: "rt-0",
  expired: "2099-01-01T00:00:00Z",
});

/** A token endpoint on loopback. It records each refresh token and client, and replies once `beforeReply` settles. */
export async function tokenEndpoint() {
  const endpoint = { presented: [], clients: new Set(), beforeReply: undefined };
  endpoint.url = await serve(async (request, response) => {
    const fields = new URLSearchParams(await text(request));
    endpoint.clients.add(fields.get("client_id"));
    const n = endpoint.presented.push(fields.get("refresh_token"));
    await endpoint.beforeReply;
    const tokens = { access_token: `at-${n}`, refresh_token: `rt-${n}`, expires_in: 3600 };
    response.end(JSON.stringify(tokens));
  });
  return endpoint;
}

/** A loaded host with the shipped device code provider. */
export async function hostOn(store, { url }, options = {}) {
  const provider = { identifier: "acme", clientId: "test", tokenUrl: url, deviceAuthorizationUrl: url };
  const host = createAuthHost({ plugins: [deviceCodeProvider(provider)], store, ...options });
  onTestFinished(() => host.close());
  await host.load();
  return host;
}

/** Whether `promise` is still unsettled after `ms`. */
export const isPendingAfter = (ms, promise) => Promise.race([promise.then(() => false), sleep(ms, true)]);

/** The quicker tests of {@link testSharedStore}: the contract, and exclusion between processes. */
export function testExclusion(open) {
  test("it keeps the store's contract", async () => {
    expect(await checkCredentialStore(async () => (await open()).store)).toEqual([]);
  });

  test("four processes go through 200 rotations of a single-use token, and reuse or lose none", async () => {
    const { store, place } = await open();
    await store.write("a.json", JSON.stringify(acmeFile({ note: "kept" })));
    const { url, presented, clients } = await tokenEndpoint();
    const workers = await Promise.all([1, 2, 3, 4].map(() => worker("rotate", place, url)));
    for (const { stdin } of workers) stdin.write("go");
    for (const { exited } of workers) {
      const [exitCode] = await exited;
      expect(exitCode).toBe(0);
    }
    expect(presented).toEqual(presented.map((_, n) => `rt-${n}`));
    expect(presented.length).toBeGreaterThanOrEqual(200);
    expect(clients.size).toBe(4);
    expect(JSON.parse(await store.read("a.json"))).toMatchObject({
      refresh_token: `rt-${presented.length}`,
      note: "kept",
    });
  });

  test("a lock excludes another process until its holder is killed", async () => {
    const { store, place } = await open();
    const holder = await worker("hold", place);
    const entered = store.withLock("a.json", async () => "entered");
    expect(await Promise.race([entered, sleep(300, "waiting")])).toBe("waiting");
    holder.kill("SIGKILL");
    expect(await entered).toBe("entered");
  });
}

/** The tests of any store that processes can share. `open` gives an empty one, and its place for the workers. */
export function testSharedStore(open) {
  testExclusion(open);

  test("writers that are killed at random moments leave the file whole and the lock free", async () => {
    const { store, place } = await open();
    const random = seededRandom(1);
    for (let round = 0; round < 8; round++) {
      const writers = await Promise.all([worker("write", place), worker("write", place)]);
      for (const writer of writers) await sleep(random() * 30).then(() => writer.kill("SIGKILL"));
      const { n, filler } = JSON.parse(await store.withLock("a.json", () => store.read("a.json")));
      expect(filler === String(n % 10).repeat(300_000)).toBe(true);
      expect(await store.list()).toEqual(["a.json"]);
    }
  });
}
