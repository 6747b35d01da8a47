import type { Body } from "./export.js";
import type { Route } from "./routes.js";

/** Which top-level fields of a request would not reach one upstream as they were sent. */
export interface ParamCheck {
  /** Whether a request whose body is unknown may have such a field. */
  readonly needsBody: boolean;
  /** The first such field of a body. Its cost does not depend on the size of the messages. */
  firstAltered(body: Body): string | undefined;
}

/** Makes the check for a route, less the fields that the host has cleared for its upstream. */
export function paramCheck(
  { alters = [], keeps, sidecar }: Route,
  cleared: readonly string[] = [],
): ParamCheck {
  const altered = alters.filter((name) => !cleared.includes(name));
  const passed = keeps && new Set([...keeps, ...cleared]);
  const valueTests = Object.entries(sidecar?.changedValues ?? {}).filter(([name]) => !cleared.includes(name));
  const isChanged = new Map(valueTests);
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
