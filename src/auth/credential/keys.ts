/**
 * The well-known keys of a credential, by what they hold. Letter case, "-" and "_" do not matter. A write
 * is decided by these names or by what the plugin declared, and never by what a value looks like.
 */
export const WELL_KNOWN_KEYS = {
  refreshToken: ["refresh_token", "refresh"],
  accessToken: ["access_token", "access"],
  idToken: ["id_token"],
  apiKey: ["api_key"],
  /** The name does not say whether it goes with requests, or buys the next token. */
  token: [
    "token",
    "session_token",
    "session_key",
    "auth_token",
    "bearer_token",
    "oauth_token",
    "jwt",
    "cookie",
  ],
  /** In order of precedence, for a file that has several. */
  expiry: ["expired", "expires_at", "expire", "expiry", "expiry_date", "expires"],
  issued: ["last_refresh"],
  lifetime: ["expires_in", "refresh_interval_seconds"],
  /** Each of these names one person. */
  person: ["email", "email_address", "client_email", "user", "user_id", "username", "login", "sub"],
  /** Each of these tells two accounts apart, but several people may share one. */
  workspace: [
    ...["account", "account_id", "account_uuid", "chatgpt_account_id"],
    ...["org", "orgs", "org_id", "organization", "organizations", "organization_id", "organization_uuid"],
    ...["tenant", "tenant_id", "workspace", "workspace_id", "team", "team_id", "project", "project_id"],
  ],
  /** An operator's settings, as CLIProxyAPI names them. They are never a plugin's secret. */
  setting: [
    ...["note", "priority", "weight", "headers", "excluded_models", "model_aliases"],
    ...["disable_cooling", "request_retry"],
  ],
} as const;

export type KeyKind = keyof typeof WELL_KNOWN_KEYS;

/** The form in which key names are compared, so that `apiKey`, `API-KEY` and `api_key` are one name. */
export const keyName = (key: string): string => key.replace(/[-_]/g, "").toLowerCase();

const KINDS = new Map(
  Object.entries(WELL_KNOWN_KEYS).flatMap(([kind, keys]) =>
    keys.flatMap((key) => [[key, kind as KeyKind] as const, [keyName(key), kind as KeyKind] as const]),
  ),
);

export const kindOf = (key: string): KeyKind | undefined => KINDS.get(key) ?? KINDS.get(keyName(key));

/** A test of whether a key is a well-known one, of any of these kinds. */
export const isOfKind =
  (...kinds: readonly KeyKind[]) =>
  (key: string): boolean =>
    kinds.includes(kindOf(key) as KeyKind);

export const isTokenKey = isOfKind("refreshToken", "accessToken", "idToken", "apiKey", "token");
export const isTimeKey = isOfKind("expiry", "issued", "lifetime");
export const isAccountKey = isOfKind("person", "workspace");

/** Whether a key of the plugin's own ends as a secret's name does: `client_secret` does, and `max_tokens` does not. */
export const isOwnSecretKey = (key: string): boolean =>
  kindOf(key) === undefined && /(?:apikey|privatekey|secret|password|token)$/.test(keyName(key));
