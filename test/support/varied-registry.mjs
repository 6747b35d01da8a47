import { seededRandom } from "./random.mjs";

const OPERATIONS = { openai: "/chat/completions", claude: "/messages", "openai-responses": "/responses" };

/** One provider in ten is each of these. The other half are plain OpenAI-style providers. */
const KINDS = [
  (id) => ({ executor: id, baseUrl: `https://${id}.example/rpc` }),
  (id) => ({ authType: "oauth", oauth: { clientId: `PRIVATE-c-${id}`, clientSecret: `PRIVATE-s-${id}` } }),
  (id) => ({ headers: { "x-partner-key": `PRIVATE-h-${id}`, "HTTP-Referer": `https://api.${id}.example` } }),
  (id, turn) => {
    const format = turn % 2 ? "claude" : "openai-responses";
    const baseUrl = `https://api.${id}.example/v1${OPERATIONS[format]}`;
    if (format === "claude") return { format, baseUrl, authHeader: "x-api-key", urlSuffix: "?beta=true" };
    return { format, baseUrl, responsesBaseUrl: baseUrl };
  },
  (id, turn) =>
    [
      { baseUrl: `https://{account}.${id}.example/v1` },
      { authHeader: "cookie" },
      { baseUrl: `https://${id}.example/v1/chat/completions?key=PRIVATE-q-${id}` },
      { baseUrl: `https://${id}.example/compatible-mode/v1` },
      { baseUrl: `https://${id}.example/v2` },
      { baseUrl: `https://${id}.example/api`, chatPath: "/v4/chat/completions", timeoutMs: 90_500 },
      { modelIdPrefix: `accounts/${id}/models/`, acceptedModelIdPrefixes: ["vendor/"] },
      { authType: "optional", anonymousApiKey: `PRIVATE-a-${id}`, unsupportedParams: ["tools"] },
      { authType: "none", authHeader: "none", forceStream: true },
      {
        authHeader: "Authorization",
        authPrefix: "Bearer ",
        messagesUrl: `https://${id}.example/v1/messages`,
      },
      { format: "gemini", baseUrls: [`https://eu.${id}.example/v1beta`, `https://us.${id}.example/v1beta`] },
      { poolConfig: { sessions: [`PRIVATE-p-${id}`] } },
    ][turn % 12],
];

/**
 * A made-up registry with the variety of a real one: every format and way to authenticate, shared model
 * names, and keys in any order. All of its private text starts with `PRIVATE-`.
 *
 * The fixtures in test/manifest/released were written from it by version 0.1.0, so it must not change.
 */
export function variedRegistry(size) {
  const random = seededRandom(size);
  const sometimes = (share, fields) => (random() < share ? fields : {});
  const model = (index, rank) => ({
    ...sometimes(0.25, { supportsReasoning: true }),
    ...sometimes(0.9, { name: `Model ${index}.${rank}` }),
    id: random() < 0.3 ? `vendor/Common-${rank}` : `model-${index}-${rank}`,
    ...sometimes(0.2, { maxOutputTokens: 8192, supportsVision: false }),
    ...sometimes(0.4, { contextLength: 131_072, toolCalling: true }),
    ...sometimes(0.05, { aliases: [`short-${index}-${rank}`], maxInputTokens: 1000, supportsVideo: true }),
    ...sometimes(0.05, { unsupportedParams: ["temperature", "top_p"] }),
    ...sometimes(0.03, { targetFormat: "claude" }),
    ...sometimes(0.01, { interleavedField: "reasoning_content" }),
    ...sometimes(0.1, { costNote: `PRIVATE-m-${index}-${rank}` }),
  });

  const registry = {};
  for (let index = 0; index < size; index++) {
    const id = `${Math.floor(random() * 36 ** 4).toString(36)}-${index}`;
    registry[id] = {
      models: Array.from({ length: 1 + Math.floor(random() * 15) }, (_, rank) => model(index, rank)),
      ...sometimes(0.35, { passthroughModels: true, modelsUrl: `https://api.${id}.example/v1/models` }),
      ...sometimes(0.2, { defaultContextLength: 128_000 }),
      id,
      ...sometimes(0.9, { alias: `a${index}` }),
      format: "openai",
      executor: "default",
      baseUrl: `https://api.${id}.example/v1/chat/completions`,
      authType: "apikey",
      authHeader: "bearer",
      ...KINDS[index % 10]?.(id, Math.floor(index / 10)),
    };
  }
  return registry;
}
