import { buildManifest, checkRegistry } from "provider-plugin-kit";
import { checkManifest } from "provider-plugin-kit/testing";
import { describe, expect, test } from "vitest";
import { entry, isDeepFrozen, published } from "../support/entries.js";

const KEY = "sk-live-0123456789abcdef";

describe.each([
  ["headers", { headers: { "x-api-key": KEY } }],
  ["a Bearer header", { extraHeaders: { Authorization: `Bearer ${KEY}` } }],
  ["a Headers object", { headers: new Headers({ "x-api-key": KEY }) }],
  ["a cookie", { headers: { cookie: `id=${KEY}; theme=dark` } }],
  ["a header with a plain name", { headers: { "x-partner": KEY } }],
  ["anonymousApiKey", { anonymousApiKey: KEY }],
  ["requestDefaults", { requestDefaults: { extra: { token: KEY } } }],
  ["a field of the host's own", { apiKey: KEY }],
  ["a field of the host's own with a shorter name", { key: KEY }],
  ["inside a field of the host's own", { fallbacks: [{ headers: { authorization: `Bearer ${KEY}` } }] }],
  ["a segment of another URL", { modelsUrl: `https://a.test/key=${KEY}` }],
  ["another URL's query", { modelsUrl: `https://a.test/models?key=${KEY}` }],
])("a key from %s", (_, holder) => {
  test.each([
    ["baseUrl", `https://a.test/bot${KEY}/chat/completions`, "redacted endpoint"],
    ["baseUrl", `https://${KEY}.a.test/v1`, "redacted endpoint"],
    ["baseUrls", ["https://a.test/v1", `https://b.test/${KEY}`], "redacted endpoint"],
    ["urlSuffix", `?version=${KEY}`, "redacted endpoint"],
    ["authPrefix", `Bearer ${KEY}:`, "redacted field"],
    ["modelIdPrefix", `${KEY}/`, "redacted field"],
    ["acceptedModelIdPrefixes", [`${KEY}/`], "redacted field"],
  ])("is removed from %s, %j", (field, value, reason) => {
    const registry = { acme: entry({ ...holder, [field]: value }) };
    const manifest = buildManifest(registry);
    const issues = checkRegistry(registry);
    expect(JSON.stringify([manifest, issues])).not.toContain(KEY);
    expect(manifest.providers[0].sidecar).toMatchObject({ eligible: false, reasons: [reason] });
    expect(issues).toContainEqual(
      expect.objectContaining({ severity: "warning", code: "redacted-key", path: `acme.${field}` }),
    );
    expect(isDeepFrozen(manifest)).toBe(true);
    expect(checkManifest(manifest, registry)).toEqual([]);
  });
});

test("a key is removed in its percent-encoded form too", () => {
  const { endpoints } = published({
    headers: { "x-key": "ab+cd/12" },
    baseUrl: "https://a.test/ab%2Bcd%2F12/v1",
  });
  expect(endpoints.baseUrl).toBe("https://a.test/[REDACTED]/v1");
});

test("a key in the model list's URL is removed, and leaves the provider eligible", () => {
  expect(published({ anonymousApiKey: KEY, modelsUrl: `https://a.test/${KEY}` })).toMatchObject({
    endpoints: { modelsUrl: "https://a.test/[REDACTED]" },
    sidecar: { eligible: true },
  });
});

test("a class's key is seen, and a getter that throws or a cycle does no harm", () => {
  const headers = { "x-key": KEY };
  headers.self = headers;
  const fields = entry({ headers, authPrefix: KEY });
  Object.defineProperty(fields, "apiKey", { get: () => JSON.parse(""), enumerable: true });
  expect(buildManifest([fields]).providers[0].auth.prefix).toBe("[REDACTED]");
  expect(checkManifest(buildManifest([fields]), [fields])).toEqual([]);

  class Entry {
    apiKey = KEY;
  }
  const instance = Object.assign(new Entry(), entry({ authPrefix: KEY }));
  expect(buildManifest([instance]).providers[0].auth.prefix).toBe("[REDACTED]");
});

test.each([
  { headers: { "HTTP-Referer": "https://api.acme.test", Host: "api.acme.test", "X-Title": "completions" } },
  { headers: { "anthropic-version": "2023-06-01" }, urlSuffix: "?api-version=2023-06-01" },
  { headers: { authorization: `Bearer ${KEY}` }, authPrefix: "Bearer " },
  { headers: { authorization: `ApiKey ${KEY}` }, authPrefix: "ApiKey " },
  { headers: { authorization: `Api-Key ${KEY}` }, authPrefix: "Api-Key " },
  { accountId: "0123456789abcdef0123", baseUrl: "https://a.test/0123456789abcdef0123/chat/completions" },
  { anonymousApiKey: "anonymous", baseUrl: "https://a.test/anonymous/chat/completions" },
  { anonymousApiKey: "0000000000", baseUrl: "https://adb-000000000000.a.test/v1" },
  { id: "lm-studio", anonymousApiKey: "lm-studio", baseUrl: "http://lm-studio/v1" },
  { authHeader: "x-api-key", apiKeyHeader: "x-api-key" },
  { regionCode: "us-east-1", baseUrl: "https://us-east-1.a.test/v1" },
])("ordinary text is left alone: %j", (fields) => {
  expect(checkRegistry([entry(fields)])).toEqual([]);
  expect(published(fields).sidecar.eligible).toBe(true);
  expect(checkManifest(buildManifest([entry(fields)]), [entry(fields)])).toEqual([]);
});

test("a pool of very many keys is searched whole", () => {
  const sessions = Array.from({ length: 150_000 }, (_, index) => `session-${index}-end`);
  const { endpoints } = published({
    poolConfig: { sessions },
    baseUrl: "https://a.test/%20/session-149999-end",
  });
  expect(endpoints.baseUrl).toBe("https://a.test/%20/[REDACTED]");
});

test("a parameter that the host made public is not taken for a key", () => {
  const provider = published({ urlSuffix: "?code=eu-west-1" }, { publicQueryParams: ["code"] });
  expect(provider.endpoints.urlSuffix).toBe("?code=eu-west-1");
});
