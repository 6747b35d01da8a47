import {
  buildManifest,
  capabilityTags,
  checkRegistry,
  redactModel,
  sidecarEligibility,
} from "provider-plugin-kit";
import { describe, expect, test } from "vitest";
import { entry, published, thrown } from "../support/entries.js";

const fullModel = {
  id: "m",
  name: "M",
  contextLength: 3,
  maxInputTokens: 2,
  maxOutputTokens: 1,
  toolCalling: false,
  supportsReasoning: true,
  supportsVision: false,
  supportsVideo: true,
  unsupportedParams: ["seed"],
  targetFormat: "claude",
  aliases: ["n"],
  timeoutMs: 4,
};

describe("what is copied", () => {
  test("every allowed field, and nothing else", () => {
    const endpoints = {
      baseUrl: "https://a.test/v1",
      baseUrls: ["https://b.test/v1"],
      responsesBaseUrl: "https://a.test/responses",
      messagesUrl: "https://a.test/messages",
      chatPath: "/chat/completions",
      urlSuffix: "?beta=true",
      modelsUrl: "https://a.test/models",
    };
    const same = {
      alias: "a",
      passthroughModels: true,
      defaultContextLength: 0,
      timeoutMs: 5,
      modelIdPrefix: "p/",
      acceptedModelIdPrefixes: ["q/"],
      unsupportedParams: ["tools"],
    };
    const models = [{ ...fullModel, cost: 1 }];
    expect(published({ ...endpoints, ...same, models, authPrefix: "Key ", other: 1 })).toStrictEqual({
      ...same,
      id: "acme",
      format: "openai",
      executor: "default",
      auth: { type: "apikey", header: "bearer", prefix: "Key " },
      endpoints,
      capabilities: ["apikey", "passthrough-models", "responses", "sidecar-candidate"],
      models: [fullModel],
      sidecar: { eligible: true, reasons: [] },
    });
  });

  test("null and blank mean absent, and a name defaults to the id", () => {
    const absent = { alias: " ", timeoutMs: null, modelsUrl: " ", baseUrls: [""], models: null, oauth: null };
    expect(published(absent)).toStrictEqual(published());
    expect(redactModel({ id: "m", name: null, contextLength: null, key: "x" })).toStrictEqual({
      id: "m",
      name: "m",
    });
  });

  test("getters of a class, and fields that are not enumerable, are seen", () => {
    class Model {
      id = "m";
      get contextLength() {
        return 8;
      }
    }
    expect(redactModel(new Model())).toEqual({ id: "m", name: "m", contextLength: 8 });
    const hidden = Object.defineProperty(entry(), "oauth", { value: { clientSecret: "x" } });
    expect(sidecarEligibility(hidden).reasons).toEqual(["oauth metadata"]);
  });

  test("an entry and a model may inherit their fields", () => {
    const inheriting = Object.create(entry({ models: [Object.create({ id: "m", contextLength: 8 })] }));
    expect(buildManifest([inheriting]).providers[0]).toEqual(
      published({ models: [{ id: "m", contextLength: 8 }] }),
    );
  });

  test("fields that the builder computes cannot be set from the registry", () => {
    expect(
      published({ auth: { key: "k" }, endpoints: { a: 1 }, capabilities: ["x"], sidecar: {} }),
    ).toStrictEqual(published());
    expect(redactModel({ id: "m", caveats: ["x"] })).toStrictEqual({ id: "m", name: "m" });
  });

  test("providers sort by code unit, not by locale", () => {
    const ids = ["Zed", "chutes", "cz", "hf", "ibm", "jina", "yi", "účet"];
    const { providers } = buildManifest(ids.toReversed().map((id) => entry({ id })));
    expect(providers.map(({ id }) => id)).toEqual(ids);
  });

  test("a repeated model keeps the first, with a warning", () => {
    const models = [{ id: "m", name: "first" }, { id: "m" }, { id: "n" }];
    expect(published({ models }).models.map(({ name }) => name)).toEqual(["first", "n"]);
    expect(checkRegistry({ acme: entry({ models }) })).toMatchObject([
      { severity: "warning", path: "acme.models[1]" },
    ]);
  });
});

