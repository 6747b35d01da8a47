import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileStore } from "provider-plugin-kit/node";
import { expect } from "vitest";
import { temporaryFolder } from "../../support/folders.js";
import { FIRST_TOKENS, hostOn, tokenEndpoint } from "../../support/shared-store.js";

/** Writes a credential file, and returns its path. */
export function credentialIn(folder = temporaryFolder(), name = "a.json") {
  const path = join(folder, name);
  writeFileSync(path, FIRST_TOKENS, { mode: 0o600 });
  return path;
}

export const refreshTokenIn = (path) => JSON.parse(readFileSync(path, "utf8")).refresh_token;

/** Refreshes `a.json` once, with a new host on `folder`, and checks that the host saved the result. */
export async function refreshIn(folder) {
  const host = await hostOn(fileStore(folder), await tokenEndpoint());
  await host.refresh("a.json");
  expect((await host.close()).unsaved).toEqual([]);
}
