import { type Cursor, checked, isObject, mismatch, report } from "../core/checks.js";
import { deepFreeze, MAX_DEPTH, parseJson } from "../core/json.js";
import type { Manifest } from "./manifest-types.js";
import { checkNames } from "./names.js";
import { readShape } from "./shape.js";

const MAX_MANIFEST_LENGTH = 67_108_864;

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
