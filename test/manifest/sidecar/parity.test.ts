import { createParityTracker } from "provider-plugin-kit/sidecar";
import { expect, test } from "vitest";
import { thrown } from "../../support/entries.js";
import { seededRandom } from "../../support/random.mjs";

const HEALTHY = { failures: 0.01, medianMs: 400, spikes: 0, brokenStreams: 0.01, wrongParams: 0 };
const SEEDS = Array.from({ length: 12 }, (_, seed) => seed);

/** A gateway that routes by the tracker's share, with log-normal latencies. `run` returns each status seen. */
function gateway(seed, usual = HEALTHY) {
  const random = seededRandom(seed);
  const tracker = createParityTracker();
  const normal = () => Math.sqrt(-2 * Math.log(random())) * Math.cos(2 * Math.PI * random());
  function run(requests, sidecar, ts = usual) {
    const statuses = new Set();
    for (let request = 0; request < requests; request++) {
      const backend = random() < tracker.share("p") ? "sidecar" : "ts";
      const path = backend === "ts" ? ts : sidecar;
      tracker.record({
        provider: "p",
        backend,
        ok: random() >= path.failures,
        latencyMs: path.medianMs * Math.exp(normal() / 2) * (random() < path.spikes ? 20 : 1),
        streamOk: random() < 0.6 ? random() >= path.brokenStreams : undefined,
        paramsOk: random() < 0.1 ? random() >= path.wrongParams : undefined,
      });
      statuses.add(tracker.share("p") > 0.5 ? "promoted" : "trial");
    }
    return statuses;
  }
  return { tracker, run };
}

const WORSE = [
  ["success rate", { failures: 0.07 }],
  ["p99 latency", { medianMs: 700 }],
  ["p99 latency", { spikes: 0.03 }],
  ["stream completion", { brokenStreams: 0.1 }],
  ["parameter handling", { wrongParams: 0.2 }],
];

test.each([0, 0.01, 0.1])("equal backends that fail %d of the time are promoted, and stay so", (failures) => {
  for (const seed of SEEDS) {
    const both = { ...HEALTHY, failures };
    const { tracker, run } = gateway(seed, both);
    run(30_000, both);
    expect(run(10_000, both)).toEqual(new Set(["promoted"]));
    expect(tracker.verdict("p")).toMatchObject({ status: "promote", reasons: [] });
  }
});

test.each(WORSE)("a sidecar with a worse %s (%j) is never promoted", (measure, fault) => {
  for (const seed of SEEDS) {
    const { tracker, run } = gateway(seed);
    expect(run(40_000, { ...HEALTHY, ...fault })).toEqual(new Set(["trial"]));
    expect(tracker.verdict("p")).toMatchObject({
      status: "hold",
      reasons: [`${measure} is worse on the sidecar`],
    });
  }
});

test.each(WORSE)("a promoted sidecar whose %s degrades (%j) is demoted", (_, fault) => {
  for (const seed of SEEDS) {
    const { tracker, run } = gateway(seed);
    expect(run(25_000, HEALTHY)).toContain("promoted");
    run(4000, { ...HEALTHY, ...fault });
    expect(tracker.share("p")).toBe(0.05);
  }
});

test("an incident that hits both paths does not flatter a slower sidecar", () => {
  for (const seed of SEEDS) {
    const { run } = gateway(seed);
    const slower = { ...HEALTHY, medianMs: 600 };
    run(20_000, slower);
    run(300, { ...HEALTHY, medianMs: 1200 }, { ...HEALTHY, medianMs: 800 });
    expect(run(5000, slower)).not.toContain("promoted");
  }
});

test("a sidecar that is four times slower at the median is held, though its tail is no worse", () => {
  const { record, verdict, share } = createParityTracker();
  const random = seededRandom(1);
  for (let request = 0; request < 2000; request++) {
    for (const [backend, usualMs] of [
      ["sidecar", 400],
      ["ts", 100],
    ]) {
      record({
        provider: "p",
        backend,
        ok: true,
        latencyMs: (random() < 0.2 ? 5000 : usualMs) + random() * 10,
      });
    }
    expect(share("p")).toBe(0.05);
  }
  expect(verdict("p")).toMatchObject({
    status: "hold",
    reasons: ["median latency is worse on the sidecar"],
    ts: { medianLatencyMs: expect.closeTo(106, -1) },
  });
});

test("requests that the router keeps on the gateway do not block a promotion", () => {
  const { record, verdict } = createParityTracker();
  for (let request = 0; request < 1000; request++) {
    record({ provider: "p", backend: "sidecar", ok: true, latencyMs: 9 });
    record({ provider: "p", backend: "ts", ok: true, latencyMs: 9, paramsOk: true });
  }
  expect(verdict("p").status).toBe("promote");
});

test("a measure that is rare and never fails does not block a promotion", () => {
  const { record, verdict } = createParityTracker();
  for (const backend of ["ts", "sidecar"]) {
    for (let n = 0; n < 1000; n++)
      record({ provider: "p", backend, ok: true, latencyMs: 9, paramsOk: n === 0 || undefined });
  }
  expect(verdict("p").status).toBe("promote");
});

test("an outage demotes within 60 requests, and a recovery promotes again", () => {
  const { tracker, run } = gateway(1);
  run(25_000, HEALTHY);
  run(60, { ...HEALTHY, failures: 1 });
  expect(tracker.verdict("p").status).toBe("hold");
  run(50_000, HEALTHY);
  expect(tracker.share("p")).toBe(0.95);
});

test("the statistics cover exactly the last window of samples", () => {
  const { record, verdict, share } = createParityTracker({ window: 200 });
  const random = seededRandom(1);
  const latencies = Array.from({ length: 5000 }, () => Math.floor(random() * 300));
  for (const latencyMs of latencies)
    record({ provider: "__proto__", backend: "ts", ok: true, latencyMs, streamOk: latencyMs < 100 });
  const last = latencies.slice(-200).sort((a, b) => a - b);
  expect(verdict("__proto__")).toMatchObject({
    status: "insufficient-data",
    ts: {
      samples: 200,
      successRate: 1,
      p99LatencyMs: last[197],
      streamRate: expect.closeTo(last.filter((ms) => ms < 100).length / 200),
      paramsRate: undefined,
    },
    sidecar: { samples: 0 },
  });
  expect(share("unseen")).toBe(0.05);
  expect(verdict("unseen").reasons).toEqual(["each backend needs 200 requests"]);
});

test("bad samples and thresholds are refused", () => {
  const sample = { provider: "p", backend: "ts", ok: true, latencyMs: Number.NaN };
  expect(thrown(() => createParityTracker().record(sample)).message).toContain("latencyMs");
  expect(thrown(() => createParityTracker().record()).code).toBe("invalid-argument");
  expect(thrown(() => createParityTracker({ window: 100, minSamples: 200 })).message).toContain("minSamples");
});
