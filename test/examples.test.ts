import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildManifest, chatUrl, checkRegistry, redactModel } from "provider-plugin-kit";
import { checkManifest } from "provider-plugin-kit/testing";
import { expect, test, vi } from "vitest";
import { fromModelsDev, publicFields } from "../docs/examples/models-dev.mjs";
import { registry } from "../docs/examples/registry.mjs";
import { entry } from "./support/entries.js";
import { temporaryFolder } from "./support/folders.js";
import { hasShared, sharedJson } from "./support/shared.mjs";

const run = (name, ...args) =>
  execFileSync(process.execPath, [`docs/examples/${name}`, ...args], { encoding: "utf8", stdio: "pipe" });

test("the table example prints its own registry, or a file as Windows saves it", () => {
  expect(run("manifest-table.mjs")).toMatch(/^tenant +no +apikey +templated endpoint$/m);
  const file = join(temporaryFolder(), "registry.json");
  writeFileSync(file, `\ufeff${JSON.stringify([entry()])}\r\n`);
  expect(run("manifest-table.mjs", file)).toMatch(/^acme +yes/m);
});

const catalog = {
  own: {
    npm: "@ai-sdk/anthropic",
    models: { m: { name: "M", limit: { context: 0, output: 8 }, temperature: false } },
  },
  bare: { npm: "@ai-sdk/openai-compatible", api: "https://bare.example", models: { m: { id: "m" } } },
  slash: { npm: "@ai-sdk/openai-compatible", api: "https://slash.example/mode/v1/", models: {} },
  whole: { npm: "@ai-sdk/openai-compatible", api: "https://whole.example/v1/chat/completions", models: {} },
  nowhere: { npm: "@ai-sdk/openai-compatible", models: {} },
  signed: { npm: "@ai-sdk/amazon-bedrock", api: "https://signed.example", models: {} },
};

const eligibleUrls = (json) =>
  buildManifest(fromModelsDev(json))
    .providers.filter(({ sidecar }) => sidecar.eligible)
    .map(chatUrl);

test("a models.dev catalog becomes a registry with whole chat URLs, and the table example takes it", () => {
  expect(eligibleUrls(catalog)).toEqual([
    "https://bare.example/chat/completions",
    "https://api.anthropic.com/v1/messages",
    "https://slash.example/mode/v1/chat/completions",
    "https://whole.example/v1/chat/completions",
  ]);
  expect(redactModel(fromModelsDev(catalog).own.models[0])).toStrictEqual({
    id: "m",
    name: "M",
    maxOutputTokens: 8,
    unsupportedParams: ["temperature"],
  });
  const file = join(temporaryFolder(), "api.json");
  writeFileSync(file, JSON.stringify(catalog));
  expect(run("manifest-table.mjs", file)).toContain("4 of 6 providers are eligible");
});

test("the models.dev example keeps video input and prices, and knows that Copilot needs a login", () => {
  const model = { modalities: { input: ["text", "video"] }, cost: { input: 1 }, status: "beta" };
  const copilot = { ...catalog.bare, name: "GitHub Copilot", models: { m: model } };
  const [provider] = buildManifest(fromModelsDev({ "github-copilot": copilot }), { publicFields }).providers;
  expect(provider).toMatchObject({
    auth: { type: "oauth" },
    sidecar: { eligible: false },
    extra: { name: "GitHub Copilot" },
    models: [{ supportsVision: false, supportsVideo: true, extra: { cost: { input: 1 }, status: "beta" } }],
  });
});

test.each([
  ["the sample registry", registry],
  ["a models.dev catalog", fromModelsDev(catalog)],
])("checkManifest raises no alarm on %s", (_, source) => {
  expect(checkManifest(buildManifest(source), source)).toEqual([]);
});

test.skipIf(!hasShared)(
  "a sample of the real catalog gives whole chat URLs, and no alarm (needs ../shared)",
  () => {
    const sample = sharedJson("models-dev-sample.json");
    const source = fromModelsDev(sample);
    for (const options of [{}, { publicFields }]) {
      expect(checkRegistry(source, options)).toEqual([]);
      expect(checkManifest(buildManifest(source, options), source, options)).toEqual([]);
    }
    const urls = eligibleUrls(sample);
    expect(urls).toHaveLength(10);
    for (const url of urls)
      expect(url).toMatch(/^https?:\/\/[^/]+(?:\/[\w-]+)*\/(?:chat\/completions|messages)$/);
  },
);

test("the migration example promotes one provider, holds another and moves a native one", () => {
  expect(run("sidecar-migration.mjs")).toMatch(
    /swift: promote.*bazaar: hold.*nimbus\/large: \{"backend":"sidecar"/s,
  );
});

test("the plugin example refreshes through the wire, and keeps its refresh token", async () => {
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  await import("../docs/examples/run-plugin.ts");
  expect(log.mock.lastCall[0].storage).toMatchObject({
    session_token: "second",
    refresh_token: "long-lived",
  });
  log.mockRestore();
});

test("the device login example logs in, refreshes, and prints no token", () => {
  const output = run("device-login.mjs");
  expect(output).toMatch(/WDJB-MJHT.*event: login.*event: refreshed.*changed: true/s);
  expect(output).not.toMatch(/(?:access|refresh)-\d/);
});
