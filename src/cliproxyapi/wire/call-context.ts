import type { Caller } from "../../auth/invoke/guard.js";
import type { AuthProvider } from "../../auth/plugin/auth-types.js";
import { modelOwner, type ProviderPlugin, providerId } from "../../auth/plugin/define.js";
import { quote } from "../../core/checks.js";
import { asError } from "../../core/network.js";
import { secretsOf } from "../../core/redaction/sources.js";
import type { Message } from "./rpc.js";

/** What every request says of its host. */
export type HostInfo = Message<"StaticModelRequest"> & {
  /** The credential's own proxy setting, which the bridge adds. */
  readonly ownProxy?: string | undefined;
};

/** One request that is being answered: by which plugin, for which kind of host, and when. */
export interface CallContext {
  readonly auth: AuthProvider<object> | undefined;
  readonly provider: string;
  /** False for this library's own client, which needs none of the care that Go's host does. */
  readonly isGoHost: boolean;
  /** Whether the plugin sends chats itself, so that Go's host must not. */
  readonly hasExecutor: boolean;
  readonly call: Caller;
  now(): number;
  /** Tells the operator what is wrong with the credential called `name`. */
  logError(name: string, fault: string): void;
}

export function callContextOf(
  plugin: ProviderPlugin,
  request: HostInfo,
  call: Caller,
  hasExecutor: boolean,
): CallContext {
  const { auth } = plugin;
  const provider = auth ? providerId(auth.identifier) : modelOwner(plugin);
  return {
    auth,
    provider,
    isGoHost: !request.isKitHost,
    hasExecutor,
    call,
    now: () => Date.now() + (request.clockOffsetMs ?? 0),
    logError: (name, fault) =>
      void call(secretsOf({}), ({ log }) => log.error(`The ${provider} credential ${quote(name)} ${fault}`)),
  };
}

/** A rejection handler that tells the operator too. Go's host drops the errors of a parse and of a refresh. */
export const logged =
  (context: CallContext, name: string | undefined, fault: string) =>
  (error: unknown): never => {
    if (context.isGoHost) context.logError(name ?? "", `${fault}: ${asError(error).message}`);
    throw error;
  };
