import type { Manifest } from "./manifest-types.js";

/** The `generatedFrom` of OmniRoute's own builder. A host may give ours the same, for readers that check it. */
const OMNIROUTE_SOURCE = "open-sse/config/providers";
const GENERATOR = "provider-plugin-kit";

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
