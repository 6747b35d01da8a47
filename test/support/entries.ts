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
