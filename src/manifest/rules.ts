import type { UrlFindings } from "./endpoints.js";
import { ENTRY, type Field, MODEL } from "./fields.js";
import type { CapabilityTag, ManifestProvider, SidecarEligibility } from "./manifest-types.js";
import type { Settings } from "./options.js";

/** What the rules see of one provider. */
export interface Facts
  extends Pick<ManifestProvider, "id" | "executor" | "auth" | "endpoints" | "passthroughModels"> {
  readonly alias: string | undefined;
  /** The names of the unpublished fields that the entry or its models use. */
  readonly withheld: readonly string[];
  readonly urls: UrlFindings;
  /** The published fields from which one of the entry's keys was removed. */
  readonly hidden: readonly Field[];
  readonly settings: Settings;
}

const usesApiKey = ({ auth }: Facts) => auth.type === "apikey" || auth.type === "optional";

const isRequestUrl = (field: Field) => field.url === "whole" || field.url === "piece";

const isNamedIn = (names: ReadonlySet<string>, { id, alias }: Facts) =>
  names.has(id) || (alias !== undefined && names.has(alias));

/** The rows are in code unit order, which is the order of the published tags. */
const TAGS: readonly { tag: CapabilityTag; when(facts: Facts, eligible: boolean): unknown }[] = [
  { tag: "apikey", when: usesApiKey },
  { tag: "custom-executor", when: (facts) => facts.executor !== "default" },
  { tag: "free-tier", when: (facts) => isNamedIn(facts.settings.freeTier, facts) },
  { tag: "oauth", when: (facts) => facts.auth.type === "oauth" || facts.withheld.includes("oauth") },
  { tag: "passthrough-models", when: (facts) => facts.passthroughModels },
  { tag: "responses", when: (facts) => facts.endpoints.responsesBaseUrl },
  { tag: "sidecar-candidate", when: (_, eligible) => eligible },
  { tag: "usage-fetch", when: (facts) => isNamedIn(facts.settings.fetchers, facts) },
  { tag: "usage-supported", when: (facts) => facts.settings.supported.has(facts.id) },
];

/** The rows are in published order. Readers match these strings, so they never change. */
const REASONS: readonly ((facts: Facts) => string | false)[] = [
  ({ executor, settings }) => !settings.executors.has(executor) && `custom executor: ${executor}`,
  (facts) =>
    !usesApiKey(facts) && facts.auth.type !== "none" && `auth type requires TS handling: ${facts.auth.type}`,
  ({ endpoints }) =>
    !(endpoints.baseUrl || endpoints.baseUrls || endpoints.responsesBaseUrl) && "no static upstream endpoint",
  ({ withheld }) => withheld.includes("urlBuilder") && "dynamic URL builder",
  ({ withheld }) => withheld.includes("oauth") && "oauth metadata",
  ({ withheld }) => withheld.includes("poolConfig") && "session pool config",
  ({ auth }) => /^\s*cookie\s*$/i.test(auth.header) && "session cookie auth",
  ({ urls }) => urls.templated && "templated endpoint",
  ({ urls }) => urls.nonHttp && "non-HTTP endpoint",
  ({ urls, hidden }) => (urls.redacted || hidden.some(isRequestUrl)) && "redacted endpoint",
  ({ hidden }) => hidden.some((field) => !field.url) && "redacted field",
];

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
  const reasons: string[] = [];
  for (const rule of REASONS) {
    const reason = rule(facts);
    if (reason) reasons.push(reason);
  }
  for (const reason of fromHost) if (!reasons.includes(reason)) reasons.push(reason);
  const eligible = reasons.length === 0;
  if (eligible && facts.withheld.length === 0) return PLAINLY_ELIGIBLE;
  Object.freeze(reasons);
  const caveats = facts.withheld.length > 0 ? CAVEATS.filter((name) => facts.withheld.includes(name)) : [];
  return Object.freeze(
    caveats.length > 0 ? { eligible, reasons, caveats: Object.freeze(caveats) } : { eligible, reasons },
  );
}

export function tagsOf(facts: Facts, eligible: boolean): readonly CapabilityTag[] {
  const tags: CapabilityTag[] = [];
  for (const row of TAGS) if (row.when(facts, eligible)) tags.push(row.tag);
  return Object.freeze(tags);
}
