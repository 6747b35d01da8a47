import { buildManifest, isPluginKitError } from "provider-plugin-kit";
import { expect } from "vitest";

/** An eligible registry entry, with `fields` laid over it. */
export const entry = (fields = {}) => ({
  id: "acme",
  format: "openai",
  executor: "default",
  authType: "apikey",
  authHeader: "bearer",
  baseUrl: "https://api.acme.test/v1/chat/completions",
  ...fields,
});

/** The published form of `entry(fields)`. */
export const published = (fields = {}, options = {}) => buildManifest([entry(fields)], options).providers[0];

/** The error that `work` throws, which must be ours. */
export function thrown(work) {
  try {
    work();
  } catch (error) {
    if (isPluginKitError(error)) return error;
    throw error;
  }
  expect.unreachable("nothing was thrown");
}

export const isDeepFrozen = (value) =>
  typeof value !== "object" ||
  value === null ||
  (Object.isFrozen(value) && Object.values(value).every(isDeepFrozen));

/** A copy of a manifest with OmniRoute's label, and without the fields that its builder leaves out. */
export function inOmniRoutesForm({ providers }) {
  const omitted = [
    "modelIdPrefix",
    "acceptedModelIdPrefixes",
    "urlSuffix",
    "messagesUrl",
    "caveats",
    "aliases",
  ];
  const text = JSON.stringify(providers, (key, value) => (omitted.includes(key) ? undefined : value));
  return { schemaVersion: 1, generatedFrom: "open-sse/config/providers", providers: JSON.parse(text) };
}

/** A chat request with only the fields that every sidecar passes on, and `fields` laid over it. */
export const chat = (model, fields = {}) => ({
  model,
  messages: [{ role: "user", content: "Hi" }],
  ...fields,
});
