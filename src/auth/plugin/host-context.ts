/** A log's severity. */
export type LogLevel = "debug" | "info" | "warn" | "error";

/** Where lines go. `console` fits. Messages and fields arrive with the call's secrets removed. */
export type Logger = Record<LogLevel, (message: string, fields?: object) => void>;

/** The host's settings that plugins may read. The host owns all of them. */
export interface HostConfig {
  /** The folder of credential files, if the host has one. */
  readonly authDir?: string | undefined;
  /** The proxy for credentials with none of their own. This library's hosts remove its password. */
  readonly proxyUrl?: string | undefined;
  /** Whether clients must name a credential's `prefix` to reach it. */
  readonly forceModelPrefix?: boolean | undefined;
  /** By provider: other names that the operator gave to models. */
  readonly oauthModelAlias?:
    | Readonly<
        Record<string, readonly { readonly name?: string | undefined; readonly alias?: string | undefined }[]>
      >
    | undefined;
  /** By provider: models that the operator hid. */
  readonly excludedModels?: Readonly<Record<string, readonly string[]>> | undefined;
}

/** What the host lends a plugin for one call. Do not keep it after the call. */
export interface HostContext {
  /**
   * The only way that a plugin may reach the network: it carries the credential's proxy, and lets the
   * host learn which tokens to keep out of logs. Bodies are buffered, up to 16 MiB.
   */
  readonly fetch: typeof fetch;
  readonly log: Logger;
  /** Aborts when the host has given up on the call. `fetch` already follows it. */
  readonly signal: AbortSignal;
  readonly config: HostConfig;
  /** Behind `/wire`: the plugin's own block of the host's configuration, as YAML text. */
  readonly configYaml?: string | undefined;
  /** The host's clock, in milliseconds since the epoch. Use it for every time that you return. */
  now(): number;
}

/** Makes a logger from one function. */
export const loggerOf = (write: (level: LogLevel, message: string, fields?: object) => void): Logger => ({
  debug: (message, fields) => write("debug", message, fields),
  info: (message, fields) => write("info", message, fields),
  warn: (message, fields) => write("warn", message, fields),
  error: (message, fields) => write("error", message, fields),
});
