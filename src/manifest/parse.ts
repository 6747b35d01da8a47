import {
  anyText,
  type Cursor,
  checked,
  count,
  flag,
  isObject,
  list,
  mismatch,
  nonBlank,
  type Reader,
  report,
  text,
  texts,
} from "../core/checks.js";
import { deepFreeze, MAX_DEPTH, parseJson } from "../core/json.js";
import type {
  Manifest,
  ManifestEndpoints,
  ManifestModel,
  ManifestProvider,
  SidecarEligibility,
} from "./manifest-types.js";
import { checkNames } from "./names.js";

const MAX_MANIFEST_LENGTH = 67_108_864;

type Fields<T> = { readonly [K in keyof T]-?: Reader<NonNullable<T[K]>> };

/** Checks an object's known fields where it stands, and lets the others through. */
function shape<T>(fields: Fields<T>, required: readonly (keyof T & string)[]): Reader<T> {
  const readers = new Map<string, Reader<unknown>>(Object.entries(fields));
  return (value, at, key) => {
    if (!isObject(value)) return mismatch(value, at, key, "an object");
    if (key !== undefined) at.path.push(key);
    for (const name in value) readers.get(name)?.(value[name], at, name);
    for (const name of required) if (value[name] === undefined) fields[name](undefined, at, name);
    if (key !== undefined) at.path.pop();
    return value as T;
  };
}

function manifestShape(): Reader<Manifest> {
  const model = shape<ManifestModel>(
    {
      id: nonBlank,
      name: text,
      contextLength: count,
      maxInputTokens: count,
      maxOutputTokens: count,
      toolCalling: flag,
      supportsReasoning: flag,
      supportsVision: flag,
      supportsVideo: flag,
      unsupportedParams: texts,
      targetFormat: text,
      aliases: texts,
    },
    ["id", "name"],
  );
  const provider = shape<ManifestProvider>(
    {
      id: nonBlank,
      alias: nonBlank,
      format: nonBlank,
      executor: nonBlank,
      auth: shape<ManifestProvider["auth"]>({ type: nonBlank, header: nonBlank, prefix: text }, [
        "type",
        "header",
      ]),
      endpoints: shape<ManifestEndpoints>(
        {
          baseUrl: text,
          baseUrls: texts,
          responsesBaseUrl: text,
          messagesUrl: text,
          chatPath: text,
          urlSuffix: text,
          modelsUrl: text,
        },
        [],
      ),
      capabilities: texts,
      passthroughModels: flag,
      defaultContextLength: count,
      timeoutMs: count,
      modelIdPrefix: text,
      acceptedModelIdPrefixes: texts,
      unsupportedParams: texts,
      models: (value, at, key) => list(model, value, at, key),
      sidecar: shape<SidecarEligibility>(
        { eligible: flag, reasons: (value, at, key) => list(anyText, value, at, key), caveats: texts },
        ["eligible", "reasons"],
      ),
    },
    [
      "id",
      "format",
      "executor",
      "auth",
      "endpoints",
      "capabilities",
      "passthroughModels",
      "models",
      "sidecar",
    ],
  );
  return shape<Manifest>(
    {
      schemaVersion: () => 1,
      generatedFrom: text,
      providers: (value, at, key) => list(provider, value, at, key),
    },
    ["generatedFrom", "providers"],
  );
}

const readShape = /* @__PURE__ */ manifestShape();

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
    if (!isObject(input) || ArrayBuffer.isView(input))
      return mismatch(input, at, undefined, "JSON text or a plain object");
    return JSON.stringify(input) ?? "";
  } catch {
    return report(
      at,
      undefined,
      "invalid-json",
      "cannot be written as JSON: it is circular, too deep or holds a bigint",
    );
  }
}

/**
 * Checks a manifest, given as JSON text or as a parsed value, and returns a deep-frozen copy.
 * Unknown tags, reasons and fields pass through.
 *
 * @throws `invalid-manifest`, with every error in `issues`.
 */
export function parseManifest(input: unknown): Manifest {
  return checked("invalid-manifest", "manifest", (at) => {
    const json = toText(input, at);
    const value = json === undefined ? undefined : parseJson(json, MAX_MANIFEST_LENGTH, at);
    if (value === undefined) return undefined;
    if (isObject(value) && value.schemaVersion !== 1) {
      return report(
        at,
        "schemaVersion",
        "unsupported-version",
        "must be 1, the only version that this release reads",
      );
    }
    const manifest = readShape(value, at);
    if (!manifest || at.issues.length > 0) return undefined;
    checkInvariants(manifest, at);
    return deepFreeze(manifest)
      ? manifest
      : report(at, undefined, "too-deep", `nests deeper than ${MAX_DEPTH} levels`);
  });
}
