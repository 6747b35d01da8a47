import fc from "fast-check";
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { expect, onTestFinished, test, vi } from "vitest";
import { acmeFile, HOUR, parseAcme, rotatingUpstream } from "../support/hosts.js";
import { manualClock } from "../support/server.js";

const ACTIONS = [
  "get",
  "get",
  "refresh",
  "refresh",
  "reject",
  "update",
  "update",
  "load",
  "refreshDue",
  "age",
  "breakWrites",
  "mendWrites",
  "timeOut",
];
const steps = fc.array(
  fc.tuple(
    fc.nat(1),
    fc.oneof(
      { weight: 30, arbitrary: fc.constantFrom(...ACTIONS) },
      { weight: 1, arbitrary: fc.constant("remove") },
    ),
    fc.nat(6),
  ),
  { minLength: 4, maxLength: 24, size: "max" },
);

test("two hosts, in any interleaving, never reuse or lose a token, lose an edit, or bring back a removed file", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => vi.useRealTimers());
  const totals = { rotations: 0, unsaved: 0, timeouts: 0 };

  await fc.assert(
    fc.asyncProperty(fc.scheduler(), steps, async (scheduler, plan) => {
      const [disk, clock, upstream] = [
        memoryStore({ "a.json": JSON.stringify(acmeFile()) }),
        manualClock(),
        rotatingUpstream(),
      ];
      const model = { edits: {}, isRemoved: false, writesFail: false };
      const pause = (label) => scheduler.schedule(Promise.resolve(), label);
      // Each operation may be overtaken both before it acts and before it reports.
      const slow =
        (label, work) =>
        (...args) =>
          pause(label)
            .then(() => work(...args))
            .finally(() => pause(`${label} done`));
      const write = (...args) => (model.writesFail ? Promise.reject(new Error("full")) : disk.write(...args));
      const store = {
        ...disk,
        read: slow("read", disk.read),
        write: slow("write", write),
        remove: slow("remove", disk.remove),
      };
      const plugins = [
        { identifier: "acme", parse: slow("parse", parseAcme), refresh: slow("refresh", upstream.refresh) },
      ];
      const onEvent = ({ type, message }) => {
        totals.unsaved += Number(type === "unsaved");
        totals.timeouts += Number(/timed out/.test(message));
      };
      const hosts = [0, 1].map(() =>
        createAuthHost({ plugins, store, now: clock.now, timeoutMs: 100, onEvent }),
      );

      const advance = async (turns) => {
        for (let turn = 0; turn < turns; turn++) {
          await new Promise(setImmediate);
          if (scheduler.count() === 0) return;
          await scheduler.waitNext(1);
        }
      };
      for (const host of hosts) await scheduler.waitFor(host.load());
      const newest = [0, 0];
      const served = (who) => {
        const floor = newest[who];
        return ({ storage }) => {
          const n = Number(storage.access_token.slice(3));
          model.wentBack ||= n < floor;
          newest[who] = Math.max(newest[who], n);
        };
      };

      for (const [index, [who, action, turns]] of plan.entries()) {
        const host = hosts[who];
        const started = {
          get: () => host.get("a.json").then(served(who)),
          refresh: () => host.refresh("a.json").then(served(who)),
          reject: () => host.get("a.json").then((rejected) => host.refresh("a.json", { rejected })),
          update: () =>
            host
              .update("a.json", { metadata: { [index]: who } })
              .then(() => Object.assign(model.edits, { [index]: who })),
          remove: () => host.remove("a.json").then(() => Object.assign(model, { isRemoved: true })),
          load: host.load,
          refreshDue: host.refreshDue,
          age: () => clock.advance(HOUR),
          breakWrites: () => Object.assign(model, { writesFail: true }),
          mendWrites: () => Object.assign(model, { writesFail: false }),
          timeOut: () => vi.advanceTimersByTime(101),
        }[action]();
        Promise.resolve(started).catch(() => {});
        await advance(turns);
      }
      model.writesFail = false;
      for (let round = 0; round < 3; round++) {
        await advance(10_000);
        vi.advanceTimersByTime(500);
        for (const host of hosts) host.load();
      }
      await advance(10_000);
      for (const host of hosts) expect(await scheduler.waitFor(host.close())).toEqual({ unsaved: [] });

      totals.rotations += upstream.calls.length;
      expect(upstream.calls).toEqual(upstream.calls.map((_, n) => `rt-${n}`));
      expect(model.wentBack).toBeFalsy();
      const file = JSON.parse((await disk.read("a.json")) ?? "null");
      if (model.isRemoved) return void expect(file).toBeNull();
      expect(file.refresh_token).toBe(`rt-${upstream.calls.length}`);
      expect(file.provider_plugin_kit?.edits?.[0].metadata ?? {}).toEqual(model.edits);
    }),
  );
  for (const total of Object.values(totals)) expect(total).toBeGreaterThan(10);
});
