import { checked, nonBlank } from "../core/checks.js";
import type { AuthProvider } from "../plugin/auth-types.js";
import { defineAuthProvider } from "../plugin/define.js";
import { field, isOfType, labelIn } from "./files.js";

/** The storage of an {@link apiKeyProvider}. */
export interface ApiKeyStorage {
  readonly api_key: string;
}

/**
 * Credentials that are one key, in a file such as `{ "type": "acme", "api_key": "…" }`.
 *
 * @throws `invalid-argument`
 */
export function apiKeyProvider({ identifier }: { readonly identifier: string }): AuthProvider<ApiKeyStorage> {
  return defineAuthProvider<ApiKeyStorage>({
    identifier,
    parse(request) {
      if (!isOfType(request, identifier)) return { handled: false };
      const key = checked("invalid-credential", "credential file", (at) =>
        nonBlank(field(request, "api_key"), at, "api_key"),
      );
      return { handled: true, auth: { storage: { api_key: key.trim() }, label: labelIn(request) } };
    },
  });
}
