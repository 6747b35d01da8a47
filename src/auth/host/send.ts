import { withDeadline } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { asError, isLoopback, withoutTrailingSlashes } from "../../core/network.js";
import { callPrepare } from "../invoke/methods.js";
import type { Authorization } from "../plugin/auth-types.js";
import type { CallerRequest } from "../pool/port.js";
import type { Engine } from "./engine.js";
import type { Entry } from "./entry.js";

/** The headers that belong to the caller, and never go upstream. */
const CALLERS_HEADERS = [
  // Its own key, or an SDK's placeholder for one.
  /authorization|authentication|api.?key|^key$|(?:^|[-_])(?:auth|token|secret|cookie)$/,
  /(?<!idempotency|cache|routing|affinity)[-_]key$/,
  // Its own account, and what a proxy in front of the gateway says of its user.
  /oidc|jwt|principal/,
  /(?:^|[-_])(?:organi[sz]ation|org|project|workspace|account)(?:[-_](?:uu)?id)?$/,
  // The connection on which it came.
  /^(?:host|connection|keep-alive|content-length|transfer-encoding|accept-encoding|expect|upgrade|te|trailer)$/,
  // The proxies and CDNs that it passed.
  /forwarded|(?:real|client|connecting)-?ip$|^(?:via|cdn-loop)$/,
  /^(?:x-)?(?:proxy|cf(?!-aig)|cloudfront|amz-cf|fastly|vercel|envoy|fly)-/,
];
const CALLERS_HEADER = new RegExp(CALLERS_HEADERS.map(({ source }) => source).join("|"));
/** A query parameter that holds the caller's own key. `page_token` and its like are not keys. */
const CALLERS_PARAMETER =
  /^(?:x-goog-)?(?:(?:api|subscription)[-_]?key|key|(?:access|auth)[-_]?token)(?:=|$)/i;

/** @throws `invalid-credential` if the credential's own address would take its secret off HTTPS. */
function urlFor(request: CallerRequest, { baseUrl }: Authorization): string {
  const base = baseUrl ? new URL(baseUrl) : request.base;
  if (base.protocol === "http:" && request.base.protocol === "https:" && !isLoopback(base))
    throw new PluginKitError(
      "invalid-credential",
      "The credential's baseUrl must use HTTPS, as the pool's does",
    );
  const accountsQuery = baseUrl ? base.search.slice(1) : "";
  const callersPairs = request.query.slice(1).split("&");
  const pairs = [accountsQuery, ...callersPairs.filter((pair) => !CALLERS_PARAMETER.test(pair))];
  const query = pairs.filter(Boolean).join("&");
  return base.origin + withoutTrailingSlashes(base.pathname) + request.path + (query && `?${query}`);
}

function joinLists(first: string, second: string): string {
  const items = `${first},${second}`.split(",").map((item) => item.trim());
  return [...new Set(items.filter(Boolean))].join(",");
}

/** The caller's headers, then the plugin's, then the operator's. A later one replaces, but `*-beta` lists join. */
function headersFor(request: CallerRequest, authorization: Authorization, entry: Entry): [string, string][] {
  const headers = new Map<string, string>();
  function add(name: string, value: string): void {
    const earlier = name.endsWith("-beta") ? headers.get(name) : undefined;
    headers.set(name, earlier ? joinLists(earlier, value) : value);
  }
  const callers = new Map(request.headers);
  for (const [name, value] of callers) if (!CALLERS_HEADER.test(name)) add(name, value);
  for (const [name, value] of Object.entries(authorization.headers)) add(name, value);
  for (const [name, written] of Object.entries(entry.snapshot.settings.headers)) {
    // As in CLIProxyAPI, "$x-name" stands for the caller's header of that name.
    const value = written.startsWith("$") ? callers.get(written.slice(1).trim().toLowerCase()) : written;
    if (value) add(name, value);
  }
  return [...headers];
}

/** The arguments of `fetch` that carry the credential. */
async function authorized(
  { plugins, settings }: Engine,
  entry: Entry,
  request: CallerRequest,
): Promise<[string | Request, RequestInit]> {
  plugins.assertCanSend(entry.snapshot.proxyUrl);
  const auth = plugins.auth(entry.provider);
  const authorization = entry.authorization(auth);
  const url = urlFor(request, authorization);
  // A redirect would hand the credential to whoever it names.
  const always = { redirect: "manual", signal: request.init.signal ?? null } as const;
  const init = { ...request.init, headers: headersFor(request, authorization, entry), ...always };
  if (!auth.prepare) return [url, init];

  const unprepared = new Request(url, init);
  const prepare = () => callPrepare(auth, unprepared, entry.record);
  const prepared = await withDeadline("prepare", settings.timeoutMs, prepare, always.signal ?? undefined);
  return [prepared, always];
}

/**
 * Sends a request with a credential: without what belongs to the caller, with what `authorize`, the file and
 * `prepare` add, and through the credential's proxy. If the credential cannot carry it, nothing is sent and the
 * cause is returned. So a rejection means that the upstream may have seen the request. The bridge has a `send` of
 * its own.
 */
export async function sendWithCredential(
  engine: Engine,
  entry: Entry,
  request: CallerRequest,
  send: Engine["plugins"]["send"] = (...given) => engine.plugins.send(...given),
): Promise<Response | PluginKitError> {
  const prepared = await authorized(engine, entry, request).catch(asError);
  request.init.signal?.throwIfAborted();
  if (prepared instanceof Error) return prepared;
  return send(...prepared, entry.snapshot.proxyUrl);
}