describe("URLs", () => {
  test.each([
    ["https://user:secret@host/v1", "https://host/v1"],
    ["https://host/v1?key=secret", "https://host/v1"],
    ["https://host/v1?key=secret&api-version=2#secret", "https://host/v1?api-version=2"],
    ["https://host/v1?alt=sse;key=secret", "https://host/v1?alt=sse"],
    ["https://host/v1?beta=true?key=secret", "https://host/v1?beta=true"],
    ["https://host/v1?secret", "https://host/v1"],
    ["https://host/v1&key=secret", "https://host/v1"],
    ["https://host/v1;key=secret", "https://host/v1"],
    ["https://host/v1;jsessionid=secret/secret?beta=true", "https://host/v1;beta=true"],
    ["https://host/v1;version=2;key=secret", "https://host/v1;version=2"],
    ["https://u:p@secret@host/run/@cf/m", "https://host/run/@cf/m"],
    ["https://user:secret/secret@host/v1", "https://host/v1"],
    ["https://user:secret#secret@host/v1", "https://"],
    ["https://user:secret@{account}.host:{port}/v1?key=secret", "https://{account}.host:{port}/v1"],
    ["user:secret@host/v1?key=secret", "host/v1"],
    ["host/v1?user=a@b&key=secret", "host/v1"],
    ["https://user:p@ss/secret@h.test/v1", "https://h.test/v1"],
    ["https://user:a@secret#x@h.test/v1", "https://"],
    ["https://user:12/secret@h.test/v1", "https://h.test/v1"],
    ["https://secret/abc@h.test/v1", "https://h.test/v1"],
    ["//secret@host/v1", "//host/v1"],
    ["https://relay/https://user:secret@host/v1", "https://relay/https://host/v1"],
    ["https://relay/https%3A%2F%2Fhost%2Fv1%3Fkey%3Dsecret", "https://relay/https%3A%2F%2Fhost%2Fv1"],
    ["https://relay/host%252Fv1%253Fbeta%253Dtrue%2526key%253Dsecret/secret", "https://relay/host%252Fv1"],
    ["https://relay/https%3a%2f%2fuser%3asecret%252f%40host%2fv1", "https://relay/https%3a%2f%2fhost%2fv1"],
    ["https://relay/?filter=host%3Fkey%3Dsecret&beta=true", "https://relay/?filter=host&beta=true"],
  ])("%s is published as %s", (baseUrl, expected) => {
    const provider = published({ baseUrl });
    expect(provider.endpoints.baseUrl).toBe(expected);
    expect(provider.sidecar.reasons).toContain("redacted endpoint");
    const issues = checkRegistry({ acme: entry({ baseUrl }) });
    expect(issues).toMatchObject([{ severity: "warning", path: "acme.baseUrl" }]);
    expect(JSON.stringify(issues)).not.toContain("secret");
  });

  test.each([
    "HTTPS://Host:443/a/../v1",
    "https://host",
    "https://host/v1?",
    "https://host/a;b/v1",
    "https://host/run/@cf/m@2024?filter=a=b&version=%41",
    "https://relay/https%3A%2F%2Fhost%2F%40cf%2Fm%3Fbeta%3Dtrue",
    "http://[::1]:8080/v1",
    "https://münchen.test/v1",
  ])("%s is copied as written, and eligible", (baseUrl) => {
    expect(published({ baseUrl })).toMatchObject({ endpoints: { baseUrl }, sidecar: { eligible: true } });
  });

  test("pieces are redacted too, and the model list's URL does not bear on eligibility", () => {
    const { endpoints } = published({ chatPath: "/c?key=s", urlSuffix: "&beta=true&key=s" });
    expect(endpoints).toMatchObject({ chatPath: "/c", urlSuffix: "&beta=true" });
    expect(published({ baseUrl: "https://a.test?key=", urlSuffix: "s" }).endpoints).toEqual({
      baseUrl: "https://a.test",
    });
    expect(published({ urlSuffix: "?key=s" }).sidecar.reasons).toEqual(["redacted endpoint"]);
    expect(published({ modelsUrl: "ftp://{x}/m?key=s" })).toMatchObject({
      endpoints: { modelsUrl: "ftp://{x}/m" },
      sidecar: { eligible: true },
    });
    expect(published({ urlSuffix: "?region=eu" }, { publicQueryParams: ["region"] }).sidecar.eligible).toBe(
      true,
    );
  });
});

