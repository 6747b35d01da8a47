// BENCH_OMNIROUTE adds rows against OmniRoute's builder. It is the path of that project's
// open-sse/config/providerPluginManifest.ts, compiled to an ES module.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { buildManifest, indexManifest, parseManifest } from "provider-plugin-kit";
import { manifestEndpoint } from "provider-plugin-kit/http";
import { checkManifest } from "provider-plugin-kit/testing";
import { compare, median } from "./measure.mjs";
import {
  generatedRegistry,
  linearScan,
  modelNames,
  modelsDevRegistry,
  realSizeLabel,
  realSizeRegistry,
} from "./registries.mjs";

const PROCESSES = 41;
const PEER_FUNCTION = "generateProviderPluginManifestFromRegistry";
const peerUrl = process.env.BENCH_OMNIROUTE && pathToFileURL(process.env.BENCH_OMNIROUTE).href;
const peerBuild = peerUrl && (await import(peerUrl))[PEER_FUNCTION];

function stringifyAndHash(manifest) {
  const body = JSON.stringify(manifest);
  return { body, etag: createHash("sha256").update(body).digest("base64url") };
}

/** Endpoints that build their manifest for each request, by the words for how often it changes. */
function rebuildingEndpoints(registry) {
  let version = 0;
  return [
    ["unchanged", manifestEndpoint(() => buildManifest(registry))],
    [
      "changed each time",
      manifestEndpoint(() => buildManifest(registry, { generatedFrom: `v${version++}` })),
    ],
  ];
}

async function* buildRows(input, registry) {
  const manifest = buildManifest(registry);
  yield compare({
    path: "`buildManifest`",
    input,
    against: "`JSON.stringify` of its result",
    ours: () => buildManifest(registry),
    baseline: () => JSON.stringify(manifest),
    target: 1.2,
  });
  for (const [change, { respond }] of rebuildingEndpoints(registry)) {
    yield compare({
      path: `A GET that rebuilds its manifest, ${change}`,
      input,
      against: "build, stringify and hash",
      ours: () => respond({ method: "GET" }),
      baseline: () => stringifyAndHash(buildManifest(registry)),
      target: 1.25,
    });
  }
}

function firstCallRow(input, registry) {
  const folder = mkdtempSync(join(tmpdir(), "plugin-kit-bench-"));
  const file = join(folder, "registry.json");
  const script = fileURLToPath(new URL("first-call.mjs", import.meta.url));
  const time = (module, name) => Number(execFileSync(process.execPath, [script, module, name, file]));
  try {
    writeFileSync(file, JSON.stringify(registry));
    const pairs = Array.from({ length: PROCESSES }, () => ({
      ours: time("provider-plugin-kit", "buildManifest"),
      theirs: time(peerUrl, PEER_FUNCTION),
    }));
    return {
      path: "Import and first build, in a new process",
      input,
      against: "OmniRoute's builder",
      ms: median(pairs.map(({ ours }) => ours)),
      ratio: median(pairs.map(({ ours, theirs }) => ours / theirs)),
      target: 1,
    };
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

async function* peerRows(input, registry) {
  yield compare({
    path: "`buildManifest`",
    input,
    against: "OmniRoute's builder",
    ours: () => buildManifest(registry),
    baseline: () => peerBuild(registry),
    target: 0.5,
  });
  const request = new Request("http://gateway.test/");
  for (const [change, { fetch }] of rebuildingEndpoints(registry)) {
    yield compare({
      path: `A GET that rebuilds its manifest, ${change}`,
      input,
      against: "OmniRoute's builder, stringify and hash; both bodies are read from a `Response`",
      ours: async () => (await fetch(request)).arrayBuffer(),
      baseline() {
        const { body, etag } = stringifyAndHash(peerBuild(registry));
        return new Response(body, { headers: { etag, "content-type": "application/json" } }).arrayBuffer();
      },
      target: 0.5,
    });
  }
  yield firstCallRow(input, registry);
}

async function* readerRows(input, registry) {
  const manifest = buildManifest(registry);
  const text = JSON.stringify(manifest);
  yield compare({
    path: "`checkManifest`, with the registry",
    input,
    against: "`JSON.stringify` of the manifest",
    ours: () => checkManifest(manifest, registry),
    baseline: () => JSON.stringify(manifest),
  });
  yield compare({
    path: "`parseManifest`",
    input,
    against: "`JSON.parse`",
    ours: () => parseManifest(text),
    baseline: () => JSON.parse(text),
    target: 2,
  });
  const { resolve } = indexManifest(manifest);
  const names = modelNames(manifest);
  yield compare({
    path: "`resolve`",
    input,
    against: "a linear scan",
    ours: () => names.map((name) => resolve(name)),
    baseline: () => names.map((name) => linearScan(manifest, name)),
    per: names.length,
    target: 0.05,
  });
}

export default async function* () {
  if (!peerUrl) console.error("Skipped: the rows against OmniRoute's builder, which need BENCH_OMNIROUTE");
  const inputs = [[realSizeLabel, realSizeRegistry]];
  if (modelsDevRegistry) inputs.push(["12 providers of models.dev", modelsDevRegistry]);
  for (const [input, registry] of inputs) {
    yield* buildRows(input, registry);
    if (peerUrl) yield* peerRows(input, registry);
  }
  yield* readerRows(realSizeLabel, realSizeRegistry);
  yield* buildRows("2,590 providers", generatedRegistry(2590));
}
