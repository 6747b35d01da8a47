import type { Manifest } from "./manifest-types.js";

/** The `generatedFrom` of OmniRoute's own builder. A host may give ours the same, for readers that check it. */
const OMNIROUTE_SOURCE = "open-sse/config/providers";
const GENERATOR = "provider-plugin-kit";

const CHECKED = /* @__PURE__ */ Symbol.for("provider-plugin-kit.manifest");

/** Marks a valid manifest that is about to be deeply frozen. No copy of it carries the mark. */
export const markChecked = (manifest: Manifest): Manifest =>
  Object.defineProperty(manifest, CHECKED, { value: true });

/** Whether a value came from `buildManifest` or `parseManifest`, in any copy of the package. */
export const isChecked = (value: unknown): boolean => Object.hasOwn(Object(value), CHECKED);

/** The fields that say where a manifest is from. It names its generator only where that is in doubt. */
export const originFields = (generatedFrom: string): Pick<Manifest, "generatedFrom" | "generator"> =>
  generatedFrom === OMNIROUTE_SOURCE ? { generatedFrom, generator: GENERATOR } : { generatedFrom };

/** Whether OmniRoute's builder made the manifest, and so left out fields that a request needs. */
export function isOmniRoutesOwn({ generatedFrom, generator, providers }: Manifest): boolean {
  if (generatedFrom !== OMNIROUTE_SOURCE || generator === GENERATOR) return false;
  // Version 0.1.0 named no generator, but any of these fields shows that it was the builder.
  return !providers.some(
    ({ modelIdPrefix, endpoints, sidecar }) => modelIdPrefix || endpoints.urlSuffix || sidecar.caveats,
  );
}
