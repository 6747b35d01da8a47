import { anyMap, bool, bytes, int64, listOf, mapOf, raw, string, struct, time, uint32 } from "./codec.js";

// Each message is described once, for both directions. A field marked "ours" is not in the Go types,
// which ignore it.

const strings = listOf(string);
const headers = mapOf(strings);

const hostConfig = struct({
  authDir: ["AuthDir", string],
  proxyUrl: ["ProxyURL", string],
  forceModelPrefix: ["ForceModelPrefix", bool],
  oauthModelAlias: [
    "OAuthModelAlias",
    mapOf(listOf(struct({ name: ["Name", string], alias: ["Alias", string] }))),
  ],
  excludedModels: ["ExcludedModels", mapOf(strings)],
});

const callbackId = ["host_callback_id", string] as const;
const streamId = ["stream_id", string] as const;

/** What every request to a plugin's providers carries. */
const context = {
  host: ["Host", hostConfig],
  callbackId,
  // Ours: the host's clock less the system's, when the host was given a clock of its own.
  clockOffsetMs: ["clock_offset_ms", int64],
  // Ours: the host is this library's client, so replies need nothing that only Go's host needs.
  isKitHost: ["plugin_kit_host", bool],
} as const;

const pluginMetadata = struct({
  name: ["Name", string],
  version: ["Version", string],
  author: ["Author", string],
  repository: ["GitHubRepository", string],
  logo: ["Logo", string],
  configFields: [
    "ConfigFields",
    listOf(
      struct({
        name: ["Name", string],
        type: ["Type", string],
        enumValues: ["EnumValues", strings],
        description: ["Description", string],
      }),
    ),
  ],
});

const mutable = {
  storage: ["StorageJSON", bytes],
  metadata: ["Metadata", anyMap],
  attributes: ["Attributes", mapOf(string)],
} as const;

const authData = struct({
  provider: ["Provider", string],
  id: ["ID", string],
  fileName: ["FileName", string],
  label: ["Label", string],
  prefix: ["Prefix", string],
  proxyUrl: ["ProxyURL", string],
  disabled: ["Disabled", bool],
  ...mutable,
  nextRefreshAfter: ["NextRefreshAfter", time],
});

const records = { auth: ["Auth", authData], auths: ["Auths", listOf(authData)] } as const;
const credential = {
  id: ["AuthID", string],
  provider: ["AuthProvider", string],
  ...mutable,
  ...context,
} as const;

const model = struct({
  id: ["ID", string],
  object: ["Object", string],
  created: ["Created", int64],
  ownedBy: ["OwnedBy", string],
  type: ["Type", string],
  displayName: ["DisplayName", string],
  name: ["Name", string],
  version: ["Version", string],
  description: ["Description", string],
  inputTokenLimit: ["InputTokenLimit", int64],
  outputTokenLimit: ["OutputTokenLimit", int64],
  supportedGenerationMethods: ["SupportedGenerationMethods", strings],
  contextLength: ["ContextLength", int64],
  maxCompletionTokens: ["MaxCompletionTokens", int64],
  supportedParameters: ["SupportedParameters", strings],
  supportedInputModalities: ["SupportedInputModalities", strings],
  supportedOutputModalities: ["SupportedOutputModalities", strings],
  thinking: [
    "Thinking",
    struct({
      min: ["Min", int64],
      max: ["Max", int64],
      zeroAllowed: ["ZeroAllowed", bool],
      dynamicAllowed: ["DynamicAllowed", bool],
      levels: ["Levels", strings],
    }),
  ],
  userDefined: ["UserDefined", bool],
});

const httpRequest = {
  method: ["method", string],
  url: ["url", string],
  headers: ["headers", headers],
  body: ["body", bytes],
} as const;

