// Bifrost parses a request into its own types and writes a new one, so a field survives only if those
// types hold it. These facts are from core/schemas and core/providers in maximhq/bifrost.
import type { Operation } from "../manifest/chat-url.js";
import { BEARER } from "./upstream.js";

/** How Bifrost serves one operation. */
interface Support {
  readonly baseType: string;
  /** How it sends the key. */
  readonly sends: string;
  readonly requestTypes: readonly string[];
  /** The known fields that do not arrive as they were sent. */
  readonly alters: readonly string[];
  /** The fields that do, but for the values in `bifrost-values.ts`. */
  readonly keeps: readonly string[];
}

const CHAT = ["chat_completion", "chat_completion_stream"];
const RESPONSES = ["responses", "responses_stream"];

const names = (text: string) => text.trim().split(/\s+/);

const IN_BOTH_OPENAI_APIS = `
  model metadata parallel_tool_calls prompt_cache_key safety_identifier store stream stream_options
  temperature top_logprobs user`;

export const SUPPORT: Readonly<Record<Operation, Support>> = {
  "/chat/completions": {
    baseType: "openai",
    sends: BEARER,
    requestTypes: CHAT,
    // max_tokens becomes max_completion_tokens, which some upstreams ignore. They then run uncapped.
    alters: ["max_tokens", "reasoning", "service_tier"],
    keeps: names(`${IN_BOTH_OPENAI_APIS}
      audio frequency_penalty logit_bias logprobs max_completion_tokens messages modalities n prediction
      presence_penalty reasoning_effort response_format seed stop tool_choice tools top_p verbosity`),
  },
  "/responses": {
    baseType: "openai",
    sends: BEARER,
    requestTypes: RESPONSES,
    // It drops top_p for reasoning models, drops tools that it does not know, and adds strict to the rest.
    alters: ["reasoning", "service_tier", "tool_choice", "tools", "top_p"],
    keeps: names(`${IN_BOTH_OPENAI_APIS}
      background include input instructions max_output_tokens max_tool_calls previous_response_id text
      truncation`),
  },
  "/messages": {
    baseType: "anthropic",
    sends: "x-api-key",
    // Bifrost files an inbound Messages request under "responses".
    requestTypes: [...CHAT, ...RESPONSES],
    // It drops the sampling fields for some models, and converts the others to its own form and back.
    alters: ["temperature", "thinking", "tool_choice", "tools", "top_k", "top_p"],
    keeps: names("max_tokens messages model stop_sequences stream system"),
  },
};
