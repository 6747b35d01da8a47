import { PluginKitError } from "../core/error.js";
import { withoutTrailingSlashes } from "../core/network.js";
import type { ManifestProvider } from "./manifest.js";

/** The path that a chat request ends in, in each API format that a sidecar can serve. */
export type Operation = "/chat/completions" | "/messages" | "/responses";

const OPERATIONS: ReadonlyMap<string, Operation> = /* @__PURE__ */ new Map([
  ["openai", "/chat/completions"],
  ["claude", "/messages"],
  ["openai-responses", "/responses"],
]);

const ENDS_IN_AN_OPERATION = /\/(?:completions|messages|responses)\/?$/i;

export const operationOf = (format: string): Operation | undefined => OPERATIONS.get(format);

/** A URL's text in three parts that join to the original. */
export function splitUrl(url: string): { origin: string; path: string; query: string } {
  const [, origin = "", path = "", query = ""] = /^([^/?]*\/\/[^/?]*)?([^?]*)(.*)$/s.exec(url) ?? [];
  return { origin, path, query };
}

const baseOf = ({ endpoints }: ManifestProvider): string =>
  endpoints.baseUrl ?? endpoints.baseUrls?.[0] ?? endpoints.responsesBaseUrl ?? "";

/** The chat URL exactly as the registry spells it. */
export const writtenUrl = (provider: ManifestProvider): string =>
  baseOf(provider) + (provider.endpoints.chatPath ?? "") + (provider.endpoints.urlSuffix ?? "");

/**
 * A provider's chat URL: `baseUrl` + `chatPath` + `urlSuffix`, with the format's operation added to a
 * path of exactly `/v<n>`. It is the `url` of the provider's route.
 *
 * @throws `invalid-argument` for anything but one of a manifest's providers.
 * @example
 * ```ts
 * import { chatUrl, type ManifestProvider } from "provider-plugin-kit";
 *
 * declare const provider: ManifestProvider;
 * const request = new Request(chatUrl(provider), { method: "POST" });
 * ```
 */
export function chatUrl(provider: ManifestProvider): string {
  if (!provider?.endpoints) throw new PluginKitError("invalid-argument", "Expected a provider of a manifest");
  const url = writtenUrl(provider);
  const { origin, path, query } = splitUrl(url);
  const version = /^(\/v\d+)\/?$/.exec(path)?.[1];
  const operation = operationOf(provider.format);
  return version && operation ? origin + version + operation + query : url;
}

/** Whether `piece` begins with the slash, or the segments, that `path` ends in. */
function overlaps(path: string, piece: string): boolean {
  if (path.endsWith("/")) return piece.startsWith("/") || overlaps(withoutTrailingSlashes(path), `/${piece}`);
  for (let start = path.indexOf("/"); start >= 0; start = path.indexOf("/", start + 1)) {
    if (`${piece}/`.startsWith(`${path.slice(start)}/`)) return true;
  }
  return false;
}

/** Why a provider's URL fields give no usable chat URL, and what to change. It never quotes them. */
export function chatUrlFault(provider: ManifestProvider): { code: string; message: string } | undefined {
  const { chatPath = "", urlSuffix = "" } = provider.endpoints;
  const operation = operationOf(provider.format);
  const base = splitUrl(baseOf(provider));
  const whole = splitUrl(chatUrl(provider));
  const addedPath = splitUrl(chatPath + urlSuffix).path || chatPath;

  if (base.origin !== whole.origin || (base.query && (chatPath || urlSuffix.startsWith("?")))) {
    const message =
      "baseUrl, chatPath and urlSuffix do not join into one URL; put the whole endpoint in baseUrl";
    return { code: "broken-url", message };
  }
  if (!base.query && addedPath) {
    const hasOperation = operation && ENDS_IN_AN_OPERATION.test(base.path);
    if (hasOperation || overlaps(base.path, addedPath) || overlaps(chatPath, splitUrl(urlSuffix).path)) {
      const message =
        "the chat URL has a doubled path, as baseUrl or chatPath already ends in a slash or a part that follows it; remove one";
      return { code: "doubled-path", message };
    }
  }
  if (operation && !whole.path.endsWith(operation)) {
    const message = `the chat URL does not end in ${operation}; add that to baseUrl, or set chatPath to it`;
    return { code: "incomplete-url", message };
  }
  return undefined;
}
