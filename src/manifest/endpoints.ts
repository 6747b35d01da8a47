import { type Cursor, isBlank, type Key, list, report, text } from "../core/checks.js";
import { redactUrl } from "../redaction/url.js";
import type { Raw } from "./fields.js";
import type { ManifestEndpoints } from "./manifest-types.js";
import type { RegistryEntry } from "./registry-types.js";

/** The published endpoints, and what is wrong with the request URLs among them. */
export interface EndpointFacts {
  readonly endpoints: ManifestEndpoints;
  templated: boolean;
  nonHttp: boolean;
  redacted: boolean;
}

const PLACEHOLDER = /\{[^{}"]*\}|%7B\w+%7D|<[\w -]+>|\$[A-Z_]{2}/;
// Most URLs are this plain: valid, with no placeholder and nothing to redact.
const PLAIN_URL = /^https?:\/\/[a-z\d.-]+\.[a-z]+(?:\/[\w./-]*)?$/;

function isHttpUrl(url: string): boolean {
  // The URL parser forgives spaces and missing slashes. Sidecars do not.
  if (!/^https?:\/\/(?!\/)[^\s\\\p{Cc}]+$/iu.test(url)) return false;
  try {
    // URL.canParse misjudges non-ASCII hosts on Node 20 once it is optimised.
    return Boolean(new URL(url));
  } catch {
    return false;
  }
}

export function readEndpoints(
  entry: Raw<RegistryEntry>,
  at: Cursor,
  keep: ReadonlySet<string>,
): EndpointFacts {
  const endpoints: { -readonly [K in keyof ManifestEndpoints]: unknown } = {};
  const facts = {
    endpoints: endpoints as ManifestEndpoints,
    templated: false,
    nonHttp: false,
    redacted: false,
  };

  // The role is the field's part in a request: a whole URL, a piece of one, or none.
  const readUrl = (value: unknown, key: Key | undefined, role: "url" | "piece" | "none") => {
    const written = text(value, at, key);
    if (written === undefined || PLAIN_URL.test(written)) return written;
    // After a query has begun, a piece that is not a path is more of that query.
    const isQuery = role === "piece" && /^[^/?&]/.test(written) && /[?#]/.test(`${entry.baseUrl}`);
    const url = isQuery ? redactUrl(`&${written}`, keep).slice(1) : redactUrl(written, keep);
    if (url !== written) {
      report(at, key, "redacted-url", "lost its user-info, query or fragment", "warning");
      facts.redacted ||= role !== "none";
    }
    if (isBlank(url)) return undefined;
    facts.templated ||= role !== "none" && PLACEHOLDER.test(url);
    facts.nonHttp ||= role === "url" && !isHttpUrl(url);
    return url;
  };
  const publish = (key: keyof ManifestEndpoints, value: unknown, role: "url" | "piece" | "none") => {
    if (value === null) return;
    const published =
      key === "baseUrls"
        ? list((url, _, index) => readUrl(url, index, role), value, at, key)
        : readUrl(value, key, role);
    if (published?.length) endpoints[key] = published;
  };

  publish("baseUrl", entry.baseUrl, "url");
  publish("baseUrls", entry.baseUrls, "url");
  publish("responsesBaseUrl", entry.responsesBaseUrl, "url");
  publish("messagesUrl", entry.messagesUrl, "url");
  publish("chatPath", entry.chatPath, "piece");
  publish("urlSuffix", entry.urlSuffix, "piece");
  publish("modelsUrl", entry.modelsUrl, "none");
  Object.freeze(endpoints);
  return facts;
}
