import { execFileSync } from "node:child_process";
import { authError } from "provider-plugin-kit";
import { expect, test, vi } from "vitest";
import { acmeFile, fail, HOUR, setUp, useFakeTime } from "../../support/hosts.js";
import { gate } from "../../support/plugins.js";
import { manualClock } from "../../support/server.js";

const START = manualClock().now();
const DAY = 24 * HOUR;

test("nextRefreshAfter really schedules each refresh, even a month away, with one timer that writes nothing while idle", async () => {
  const times = [];
  const refresh = (_, host) => ({
    nextRefreshAfter: new Date(host.now() + (times.push(host.now() - START) < 3 ? HOUR : 30 * DAY)),
  });
  const { host, accesses } = await setUp({ ...useFakeTime(), auth: { refresh } });
  const stops = [host.startAutoRefresh(), host.startAutoRefresh()];
  await vi.advanceTimersByTimeAsync(3 * HOUR);
  accesses.length = 0;
  vi.setSystemTime(Date.now() + 29 * DAY - HOUR);
  await vi.advanceTimersByTimeAsync(HOUR);
  expect(new Set(accesses)).toEqual(new Set(["list", "read"]));
  expect(vi.getTimerCount()).toBe(1);
  stops[0]();
  await vi.advanceTimersByTimeAsync(DAY);
  const first = HOUR - 300_000;
  expect(times).toEqual([first, first + HOUR, first + 2 * HOUR, first + 2 * HOUR + 30 * DAY]);
  stops[1]();
  expect(vi.getTimerCount()).toBe(0);
});

test("a clock that jumps forward, and a credential that arrives later, are both noticed", async () => {
  const { host, upstream } = await setUp(useFakeTime());
  host.startAutoRefresh();
  vi.setSystemTime(START + DAY);
  await vi.advanceTimersByTimeAsync(30_000);
  expect(upstream.calls).toHaveLength(1);
  await host.importFile("b.json", JSON.stringify(acmeFile({}, 10)));
  await vi.advanceTimersByTimeAsync(100);
  expect(upstream.calls).toHaveLength(2);
});

test("the timer does not keep the process alive", () => {
  const script = `import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
    createAuthHost({ plugins: [], store: memoryStore() }).startAutoRefresh(); process.on("exit", () => console.log("left"))`;
  expect(
    execFileSync(process.execPath, ["--input-type=module", "-e", script], {
      timeout: 20_000,
      encoding: "utf8",
    }),
  ).toBe("left\n");
});

test.each([
  ["no times", {}, HOUR, undefined],
  ["an expiry only in the storage", { storage: { expires: START + 2 * HOUR } }, 2 * HOUR - 300_000, 2 * HOUR],
  ["a short life", { expiresAt: new Date(START + 60_000) }, 30_000, 60_000],
  [
    "a refresh time after the expiry",
    { expiresAt: new Date(START + HOUR), nextRefreshAfter: new Date(START + DAY) },
    HOUR - 300_000,
    HOUR,
  ],
  ["a time in the past", { nextRefreshAfter: new Date(0) }, 30_000, undefined],
  ["a time a moment away", { nextRefreshAfter: new Date(START + 1) }, 1000, undefined],
])(
  "a reply with %s gives a next time, never the old expiry, and a restart keeps it",
  async (_, result, next, expiry) => {
    const { host, another } = await setUp({ auth: { refresh: () => result } });
    await host.refresh("a.json");
    for (const from of [host, await another()]) {
      expect(from.nextRefreshAt() - START).toEqual(next);
      expect(from.list()[0].expiresAt?.getTime()).toEqual(expiry && START + expiry);
    }
  },
);

test("times that were set by a clock far ahead are not trusted once it is corrected", async () => {
  const { host, clock, token } = await setUp();
  clock.advance(365 * DAY);
  await host.refreshDue();
  clock.advance(-365 * DAY);
  expect(await token()).toBe("at-2");
  expect(await token()).toBe("at-2");
});

test("an expiry that is edited by hand wins over the remembered one", async () => {
  const { host, edit, clock, token } = await setUp();
  await host.refresh("a.json");
  await edit({ expires: START });
  clock.advance(1000);
  expect(await token()).toBe("at-2");
});

test("failures back off with jitter, obey retryAfterMs, and are not stretched by a clock set back", async () => {
  const { host, clock, upstream } = await setUp({ files: { "a.json": acmeFile({ expires: START }) } });
  upstream.fault = fail(new Error("down"));
  for (const most of [5, 10, 20, 40, 80, 160, 300, 300]) {
    await host.refreshDue();
    const wait = host.nextRefreshAt() - clock.now();
    expect(wait).toSatisfy((ms) => ms >= most * 800 - 1 && ms <= most * 1000);
    clock.advance(wait + 1);
  }
  upstream.fault = fail(authError("transient", "busy", { retryAfterMs: 900_000 }));
  await host.refreshDue();
  expect(host.nextRefreshAt() - clock.now()).toBe(900_000);
  clock.advance(-DAY);
  expect(host.nextRefreshAt() - clock.now()).toBe(0);
});

test("thousands that are due run `concurrency` at a time, a get goes first, and their retries spread out", async () => {
  const files = Object.fromEntries(
    Array.from({ length: 2000 }, (_, n) => [`${1000 + n}.json`, acmeFile({ expires: START + 1000 }, n)]),
  );
  const [order, held] = [[], gate()];
  let [running, peak] = [0, 0];
  async function refresh({ id }) {
    order.push(id);
    peak = Math.max(peak, ++running);
    await held;
    running--;
    throw new Error("down");
  }
  const { host, token } = await setUp({ files, auth: { refresh }, concurrency: 3 });
  const all = host.refreshDue();
  const wanted = token("2999.json");
  await vi.waitUntil(() => order.length === 3);
  held.open();
  await Promise.all([all, wanted]);
  expect(order).toHaveLength(2000);
  expect(peak).toBe(3);
  expect(order.indexOf("2999.json")).toBe(3);
  expect(new Set(host.list().map(({ nextRefreshAfter }) => +nextRefreshAfter)).size).toBeGreaterThan(500);
});
