import {
  type Cursor,
  callable,
  checked,
  inside,
  isObject,
  list,
  object,
  optional,
  quote,
  report,
  text,
  texts,
} from "../core/checks.js";
import { checkKeys } from "../core/options.js";
import { withoutKeys } from "./clean.js";
import { ENTRY, MODEL, type Table } from "./fields.js";
import { findKeyShapes } from "./registry-keys.js";

/** `ManifestOptions`, checked and ready for look-ups. */
export interface Settings {
  readonly fetchers: ReadonlySet<string>;
  readonly supported: ReadonlySet<string>;
  readonly freeTier: ReadonlySet<string>;
  readonly executors: ReadonlySet<string>;
  readonly rules: readonly ((entry: unknown) => unknown)[];
  /** The two lists of `publicFields`. */
  readonly providerFields: readonly string[];
  readonly modelFields: readonly string[];
  /** `publicQueryParams`, and the built-in ones. */
  readonly publicParams: ReadonlySet<string>;
  readonly generatedFrom: string;
}

const PUBLIC_QUERY_PARAMS = ["alt", "api-version", "beta", "filter", "version"];

/** The options that are objects, with the names in each. */
const GROUPS = {
  usage: ["fetchers", "supported"],
  sidecar: ["executors", "rules"],
  publicFields: ["provider", "model"],
};

/** Reports each name that is not an option's, in the groups too. */
export function checkOptionNames(options: unknown, at: Cursor): void {
  if (!isObject(options)) return;
  checkKeys(options, [...Object.keys(GROUPS), "freeTier", "publicQueryParams", "generatedFrom"], at);
  for (const [key, names] of Object.entries(GROUPS)) {
    const group = options[key];
    if (isObject(group)) checkKeys(group, names, inside(at, key));
  }
}

/** @throws `invalid-argument` for a name that is not an option's. */
export const refuseUnknownOptions = (options: unknown): void =>
  checked("invalid-argument", "options", (at) => checkOptionNames(options, at));

/** One object of options, and its place. */
interface Group {
  readonly values: Record<string, unknown>;
  readonly at: Cursor;
}

const groupOf = (value: unknown, at: Cursor): Group => ({ values: optional(object, value, at) ?? {}, at });

const groupIn = ({ values, at }: Group, key: string): Group => groupOf(values[key], inside(at, key));

function setIn({ values, at }: Group, key: string, builtIn: string[] = []): Set<string> {
  return new Set(builtIn.concat(optional(texts, values[key], at, key) ?? []));
}

/** Reads one list of `publicFields`. Only fields that the table does not know can be the host's own. */
function ownFieldsIn(group: Group, key: string, { byName }: Table): string[] {
  const names = [...setIn(group, key)];
  for (const name of names) {
    if (byName[name]?.read) report(group.at, key, "known-field", `${quote(name)} is published already`);
    else if (byName[name]) report(group.at, key, "private-field", `${quote(name)} is never published`);
  }
  return names.filter((name) => !byName[name]);
}

/** Reads the options that are known, and reports the faults in their values. */
export function readOptions(input: unknown, { issues }: Cursor): Settings {
  const options = groupOf(input, { path: ["options"], issues });
  const usage = groupIn(options, "usage");
  const sidecar = groupIn(options, "sidecar");
  const publicFields = groupIn(options, "publicFields");
  const source = optional(text, options.values.generatedFrom, options.at, "generatedFrom") ?? "registry";

  return {
    fetchers: setIn(usage, "fetchers"),
    supported: setIn(usage, "supported"),
    freeTier: setIn(options, "freeTier"),
    executors: setIn(sidecar, "executors", ["default"]),
    rules: list(callable, sidecar.values.rules ?? [], sidecar.at, "rules") ?? [],
    providerFields: ownFieldsIn(publicFields, "provider", ENTRY),
    modelFields: ownFieldsIn(publicFields, "model", MODEL),
    publicParams: setIn(options, "publicQueryParams", PUBLIC_QUERY_PARAMS),
    generatedFrom: withoutKeys(source, findKeyShapes, options.at, "generatedFrom"),
  };
}
