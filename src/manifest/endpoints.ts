import { type Cursor, isBlank, type Key, list, report } from "../core/checks.js";
import { keysInUrl } from "../redaction/registry-keys.js";
import { redactUrl } from "../redaction/url.js";
import type { Values } from "./copy.js";
import { ENTRY, type Field } from "./fields.js";

/** What was found in a provider's URLs. The flags speak only of those that its requests are made from. */
export interface UrlFindings {
  templated: boolean;
  nonHttp: boolean;
  redacted: boolean;
  /** The keys that the URLs held, which another field may repeat. */
  readonly keys: string[];
}

const PLACEHOLDER = /\{[^{}"]*\}|%7B\w+%7D|<[\w -]+>|\$[A-Z_]{2}/;
/** Most URLs are this plain: valid, with no placeholder and nothing to redact. They need no parsing. */
const PLAIN_URL = /^https?:\/\/[a-z\d.-]+\.[a-z]+(?:\/[\w./-]*)?$/;

function isHttpUrl(url: string): boolean {
  // The URL parser forgives spaces, control characters and missing slashes. Sidecars do not.
  if (!/^https?:\/\/[^/]/i.test(url) || /[\s\\]|[^ -~\xa0-\uffff]/.test(url)) return false;
  try {
    // URL.canParse misjudges non-ASCII hosts on Node 20 once it is optimised.
    return Boolean(new URL(url));
  } catch {
    return false;
  }
}

/** Redacts the URLs in `endpoints`, deletes the blank ones, and tells what is wrong with the rest. */
export function cleanEndpoints(endpoints: Values, at: Cursor, keep: ReadonlySet<string>): UrlFindings {
  const findings: UrlFindings = { templated: false, nonHttp: false, redacted: false, keys: [] };
  const { baseUrl } = endpoints;

  function clean(written: string, role: Field["url"], key: Key | undefined): string | undefined {
    // Once baseUrl has begun its parameters, a piece that is not a path is more of them.
    const isParameter = role === "piece" && /^[^/?&]/.test(written) && /[?#=]/.test(`${baseUrl}`);
    const url = isParameter ? redactUrl(`&${written}`, keep).slice(1) : redactUrl(written, keep);
    if (url !== written) {
      report(at, key, "redacted-url", "lost its user-info, parameters or fragment", "warning");
      findings.redacted ||= role !== "unused";
    }
    // Redaction leaves a parameter only if it is public, or if it is a segment of the path.
    const mayHoldKeys = url !== written || url.split("?", 1)[0]?.includes("=");
    if (mayHoldKeys) findings.keys.push(...keysInUrl(written, keep));
    if (isBlank(url)) return undefined;
    findings.templated ||= role !== "unused" && PLACEHOLDER.test(url);
    findings.nonHttp ||= role === "whole" && !isHttpUrl(url);
    return url;
  }

  for (const name in endpoints) {
    const written = endpoints[name];
    if (written === undefined || (typeof written === "string" && PLAIN_URL.test(written))) continue;
    const role = ENTRY.byName[name]?.url;
    const published =
      typeof written === "string"
        ? clean(written, role, name)
        : list((url, _, index) => clean(url as string, role, index), written, at, name);
    if (published?.length) endpoints[name] = published;
    else delete endpoints[name];
  }
  return findings;
}
