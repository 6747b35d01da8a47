import { randomHex } from "../core/bytes.js";
import { newCursor, report } from "../core/checks.js";
import { withDeadline } from "../core/deadline.js";
import type { Issue } from "../core/error.js";
import { failureCode } from "../core/network.js";
import type { CredentialStore } from "../host/store.js";

const RULE_MS = 10_000;
const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** A rule passes by returning true. It gets a store and two names that nothing else uses. */
type Rule = readonly [
  path: string,
  message: string,
  (store: CredentialStore, name: string, other: string) => Promise<boolean>,
];

const RULES: readonly Rule[] = [
  [
    "read",
    "must give undefined for a file that does not exist",
    async (store, name) => (await store.read(name)) === undefined,
  ],
  [
    "write",
    "must store text exactly, and replace it whole",
    async (store, name) => {
      for (const text of [
        `{"long":"${"x".repeat(200_000)}"}`,
        '\ufeff{ "z": 9007199254740993,\r\n "a": "é🔑" }\n',
        "{",
      ]) {
        await store.write(name, text);
        if ((await store.read(name)) !== text) return false;
      }
      return true;
    },
  ],
  [
    "write",
    "must never let a reader see part of a file",
    async (store, name) => {
      const texts = ["a", "b"].map((letter) => JSON.stringify({ token: letter.repeat(100_000) }));
      await store.write(name, texts[0] as string);
      let isWhole = true;
      for (let round = 1; round <= 6; round++) {
        let isWriting = true;
        const writing = store.write(name, texts[round % 2] as string).finally(() => {
          isWriting = false;
        });
        const watch = async () => {
          for (; isWriting && isWhole; await sleep(0))
            isWhole = texts.includes((await store.read(name)) as string);
        };
        await Promise.all([writing, watch()]);
      }
      return isWhole;
    },
  ],
  [
    "list",
    "must give each file's name once, and no lock's",
    async (store, name, other) => {
      const before = new Set(await store.list());
      await store.write(name, "{}");
      await store.write(name, "{}");
      const during = await store.withLock(other, () => store.list());
      return during.filter((listed) => !before.has(listed)).join() === name;
    },
  ],
  [
    "remove",
    "must delete one file, and succeed if it is gone",
    async (store, name, other) => {
      await Promise.all([store.write(name, "{}"), store.write(other, "{}")]);
      await store.remove(name);
      await store.remove(name);
      return (
        (await store.read(name)) === undefined &&
        !(await store.list()).includes(name) &&
        (await store.read(other)) === "{}"
      );
    },
  ],
  [
    "withLock",
    "must exclude every other holder of the name, even when the file is removed",
    async (store, name) => {
      let [inside, most] = [0, 0];
      const work = async () => {
        most = Math.max(most, ++inside);
        await store.write(name, "{}");
        await store.remove(name);
        await sleep(15);
        inside--;
      };
      await Promise.all(
        Array.from({ length: 12 }, (_, index) => sleep(index * 5).then(() => store.withLock(name, work))),
      );
      return most === 1;
    },
  ],
  [
    "withLock",
    "must pass on the work's result or error, and be free afterwards",
    async (store, name) => {
      const error = new Error("The work failed");
      const thrown = await store.withLock(name, () => Promise.reject(error)).catch((caught) => caught);
      return thrown === error && (await store.withLock(name, async () => name)) === name;
    },
  ],
  [
    "withLock",
    "must not block another name",
    (store, name, other) => store.withLock(name, () => store.withLock(other, async () => true)),
  ],
];

/**
 * Tests a `CredentialStore` against its contract, and lists what it breaks. `createStore` is called for
 * each rule. Only files named `check-….json` are touched, and they are removed again. Exclusion
 * between processes and recovery from a holder's death cannot be seen from here.
 */
export async function checkCredentialStore(
  createStore: () => CredentialStore | Promise<CredentialStore>,
): Promise<Issue[]> {
  const at = newCursor();
  for (const [path, message, passes] of RULES) {
    const names = [`check-${randomHex(8)} é@'.json`, `check-${randomHex(8)}.json`] as const;
    try {
      const store = await createStore();
      const cleanUp = () =>
        withDeadline("", RULE_MS, () => Promise.all(names.map((name) => store.remove(name)))).catch(() => {});
      if (!(await withDeadline("it", RULE_MS, () => passes(store, ...names)).finally(cleanUp)))
        report(at, path, "broken-contract", message);
    } catch (error) {
      report(at, path, "broken-contract", `${message}, and failed: ${failureCode(error)}`);
    }
  }
  return at.issues;
}
