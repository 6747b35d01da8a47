import type { Findings } from "./clean.js";
import { ENTRY, MODEL } from "./fields.js";
import type { CapabilityTag, ManifestProvider, SidecarEligibility } from "./manifest.js";
import type { Settings } from "./options.js";

/** What the rules see of one provider. */
interface Facts {
  readonly provider: Omit<ManifestProvider, "capabilities" | "sidecar">;
  /** The names of the unpublished fields that the entry or its models use. */
  readonly withheld: readonly string[];
  readonly found: Findings;
  readonly settings: Settings;
}

const usesApiKey = (authType: string) => authType === "apikey" || authType === "optional";

/** The rows are in code unit order, which is the order of the published tags. */
export function tagsOf({ provider, withheld, settings }: Facts, eligible: boolean): readonly CapabilityTag[] {
  const { id, alias = id, auth } = provider;
  const tags: CapabilityTag[] = [];
  if (usesApiKey(auth.type)) tags.push("apikey");
  if (provider.executor !== "default") tags.push("custom-executor");
  if (settings.freeTier.has(id) || settings.freeTier.has(alias)) tags.push("free-tier");
  if (auth.type === "oauth" || withheld.includes("oauth")) tags.push("oauth");
  if (provider.passthroughModels) tags.push("passthrough-models");
  if (provider.endpoints.responsesBaseUrl) tags.push("responses");
  if (eligible) tags.push("sidecar-candidate");
  if (settings.fetchers.has(id) || settings.fetchers.has(alias)) tags.push("usage-fetch");
  if (settings.supported.has(id)) tags.push("usage-supported");
  return Object.freeze(tags);
}

/** The rows are in published order. Readers match these strings, so they never change. */
function reasonsOf({ provider, withheld, found, settings }: Facts): string[] {
  const { executor, auth, endpoints } = provider;
  const hasEndpoint = endpoints.baseUrl || endpoints.baseUrls || endpoints.responsesBaseUrl;
  const reasons: string[] = [];
  if (!settings.executors.has(executor)) reasons.push(`custom executor: ${executor}`);
  if (!usesApiKey(auth.type) && auth.type !== "none")
    reasons.push(`auth type requires TS handling: ${auth.type}`);
  if (!hasEndpoint) reasons.push("no static upstream endpoint");
  if (withheld.includes("urlBuilder")) reasons.push("dynamic URL builder");
  if (withheld.includes("oauth")) reasons.push("oauth metadata");
  if (withheld.includes("poolConfig")) reasons.push("session pool config");
  if (auth.header.trim().toLowerCase() === "cookie") reasons.push("session cookie auth");
  if (found.template) reasons.push("templated endpoint");
  if (found.nonHttpUrl) reasons.push("non-HTTP endpoint");
  if (found.redactedUrl) reasons.push("redacted endpoint");
  if (found.redactedField) reasons.push("redacted field");
  return reasons;
}

const CAVEATS = /* @__PURE__ */ caveatNames();

function caveatNames(): string[] {
  return [...ENTRY.optional, ...MODEL.optional].filter((field) => field.caveat).map((field) => field.name);
}

/** Most providers get this verdict, so they share it. */
const PLAINLY_ELIGIBLE: SidecarEligibility = /* @__PURE__ */ Object.freeze({
  eligible: true,
  reasons: /* @__PURE__ */ Object.freeze([]),
});

export function eligibilityOf(facts: Facts, fromHost: readonly string[]): SidecarEligibility {
  const reasons = reasonsOf(facts);
  for (const reason of fromHost) if (!reasons.includes(reason)) reasons.push(reason);
  const eligible = reasons.length === 0;
  if (eligible && facts.withheld.length === 0) return PLAINLY_ELIGIBLE;
  Object.freeze(reasons);
  const caveats = CAVEATS.filter((name) => facts.withheld.includes(name));
  if (caveats.length === 0) return Object.freeze({ eligible, reasons });
  return Object.freeze({ eligible, reasons, caveats: Object.freeze(caveats) });
}
