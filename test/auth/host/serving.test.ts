import { authError } from "provider-plugin-kit";
import { apiKeyProvider } from "provider-plugin-kit/providers";
import { describe, expect, test, vi } from "vitest";
import { acmeFile, fail, HOUR, PLUGINS, setUp, useFakeTime } from "../../support/hosts.js";
import { gate } from "../../support/plugins.js";

const DAY = 24 * HOUR;

describe.each(Object.keys(PLUGINS))("with %s", (using) => {
  test.each([false, true])(
    "an API that rejects every token causes a backoff (auto-refresh: %s)",
    async (isAuto) => {
      const { host, upstream, status } = await setUp({ using, ...useFakeTime() });
      if (isAuto) host.startAutoRefresh();
      async function requestFor(ms) {
        for (let passed = 0; passed < ms; passed += 100) {
          await host.refresh("a.json", { rejected: await host.get("a.json") }).catch(() => {});
          await vi.advanceTimersByTimeAsync(100);
        }
      }
      await requestFor(10_000);
      expect(upstream.calls.length).toBeGreaterThan(1);
      expect(upstream.calls.length).toBeLessThanOrEqual(5);
      expect(host.list()).toMatchObject([
        { status: "failing", error: "The upstream rejects each new token" },
      ]);
      await requestFor(300_000);
      expect(upstream.calls.length).toBeLessThanOrEqual(10);

      await vi.advanceTimersByTimeAsync(300_000);
      await host.get("a.json");
      expect(status()).toBe("active");
    },
  );

  test("tokens that work for a while before they are rejected are always replaced", async () => {
    const { host, clock, upstream } = await setUp({ using });
    for (let round = 0; round < 20; round++) {
      await host.refresh("a.json", { rejected: await host.get("a.json") });
      clock.advance(15_000);
    }
    expect(upstream.calls).toHaveLength(20);
  });

  test.each([
    ["with auto-refresh, get does not wait", true, 0],
    ["without it, callers share one wait of under a second", false, 1000],
  ])("the token has 4 minutes left and its refresh hangs: %s", async (_, isAuto, mostMs) => {
    const { host, upstream, token } = await setUp({ using, ...useFakeTime() });
    upstream.hold = gate();
    vi.setSystemTime(Date.now() + HOUR - 240_000);
    if (isAuto) host.startAutoRefresh();
    const served = [];
    token().then((value) => served.push(value));
    await vi.advanceTimersByTimeAsync(mostMs);
    served.push(await token());
    expect(served).toEqual(["at-0", "at-0"]);
    upstream.hold.open();
    await vi.waitUntil(async () => (await token()) === "at-1");
  });

  test.each(["expires", "is rejected"])(
    "after the grant has died, the token is served until it %s",
    async (how) => {
      const files = { "a.json": acmeFile({ expires: Date.UTC(2030, 0, 5) }) };
      const { host, clock, upstream, eventTypes, status } = await setUp({ using, files });
      upstream.fault = fail(authError("revoked", "gone"));
      await expect(host.refresh("a.json")).rejects.toMatchObject({ code: "revoked" });
      clock.advance(DAY);
      const credential = await host.get("a.json");
      expect(status()).toBe("revoked");
      expect(eventTypes()).toEqual(["revoked"]);

      if (how === "expires") clock.advance(3 * DAY);
      else
        await expect(host.refresh("a.json", { rejected: credential })).rejects.toMatchObject({
          code: "revoked",
        });
      await expect(host.get("a.json")).rejects.toMatchObject({ code: "revoked" });
      expect(upstream.calls).toHaveLength(1);
    },
  );

  test("a borrowed token that has expired is refused, and says so, until its program refreshes it", async () => {
    const { host, clock, edit, token, status } = await setUp({ using, borrowed: () => true });
    clock.advance(3 * DAY);
    await expect(host.get("a.json")).rejects.toThrow("expired at 2030-01-01T01:00");
    expect(host.list()).toMatchObject([{ status: "failing", error: expect.stringContaining("expired") }]);
    await edit(acmeFile({ expires: clock.now() + HOUR }, 1));
    clock.advance(1000);
    expect(await token()).toBe("at-1");
    expect(status()).toBe("active");
  });

  test("a login under a clock that is a day fast is due once the clock is corrected", async () => {
    const { host, clock, upstream, logIn } = await setUp({ using, files: {} });
    clock.advance(DAY);
    await logIn({ access_token: "at-0", refresh_token: "rt-0", email: "a@acme.test" });
    clock.advance(-DAY);
    expect(host.nextRefreshAt()).toEqual(new Date(clock.now()));
    for (const _ of [1, 2]) await host.refreshDue();
    expect(upstream.calls).toEqual(["rt-0"]);
  });
});

test.each([
  [
    "an API key",
    {
      plugins: [apiKeyProvider({ identifier: "acme" })],
      files: { "a.json": { type: "acme", api_key: "k" } },
    },
  ],
  ["a borrowed token", { borrowed: () => true }],
  [
    "a token with no refresh token",
    { using: "deviceCodeProvider", files: { "a.json": { type: "acme", access_token: "a" } } },
  ],
])("%s that is rejected makes refresh reject, and is failing for a backoff", async (_, options) => {
  const { host, clock, status } = await setUp(options);
  const rejected = await host.get("a.json");
  for (const _ of [1, 2])
    await expect(host.refresh("a.json", { rejected })).rejects.toThrow(/rejects|no refresh token/);
  expect(status()).toBe("failing");
  clock.advance(5001);
  await host.refreshDue();
  expect(status()).toBe("active");
});

test("an aborted signal rejects even a get that would not wait", async () => {
  const { host } = await setUp();
  await host.get("a.json");
  await expect(host.get("a.json", { signal: AbortSignal.abort(new Error("left")) })).rejects.toThrow("left");
});

test("among thousands, a tick refreshes exactly what is due", async () => {
  const files = Object.fromEntries(
    Array.from({ length: 3000 }, (_, n) => [
      `${n}.json`,
      acmeFile({ expires: Date.UTC(2030, 0, 1) + ((n * 7919) % 3000) * HOUR }, 2 * n),
    ]),
  );
  const { host, clock, upstream } = await setUp({ files });
  clock.advance(2 * HOUR);
  await host.refreshDue();
  expect(upstream.calls).toHaveLength(3);
  expect(host.nextRefreshAt()).toEqual(new Date(clock.now() + HOUR - 300_000));
});