describe("the chat URL", () => {
  const warnings = (fields) => checkRegistry({ acme: entry(fields) });

  test.each([
    ["https://a.test/v1/", "/chat/completions"],
    ["https://a.test/", "/v1/chat/completions"],
    ["https://a.test/v1/chat/completions", "/chat/completions"],
    ["https://a.test/v1/chat/completions", "/v1/chat/completions"],
    ["https://a.test/v1/chat/completions/", "chat/completions"],
    ["https://a.test/api/v1", "/v1/chat/completions"],
    ["https://a.test/v1/", "v1/chat/completions"],
    ["https://a.test/v1/chat", "/chat/completions"],
    ["https://a.test/v1/messages", "/chat/completions"],
  ])("%s with %s is doubled", (baseUrl, piece) => {
    const warning = { severity: "warning", code: "doubled-path", path: "acme.baseUrl" };
    expect(warnings({ baseUrl, chatPath: piece })).toMatchObject([warning]);
    expect(warnings({ baseUrl, urlSuffix: piece })).toMatchObject([warning]);
  });

  test.each([
    ["openai", "https://a.test/compatible-mode/v1", "/chat/completions"],
    ["openai", "https://a.test", "/chat/completions"],
    ["claude", "https://a.test/anthropic/v1", "/messages"],
    ["openai-responses", "https://a.test/v1/chat/completions", "/responses"],
  ])("a %s URL of %s is told to add %s", (format, baseUrl, operation) => {
    const message = expect.stringContaining(`does not end in ${operation}; add`);
    expect(warnings({ format, baseUrl })).toMatchObject([
      { severity: "warning", code: "incomplete-url", message },
    ]);
  });

  test.each([
    { baseUrl: "https://a.test/v1" },
    { baseUrl: "https://a.test/v1/", chatPath: "chat/completions" },
    { baseUrl: "https://a.test/v1", chatPath: "/v1beta/chat/completions", urlSuffix: "?beta=true" },
    { baseUrl: "https://chat", chatPath: "/chat/completions" },
    { baseUrl: "https://a.test/rpc", executor: "native" },
    { baseUrl: "https://a.test/v1beta/models", format: "gemini" },
  ])("%j needs no warning", (fields) => {
    expect(warnings(fields)).toEqual([]);
  });
});

describe("tags and eligibility", () => {
  test("reasons come in a fixed order, the host's last", () => {
    const worst = entry({
      executor: "web",
      authType: "session",
      authHeader: "Cookie",
      baseUrl: null,
      messagesUrl: "wss://{host}/m?key=s",
      urlBuilder: () => "",
      oauth: {},
      poolConfig: {},
      region: "eu",
    });
    const rules = [() => undefined, (e) => `pinned to ${e.region}`];
    expect(sidecarEligibility(worst, { sidecar: { rules } }).reasons).toEqual([
      "custom executor: web",
      "auth type requires TS handling: session",
      "no static upstream endpoint",
      "dynamic URL builder",
      "oauth metadata",
      "session pool config",
      "session cookie auth",
      "templated endpoint",
      "non-HTTP endpoint",
      "redacted endpoint",
      "pinned to eu",
    ]);
  });

  test.each([
    [{ baseUrl: null, baseUrls: [""] }, "no static upstream endpoint"],
    [{ baseUrl: ["https://$", "{HOST}/v1"].join("") }, "templated endpoint"],
    [{ chatPath: "/<deployment>/chat" }, "templated endpoint"],
    [{ baseUrls: ["https://a.test", "/v1"] }, "non-HTTP endpoint"],
    [{ baseUrl: "https://a.test/v1\n" }, "non-HTTP endpoint"],
    [{ baseUrl: "https://a.test:99999/v1" }, "non-HTTP endpoint"],
  ])("%j gives %s", (fields, reason) => {
    expect(published(fields).sidecar).toEqual({ eligible: false, reasons: [reason] });
  });

  test("an alias counts for usage-fetch and free-tier, never for usage-supported", () => {
    const options = { usage: { fetchers: ["a", "nobody"], supported: ["a"] }, freeTier: ["a"] };
    expect(capabilityTags(entry({ alias: "a", authType: "oauth" }), options)).toEqual([
      "free-tier",
      "oauth",
      "usage-fetch",
    ]);
    expect(capabilityTags(entry({ id: "a" }), options)).toContain("usage-supported");
  });

  test("an executor that the sidecar implements stays tagged, and is eligible", () => {
    const tags = capabilityTags(entry({ executor: "web" }), { sidecar: { executors: ["web"] } });
    expect(tags).toEqual(["apikey", "custom-executor", "sidecar-candidate"]);
  });

  test("caveats name the fields in use, and leave a provider eligible", () => {
    const models = [
      { id: "a", interleavedField: "r" },
      { id: "b", strip: ["x"], interleavedField: "r" },
    ];
    expect(published({ headers: { a: "b" }, extraHeaders: {}, forceStream: false, models }).sidecar).toEqual({
      eligible: true,
      reasons: [],
      caveats: ["headers", "strip", "interleavedField"],
    });
  });

  test("a model lists its own caveats, and a dropped repeat of it adds none", () => {
    const { models, sidecar } = published({
      models: [
        { id: "a", interleavedField: "r", strip: ["x"] },
        { id: "b", strip: [] },
        { id: "b", supportedThinkingEfforts: ["low"] },
      ],
    });
    expect(models).toStrictEqual([
      { id: "a", name: "a", caveats: ["strip", "interleavedField"] },
      { id: "b", name: "b" },
    ]);
    expect(sidecar.caveats).toEqual(["strip", "interleavedField"]);
  });
});

