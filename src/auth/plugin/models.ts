import type { JsonObject } from "../../core/json.js";
import { defined } from "../../core/json-values.js";
import type { Awaitable, RefreshRequest, RefreshResult } from "./auth-types.js";
import type { HostContext } from "./host-context.js";

/** A model that a plugin offers. The plugin owns every field; leave out what you do not know. */
export interface ModelInfo {
  /** What clients ask for. A model with a blank id is dropped. */
  readonly id: string;
  /** OpenAI's `object`, usually `model`. */
  readonly object?: string | undefined;
  /** In seconds since the epoch. */
  readonly created?: number | undefined;
  readonly ownedBy?: string | undefined;
  readonly type?: string | undefined;
  /** For people. */
  readonly displayName?: string | undefined;
  /** The upstream's own resource name. */
  readonly name?: string | undefined;
  readonly version?: string | undefined;
  readonly description?: string | undefined;
  readonly inputTokenLimit?: number | undefined;
  readonly outputTokenLimit?: number | undefined;
  readonly supportedGenerationMethods?: readonly string[] | undefined;
  /** Input and output together, in tokens. */
  readonly contextLength?: number | undefined;
  readonly maxCompletionTokens?: number | undefined;
  /** Request parameters, such as `tools`. */
  readonly supportedParameters?: readonly string[] | undefined;
  /** Such as `text`, `image` and `video`. */
  readonly supportedInputModalities?: readonly string[] | undefined;
  readonly supportedOutputModalities?: readonly string[] | undefined;
  /** Present if the model reasons: its budget in tokens, or its named levels. */
  readonly thinking?:
    | {
        readonly min?: number | undefined;
        readonly max?: number | undefined;
        readonly zeroAllowed?: boolean | undefined;
        readonly dynamicAllowed?: boolean | undefined;
        readonly levels?: readonly string[] | undefined;
      }
    | undefined;
  /** It came from configuration, and not from the upstream. */
  readonly userDefined?: boolean | undefined;
}

/** The models, alone or with something learned about the credential, which is merged as a refresh is. */
export type ModelsResult<S extends object = JsonObject> =
  | readonly ModelInfo[]
  | {
      readonly models: readonly ModelInfo[];
      readonly authUpdate?: Pick<RefreshResult<S>, "storage" | "metadata"> | undefined;
    };

/** An upstream's models. */
export interface ModelProvider<S extends object = object> {
  /** Whose models these are. Defaults to the plugin's auth identifier, or else to its name. */
  readonly provider?: string | undefined;
  /** The models that need no credential to list. */
  staticModels?(host: HostContext): Awaitable<ModelsResult<S>>;
  /** The models of one credential. Without it, `staticModels` answers. Never rotate a token here. */
  modelsForAuth?(request: RefreshRequest<S>, host: HostContext): Awaitable<ModelsResult<S>>;
}

/** The fields of a `RegistryModel` that discovery can fill. */
export interface DiscoveredModel {
  readonly id: string;
  readonly name: string;
  readonly contextLength?: number;
  readonly maxInputTokens?: number;
  readonly maxOutputTokens?: number;
  readonly toolCalling?: boolean;
  readonly supportsReasoning?: boolean;
  readonly supportsVision?: boolean;
  readonly supportsVideo?: boolean;
}

/** Go writes 0 for a count that it does not know. */
const known = (count: number | undefined) =>
  Number.isSafeInteger(count) && (count as number) > 0 ? count : undefined;

const offers = (all: readonly string[] | undefined, name: string) =>
  all?.length ? all.some((item) => item.toLowerCase() === name) : undefined;

/**
 * Turns discovered models into a registry entry's `models`. Blank and repeated ids are dropped.
 *
 * @example
 * ```ts
 * import { toRegistryModels } from "provider-plugin-kit";
 * import type { AuthHost } from "provider-plugin-kit/host";
 *
 * declare const host: AuthHost;
 * const models = toRegistryModels(await host.models("acme.json"));
 * ```
 */
export function toRegistryModels(models: readonly ModelInfo[]): DiscoveredModel[] {
  const ids = new Set<string>();
  function hasNewId({ id }: ModelInfo): boolean {
    if (!id?.trim() || ids.has(id)) return false;
    ids.add(id);
    return true;
  }
  return models.filter(hasNewId).map((model) =>
    defined({
      id: model.id,
      name: model.displayName || model.id,
      contextLength: known(model.contextLength),
      maxInputTokens: known(model.inputTokenLimit),
      maxOutputTokens: known(model.maxCompletionTokens) ?? known(model.outputTokenLimit),
      toolCalling: offers(model.supportedParameters, "tools"),
      supportsReasoning: model.thinking ? true : undefined,
      supportsVision: offers(model.supportedInputModalities, "image"),
      supportsVideo: offers(model.supportedInputModalities, "video"),
    }),
  );
}
