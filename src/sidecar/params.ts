import { isGiven } from "../core/checks.js";

/** A request's body, or an object inside it, as parsed JSON. */
export type Body = Readonly<Record<string, unknown>>;

/** Tells whether a sidecar would change the meaning of a value, which is a field of `owner`. */
export type ValueTest = (value: unknown, owner: Body, upstreamModel: string) => boolean;

/** By the name of the field. */
export type ValueTests = Readonly<Record<string, ValueTest>>;

/** Which top-level fields of a request would not reach one upstream with their meaning. */
export interface ParamCheck {
  /** Whether a request whose body is unknown may have such a field. */
  readonly needsBody: boolean;
  /** The first such field of a body. Its cost depends on the number of messages, but not on their length. */
  firstAltered(body: Body, upstreamModel: string): string | undefined;
}

/** A null or an empty list means the same as no field. An empty object does not: it can switch something on. */
export const saysNothing = (value: unknown): boolean =>
  !isGiven(value) || (Array.isArray(value) && value.length === 0);

/** Makes the check for a route, less the fields that the host has cleared for its upstream. */
export function paramCheck(
  { alters = [], keeps }: { alters: readonly string[] | undefined; keeps: readonly string[] | undefined },
  valueTests: ValueTests,
  cleared: readonly string[],
): ParamCheck {
  const altered = alters.filter((name) => !cleared.includes(name));
  const passed = keeps && new Set([...keeps, ...cleared]);
  const isChanged = new Map(Object.entries(valueTests));
  // A host that accepts the renaming of a field has not accepted another value for it.
  for (const name of cleared) if (!alters.includes(name)) isChanged.delete(name);
  for (const name of altered) isChanged.set(name, () => true);

  return {
    needsBody: altered.length > 0 || passed !== undefined,
    firstAltered(body, upstreamModel) {
      for (const name in body) {
        const value = body[name];
        // JSON leaves out undefined, and a sidecar that rebuilds requests leaves out whatever is empty.
        if (passed ? saysNothing(value) : value === undefined) continue;
        if (passed && !passed.has(name)) return name;
        if (isChanged.get(name)?.(value, body, upstreamModel)) return name;
      }
      return undefined;
    },
  };
}
