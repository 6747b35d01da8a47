import fc from "fast-check";
import { apiKeyProvider } from "provider-plugin-kit/providers";
import { expect, test } from "vitest";
import { setUp } from "../../support/hosts.js";
import { seededRandom } from "../../support/random.mjs";
import { API, errorReply, reply } from "./support.js";

const REQUESTS = 150;

/** How each kind of account answers any request, if it does not simply look at it. */
const TROUBLES = {
  healthy: () => undefined,
  dead: ({ index }) => errorReply([400, 401, 402, 403, 404][index % 5], { message: "Not for this account" }),
  // It is limited in every other minute. Some upstreams say until when, and some do not.
  limited({ index, now }) {
    if (Math.floor(now / 60_000 + index) % 2 === 0) return undefined;
    return errorReply(429, index % 3 ? { resets_in_seconds: (60_000 - (now % 60_000)) / 1000 } : {});
  },
  flaky: ({ random }) => (random() < 0.3 ? reply(503) : undefined),
};

const worlds = fc.record({
  others: fc.array(fc.constantFrom("dead", "dead", "limited", "flaky", "healthy"), {
    maxLength: 15,
    size: "max",
  }),
  healthyAt: fc.nat(),
  badShare: fc.constantFrom(0.05, 0.3, 0.7),
  longestPauseMs: fc.constantFrom(100, 5000, 120_000),
  seed: fc.nat(),
});

/** Sends random requests, and returns what became of the good ones after a healthy account had first answered. */
async function simulate(strategy, { others, healthyAt, badShare, longestPauseMs, seed }) {
  const kinds = others.toSpliced(healthyAt % (others.length + 1), 0, "healthy");
  const random = seededRandom(seed);
  const reached = new Set();
  let hasHealthyAnswered = false;

  async function transport(request) {
    const index = Number(request.headers.get("authorization").slice("Bearer key-".length));
    reached.add(index);
    const { fault } = await request.json();
    const answer = TROUBLES[kinds[index]]({ index, now: clock.now(), random }) ?? reply(fault ?? 200);
    hasHealthyAnswered ||= answer.ok && kinds[index] === "healthy";
    return answer;
  }
  const files = kinds.map((_, index) => [`${index}.json`, { type: "acme", api_key: `key-${index}` }]);
  const plugins = [apiKeyProvider({ identifier: "acme" })];
  const { host, clock } = await setUp({ files: Object.fromEntries(files), plugins, transport });
  const pool = host.pool({ provider: "acme", baseUrl: API, strategy });

  const outcomes = { good: 0, failed: 0 };
  for (let n = 0; n < REQUESTS; n++) {
    clock.advance(Math.floor(random() * longestPauseMs));
    const fault = random() < badShare ? [400, 402, 403, 422, 429][n % 5] : undefined;
    const counts = hasHealthyAnswered && !fault;
    reached.clear();
    const { ok, status } = await pool.fetch(API, {
      method: "POST",
      body: JSON.stringify({ model: "m", fault }),
    });
    expect(reached.size, "accounts reached").toBeLessThanOrEqual(3);
    if (counts && status !== 503) outcomes.good++;
    if (counts && status !== 503 && !ok) outcomes.failed++;
  }
  return outcomes;
}

test.each(["round-robin", "fill-first"])(
  "with %s, over 99 in 100 good requests succeed",
  async (strategy) => {
    const total = { good: 0, failed: 0 };
    for (const world of fc.sample(worlds, { numRuns: Number(process.env.RUNS ?? 25) })) {
      const { good, failed } = await simulate(strategy, world);
      total.good += good;
      total.failed += failed;
    }
    expect(total.good).toBeGreaterThan(1000);
    expect(total.failed / total.good).toBeLessThan(0.01);
  },
);

test.each(["round-robin", "fill-first"])(
  "with %s, a bad request never makes a good one fail",
  async (strategy) => {
    // Without limits, nothing but the bad requests could keep a good one from a healthy account.
    const steady = worlds.map((world) => ({
      ...world,
      others: world.others.filter((kind) => kind !== "limited"),
    }));
    const property = fc.asyncProperty(steady, async (world) => {
      expect((await simulate(strategy, world)).failed).toBe(0);
    });
    await fc.assert(property, { numRuns: Number(process.env.RUNS ?? 15) });
  },
);
