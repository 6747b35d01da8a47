import {
  anyText,
  type Cursor,
  checked,
  flag,
  inside,
  isObject,
  list,
  mismatch,
  object,
  type Reader,
  report,
  text,
  texts,
} from "../core/checks.js";
import { deepFreeze, MAX_DEPTH, parseJson } from "../core/json.js";
import { ENTRY, type Field, MODEL, type Table } from "./fields.js";
import { checkNames, type Manifest, markChecked } from "./manifest.js";

const MAX_MANIFEST_LENGTH = 67_108_864;

/** How each known field of a published object is checked, by its published name. */
type Checks = Record<string, Pick<Field, "read" | "required">>;

/** Checks an object's known fields where it stands, and lets the others through. */
function objectOf(checks: Checks): Reader<unknown> {
  const readers = new Map(Object.entries(checks).map(([name, { read }]) => [name, read]));
  const required = Object.keys(checks).filter((name) => checks[name]?.required);
  return (value, parent, key) => {
    if (!isObject(value)) return mismatch(value, parent, key, "an object");
    const at = inside(parent, key);
    for (const name in value) readers.get(name)?.(value[name], at, name);
    for (const name of required) if (value[name] === undefined) readers.get(name)?.(undefined, at, name);
    return value;
  };
}

const listOf =
  (read: Reader<unknown>): Reader<unknown> =>
  (value, at, key) =>
    list(read, value, at, key);

const required = (read: Reader<unknown>) => ({ read, required: true });

/** The table's fields that are published in one object. */
function checksOf({ byName }: Table, under?: Field["under"]): Checks {
  const published = Object.values(byName).filter((field) => field.read && field.under === under);
  return Object.fromEntries(published.map((field) => [field.as, field]));
}

function manifestReader(): Reader<Manifest> {
  const model = objectOf({ ...checksOf(MODEL), caveats: { read: texts }, extra: { read: object } });
  const provider = objectOf({
    ...checksOf(ENTRY),
    auth: required(objectOf(checksOf(ENTRY, "auth"))),
    endpoints: required(objectOf(checksOf(ENTRY, "endpoints"))),
    capabilities: required(texts),
    models: required(listOf(model)),
    sidecar: required(
      objectOf({ eligible: required(flag), reasons: required(listOf(anyText)), caveats: { read: texts } }),
    ),
    extra: { read: object },
  });
  return objectOf({
    generatedFrom: required(text),
    providers: required(listOf(provider)),
  }) as Reader<Manifest>;
}

/** Checks the type of every field that this version knows. */
const readShape = /* @__PURE__ */ manifestReader();

function checkInvariants({ providers }: Manifest, { issues }: Cursor): void {
  checkNames(providers, [...providers.keys()], { path: ["providers"], issues });
  providers.forEach(({ sidecar, capabilities }, index) => {
    const disagree = (key: string, message: string) =>
      report({ path: ["providers", index], issues }, key, "inconsistent", message);
    if (sidecar.eligible !== (sidecar.reasons.length === 0)) {
      disagree("sidecar", "eligible must be true exactly when reasons is empty");
    }
    if (sidecar.eligible !== capabilities.includes("sidecar-candidate")) {
      disagree("capabilities", "sidecar-candidate must be present exactly when sidecar.eligible is true");
    }
  });
}

/** A parsed value goes through text too, so that the result is plain JSON and shares nothing with it. */
function toText(input: unknown, at: Cursor): string | undefined {
  if (typeof input === "string") return input;
  try {
    if (!isObject(input) || ArrayBuffer.isView(input)) {
      return mismatch(input, at, undefined, "JSON text or a plain object");
    }
    return JSON.stringify(input) ?? "";
  } catch {
    const message = "cannot be written as JSON: it is circular, too deep or holds a bigint";
    return report(at, undefined, "invalid-json", message);
  }
}

/**
 * Checks a manifest, given as JSON text or as a parsed value, and returns a deep-frozen copy.
 * Unknown tags, reasons and fields pass through.
 *
 * @throws `invalid-manifest`, with every error in `issues`.
 * @example
 * ```ts
 * import { parseManifest } from "provider-plugin-kit";
 *
 * const reply = await fetch("https://gateway.example/api/v1/provider-plugin-manifest");
 * const { providers } = parseManifest(await reply.text());
 * ```
 */
export function parseManifest(input: unknown): Manifest {
  return checked("invalid-manifest", "manifest", (at) => {
    const json = toText(input, at);
    const value = json === undefined ? undefined : parseJson(json, MAX_MANIFEST_LENGTH, at);
    if (value === undefined) return undefined;
    if (isObject(value) && value.schemaVersion !== 1) {
      const message = "must be 1, the only version that this release reads";
      return report(at, "schemaVersion", "unsupported-version", message);
    }
    const manifest = readShape(value, at);
    if (!manifest || at.issues.length > 0) return undefined;
    checkInvariants(manifest, at);
    if (deepFreeze(markChecked(manifest))) return manifest;
    return report(at, undefined, "too-deep", `nests deeper than ${MAX_DEPTH} levels`);
  });
}
