import { callAuthorize } from "../../auth/invoke/methods.js";
import type { Authorization, RefreshRequest } from "../../auth/plugin/auth-types.js";
import { isObject } from "../../core/checks.js";
import { PluginKitError } from "../../core/error.js";
import type { JsonObject } from "../../core/json.js";
import { asError } from "../../core/network.js";
import type { CallContext } from "./call-context.js";

// Go's host never calls a plugin for a chat request. It posts to `<base_url>/chat/completions`, with
// `api_key` as a bearer token and each `header:<name>` as a header. All three are attributes of the record.

type Attributes = RefreshRequest["attributes"];
type Credential = Pick<RefreshRequest, "storage" | "metadata" | "attributes">;

const HEADER = "header:";
const BEARER = "Bearer ";

const isRequestAttribute = (name: string): boolean =>
  name === "api_key" || name === "base_url" || name.startsWith(HEADER);

/** The attributes that say nothing about how to send a request. */
export const withoutAuthorization = (attributes: Attributes = {}): Attributes =>
  Object.fromEntries(Object.entries(attributes).filter(([name]) => !isRequestAttribute(name)));

/** The attributes with which Go's host sends no request itself. */
export const withoutAddress = ({ base_url: _, ...others }: Attributes): Attributes => others;

/** The header value that must hold the credential: that of `Authorization`, or else of the only header. */
export function credentialSent(attributes: Attributes): string | undefined {
  const headers = Object.entries(attributes).filter(([name]) => name.startsWith(HEADER));
  const onlyValue = headers.length === 1 ? headers[0]?.[1] : undefined;
  return attributes.api_key ?? attributes[`${HEADER}authorization`] ?? onlyValue;
}

/** The operator's `headers` in a file. Go makes attributes of them after a parse, but not after a refresh. */
function operatorHeaders({ headers }: JsonObject): Attributes {
  const attributes: Record<string, string> = {};
  if (!isObject(headers)) return attributes;
  for (const [name, value] of Object.entries(headers)) {
    if (typeof value === "string" && value.trim()) attributes[HEADER + name.trim()] = value.trim();
  }
  return attributes;
}

/** @throws `unsupported` if Go's host would send something other than what `authorize` asks for. */
function checkSendable(headers: Authorization["headers"], baseUrl: string | undefined): void {
  const refuse = (cause: string) => new PluginKitError("unsupported", cause);
  if (!baseUrl) throw refuse("authorize gives no baseUrl");
  if (/[?#]/.test(baseUrl))
    throw refuse("its baseUrl has a query or a fragment, and CLIProxyAPI appends a path");
  for (const [name, value] of Object.entries(headers)) {
    if (value.trim().startsWith("$"))
      throw refuse(`its ${name} header starts with "$", so CLIProxyAPI would send a client's header instead`);
  }
}

/** The attributes for the headers that `authorize` gives. One that the operator has set stays the operator's. */
function headerAttributes(headers: Authorization["headers"], operators: Attributes): Attributes {
  const taken = Object.keys(operators).map((name) => name.toLowerCase());
  const attributes: Record<string, string> = {};
  for (const [name, value] of Object.entries(headers)) {
    if (name === "authorization" && value.startsWith(BEARER)) attributes.api_key = value.slice(BEARER.length);
    else if (!taken.includes(HEADER + name)) attributes[HEADER + name] = value;
  }
  return attributes;
}

/**
 * A credential's attributes, with those that stand for the plugin's `authorize`. If they cannot, the cause is
 * logged and `base_url` is left out, so that Go sends nothing. `name` is the credential's, for that log line.
 */
export function withAuthorization(credential: Credential, name: string, context: CallContext): Attributes {
  const { auth, isGoHost, hasExecutor } = context;
  const operators = isGoHost ? operatorHeaders(credential.metadata) : {};
  if (!auth?.authorize) return { ...credential.attributes, ...operators };

  const { api_key: _, base_url, ...others } = credential.attributes;
  try {
    const { headers, baseUrl = base_url } = callAuthorize(auth, credential);
    if (isGoHost && !hasExecutor) checkSendable(headers, baseUrl);
    return {
      ...others,
      ...headerAttributes(headers, operators),
      ...operators,
      ...(baseUrl && !hasExecutor && { base_url: baseUrl }),
      // Without this, Go takes a record that has an `api_key` for one that never needs a refresh.
      auth_kind: "oauth",
    };
  } catch (error) {
    context.logError(name, `cannot serve requests: ${asError(error).message}`);
    return withoutAuthorization(others);
  }
}

/**
 * What Go's host would send for a record.
 *
 * @throws `unsupported` for a record whose attributes do not say.
 */
export function authorizationIn(attributes: Attributes): Authorization {
  const { api_key, base_url, auth_kind } = attributes;
  if (!auth_kind && !Object.keys(attributes).some(isRequestAttribute))
    throw new PluginKitError("unsupported", "The plugin has not said how a request carries this credential");
  const headers: Record<string, string> = api_key ? { authorization: BEARER + api_key } : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith(HEADER)) headers[name.slice(HEADER.length).toLowerCase()] = value;
  }
  return base_url ? { headers, baseUrl: base_url } : { headers };
}
