import fc from "fast-check";
import { defineAuthProvider, definePlugin, redactAuth, toRegistryModels } from "provider-plugin-kit";
import { authDataArbitrary } from "provider-plugin-kit/arbitraries";
import { expect, test } from "vitest";
import { thrown } from "../../support/entries.js";
import { metadata } from "../../support/plugins.js";

test("redactAuth leaves no secret, and does not change its input", () => {
  fc.assert(
    fc.property(authDataArbitrary(), (auth) => {
      const before = structuredClone(auth);
      expect(JSON.stringify(redactAuth(auth))).not.toContain("SECRET-");
      expect(auth).toEqual(before);
    }),
  );
});

test("redactAuth keeps what an operator needs", () => {
  const auth = {
    id: "a.json",
    label: "team@acme.test",
    proxyUrl: "http://user:p@ss/word@proxy.test:8080",
    storage: { type: "acme", email: "team@acme.test", at: "at-1" },
    metadata: { type: "acme", copy: { of: "at-1" }, accessToken: "older", seats: 3 },
    attributes: { base_url: "https://api.acme.test/v1", api_key: "k" },
  };
  expect(redactAuth(auth)).toEqual({
    ...auth,
    proxyUrl: "http://[REDACTED]@proxy.test:8080",
    storage: { type: "[REDACTED]", email: "[REDACTED]", at: "[REDACTED]" },
    metadata: { type: "acme", copy: { of: "[REDACTED]" }, accessToken: "[REDACTED]", seats: 3 },
    attributes: { base_url: "https://api.acme.test/v1", api_key: "[REDACTED]" },
  });
});

test("redactAuth finds a token with an odd name in a label, a proxy with no scheme, and a numeric password", () => {
  const metadata = { proxy_url: "bob:CANARY@proxy:8080", password: 99887766 };
  const copy = redactAuth({
    storage: { odd: "CANARY-0123456789" },
    label: "acme CANARY-0123456789",
    metadata,
  });
  expect(JSON.stringify(copy)).not.toMatch(/CANARY|9988/);
});

test("the define helpers name what is missing", () => {
  const paths = (work) => thrown(work).issues.map(({ path }) => path);
  expect(paths(() => defineAuthProvider({ identifier: " ", startLogin() {} }))).toEqual([
    "identifier",
    "parse",
    "pollLogin",
  ]);
  expect(paths(() => definePlugin({ metadata: { ...metadata, author: "" } }))).toEqual([
    "metadata.author",
    "",
  ]);
});

test("toRegistryModels maps what is known, and guesses nothing", () => {
  const full = {
    id: "big",
    displayName: "Big",
    contextLength: 9,
    inputTokenLimit: 7,
    outputTokenLimit: 2,
    supportedParameters: ["tools"],
    supportedInputModalities: ["TEXT", "IMAGE"],
    thinking: {},
    description: "private",
  };
  const unknown = { id: "bare", contextLength: 0, inputTokenLimit: 2 ** 63, supportedParameters: [] };
  expect(toRegistryModels([full, unknown, { id: " " }, { id: "big" }])).toStrictEqual([
    {
      id: "big",
      name: "Big",
      contextLength: 9,
      maxInputTokens: 7,
      maxOutputTokens: 2,
      toolCalling: true,
      supportsReasoning: true,
      supportsVision: true,
      supportsVideo: false,
    },
    { id: "bare", name: "bare" },
  ]);
});
