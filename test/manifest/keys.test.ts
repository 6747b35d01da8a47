import { createHash } from "node:crypto";
import { buildManifest, checkRegistry } from "provider-plugin-kit";
import { checkManifest } from "provider-plugin-kit/testing";
import { describe, expect, test } from "vitest";
import { entry, isDeepFrozen, published } from "../support/entries.js";

/** It has no well-known shape, so only its place in the entry gives it away. */
const KEY = "acme-0123456789abcdef";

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
  ["a map of keys", { apiKeys: { production: KEY } }],
  ["a name that only mentions a secret", { clientSecretDefault: KEY }],
  ["an encoded URL's query", { modelsUrl: `https://a.test/https%3A%2F%2Fb.test%3Fkey%3D${KEY}` }],
  ["inside a field of the host's own", { fallbacks: [{ headers: { authorization: `Bearer ${KEY}` } }] }],
  ["a segment of another URL", { modelsUrl: `https://a.test/authtoken=${KEY}` }],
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

/** Made-up keys. They are put together here, so that no scanner takes this file for a leak. */
const body = (length) => "Qw7Er2Ty9".repeat(20).slice(0, length);
const SHAPED = [
  `sk-proj-${body(10)}_${body(9)}-${body(12)}`,
  `sk-ant-api03-${body(93)}AA`,
  `sk-or-v1-${"0a".repeat(32)}`,
  `sk-${"0a".repeat(16)}`,
  `sk-${body(4)}-${body(8)}_${body(8)}`,
  `sk-api-${body(4)}_${body(30)}`,
  "sk-550e8400-e29b-41d4-a716-446655440000",
  `csk-${body(48)}`,
  `AIza${body(15)}-${body(19)}`,
  `ya29.${body(60)}`,
  `gsk_${body(52)}`,
  `xai-${body(80)}`,
  `pplx-${body(48)}`,
  `hf_${body(34)}`,
  `nvapi-${body(64)}`,
  `ghp_${body(36)}`,
  `github_pat_${body(22)}_${body(59)}`,
  `AKIA${body(16).toUpperCase()}`,
  `ABSK${body(110)}==`,
  `eyJ${body(17)}.eyJ${body(40)}.${body(43)}`,
];

describe("a key of a well-known shape, which the entry has nowhere else", () => {
  test.each(SHAPED)("%s is removed whole", (key) => {
    expect(published({ authPrefix: key }).auth.prefix).toBe("[REDACTED]");
    expect(published({ baseUrl: `https://a.test/${key}/v1` })).toMatchObject({
      endpoints: { baseUrl: "https://a.test/[REDACTED]/v1" },
      sidecar: { eligible: false, reasons: ["redacted endpoint"] },
    });
  });

  test.each(SHAPED)("%s is found by the checker's own search", (key) => {
    const manifest = { ...buildManifest([]), generatedFrom: key };
    expect(checkManifest(manifest)).toMatchObject([{ code: "leak", path: "generatedFrom" }]);
  });

  const [key] = SHAPED;
  test.each([
    ["acme.baseUrl", { baseUrl: `https://relay.test/https%3a%2f%2fa.test%2f${key}` }, false],
    ["acme.chatPath", { chatPath: `/${key}` }, false],
    ["acme.authHeader", { authHeader: `Authorization: Bearer ${key}` }, false],
    ["acme.authPrefix", { authPrefix: `Bearer ${key}` }, false],
    ["acme.executor", { executor: key }, false],
    ["acme.unsupportedParams", { unsupportedParams: [key] }, false],
    ["acme.alias", { alias: key }, true],
    ["acme.modelsUrl", { modelsUrl: `https://a.test/m?version=${key}` }, true],
    ["acme.models[0].id", { models: [{ id: `m@${key}` }] }, true],
    ["acme.models[0].name", { models: [{ id: "m", name: `M (${key})` }] }, true],
    ["acme.models[0].aliases", { models: [{ id: "m", aliases: [key] }] }, true],
  ])("is removed from %s, with a warning", (path, fields, eligible) => {
    const registry = { acme: entry(fields) };
    const manifest = buildManifest(registry);
    const issues = checkRegistry(registry);
    expect(JSON.stringify([manifest, issues])).not.toContain("sk-proj");
    expect(issues).toMatchObject([{ severity: "warning", code: "redacted-key", path }]);
    expect(manifest.providers[0].sidecar.eligible).toBe(eligible);
    expect(checkManifest(manifest, registry)).toEqual([]);
  });

  test("is removed from a label and from a rule's reason", () => {
    const manifest = buildManifest([entry()], {
      generatedFrom: key,
      sidecar: { rules: [() => `uses ${key}`] },
    });
    expect(manifest.generatedFrom).toBe("[REDACTED]");
    expect(manifest.providers[0].sidecar.reasons).toEqual(["uses [REDACTED]"]);
  });
});

