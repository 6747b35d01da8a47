// Bifrost parses a request into its own types and writes a new one, so it drops whatever those types lack,
// at any depth. Each table names the fields whose meaning arrives, and any other counts as lost unless it is
// empty. The facts are from core/schemas and core/providers in maximhq/bifrost.
import { isGiven, isObject } from "../../core/checks.js";
import type { Operation } from "../chat-url.js";
import { type Body, saysNothing, type ValueTest, type ValueTests } from "./export.js";

/** A table of the fields that arrive with any value, and those that have a test. */
function fields(anyValue: string, tested: ValueTests = {}): ValueTests {
  const names = anyValue.match(/\S+/g) ?? [];
  return { ...Object.fromEntries(names.map((name) => [name, () => false])), ...tested };
}

/** The test for an object with such a table, or a list of them. It reads no text. */
function keepsOnly(anyValue: string, tested?: ValueTests): ValueTest {
  const tests = new Map(Object.entries(fields(anyValue, tested)));
  function isChanged(item: unknown, model: string): boolean {
    if (typeof item !== "object") return false;
    for (const name in item) {
      const value = (item as Body)[name];
      if (saysNothing(value)) continue;
      const test = tests.get(name);
      if (!test || test(value, item as Body, model)) return true;
    }
    return false;
  }
  return (value, _, model) =>
    Array.isArray(value) ? value.some((item) => isChanged(item, model)) : isChanged(value, model);
}

/** The test for a field of which only these values arrive. */
function unlessOneOf(...values: unknown[]): ValueTest {
  return (value) => !values.includes(value);
}

/** Bifrost raises a smaller output limit to 16. */
const isRaised: ValueTest = (limit) => typeof limit === "number" && limit < 16;

/** It drops a user of over 64 bytes. Text that is not ASCII may be that long. */
const isLongUser: ValueTest = (user) => typeof user === "string" && !/^[ -~]{0,64}$/.test(user);

/** It cuts a signature off the id of a tool call, if the id is over 64 characters. */
const isLongId: ValueTest = (id) => typeof id === "string" && id.length > 64;

/** It drops sampling fields and forced tool calls for some Claude models, more with each release. */
const CLAUDE = /claude|opus|sonnet|fable|mythos/i;
const isForClaude: ValueTest = (_value, _body, model) => CLAUDE.test(model);

const CHOICE_FIELDS = keepsOnly("type name", { function: keepsOnly("name") });

const TOOL_CHOICE: ValueTest = (choice, body, model) => {
  // It renames this one to "required".
  if (choice === "any" || CHOICE_FIELDS(choice, body, model)) return true;
  const kind = isObject(choice) ? choice.type : choice;
  return kind !== "auto" && kind !== "none" && CLAUDE.test(model);
};

/** Only a schema's top level is rebuilt. It loses `$schema` and `$comment`, which constrain nothing. */
const SCHEMA = keepsOnly(`
  $schema $comment type title description properties required additionalProperties $defs definitions $ref
  anyOf oneOf allOf`);

/** OpenAI's SDK adds these to a reply. Each is a copy of the text beside it, so losing it loses nothing. */
const PARSED_COPIES = "parsed parsed_arguments";

const IN_BOTH_OPENAI_APIS = `
  model metadata parallel_tool_calls prompt_cache_key safety_identifier store stream temperature top_logprobs`;

const CHAT_COMPLETIONS = fields(
  `${IN_BOTH_OPENAI_APIS} frequency_penalty logit_bias logprobs modalities n presence_penalty
  reasoning_effort response_format seed top_p verbosity`,
  {
    audio: keepsOnly("format voice"),
    max_completion_tokens: isRaised,
    max_tokens: isRaised,
    messages: keepsOnly(`role name refusal annotations reasoning_content ${PARSED_COPIES}`, {
      content: keepsOnly("type text refusal", {
        image_url: keepsOnly("url detail"),
        input_audio: keepsOnly("data format"),
        file: keepsOnly("file_data file_id filename"),
      }),
      tool_call_id: isLongId,
      tool_calls: keepsOnly("type index", {
        id: isLongId,
        function: keepsOnly(`name arguments ${PARSED_COPIES}`),
      }),
    }),
    prediction: keepsOnly("type content"),
    stop: (stop) => typeof stop === "string",
    stream_options: keepsOnly("include_obfuscation", { include_usage: unlessOneOf(true) }),
    tool_choice: TOOL_CHOICE,
    tools: keepsOnly("", {
      type: unlessOneOf("function"),
      function: keepsOnly("name description strict", { parameters: SCHEMA }),
    }),
    user: isLongUser,
  },
);

const RESPONSES_CONTENT = keepsOnly(`
  type text refusal annotations logprobs image_url detail file_id file_data file_url filename ${PARSED_COPIES}`);

const RESPONSES = fields(
  `${IN_BOTH_OPENAI_APIS} background include instructions max_tool_calls previous_response_id truncation`,
  {
    input: keepsOnly(`id status role name arguments ${PARSED_COPIES}`, {
      // It rewrites or drops other items, such as reasoning, by the model's name.
      type: unlessOneOf("message", "function_call", "function_call_output"),
      call_id: isLongId,
      content: RESPONSES_CONTENT,
      output: RESPONSES_CONTENT,
    }),
    max_output_tokens: isRaised,
    reasoning: keepsOnly("summary", { effort: unlessOneOf("low", "medium", "high") }),
    stream_options: keepsOnly("include_obfuscation"),
    text: keepsOnly("verbosity", { format: keepsOnly("type name strict", { schema: SCHEMA }) }),
    tool_choice: TOOL_CHOICE,
    tools: keepsOnly("name description strict", {
      // It writes strict: false where the tool leaves that to the upstream.
      type: (type, tool) => type !== "function" || !isGiven(tool.strict),
      parameters: SCHEMA,
    }),
    user: isLongUser,
  },
);

const CACHE_CONTROL = keepsOnly("type ttl");

const TEXT_OR_IMAGE: ValueTests = {
  type: unlessOneOf("text", "image"),
  source: keepsOnly("type media_type data url"),
  cache_control: CACHE_CONTROL,
};

const MESSAGES = fields("max_tokens model stop_sequences stream", {
  cache_control: CACHE_CONTROL,
  messages: keepsOnly("", {
    role: unlessOneOf("user", "assistant"),
    content: keepsOnly("text id input is_error", {
      ...TEXT_OR_IMAGE,
      type: unlessOneOf("text", "image", "tool_use", "tool_result"),
      // It takes a call of any tool with this name for one of Anthropic's own.
      name: (name) => name === "computer",
      // It drops the caller, which then has this default.
      caller: keepsOnly("", { type: unlessOneOf("direct") }),
      // It drops a result that has no content.
      tool_use_id: (_, result) => saysNothing(result.content),
      content: keepsOnly("text", TEXT_OR_IMAGE),
    }),
  }),
  metadata: keepsOnly("user_id"),
  system: keepsOnly("text", TEXT_OR_IMAGE),
  temperature: isForClaude,
  tool_choice: TOOL_CHOICE,
  tools: keepsOnly("name description strict", {
    type: unlessOneOf("custom"),
    input_schema: SCHEMA,
    cache_control: CACHE_CONTROL,
  }),
  top_k: isForClaude,
  top_p: (_, body, model) => isGiven(body.temperature) || CLAUDE.test(model),
});

/** The top-level fields of each operation. */
export const REQUEST_FIELDS: Readonly<Record<Operation, ValueTests>> = {
  "/chat/completions": CHAT_COMPLETIONS,
  "/responses": RESPONSES,
  "/messages": MESSAGES,
};
