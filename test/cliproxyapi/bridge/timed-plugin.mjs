// The benchmark's plugin. Its startLogin reports the process's memory.
import { setTimeout } from "node:timers/promises";
import { oauthProvider } from "provider-plugin-kit/providers";

async function startLogin() {
  // What a finalizer holds is freed only by a later collection.
  for (let round = 0; round < 3; round++) {
    globalThis.gc();
    await setTimeout(20);
  }
  return { url: "none", state: "s", metadata: process.memoryUsage() };
}

const options = {
  identifier: "acme",
  clientId: "c",
  tokenUrl: "https://acme.test/t",
  baseUrl: "https://acme.test",
};

export const plugin = {
  metadata: { name: "acme", version: "1", author: "tests", repository: "none" },
  auth: { ...oauthProvider(options), startLogin, pollLogin() {} },
  models: {},
};
