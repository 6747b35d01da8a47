import fc from "fast-check";
import type { AuthData } from "../auth/plugin/auth-types.js";
import { knownOptions } from "../core/options.js";
import type { RegistryEntry } from "../manifest/registry-types.js";

/** Every generated secret starts with `SECRET-`, so that a test can search its output for one. */
const secret = () => fc.stringMatching(/^[a-z0-9]{12,24}$/).map((tail) => `SECRET-${tail}`);

const name = () =>
  fc.oneof(
    { weight: 8, arbitrary: fc.stringMatching(/^[a-zA-Z][a-z0-9._-]{0,11}$/) },
    {
      weight: 1,
      arbitrary: fc.constantFrom("constructor", "__proto__", "toString", "chutes", "účet", "账号", "10", "9"),
    },
  );

const orNull = <T>(value: fc.Arbitrary<T>) => fc.option(value, { freq: 8 });
const count = () => orNull(fc.nat(2_000_000));
const names = () => orNull(fc.array(name(), { maxLength: 3 }));
const mostly = <T>(usual: T, ...others: T[]) =>
  fc.oneof(
    { weight: 4, arbitrary: fc.constant(usual) },
    { weight: 1, arbitrary: fc.constantFrom(...others) },
  );

const BEFORE_A_SECRET = ["?key=", "?beta=true&sig=", "?", "#", ";key=", "/v1%3Fkey%3D", "/sk-proj-"];

/** A URL or a piece of one, now and then with a secret in each place that must be removed. */
const url = (...starts: [string, ...string[]]) =>
  fc.tuple(mostly(...starts), secret(), mostly("", "@", ...BEFORE_A_SECRET)).map(([start, value, place]) => {
    if (place === "@") return start.replace("://", `://user:${value}@`);
    return place === "" ? start : start + place + value;
  });

const endpoint = () =>
  url(
    "https://api.example.com/v1/chat/completions",
    "https://api.example.com/v1/messages?beta=true",
    "http://localhost:11434/v1",
    "https://{account}.example.com/v1",
    "wss://api.example.com/chat",
    "https://not a url/v1",
    "",
  );

const model = () =>
  fc.record(
    {
      id: fc.oneof(
        name(),
        name().map((id) => `vendor/${id}`),
      ),
      name: orNull(fc.string({ unit: "grapheme", maxLength: 12 })),
      aliases: names(),
      contextLength: count(),
      maxInputTokens: count(),
      maxOutputTokens: count(),
      toolCalling: orNull(fc.boolean()),
      supportsReasoning: fc.boolean(),
      supportsVision: fc.boolean(),
      supportsVideo: fc.boolean(),
      unsupportedParams: names(),
      targetFormat: fc.constantFrom("openai", "claude"),
      timeoutMs: count(),
      strip: mostly<unknown>(undefined, ["image"]),
      interleavedField: mostly<unknown>(undefined, "reasoning_content"),
      price: orNull(fc.record({ input: fc.nat(), output: fc.nat() })),
      internalNote: secret(),
    },
    { requiredKeys: ["id"] },
  );

/** What a host adds to generated entries. */
export interface RegistryArbitraryOptions<Extra> {
  /** An arbitrary for each of the host's own fields. One with the name of a built-in field replaces it. */
  readonly extraFields?: { readonly [Name in keyof Extra]: fc.Arbitrary<Extra[Name]> };
}

/**
 * Valid registry entries, eligible and not, with awkward names and with secrets in excluded fields,
 * unknown fields and URLs. Every secret starts with `SECRET-`. A model's `price` can be made public.
 *
 * @example
 * ```ts
 * import fc from "fast-check";
 * import { sidecarEligibility } from "provider-plugin-kit";
 * import { registryEntryArbitrary } from "provider-plugin-kit/arbitraries";
 *
 * fc.assert(
 *   fc.property(registryEntryArbitrary(), (entry) => !(entry.oauth && sidecarEligibility(entry).eligible)),
 * );
 * ```
 */
