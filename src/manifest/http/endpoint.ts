import { sha256, toBase64Url, toBytes } from "../../core/bytes.js";
import { isObject } from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import { isChecked, type Manifest } from "../manifest.js";
import { parseManifest } from "../parse.js";

/** The parts of a request that matter. Node's `IncomingMessage` and the web's `Request` both fit. */
export interface ManifestRequest {
  /** Defaults to `GET`. */
  readonly method?: string | undefined;
  /** `Headers`, or an object with names in any letter case. */
  readonly headers?:
    | Pick<Headers, "get">
    | Readonly<Record<string, string | readonly string[] | undefined>>
    | undefined;
}

/** What to send back. */
export interface ManifestReply {
  readonly status: number;
  /** Lower-case names, in a new object that the host may add to. */
  readonly headers: Record<string, string>;
  /** Only on a 200 to `GET`. Every reply shares these bytes, so do not change or transfer them. */
  readonly body?: Uint8Array<ArrayBuffer>;
}

/** A manifest's HTTP resource. Both methods reject with `invalid-manifest` if the source is not one. */
export interface ManifestEndpoint {
  /** For node:http, Express and Fastify. */
  respond(request: ManifestRequest): Promise<ManifestReply>;
  /** For Next.js, Hono, Bun, Deno and Workers. */
  fetch(request: Request): Promise<Response>;
}

type ManifestSource = Manifest | (() => Manifest | Promise<Manifest>);

const ALLOW = "GET, HEAD, OPTIONS";
const CACHE_CONTROL = "public, max-age=60";

/** The check keeps a registry, passed by mistake, from being published with its secrets. */
const jsonOf = (manifest: Manifest): string =>
  JSON.stringify(isChecked(manifest) ? manifest : parseManifest(manifest));

async function represent(json: string) {
  const body = toBytes(json);
  return { body, etag: `"${toBase64Url(await sha256(body))}"` };
}

function ifNoneMatch(headers: ManifestRequest["headers"]): string {
  if (typeof headers?.get === "function") return headers.get("if-none-match") ?? "";
  const fields = headers as Record<string, unknown>;
  const values: unknown[] = [];
  for (const name in fields) if (name.toLowerCase() === "if-none-match") values.push(fields[name]);
  return values.join();
}

/** The weak comparison of RFC 9110, section 13.1.2. Our tags hold no comma, so a plain split finds them. */
function matches(condition: string, etag: string): boolean {
  if (condition.trim() === "*") return true;
  return condition.split(",").some((tag) => tag.trim().replace(/^W\//, "") === etag);
}

/**
 * Answers requests for a manifest, with a strong ETag and `Cache-Control: public, max-age=60`.
 *
 * A function is called on each request, and may be asynchronous. If it fails, the reply rejects with its
 * error. It may build the manifest each time, but giving the same object again costs nothing.
 *
 * @example
 * ```ts
 * import type { Manifest } from "provider-plugin-kit";
 * import { manifestEndpoint } from "provider-plugin-kit/http";
 *
 * declare function currentManifest(): Promise<Manifest>;
 * export const GET = manifestEndpoint(currentManifest).fetch; // A Next.js route handler
 * ```
 */
export function manifestEndpoint(source: ManifestSource): ManifestEndpoint;
export function manifestEndpoint(source: ManifestSource, options?: unknown): ManifestEndpoint {
  // Ignoring something like `{ cacheControl: "private" }` would leave the manifest in public caches.
  if (isObject(options) && Object.keys(options).length > 0) {
    throw new PluginKitError(
      "invalid-argument",
      "manifestEndpoint takes no options; change a reply's headers instead",
    );
  }
  let latest: { manifest: Manifest; json: string; representation: ReturnType<typeof represent> } | undefined;

  /** A manifest that is rebuilt seldom changes, and then its body and ETag do not either. */
  function representationOf(manifest: Manifest): ReturnType<typeof represent> {
    if (latest && latest.manifest === manifest) return latest.representation;
    const json = jsonOf(manifest);
    const representation = latest?.json === json ? latest.representation : represent(json);
    latest = { manifest, json, representation };
    return representation;
  }

  async function respond(request: ManifestRequest): Promise<ManifestReply> {
    if (!isObject(request as unknown)) throw new PluginKitError("invalid-argument", "Expected a request");
    const method = String(request.method ?? "GET").toUpperCase();
    if (method !== "GET" && method !== "HEAD") {
      return { status: method === "OPTIONS" ? 204 : 405, headers: { allow: ALLOW } };
    }
    const manifest = typeof source === "function" ? await source() : source;
    const { body, etag } = await representationOf(manifest);

    if (matches(ifNoneMatch(request.headers), etag)) {
      return { status: 304, headers: { etag, "cache-control": CACHE_CONTROL } };
    }
    const headers = {
      etag,
      "cache-control": CACHE_CONTROL,
      "content-type": "application/json",
      "content-length": String(body.length),
    };
    return method === "GET" ? { status: 200, headers, body } : { status: 200, headers };
  }

  return {
    respond,
    async fetch(request) {
      const reply = await respond(request);
      return new Response(reply.body, reply);
    },
  };
}
