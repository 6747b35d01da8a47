import type { Operation } from "../manifest/chat-url.js";
import type { Body } from "./export.js";
import type { Route } from "./routes.js";

/** Which top-level fields of a request would not reach one upstream as they were sent. */
export interface ParamCheck {
  /** Whether a request whose body is unknown may have such a field. */
  readonly needsBody: boolean;
  /** The first such field of a body. Its cost depends on the number of messages, but not on their length. */
  firstAltered(body: Body): string | undefined;
}

/** Makes the check for a route, less the fields that the host has cleared for its upstream. */
export function paramCheck(
  { alters = [], keeps, sidecar }: Route,
  operation: Operation | undefined,
  cleared: readonly string[] = [],
): ParamCheck {
  const altered = alters.filter((name) => !cleared.includes(name));
  const passed = keeps && new Set([...keeps, ...cleared]);
  const valueTests = operation && sidecar?.changedValues[operation];
  const isChanged = new Map(Object.entries(valueTests ?? {}));
  // A host that accepts the renaming of a field has not accepted another value for it.
  for (const name of cleared) if (!alters.includes(name)) isChanged.delete(name);
  for (const name of altered) isChanged.set(name, () => true);

  return {
    needsBody: altered.length > 0 || passed !== undefined,
    firstAltered(body) {
      for (const name in body) {
        const value = body[name];
        // JSON leaves out a field whose value is undefined.
        if (value === undefined) continue;
        if ((passed && !passed.has(name)) || isChanged.get(name)?.(value, body)) return name;
      }
      return undefined;
    },
  };
}
