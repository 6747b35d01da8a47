import { withDeadline } from "../core/deadline.js";
import { PluginKitError } from "../core/error.js";
import type { Awaitable } from "../plugin/auth-types.js";
import { jsonForParse } from "../plugin/file.js";
import { type Facilities, type Guard, guard } from "../plugin/guard.js";
import { publicConfig, secretsOf } from "../plugin/redact.js";
import { readParseResult } from "../plugin/results.js";
import { isRefreshToken, tokensIn } from "../plugin/rotation.js";
import type { Secrets } from "../redaction/scrub.js";
import type { Document } from "./document.js";
import { asError, type Runtime } from "./runtime.js";
import type { Claim } from "./snapshot.js";

/** For whom a plugin is called. */
export interface CallScope {
  readonly provider: string;
  readonly proxyUrl: string | undefined;
  readonly secrets: Secrets;
}

/** The proxy to use. Without a transport it cannot be used, and a direct connection is never made instead. */
export function proxyFor({ options }: Runtime, own: string | undefined): string | undefined {
  const proxyUrl = own || options.config?.proxyUrl || undefined;
  if (proxyUrl && !options.transport) {
    throw new PluginKitError(
      "proxy-unavailable",
      "A proxy is set, and the host has no transport option that could use it",
    );
  }
  return proxyUrl;
}

function guardFor(
  runtime: Runtime,
  { provider, proxyUrl: own, secrets }: CallScope,
  signal: () => AbortSignal,
): Guard {
  const { transport, log, config = {} } = runtime.options;
  secrets.named.push(own, config.proxyUrl);
  const facilities: Facilities = {
    async send(request) {
      const proxyUrl = proxyFor(runtime, own);
      return transport ? transport(request, proxyUrl ? { proxyUrl } : {}) : fetch(request);
    },
    log: (level, message, fields) => log?.[level]?.(message, { provider, ...fields }),
    signal,
    now: runtime.now,
    config: publicConfig(config),
  };
  return guard(facilities, secrets);
}

/** Calls a plugin. Whatever it throws or logs is scrubbed. */
export async function callPlugin<T>(
  runtime: Runtime,
  scope: CallScope,
  signal: () => AbortSignal,
  work: (guard: Guard) => Awaitable<T>,
): Promise<T> {
  const guarded = guardFor(runtime, scope, signal);
  try {
    return await work(guarded);
  } catch (thrown) {
    throw guarded.error(thrown);
  }
}

/** Calls a plugin for something that is safe to abandon after `ms`. */
export function callBriefly<T>(
  runtime: Runtime,
  scope: CallScope,
  what: string,
  work: (guard: Guard) => Awaitable<T>,
  ms = runtime.timeoutMs,
): Promise<T> {
  return withDeadline(`${scope.provider}: ${what}`, ms, (signal) => callPlugin(runtime, scope, signal, work));
}

/** Asks the plugin that a file's `type` names, or with no type each in turn. One's error does not stop the rest. */
export async function claimOf(
  runtime: Runtime,
  fileName: string,
  { json, fields }: Document,
  ms?: number,
): Promise<Claim | undefined> {
  const { authDir } = runtime.options.config ?? {};
  const path = authDir ? `${authDir}/${fileName}` : fileName;
  let failure: PluginKitError | undefined;
  for (const provider of fields.type ? [fields.type] : runtime.providers.keys()) {
    const auth = runtime.providers.get(provider)?.auth;
    if (!auth) continue;
    const request = { provider, path, fileName, json: jsonForParse(json, fields) };
    const scope = { provider, proxyUrl: fields.proxyUrl, secrets: secretsOf(json) };
    try {
      const parsed = await callBriefly(
        runtime,
        scope,
        "parse",
        async ({ host }) => readParseResult(await auth.parse(request, host)),
        ms,
      );
      if (
        parsed &&
        auth.refresh &&
        new Set(parsed.flatMap(({ storage }) => tokensIn(storage, isRefreshToken).join() || [])).size > 1
      ) {
        throw new PluginKitError(
          "invalid-credential",
          "Its records have different refresh tokens, and a file has one schedule; give each a file",
        );
      }
      if (parsed) return { provider, auth, parsed };
    } catch (error) {
      failure ??= asError(error);
    }
  }
  if (failure) throw failure;
  return undefined;
}

/** A second opinion on content that holds a new token, which must not wait long for it or fail with it. */
export const tryClaim = (
  runtime: Runtime,
  fileName: string,
  document: Document,
): Promise<Claim | undefined> =>
  claimOf(runtime, fileName, document, Math.min(runtime.timeoutMs, 1000)).catch(() => undefined);