export function registryEntryArbitrary<Extra extends object = object>(
  options?: RegistryArbitraryOptions<Extra>,
): fc.Arbitrary<RegistryEntry & Extra> {
  const { extraFields } = knownOptions(options, ["extraFields"]);
  const rarely = <T>(value: fc.Arbitrary<T>) =>
    fc.oneof({ weight: 4, arbitrary: fc.constant(undefined) }, { weight: 1, arbitrary: value });
  const entry: fc.Arbitrary<RegistryEntry> = fc.record(
    {
      id: name(),
      format: mostly("openai", "claude", "openai-responses", "gemini"),
      executor: mostly("default", "cursor", "web"),
      authType: mostly("apikey", "optional", "none", "oauth", "cookie"),
      authHeader: mostly("bearer", "x-api-key", "Authorization", "cookie", "none"),
      baseUrl: orNull(endpoint()),
      alias: orNull(name()),
      authPrefix: rarely(fc.constantFrom("Bearer ", "Key ")),
      baseUrls: rarely(fc.array(endpoint(), { maxLength: 2 })),
      responsesBaseUrl: rarely(endpoint()),
      messagesUrl: rarely(endpoint()),
      modelsUrl: endpoint(),
      chatPath: rarely(url("/chat/completions", "/messages")),
      urlSuffix: rarely(url("", "?beta=true")),
      passthroughModels: orNull(fc.boolean()),
      defaultContextLength: count(),
      timeoutMs: count(),
      modelIdPrefix: rarely(fc.constant("accounts/example/models/")),
      acceptedModelIdPrefixes: rarely(fc.constant(["vendor/"])),
      unsupportedParams: names(),
      models: orNull(fc.array(model(), { maxLength: 4 })),
      oauth: rarely(fc.record({ clientId: secret(), clientSecret: secret() })),
      urlBuilder: rarely(secret().map((key) => (base: string) => `${base}?key=${key}`)),
      poolConfig: rarely(fc.record({ sessions: fc.array(secret(), { maxLength: 2 }) })),
      headers: rarely(fc.record({ authorization: secret() })),
      extraHeaders: rarely(fc.record({ "x-client": secret() })),
      requestDefaults: rarely(fc.record({ user: secret() })),
      anonymousApiKey: rarely(secret()),
      forceStream: rarely(fc.boolean()),
      hostOnlyField: secret(),
    },
    { requiredKeys: ["id", "format", "executor", "authType", "authHeader", "baseUrl"] },
  );
  if (!extraFields) return entry as fc.Arbitrary<RegistryEntry & Extra>;
  const extra = fc.record<Extra>(extraFields) as fc.Arbitrary<Extra>;
  return fc.tuple(entry, extra).map(([builtIn, own]) => ({ ...builtIn, ...own }));
}

/** An alias that is already some provider's name becomes the entry's own id. */
function withoutClashes<Entry extends RegistryEntry>(entries: Entry[]): Record<string, Entry> {
  const taken = new Set(entries.map((entry) => entry.id));
  const distinct = entries.map((entry) => {
    if (!entry.alias) return entry;
    if (taken.has(entry.alias)) return { ...entry, alias: entry.id };
    taken.add(entry.alias);
    return entry;
  });
  return Object.fromEntries(distinct.map((entry) => [entry.id, entry]));
}

/**
 * Valid registries, keyed by id, of entries from {@link registryEntryArbitrary}. No two names clash.
 *
 * @example
 * ```ts
 * import fc from "fast-check";
 * import { buildManifest } from "provider-plugin-kit";
 * import { registryArbitrary } from "provider-plugin-kit/arbitraries";
 *
 * const registries = registryArbitrary({ extraFields: { billingCode: fc.constant("SECRET-billing") } });
 * fc.assert(
 *   fc.property(registries, (registry) => !JSON.stringify(buildManifest(registry)).includes("SECRET-")),
 * );
 * ```
 */
export function registryArbitrary<Extra extends object = object>(
  options?: RegistryArbitraryOptions<Extra>,
): fc.Arbitrary<Record<string, RegistryEntry & Extra>> {
  return fc
    .uniqueArray(registryEntryArbitrary(options), { selector: (entry) => entry.id, maxLength: 8 })
    .map(withoutClashes);
}

/**
 * Valid credentials, with secrets in the storage, in a proxy's password, and now and then repeated in
 * the metadata and attributes. Every secret starts with `SECRET-`.
 *
 * @example
 * ```ts
 * import fc from "fast-check";
 * import { redactAuth } from "provider-plugin-kit";
 * import { authDataArbitrary } from "provider-plugin-kit/arbitraries";
 *
 * fc.assert(fc.property(authDataArbitrary(), (auth) => !JSON.stringify(redactAuth(auth)).includes("SECRET-")));
 * ```
 */
export function authDataArbitrary(): fc.Arbitrary<AuthData> {
  const date = () =>
    fc.date({ min: new Date("2000-01-01"), max: new Date("2100-01-01"), noInvalidDate: true });
  const prose = () => fc.string({ unit: "grapheme", maxLength: 12 });
  const storage = fc.record(
    {
      access_token: secret(),
      refresh_token: secret(),
      opaque: secret(),
      nested: fc.record(
        { items: fc.array(fc.oneof(secret(), fc.integer(), fc.constant(null)), { maxLength: 3 }) },
        { noNullPrototype: true },
      ),
      note: prose(),
    },
    { requiredKeys: ["access_token"], noNullPrototype: true },
  );
  const rest = fc.record(
    {
      metadata: fc.record({ plan: prose(), seats: fc.nat() }, { noNullPrototype: true }),
      attributes: fc.record({ region: name() }, { noNullPrototype: true }),
      nextRefreshAfter: date(),
      expiresAt: date(),
      id: name(),
      label: name(),
      prefix: name(),
      proxyUrl: secret().map((password) => `socks5://user:${password}@proxy.example.com:1080`),
      disabled: fc.constant(true),
    },
    { requiredKeys: [], noNullPrototype: true },
  );
  return fc.tuple(storage, rest, fc.boolean()).map(([stored, auth, isMirrored]) => {
    if (!isMirrored) return { ...auth, storage: stored };
    const metadata = { ...auth.metadata, copy: stored.access_token };
    return {
      ...auth,
      storage: stored,
      metadata,
      attributes: { ...auth.attributes, header: `Bearer ${stored.access_token}` },
    };
  });
}
