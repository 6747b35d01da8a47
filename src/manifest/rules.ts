import type { EndpointFacts } from "./endpoints.js";
import type { Raw } from "./fields.js";
import type { CapabilityTag, ManifestProvider, SidecarEligibility } from "./manifest-types.js";
import type { Settings } from "./options.js";
import type { RegistryEntry } from "./registry-types.js";

/** What the rules see of one provider. */
export interface Facts {
  readonly entry: Raw<RegistryEntry>;
  readonly id: string;
  readonly alias: string | undefined;
  readonly executor: string;
  readonly auth: ManifestProvider["auth"];
  readonly urls: EndpointFacts;
  readonly modelCaveats: readonly string[];
  readonly settings: Settings;
}

const usesApiKey = ({ auth }: Facts) => auth.type === "apikey" || auth.type === "optional";

const isNamedIn = (names: ReadonlySet<string>, { id, alias }: Facts) =>
  names.size > 0 && (names.has(id) || (alias !== undefined && names.has(alias)));

/** In code unit order, which is the order of the published tags. */
const TAGS: readonly { tag: CapabilityTag; when(facts: Facts, eligible: boolean): unknown }[] = [
  { tag: "apikey", when: usesApiKey },
  { tag: "custom-executor", when: (p) => p.executor !== "default" },
  { tag: "free-tier", when: (p) => isNamedIn(p.settings.freeTier, p) },
  { tag: "oauth", when: (p) => p.auth.type === "oauth" || p.entry.oauth },
  { tag: "passthrough-models", when: (p) => p.entry.passthroughModels },
  { tag: "responses", when: (p) => p.urls.endpoints.responsesBaseUrl },
  { tag: "sidecar-candidate", when: (_, eligible) => eligible },
  { tag: "usage-fetch", when: (p) => isNamedIn(p.settings.fetchers, p) },
  { tag: "usage-supported", when: (p) => p.settings.supported.has(p.id) },
];

/** In published order. Readers match these strings, so they never change. */
const REASONS: readonly ((facts: Facts) => string | false)[] = [
  (p) => !p.settings.executors.has(p.executor) && `custom executor: ${p.executor}`,
  (p) => !usesApiKey(p) && p.auth.type !== "none" && `auth type requires TS handling: ${p.auth.type}`,
  ({ urls: { endpoints: e } }) =>
    !(e.baseUrl || e.baseUrls || e.responsesBaseUrl) && "no static upstream endpoint",
  (p) => !!p.entry.urlBuilder && "dynamic URL builder",
  (p) => !!p.entry.oauth && "oauth metadata",
  (p) => !!p.entry.poolConfig && "session pool config",
  (p) => /^cookie$/i.test(p.auth.header.trim()) && "session cookie auth",
  (p) => p.urls.templated && "templated endpoint",
  (p) => p.urls.nonHttp && "non-HTTP endpoint",
  (p) => p.urls.redacted && "redacted endpoint",
];

const MODEL_CAVEATS = ["strip", "interleavedField", "supportedThinkingEfforts"];

/** `false`, `{}` and `[]` change no request, so they are no caveat. */
export const shapesRequests = (value: unknown): boolean =>
  !!value && !((value.constructor === Object || Array.isArray(value)) && Object.keys(value).length === 0);

function caveatsOf({ entry, modelCaveats }: Facts): string[] {
  const caveats: string[] = [];
  if (shapesRequests(entry.headers)) caveats.push("headers");
  if (shapesRequests(entry.extraHeaders)) caveats.push("extraHeaders");
  if (shapesRequests(entry.requestDefaults)) caveats.push("requestDefaults");
  if (entry.forceStream) caveats.push("forceStream");
  if (entry.anonymousApiKey) caveats.push("anonymousApiKey");
  if (entry.requiresPlainStringContent) caveats.push("requiresPlainStringContent");
  if (entry.toolNameMaxLength) caveats.push("toolNameMaxLength");
  if (modelCaveats.length > 0) caveats.push(...MODEL_CAVEATS.filter((field) => modelCaveats.includes(field)));
  return caveats;
}

const PLAINLY_ELIGIBLE: SidecarEligibility = /* @__PURE__ */ Object.freeze({
  eligible: true,
  reasons: /* @__PURE__ */ Object.freeze([]),
});

export function eligibilityOf(facts: Facts, fromHost: readonly string[] | undefined): SidecarEligibility {
  const found: string[] = [];
  for (const rule of REASONS) {
    const reason = rule(facts);
    if (reason) found.push(reason);
  }
  const caveats = caveatsOf(facts);
  if (found.length === 0 && caveats.length === 0 && !fromHost?.length) return PLAINLY_ELIGIBLE;
  const reasons = Object.freeze(fromHost ? [...new Set([...found, ...fromHost])] : found);
  const eligible = reasons.length === 0;
  return Object.freeze(
    caveats.length > 0 ? { eligible, reasons, caveats: Object.freeze(caveats) } : { eligible, reasons },
  );
}

/** Providers with the same tags share one frozen list. */
export function tagsOf(facts: Facts, eligible: boolean): readonly CapabilityTag[] {
  let bits = 0;
  let bit = 1;
  for (const rule of TAGS) {
    if (rule.when(facts, eligible)) bits |= bit;
    bit <<= 1;
  }
  const { tagLists } = facts.settings;
  let tags = tagLists.get(bits);
  if (!tags) {
    tags = Object.freeze(TAGS.filter((_, index) => bits & (1 << index)).map((rule) => rule.tag));
    tagLists.set(bits, tags);
  }
  return tags;
}