/** By the name of the Go type. */
export const MESSAGES = {
  Empty: struct({}),
  Envelope: struct({
    ok: ["ok", bool],
    result: ["result", raw],
    error: [
      "error",
      struct({
        code: ["code", string],
        message: ["message", string],
        retryable: ["retryable", bool],
        httpStatus: ["http_status", int64],
        // Ours.
        retryAfterMs: ["retry_after_ms", int64],
      }),
    ],
  }),
  LifecycleRequest: struct({ configYaml: ["config_yaml", bytes], schemaVersion: ["schema_version", uint32] }),
  Registration: struct({
    schemaVersion: ["schema_version", uint32],
    metadata: ["metadata", pluginMetadata],
    // Ours: the optional methods that the auth provider lacks.
    lacks: ["lacks", strings],
    capabilities: [
      "capabilities",
      struct({
        auth: ["auth_provider", bool],
        models: ["model_provider", bool],
        executor: ["executor", bool],
        modelScope: ["executor_model_scope", string],
        inputFormats: ["executor_input_formats", strings],
        outputFormats: ["executor_output_formats", strings],
      }),
    ],
  }),
  IdentifierResponse: struct({ identifier: ["identifier", string] }),
  AuthData: authData,
  AuthParseRequest: struct({
    provider: ["Provider", string],
    path: ["Path", string],
    fileName: ["FileName", string],
    json: ["RawJSON", bytes],
    ...context,
  }),
  AuthParseResponse: struct({ handled: ["Handled", bool], ...records }),
  AuthLoginStartRequest: struct({
    provider: ["Provider", string],
    redirectUrl: ["BaseURL", string],
    metadata: ["Metadata", anyMap],
    ...context,
  }),
  AuthLoginStartResponse: struct({
    provider: ["Provider", string],
    url: ["URL", string],
    state: ["State", string],
    expiresAt: ["ExpiresAt", time],
    metadata: ["Metadata", anyMap],
  }),
  AuthLoginPollRequest: struct({
    provider: ["Provider", string],
    state: ["State", string],
    metadata: ["Metadata", anyMap],
    ...context,
  }),
  AuthLoginPollResponse: struct({ status: ["Status", string], message: ["Message", string], ...records }),
  AuthRefreshRequest: struct(credential),
  AuthRefreshResponse: struct({ auth: ["Auth", authData], nextRefreshAfter: ["NextRefreshAfter", time] }),
  StaticModelRequest: struct({ plugin: ["Plugin", pluginMetadata], ...context }),
  AuthModelRequest: struct({ plugin: ["Plugin", pluginMetadata], ...credential }),
  ModelResponse: struct({
    provider: ["Provider", string],
    models: ["Models", listOf(model)],
    authUpdate: ["AuthUpdate", authData],
  }),
  ExecutorRequest: struct({
    id: ["AuthID", string],
    storage: ["StorageJSON", bytes],
    attributes: ["AuthAttributes", mapOf(string)],
    model: ["Model", string],
    alt: ["Alt", string],
    headers: ["Headers", headers],
    metadata: ["Metadata", struct({ requestPath: ["request_path", string] })],
    original: ["OriginalRequest", bytes],
    payload: ["Payload", bytes],
    streamId,
    callbackId,
  }),
  ExecutorResponse: struct({ payload: ["Payload", bytes], headers: ["Headers", headers] }),
  HostHTTPStreamResponse: struct({ status: ["status_code", int64], headers: ["headers", headers], streamId }),
  // Go has a type for each call about a stream, with some of these fields.
  StreamChunk: struct({
    streamId,
    payload: ["payload", bytes],
    error: ["error", string],
    done: ["done", bool],
  }),
  HostHTTPRequest: struct({
    callbackId,
    ...httpRequest,
    request: ["request", struct(httpRequest)],
    // Ours: `manual` or `error`, as in fetch.
    redirect: ["redirect", string],
  }),
  HTTPResponse: struct({
    status: ["StatusCode", int64],
    headers: ["Headers", headers],
    body: ["Body", bytes],
  }),
  HostAuthListResponse: struct({
    files: [
      "files",
      listOf(
        struct({
          provider: ["provider", string],
          path: ["path", string],
          status: ["status", string],
          restsUntil: ["next_retry_after", time],
        }),
      ),
    ],
  }),
  HostLogRequest: struct({
    callbackId,
    level: ["level", string],
    message: ["message", string],
    fields: ["fields", anyMap],
  }),
};

/** Each method's request and result. */
export const METHODS = {
  "plugin.register": ["LifecycleRequest", "Registration"],
  "plugin.reconfigure": ["LifecycleRequest", "Registration"],
  "plugin.shutdown": ["Empty", "Empty"],
  "auth.identifier": ["Empty", "IdentifierResponse"],
  "auth.parse": ["AuthParseRequest", "AuthParseResponse"],
  "auth.login.start": ["AuthLoginStartRequest", "AuthLoginStartResponse"],
  "auth.login.poll": ["AuthLoginPollRequest", "AuthLoginPollResponse"],
  "auth.refresh": ["AuthRefreshRequest", "AuthRefreshResponse"],
  "model.static": ["StaticModelRequest", "ModelResponse"],
  "model.for_auth": ["AuthModelRequest", "ModelResponse"],
  "executor.identifier": ["Empty", "IdentifierResponse"],
  "executor.execute": ["ExecutorRequest", "ExecutorResponse"],
  "executor.execute_stream": ["ExecutorRequest", "ExecutorResponse"],
  "executor.count_tokens": ["ExecutorRequest", "ExecutorResponse"],
  "host.stream.emit": ["StreamChunk", "Empty"],
  "host.stream.close": ["StreamChunk", "Empty"],
  "host.http.do_stream": ["HostHTTPRequest", "HostHTTPStreamResponse"],
  "host.http.stream_read": ["StreamChunk", "StreamChunk"],
  "host.http.stream_close": ["StreamChunk", "Empty"],
  "host.http.do": ["HostHTTPRequest", "HTTPResponse"],
  "host.auth.list": ["Empty", "HostAuthListResponse"],
  "host.log": ["HostLogRequest", "Empty"],
} as const;
