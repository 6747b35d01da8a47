import { checked, inside, nonBlank, object, optional, report, text } from "../../core/checks.js";
import { checkUnmasked } from "../credential/tokens.js";
import type { AuthProviderWith } from "../plugin/define.js";
import { accountIn, fieldsOf, isClaimed, otherValues, tokenIn } from "./file.js";
import { checkOptions, type ProviderOptions, requestMethods } from "./options.js";

/** The storage of an {@link apiKeyProvider}. It also has the file's other keys. */
export interface ApiKeyStorage {
  readonly api_key: string;
  /** This key's own API address. */
  readonly base_url?: string;
}

/** What an {@link apiKeyProvider} takes. `X` is the other keys of its files. */
export interface ApiKeyOptions<X = unknown> extends ProviderOptions<ApiKeyStorage & X> {
  /** The header that carries the key. A manifest provider's `auth` fits. Defaults to `Authorization: Bearer`. */
  readonly auth?: { readonly header: string; readonly prefix?: string | undefined } | undefined;
}

/** In a manifest, `bearer` and `key` are schemes of the `Authorization` header, and `none` is no header. */
function headersFor(
  key: string,
  { header, prefix }: NonNullable<ApiKeyOptions["auth"]>,
): Record<string, string> {
  const name = header.trim().toLowerCase();
  if (name === "none") return {};
  const scheme = name === "key" ? "Key" : "Bearer";
  const isAuthorization = ["bearer", "key", "authorization"].includes(name);
  const lead = prefix ?? (isAuthorization ? scheme : "");
  // A prefix that is a word, such as "Token", needs a space after it. One such as "session=" does not.
  const value = /[a-z\d]$/i.test(lead) ? `${lead} ${key}` : lead + key;
  return { [isAuthorization ? "authorization" : name]: value };
}

/**
 * Credentials that are one key, in a file such as `{ "type": "acme", "api_key": "…" }`.
 *
 * @throws `invalid-argument`
 * @example
 * ```ts
 * import { apiKeyProvider } from "provider-plugin-kit/providers";
 *
 * export const acme = apiKeyProvider({ identifier: "acme", auth: { header: "x-api-key" } });
 * ```
 */
export function apiKeyProvider<X = unknown>(
  options: ApiKeyOptions<X>,
): AuthProviderWith<ApiKeyStorage & X, "authorize"> {
  checkOptions(options, (given, at) => {
    const auth = optional(object, given.auth, at, "auth");
    if (auth) nonBlank(auth.header, inside(at, "auth"), "header");
    optional(text, auth?.prefix, inside(at, "auth"), "prefix");
  });
  const { baseUrl } = options;
  return {
    identifier: options.identifier,

    parse(request) {
      if (!isClaimed(request, options)) return { handled: false };
      const storage = checked("invalid-credential", "credential file", (at) => {
        const fields = fieldsOf(request.json, ["apiKey"]);
        const api_key = tokenIn(fields, "api_key", at);
        if (!api_key && at.issues.length === 0) report(at, "api_key", "missing-field", "is missing");
        checkUnmasked({ api_key }, at);
        return { ...otherValues(fields, ["apiKey"]), api_key };
      });
      return { handled: true, auth: { storage: storage as ApiKeyStorage & X, ...accountIn(storage) } };
    },

    ...requestMethods(
      {
        ...options,
        baseUrl: typeof baseUrl === "function" ? baseUrl : (storage) => storage.base_url || baseUrl,
      },
      ({ api_key }) => headersFor(api_key, options.auth ?? { header: "bearer" }),
    ),
  };
}
