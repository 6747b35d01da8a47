import type { UrlFindings } from "./endpoints.js";
import { ENTRY, type Field, MODEL } from "./fields.js";
import type { CapabilityTag, ManifestProvider, SidecarEligibility } from "./manifest-types.js";
import type { Settings } from "./options.js";

/** What the rules see of one provider. */
export interface Facts {
  readonly provider: Omit<ManifestProvider, "capabilities" | "sidecar">;
  /** The names of the unpublished fields that the entry or its models use. */
  readonly withheld: readonly string[];
  readonly urls: UrlFindings;
  /** The published fields from which one of the entry's keys was removed. */
  readonly hidden: readonly Field[];
  readonly settings: Settings;
}

const usesApiKey = (authType: string) => authType === "apikey" || authType === "optional";

/** Keeps the rows that apply. Each row is its text where it applies, and `false` elsewhere. */
const applying = <Text extends string>(rows: readonly (Text | false)[]) => rows.filter(Boolean) as Text[];

/** The rows are in code unit order, which is the order of the published tags. */
export function tagsOf({ provider, withheld, settings }: Facts, eligible: boolean): readonly CapabilityTag[] {
  const { id, alias = id, executor, auth, endpoints } = provider;
  const tags = applying<CapabilityTag>([
    usesApiKey(auth.type) && "apikey",
    executor !== "default" && "custom-executor",
    (settings.freeTier.has(id) || settings.freeTier.has(alias)) && "free-tier",
    (auth.type === "oauth" || withheld.includes("oauth")) && "oauth",
    provider.passthroughModels && "passthrough-models",
    endpoints.responsesBaseUrl !== undefined && "responses",
    eligible && "sidecar-candidate",
    (settings.fetchers.has(id) || settings.fetchers.has(alias)) && "usage-fetch",
    settings.supported.has(id) && "usage-supported",
  ]);
  return Object.freeze(tags);
}

/** The rows are in published order. Readers match these strings, so they never change. */
function reasonsOf({ provider, withheld, urls, hidden, settings }: Facts): string[] {
  const { executor, auth, endpoints } = provider;
  return applying([
    !settings.executors.has(executor) && `custom executor: ${executor}`,
    !usesApiKey(auth.type) && auth.type !== "none" && `auth type requires TS handling: ${auth.type}`,
    !(endpoints.baseUrl || endpoints.baseUrls || endpoints.responsesBaseUrl) && "no static upstream endpoint",
    withheld.includes("urlBuilder") && "dynamic URL builder",
    withheld.includes("oauth") && "oauth metadata",
    withheld.includes("poolConfig") && "session pool config",
    auth.header?.trim().toLowerCase() === "cookie" && "session cookie auth",
    urls.templated && "templated endpoint",
    urls.nonHttp && "non-HTTP endpoint",
    (urls.redacted || hidden.some((field) => field.url && field.url !== "unused")) && "redacted endpoint",
    hidden.some((field) => !field.url) && "redacted field",
  ]);
}

const CAVEATS = /* @__PURE__ */ caveatNames();

function caveatNames(): string[] {
  return [...ENTRY.fields, ...MODEL.fields].filter((field) => field.caveat).map((field) => field.name);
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
  return Object.freeze(
    caveats.length > 0 ? { eligible, reasons, caveats: Object.freeze(caveats) } : { eligible, reasons },
  );
}