test("a random key is removed wherever its hyphens fall", () => {
  for (let seed = 0; seed < 1000; seed++) {
    const key = `sk-${createHash("md5").update(String(seed)).digest("base64url")}`;
    expect(published({ authPrefix: key }).auth.prefix, key).toBe("[REDACTED]");
  }
});

test.each(["key", "partnerKey", "subscriptionKey"])(
  "a key under %s needs no long run with a digit",
  (name) => {
    for (const key of ["abcd-1234-efgh-5678", "QwErTyUiOpAsDfGhJkLzXcVb"]) {
      const { endpoints } = published({ [name]: key, baseUrl: `https://a.test/${key}/v1` });
      expect(endpoints.baseUrl).toBe("https://a.test/[REDACTED]/v1");
    }
  },
);

test("a URL's user-info is removed from a field that is no URL", () => {
  const { models } = published({ models: [{ id: "m", name: "M at https://admin:changeme@a.test" }] });
  expect(models[0].name).toBe("M at https://[REDACTED]a.test");
});

test("a key that is a UUID is removed", () => {
  const key = "550e8400-e29b-41d4-a716-446655440000";
  expect(published({ key, authPrefix: key }).auth.prefix).toBe("[REDACTED]");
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
  { apiKeyHeader: "x-acme-subscription-key", authHeader: "x-acme-subscription-key" },
  { tokenizer: "meta-llama/Llama-3.1-70B", modelIdPrefix: "meta-llama/Llama-3.1-70B-" },
  { models: [{ id: "meta-llama/Llama-3.1-70B", tokenizer: "meta-llama/Llama-3.1-70B" }] },
  { maxTokensField: "max_completion_tokens", unsupportedParams: ["max_completion_tokens"] },
  { renames: { max_tokens: "max_completion_tokens" }, unsupportedParams: ["max_completion_tokens"] },
  {
    requestDefaults: { maxTokensField: "max_completion_tokens" },
    unsupportedParams: ["max_completion_tokens"],
  },
  { credentials: { region: "us-east-1", secret: KEY }, baseUrl: "https://us-east-1.a.test/v1" },
  {
    headers: { "x-account-id": "0123456789abcdef0123" },
    baseUrl: "https://a.test/0123456789abcdef0123/chat/completions",
  },
  { baseUrl: "https://a.test/task-0123456789abcdef0123/helpdesk-admin-assistant-large-2/chat/completions" },
  {
    models: [
      "xai-grok-4-fast-reasoning-2025",
      "pplx-70b-online-preview-32k",
      "hf_meta_llama_3_70b_instruct",
      "sk-telecom/ax-4-light-instruct",
      "sk-DeepSeek-R1-Distill-Qwen3-8x7B-20250101",
      "SurveyJudge-Llama-3-8B-Instruct-v2",
    ].map((id) => ({ id })),
  },
  { regionKey: "us-east-1", baseUrl: "https://us-east-1.a.test/v1" },
  { models: [{ id: "llama-3.3-70b-versatile", key: "llama-3.3-70b-versatile" }] },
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
