import { isObject } from "../core/checks.js";
import type { JsonObject } from "../core/json.js";
import { defined, filterKeys } from "../core/json-values.js";
import { redactProxy, type Secrets, scrubber, scrubValue } from "../redaction/scrub.js";
import { eachString, isAccountName, isTokenLike, REDACTED } from "../redaction/secrets.js";
import type { AuthData } from "./auth-types.js";
import type { HostConfig } from "./host-context.js";

/** Keys of a credential file that say nothing secret, and whose values messages need. */
const isPublicKey = (key: string) => /^(?:type|token_type|prefix|expired|last_refresh|plugin_kit)$/.test(key);

/** What must not be logged while a plugin works on this storage. The rest are searched by name. */
export function secretsOf(storage: object, ...rest: unknown[]): Secrets {
  const lazy = () => filterKeys(storage as JsonObject, (key) => !isPublicKey(key));
  return { all: [lazy], named: rest, texts: [] };
}

/** A label or an id, less any token. An address or account name from the storage may stay. */
export function redactName(name: string, storage: object): string {
  // Searching a long token for a short name's pieces is quicker than indexing the token's.
  const suspects: string[] = [];
  eachString(
    filterKeys(storage as JsonObject, (key) => !isAccountName(key) && key !== "label"),
    (secret, isNamed) => {
      if (!isNamed && !isTokenLike(secret)) return;
      for (let at = 0; at + 4 <= name.length; at++)
        if (secret.includes(name.slice(at, at + 4))) return void suspects.push(secret);
    },
  );
  return suspects.length > 0 ? scrubber({ all: suspects, named: [], texts: [] })(name) : name;
}

/**
 * A copy that is safe to log. Every storage value is replaced, as is a token that metadata or
 * attributes repeat, anything there with a secret's name, and a proxy's password. No host stores it.
 */
export function redactAuth(auth: AuthData<object>): AuthData {
  const { storage, metadata, attributes, proxyUrl, nextRefreshAfter, expiresAt, provider, disabled, prefix } =
    auth;
  const secret = isObject(storage) ? storage : { storage };
  const scrub = scrubber(secretsOf(secret, metadata, attributes, proxyUrl));
  const name = (text: string | undefined) => text && redactName(text, secret);
  return defined({
    provider,
    id: name(auth.id),
    fileName: name(auth.fileName),
    label: name(auth.label),
    prefix,
    proxyUrl: proxyUrl && redactProxy(proxyUrl),
    disabled,
    storage: Object.fromEntries(Object.keys(secret).map((key) => [scrub(key), REDACTED])),
    metadata: scrubValue(metadata, scrub) as JsonObject | undefined,
    attributes: scrubValue(attributes, scrub) as Record<string, string> | undefined,
    nextRefreshAfter,
    expiresAt,
  });
}

/** The host's configuration as plugins may see it: without the proxy's password. */
export const publicConfig = (config: HostConfig): HostConfig =>
  config.proxyUrl
    ? { ...config, proxyUrl: redactProxy(config.proxyUrl).replace(`${REDACTED}@`, "") }
    : config;
