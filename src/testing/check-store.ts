import type { CredentialStore } from "../auth/host/store.js";
import { randomHex } from "../core/bytes.js";
import { newCursor, report } from "../core/checks.js";
import { withDeadline } from "../core/deadline.js";
import type { Issue } from "../core/error.js";
import { failureCode } from "../core/network.js";

const RULE_MS = 10_000;
const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

interface Rule {
  readonly method: keyof CredentialStore;
  readonly requirement: string;
  /** Tests the requirement, with two file names that nothing else uses. */
  isMet(store: CredentialStore, name: string, other: string): Promise<boolean>;
}

const RULES: readonly Rule[] = [
  {
    method: "read",
    requirement: "must give undefined for a file that does not exist",
    isMet: async (store, name) => (await store.read(name)) === undefined,
  },
  {
    method: "write",
    requirement: "must store text exactly, and replace it whole",
    isMet: async (store, name) => {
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
  },
  {
    method: "write",
    requirement: "must never let a reader see part of a file",
    isMet: async (store, name) => {
      const texts = ["a", "b"].map((letter) => JSON.stringify({ token: letter.repeat(100_000) }));
      await store.write(name, texts[0] as string);
      let isWhole = true;
      for (let round = 1; round <= 6; round++) {
        let isWriting = true;
        const writing = store.write(name, texts[round % 2] as string).finally(() => {
          isWriting = false;
        });
        const watch = async () => {
          while (isWriting && isWhole) {
            isWhole = texts.includes((await store.read(name)) as string);
            await sleep(0);
          }
        };
        await Promise.all([writing, watch()]);
      }
      return isWhole;
    },
  },
  {
    method: "list",
    requirement: "must give each file's name once, and no lock's",
    isMet: async (store, name, other) => {
      const before = new Set(await store.list());
      await store.write(name, "{}");
      await store.write(name, "{}");
      const during = await store.withLock(other, () => store.list());
      return during.filter((listed) => !before.has(listed)).join() === name;
    },
  },
  {
    method: "remove",
    requirement: "must delete one file, and succeed if it is gone",
    isMet: async (store, name, other) => {
      await Promise.all([store.write(name, "{}"), store.write(other, "{}")]);
      await store.remove(name);
      await store.remove(name);
      return (
        (await store.read(name)) === undefined &&
        !(await store.list()).includes(name) &&
        (await store.read(other)) === "{}"
      );
    },
  },
  {
    method: "withLock",
    requirement: "must exclude every other holder of the name, even when the file is removed",
    isMet: async (store, name) => {
      let holders = 0;
      let mostHolders = 0;
      const work = async () => {
        mostHolders = Math.max(mostHolders, ++holders);
        await store.write(name, "{}");
        await store.remove(name);
        await sleep(15);
        holders--;
      };
      await Promise.all(
        Array.from({ length: 12 }, (_, index) => sleep(index * 5).then(() => store.withLock(name, work))),
      );
      return mostHolders === 1;
    },
  },
  {
    method: "withLock",
    requirement: "must pass on the work's result or error, and be free afterwards",
    isMet: async (store, name) => {
      const error = new Error("The work failed");
      const thrown = await store.withLock(name, () => Promise.reject(error)).catch((caught) => caught);
      return thrown === error && (await store.withLock(name, async () => name)) === name;
    },
  },
  {
    method: "withLock",
    requirement: "must not block another name",
    isMet: (store, name, other) => store.withLock(name, () => store.withLock(other, async () => true)),
  },
];

/** Tests one rule within a time limit, and then removes its files. */
async function tryRule(rule: Rule, store: CredentialStore): Promise<boolean> {
  const name = `check-${randomHex(8)} é@'.json`;
  const other = `check-${randomHex(8)}.json`;
  try {
    return await withDeadline("it", RULE_MS, () => rule.isMet(store, name, other));
  } finally {
    const removeFiles = () => Promise.all([store.remove(name), store.remove(other)]);
    await withDeadline("", RULE_MS, removeFiles).catch(() => {});
  }
}

/**
 * Tests a `CredentialStore` against its contract, and lists what it breaks. `createStore` is called for
 * each rule. Only files named `check-….json` are touched, and they are removed again. Exclusion
 * between processes and recovery from a holder's death are not tested.
 *
 * @example
 * ```ts
 * import type { CredentialStore } from "provider-plugin-kit/host";
 * import { checkCredentialStore } from "provider-plugin-kit/testing";
 *
 * declare function openMyStore(): Promise<CredentialStore>;
 *
 * const issues = await checkCredentialStore(openMyStore);
 * for (const { path, message } of issues) console.error(`${path} ${message}`);
 * ```
 */
export async function checkCredentialStore(
  createStore: () => CredentialStore | Promise<CredentialStore>,
): Promise<Issue[]> {
  const at = newCursor();
  for (const rule of RULES) {
    try {
      if (!(await tryRule(rule, await createStore())))
        report(at, rule.method, "broken-contract", rule.requirement);
    } catch (error) {
      report(at, rule.method, "broken-contract", `${rule.requirement}, and failed: ${failureCode(error)}`);
    }
  }
  return at.issues;
}
