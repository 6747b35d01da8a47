import { type Cursor, inside, isObject, type Key, newCursor, quote, report } from "../core/checks.js";
import type { Issue } from "../core/error.js";
import { own, sameJson } from "../core/json-values.js";
import { nameProvider } from "../manifest/build.js";
import type { Values } from "../manifest/copy.js";
import type { Manifest } from "../manifest/manifest-types.js";
import type { RegistrySecrets } from "./private-text.js";

/** The paths of the lists whose items are matched by id, so that one missing item does not shift the rest. */
const LIST_BY_ID = /^providers(?:,\d+,models)?$/;

/**
 * Lists each place where a manifest is not the expected one. The order of an object's keys does not count.
 * A wrong value is never quoted, because it could be any secret.
 */
export function differences(
  manifest: unknown,
  expectedManifest: Manifest,
  secrets: RegistrySecrets,
): Issue[] {
  const isSecret = (text: string) => secrets.holdsKey(text) || secrets.holdsPrivateText(text);
  const show = (id: unknown) => (typeof id === "string" && !isSecret(id) ? quote(id) : "an id");

  function compareFields(actual: Values, expected: Values, at: Cursor): void {
    for (const key in expected) compare(own(actual, key), expected[key], at, key);
    for (const key in actual) {
      if (Object.hasOwn(expected, key) || actual[key] === undefined) continue;
      report(at, secrets.holdsKey(key) ? undefined : key, "unexpected", "is not what the registry publishes");
    }
  }

  function compareById(actual: unknown[], expected: { id: string }[], at: Cursor): void {
    const unmatched = new Map<unknown, number>(expected.map(({ id }, index) => [id, index]));
    const order: number[] = [];
    actual.forEach((item, index) => {
      const id = isObject(item) ? item.id : undefined;
      const match = unmatched.get(id);
      if (match === undefined) {
        report(at, index, "unexpected", `has ${show(id)}, which is repeated or not in the registry`);
        return;
      }
      unmatched.delete(id);
      order.push(match);
      const firstIssue = at.issues.length;
      compare(item, expected[match], at, index);
      if (at.path.length === 1 && !secrets.holdsKey(id as string)) nameProvider(id as string, at, firstIssue);
    });
    for (const id of unmatched.keys()) report(at, undefined, "missing", `lacks ${show(id)}`);
    if (order.some((match, index) => match < (order[index - 1] ?? 0))) {
      report(at, undefined, "different", "is in another order than the registry gives");
    }
  }

  function compare(actual: unknown, expected: unknown, parent: Cursor, key?: Key): void {
    if (actual === expected) return;
    const at = inside(parent, key);
    if (isObject(actual) && isObject(expected)) compareFields(actual, expected, at);
    else if (Array.isArray(actual) && LIST_BY_ID.test(String(at.path)))
      compareById(actual, expected as [], at);
    else if (!sameJson(actual, expected)) {
      const text = JSON.stringify(expected);
      const wanted = `the registry gives ${secrets.holdsKey(text) ? "a key" : text.slice(0, 200)}`;
      if (actual === undefined) report(at, undefined, "missing", `is missing; ${wanted}`);
      else report(at, undefined, "different", `differs; ${wanted}`);
    }
  }

  const start = newCursor();
  compare(manifest, expectedManifest, start);
  return start.issues;
}
