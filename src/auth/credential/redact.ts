import { isObject } from "../../core/checks.js";
import type { JsonObject } from "../../core/json.js";
import { defined, filterKeys } from "../../core/json-values.js";
import { scrubbed, scrubValue } from "../../core/redaction/scrub.js";
import {
  eachString,
  isAccountName,
  isTokenLike,
  REDACTED,
  redactProxy,
} from "../../core/redaction/secrets.js";
import { secretsOf } from "../../core/redaction/sources.js";
import type { AuthData } from "../plugin/auth-types.js";

/** A label or an id, less any token. An address or account name from the storage may stay. */
export function redactName(name: string, storage: object): string {
  const tokens: string[] = [];
  const unnamed = filterKeys(storage as JsonObject, (key) => !isAccountName(key) && key !== "label");
  eachString(unnamed, (text, isNamed) => (isNamed || isTokenLike(text)) && tokens.push(text));
  return scrubbed(secretsOf({ tokens }), (scrub) => scrub(name));
}

/**
 * A copy that is safe to log. Every storage value is replaced, as is a token that metadata or
 * attributes repeat, anything there with a secret's name, and a proxy's password. No host stores it.
 *
 * @example
 * ```ts
 * import { redactAuth } from "provider-plugin-kit";
 *
 * console.log(redactAuth({ label: "Team", storage: { api_key: "sk-secret" } }));
 * ```
 */
export function redactAuth(auth: AuthData<object>): AuthData {
  const { metadata, attributes, proxyUrl, nextRefreshAfter, expiresAt, provider, disabled, prefix } = auth;
  const storage = isObject(auth.storage) ? auth.storage : { storage: auth.storage };
  const name = (text: string | undefined) => text && redactName(text, storage);
  const parts = scrubbed(secretsOf(storage, metadata, attributes, proxyUrl), (scrub) => ({
    storage: Object.fromEntries(Object.keys(storage).map((key) => [scrub(key), REDACTED])),
    metadata: scrubValue(metadata, scrub) as JsonObject | undefined,
    attributes: scrubValue(attributes, scrub) as Record<string, string> | undefined,
  }));
  return defined({
    provider,
    id: name(auth.id),
    account: name(auth.account),
    fileName: name(auth.fileName),
    label: name(auth.label),
    prefix,
    proxyUrl: proxyUrl && redactProxy(proxyUrl),
    disabled,
    ...parts,
    nextRefreshAfter,
    expiresAt,
  });
}

const INSPECT = Symbol.for("nodejs.util.inspect.custom");

/** Makes an object, and each object inside it, print as its part of the copy that `redacted` gives. */
function printAs(value: unknown, redacted: () => unknown): void {
  if (typeof value !== "object" || value === null || value instanceof Date) return;
  const shown = () => {
    const copy = redacted();
    if (typeof copy === "object" && copy !== null) return copy;
    if (Array.isArray(value)) return value.map(() => REDACTED);
    return Object.fromEntries(Object.keys(value).map((key) => [isTokenLike(key) ? REDACTED : key, REDACTED]));
  };
  for (const [key, inner] of Object.entries(value)) printAs(inner, () => Object(shown())[key]);
  Object.freeze(Object.defineProperty(value, INSPECT, { value: shown }));
}

/** Deep-freezes a credential. `console.log` of it or of any part, and `JSON.stringify` of it, show no secret. */
export function sealed<T extends AuthData>(credential: T): T {
  const redacted = () => redactAuth(credential);
  printAs(Object.defineProperty(credential, "toJSON", { value: redacted }), redacted);
  return credential;
}
