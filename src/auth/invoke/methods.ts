import { PluginKitError } from "../../core/error.js";
import { cloneJson, defined } from "../../core/json-values.js";
import { noteHeaders, type Secrets, secretsOf } from "../../core/redaction/sources.js";
import { grantValueOf, type ParsedAuth } from "../credential/grant.js";
import { withoutStandIns } from "../credential/tokens.js";
import { readUpdate, type Update } from "../credential/update.js";
import type {
  Authorization,
  AuthProvider,
  ParseRequest,
  PollLoginRequest,
  RefreshRequest,
  StartLoginRequest,
  StartLoginResult,
} from "../plugin/auth-types.js";
import type { HostContext } from "../plugin/host-context.js";
import type { ModelInfo, ModelProvider } from "../plugin/models.js";
import { type Caller, safeError } from "./guard.js";
import {
  type Polled,
  readAuthorization,
  readModelsResult,
  readParseResult,
  readPollResult,
  readStartResult,
} from "./results.js";

// Each function gives a plugin's method its own copy of the request, and checks what it returns.

type Auth = AuthProvider<object>;
type Credential = Pick<RefreshRequest, "storage" | "metadata" | "attributes">;

/** Adds the answer of the plugin's `grant` to each record. A failure must not cost a login, so it only warns. */
function withGrants(auth: Auth, records: readonly ParsedAuth[], { log }: HostContext): readonly ParsedAuth[] {
  if (!auth.grant) return records;
  try {
    return records.map((record) => ({ ...record, grant: (auth.grant?.(record.storage) ?? "").trim() }));
  } catch {
    log.warn("The plugin's grant method threw, or returned neither text nor undefined, so it is ignored");
    return records;
  }
}

/**
 * The records of a file, or `undefined` if the plugin does not claim it.
 *
 * @throws `invalid-credential` if they could not share one refresh.
 */
export function callParse(
  call: Caller,
  auth: Auth,
  request: ParseRequest,
): Promise<readonly ParsedAuth[] | undefined> {
  return call(secretsOf(request.json), async (host) => {
    const json = cloneJson(withoutStandIns(request.json));
    const parsed = readParseResult(await auth.parse({ ...request, json }, host));
    if (!parsed || !auth.refresh) return parsed;
    const records = withGrants(auth, parsed, host);
    if (records.length === 1 || new Set(records.map(grantValueOf).filter(Boolean)).size <= 1) return records;
    throw new PluginKitError(
      "invalid-credential",
      "Its records have different refresh tokens, and a file has one schedule; give each a file",
    );
  });
}

export function callStartLogin(
  call: Caller,
  auth: Auth,
  request: StartLoginRequest,
): Promise<StartLoginResult> {
  return call(secretsOf({}, request.metadata), async (host) => {
    if (!auth.startLogin) throw new PluginKitError("unsupported", `${request.provider} has no login`);
    return readStartResult(await auth.startLogin(defined(request), host));
  });
}

/** Never rejects. A failure that may pass is `pending`, because on any host an error ends the login. */
export function callPollLogin(call: Caller, auth: Auth, request: PollLoginRequest): Promise<Polled> {
  const polling = call(secretsOf([request.metadata, request.callback]), async (host, line) => {
    if (!auth.pollLogin) throw new PluginKitError("unsupported", `${request.provider} has no login`);
    const polled = readPollResult(await auth.pollLogin(cloneJson(defined(request)), host), line);
    return polled.status === "success" ? { ...polled, auth: withGrants(auth, polled.auth, host) } : polled;
  });
  return polling.catch(({ code, message, retryAfterMs }: PluginKitError) =>
    code === "transient"
      ? defined({ status: "pending" as const, message, intervalMs: retryAfterMs })
      : { status: "error", message },
  );
}

/** The plugin's copy is among the secrets, because it may put a new token there before it fails. */
const credentialSecrets = (request: RefreshRequest, copy: RefreshRequest): Secrets =>
  secretsOf([request.storage, copy.storage], request.metadata, request.attributes);

function updateOf(request: RefreshRequest, result: unknown, { log }: HostContext): Update {
  const update = readUpdate(request, result);
  for (const { path, message } of update.issues)
    log.warn(`In the plugin's result, ${path || "the whole"} ${message}`);
  return update;
}

export function callRefresh(call: Caller, auth: Auth, request: RefreshRequest): Promise<Update> {
  const copy = cloneJson(request);
  return call(credentialSecrets(request, copy), async (host) =>
    updateOf(request, await auth.refresh?.(copy, host), host),
  );
}

/** @throws `unsupported` for a plugin with no `authorize`. */
export function callAuthorize(auth: Auth, { storage, metadata, attributes }: Credential): Authorization {
  try {
    if (!auth.authorize)
      throw new PluginKitError("unsupported", `${auth.identifier} has no authorize method`);
    return readAuthorization(auth.authorize(cloneJson({ storage, metadata, attributes })));
  } catch (thrown) {
    throw safeError(thrown, secretsOf(storage, metadata, attributes));
  }
}

export async function callPrepare(auth: Auth, request: Request, credential: Credential): Promise<Request> {
  const { storage, metadata, attributes } = credential;
  try {
    const prepared = await auth.prepare?.(request, cloneJson({ storage, metadata, attributes }));
    if (prepared instanceof Request && !prepared.bodyUsed) return prepared;
    throw new PluginKitError("invalid-message", "prepare must return a Request whose body has not been read");
  } catch (thrown) {
    const secrets = secretsOf(storage, metadata, attributes);
    noteHeaders(secrets, request.headers);
    throw safeError(thrown, secrets);
  }
}

export function callStaticModels(call: Caller, provider: ModelProvider<object>): Promise<ModelInfo[]> {
  return call(
    secretsOf({}),
    async (host) => readModelsResult((await provider.staticModels?.(host)) ?? []).models,
  );
}

/** A credential's models, and what the plugin learned about it. */
export function callModels(
  call: Caller,
  provider: ModelProvider<object>,
  request: RefreshRequest,
): Promise<{ models: ModelInfo[]; update: Update }> {
  const copy = cloneJson(request);
  return call(credentialSecrets(request, copy), async (host) => {
    const result = provider.modelsForAuth
      ? provider.modelsForAuth(copy, host)
      : (provider.staticModels?.(host) ?? []);
    const { models, authUpdate } = readModelsResult(await result);
    return { models, update: updateOf(request, authUpdate, host) };
  });
}
