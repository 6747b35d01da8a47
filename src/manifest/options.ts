import { type Cursor, callable, list, object, optional, text, texts } from "../core/checks.js";

/** `ManifestOptions`, checked and ready for look-ups. */
export interface Settings {
  readonly fetchers: ReadonlySet<string>;
  readonly supported: ReadonlySet<string>;
  readonly freeTier: ReadonlySet<string>;
  readonly executors: ReadonlySet<string>;
  readonly rules: readonly ((entry: unknown) => unknown)[];
  readonly publicQueryParams: ReadonlySet<string>;
  readonly generatedFrom: string;
}

const PUBLIC_QUERY_PARAMS = ["alt", "api-version", "beta", "filter", "version"];

export function readOptions(input: unknown, { issues }: Cursor): Settings {
  const at = { path: ["options"], issues };
  const inUsage = { path: ["options", "usage"], issues };
  const inSidecar = { path: ["options", "sidecar"], issues };
  const options = optional(object, input, at) ?? {};
  const usage = optional(object, options.usage, inUsage) ?? {};
  const sidecar = optional(object, options.sidecar, inSidecar) ?? {};
  const names = (from: typeof options, where: Cursor, key: string, builtIn: string[] = []) =>
    new Set(builtIn.concat(optional(texts, from[key], where, key) ?? []));

  return {
    fetchers: names(usage, inUsage, "fetchers"),
    supported: names(usage, inUsage, "supported"),
    freeTier: names(options, at, "freeTier"),
    executors: names(sidecar, inSidecar, "executors", ["default"]),
    rules: list(callable, sidecar.rules ?? [], inSidecar, "rules") ?? [],
    publicQueryParams: names(options, at, "publicQueryParams", PUBLIC_QUERY_PARAMS),
    generatedFrom: optional(text, options.generatedFrom, at, "generatedFrom") ?? "registry",
  };
}
