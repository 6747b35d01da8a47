// Turns the catalog at https://models.dev/api.json into a registry: npm run example -- api.json
const OPENAI = { format: "openai", authHeader: "bearer", operation: "/chat/completions" };
const CLAUDE = { format: "claude", authHeader: "x-api-key", operation: "/messages" };

/** The catalog names each provider's SDK package, and gives no `api` where that package has its own. */
const SDKS = new Map([
  ["@ai-sdk/openai-compatible", OPENAI],
  ["@ai-sdk/openai", { ...OPENAI, api: "https://api.openai.com/v1" }],
  ["@ai-sdk/anthropic", { ...CLAUDE, api: "https://api.anthropic.com/v1" }],
  ["@ai-sdk/cerebras", { ...OPENAI, api: "https://api.cerebras.ai/v1" }],
  ["@ai-sdk/groq", { ...OPENAI, api: "https://api.groq.com/openai/v1" }],
  ["@ai-sdk/mistral", { ...OPENAI, api: "https://api.mistral.ai/v1" }],
  ["@ai-sdk/xai", { ...OPENAI, api: "https://api.x.ai/v1" }],
  ["@openrouter/ai-sdk-provider", { ...OPENAI, api: "https://openrouter.ai/api/v1" }],
]);

/** Pass this option to `buildManifest` to publish the catalog's names, prices and statuses. */
export const publicFields = /** @type {const} */ ({ provider: ["name"], model: ["cost", "status"] });

function toModel([id, model]) {
  return {
    id: model.id ?? id,
    name: model.name,
    // The catalog writes 0 for a limit that it does not know.
    contextLength: model.limit?.context || undefined,
    maxInputTokens: model.limit?.input || undefined,
    maxOutputTokens: model.limit?.output || undefined,
    toolCalling: model.tool_call,
    supportsReasoning: model.reasoning,
    supportsVision: model.modalities?.input?.includes("image"),
    supportsVideo: model.modalities?.input?.includes("video"),
    unsupportedParams: model.temperature === false ? ["temperature"] : undefined,
    interleavedField: model.interleaved?.field,
    // A model with its own SDK or address is not served at the provider's URL, so it stays on the gateway.
    targetFormat: model.provider ? "custom" : undefined,
    cost: model.cost,
    status: model.status,
  };
}

function toEntry(id, provider) {
  const sdk = SDKS.get(provider.npm);
  const api = (provider.api ?? sdk?.api)?.replace(/\/+$/, "");
  return {
    id,
    name: provider.name,
    format: sdk?.format ?? "custom",
    // Any other SDK signs or shapes requests in its own way, which makes the provider ineligible.
    executor: sdk ? "default" : (provider.npm ?? "unknown"),
    // The catalog lists Copilot like any other, but it takes the token of a login, and not an API key.
    authType: id === "github-copilot" ? "oauth" : "apikey",
    authHeader: sdk?.authHeader ?? "bearer",
    baseUrl: api && sdk && !api.endsWith(sdk.operation) ? api + sdk.operation : api,
    models: Object.entries(provider.models ?? {}).map(toModel),
  };
}

export const isModelsDevCatalog = (json) =>
  Object.values(json ?? {}).some((entry) => entry?.npm && !entry.format);

export const fromModelsDev = (catalog) =>
  Object.fromEntries(Object.entries(catalog).map(([id, provider]) => [id, toEntry(id, provider)]));
