import { anyText, flag, isObject, list, mismatch, type Reader, text, texts } from "../core/checks.js";
import { ENTRY, type Field, MODEL, type Table } from "./fields.js";
import type { Manifest } from "./manifest-types.js";

/** How each known field of a published object is checked, by its published name. */
type Checks = Record<string, Pick<Field, "read" | "required">>;

/** Checks an object's known fields where it stands, and lets the others through. */
function objectOf(checks: Checks): Reader<unknown> {
  const readers = new Map(Object.entries(checks).map(([name, { read }]) => [name, read]));
  const required = Object.keys(checks).filter((name) => checks[name]?.required);
  return (value, at, key) => {
    if (!isObject(value)) return mismatch(value, at, key, "an object");
    if (key !== undefined) at.path.push(key);
    for (const name in value) readers.get(name)?.(value[name], at, name);
    for (const name of required) if (value[name] === undefined) readers.get(name)?.(undefined, at, name);
    if (key !== undefined) at.path.pop();
    return value;
  };
}

const listOf =
  (read: Reader<unknown>): Reader<unknown> =>
  (value, at, key) =>
    list(read, value, at, key);

const required = (read: Reader<unknown>) => ({ read, required: true });

/** The table's fields that are published in one object. */
function checksOf({ fields }: Table, under?: Field["under"]): Checks {
  const published = fields.filter((field) => field.read && field.under === under);
  return Object.fromEntries(published.map((field) => [field.as, field]));
}

function manifestReader(): Reader<Manifest> {
  const provider = objectOf({
    ...checksOf(ENTRY),
    auth: required(objectOf(checksOf(ENTRY, "auth"))),
    endpoints: required(objectOf(checksOf(ENTRY, "endpoints"))),
    capabilities: required(texts),
    models: required(listOf(objectOf(checksOf(MODEL)))),
    sidecar: required(
      objectOf({ eligible: required(flag), reasons: required(listOf(anyText)), caveats: { read: texts } }),
    ),
  });
  return objectOf({
    generatedFrom: required(text),
    providers: required(listOf(provider)),
  }) as Reader<Manifest>;
}

/** Checks the type of every field that this version knows. */
export const readShape = /* @__PURE__ */ manifestReader();