describe("errors", () => {
  test("one error lists every fault, with its path", () => {
    const models = [
      { id: "a", name: { secret: 1 } },
      null,
      { id: "c", contextLength: 1.5, aliases: ["x", 2] },
      {},
    ];
    const error = thrown(() => buildManifest({ groq: entry({ timeoutMs: Number.NaN, models }), "a\nb": 7 }));
    expect(error.code).toBe("invalid-registry");
    expect(error.issues.map(({ path }) => path)).toEqual([
      '["a\\nb"]',
      "groq.timeoutMs",
      "groq.models[0].name",
      "groq.models[1]",
      "groq.models[2].contextLength",
      "groq.models[2].aliases[1]",
      "groq.models[3].id",
    ]);
    for (const { path } of error.issues) expect(error.message).toContain(path);
  });

  test.each([
    [{ id: "a", alias: "b" }, { id: "b" }],
    [
      { id: "a", alias: "x" },
      { id: "b", alias: "x" },
    ],
  ])("a clash of names, %j with %j, names both providers", (one, other) => {
    expect(thrown(() => buildManifest([entry(one), entry(other)])).message).toMatch(/"a".*"b"|"b".*"a"/);
  });

  test("an issue in an array registry names its provider, since the path cannot", () => {
    const registry = [entry(), entry({ id: "groq", baseURL: "x", timeoutMs: "5", modelsUrl: "/m?key=s" })];
    expect(checkRegistry(registry).map(({ path, message }) => `${path}: ${message}`)).toEqual([
      '[1].modelsUrl: lost its user-info, parameters or fragment (provider "groq")',
      '[1].timeoutMs: expected a non-negative integer, got a string (provider "groq")',
      '[1].baseURL: is ignored; did you mean "baseUrl"? (provider "groq")',
    ]);
    expect(thrown(() => buildManifest(registry)).message).toContain('(provider "groq")');
  });

  test("a repeated provider id", () => {
    expect(checkRegistry([entry(), entry()])).toMatchObject([{ code: "duplicate-id", path: "[1].id" }]);
  });

  test.each([[null], ["{}"], [new Map([["acme", entry()]])], [Promise.resolve({})]])(
    "%s is no registry",
    (value) => {
      expect(thrown(() => buildManifest(value)).message).toContain("plain object or an array");
    },
  );

  test("bad options, rules and getters are reported without their text", () => {
    const leak = () => {
      throw new Error("secret");
    };
    const broken = Object.defineProperty(entry({ id: "b" }), "baseUrl", { get: leak });
    const issues = checkRegistry([entry(), broken], {
      freeTier: "acme",
      sidecar: { rules: [leak, () => true] },
    });
    expect(issues.map(({ code }) => code)).toEqual([
      "invalid-type",
      "rule-failed",
      "rule-failed",
      "unreadable",
    ]);
    expect(JSON.stringify(issues)).not.toContain("secret");
  });

  test("a field in the wrong case is pointed out", () => {
    const issues = checkRegistry({
      acme: entry({
        authType: "api_key",
        executor: "Default ",
        format: "openai_responses",
        OAuth: {},
        models: [{ id: "m", context_length: 1 }],
      }),
    });
    expect(issues.map(({ message }) => message)).toEqual([
      'is ignored; did you mean "oauth"?',
      'is not a known value; did you mean "apikey"?',
      'is not a known value; did you mean "default"?',
      'is not a known value; did you mean "openai-responses"?',
      'is ignored; did you mean "contextLength"?',
    ]);
  });

  test("input past the limits is refused", () => {
    for (const fields of [{ models: new Array(2 ** 30) }, { baseUrl: "x".repeat(20_000) }]) {
      expect(checkRegistry([entry(fields)])).toMatchObject([{ code: "too-large" }]);
    }
    expect(checkRegistry(new Array(2 ** 30))).toMatchObject([{ code: "too-large" }]);
  });
});
