// Bifrost parses a request into its own types and writes a new one, so a field survives only if those
// types hold it. These facts are from core/schemas and core/providers in maximhq/bifrost.
import type { Operation } from "../manifest/chat-url.js";
import type { Sidecar } from "./export.js";
import { BEARER, refusesUsage } from "./upstream.js";

/** How Bifrost serves one operation. */
interface Support {
  readonly baseType: string;
  /** How it sends the key. */
  readonly sends: string;
  readonly requestTypes: readonly string[];
  /** The known fields that do not arrive as they were sent. */
  readonly alters: readonly string[];
  /** The fields that do. */
  readonly keeps: readonly string[];
}

const CHAT = ["chat_completion", "chat_completion_stream"];
const RESPONSES = ["responses", "responses_stream"];

const names = (text: string) => text.trim().split(/\s+/);

const IN_BOTH_OPENAI_APIS = `
  model metadata parallel_tool_calls prompt_cache_key safety_identifier store stream stream_options
  temperature tool_choice tools top_logprobs top_p user`;

export const SUPPORT: Readonly<Record<Operation, Support>> = {
  "/chat/completions": {
    baseType: "openai",
    sends: BEARER,
    requestTypes: CHAT,
    // max_tokens becomes max_completion_tokens, which some upstreams ignore. They then run uncapped.
    alters: ["max_tokens", "reasoning", "service_tier"],
    keeps: names(`${IN_BOTH_OPENAI_APIS}
      audio frequency_penalty logit_bias logprobs max_completion_tokens messages modalities n prediction
      presence_penalty reasoning_effort response_format seed stop verbosity`),
  },
  "/responses": {
    baseType: "openai",
    sends: BEARER,
    requestTypes: RESPONSES,
    alters: ["reasoning", "service_tier"],
    keeps: names(`${IN_BOTH_OPENAI_APIS}
      background include input instructions max_output_tokens max_tool_calls previous_response_id text
      truncation`),
  },
  "/messages": {
    baseType: "anthropic",
    sends: "x-api-key",
    // Bifrost files an inbound Messages request under "responses".
    requestTypes: [...CHAT, ...RESPONSES],
    // It drops the sampling fields for some models, and rebuilds thinking from an effort level.
    alters: ["temperature", "thinking", "top_k", "top_p"],
    keeps: names("max_tokens messages model stop_sequences stream system tool_choice tools"),
  },
};

/** Bifrost raises a smaller output limit to 16. */
const isRaised = (limit: unknown) => typeof limit === "number" && limit < 16;

export const CHANGED_VALUES: Sidecar["changedValues"] = {
  max_completion_tokens: isRaised,
  max_output_tokens: isRaised,
  stop: (stop) => typeof stop === "string",
  stream_options: refusesUsage,
  tool_choice: (choice) => choice === "any",
  // It drops a user of over 64 bytes. Text that is not ASCII may be that long.
  user: (user) => typeof user === "string" && !/^[ -~]{0,64}$/.test(user),
};
