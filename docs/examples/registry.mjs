const openAiStyle = { format: "openai", executor: "default", authType: "apikey", authHeader: "bearer" };

/** A small gateway's registry. The hosts and secrets are made up. */
export const registry = {
  swift: {
    ...openAiStyle,
    id: "swift",
    alias: "sw",
    baseUrl: "https://api.swift.example/v1/chat/completions",
    models: [{ id: "swift-70b", name: "Swift 70B", contextLength: 131072, toolCalling: true }],
  },
  bazaar: {
    ...openAiStyle,
    id: "bazaar",
    baseUrl: "https://bazaar.example/api/v1/chat/completions",
    passthroughModels: true,
    headers: { "x-partner-key": "not-for-sidecars" },
    models: [{ id: "swift-70b" }, { id: "tiny-8b" }],
  },
  quill: {
    ...openAiStyle,
    id: "quill",
    format: "claude",
    authHeader: "x-api-key",
    baseUrl: "https://api.quill.example/v1/messages",
    models: [{ id: "quill-3", supportsVision: true }],
  },
  pilot: {
    ...openAiStyle,
    id: "pilot",
    executor: "pilot",
    authType: "oauth",
    baseUrl: "https://api.pilot.example/chat/completions",
    oauth: { clientId: "gateway", clientSecret: "not-for-sidecars" },
    models: [{ id: "pilot-code" }],
  },
  tenant: { ...openAiStyle, id: "tenant", baseUrl: "https://{account}.tenant.example/v1" },
  legacy: { ...openAiStyle, id: "legacy", baseUrl: "https://legacy.example/v1?key=not-for-sidecars" },
};
