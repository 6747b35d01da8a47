// Bifrost rebuilds every message and tool from its own types, so it also drops what they lack inside a
// field. Each test here lists only what is known to survive, and anything else counts as changed.
import type { Operation } from "../manifest/chat-url.js";
import type { ValueTests } from "./export.js";

/** Tells whether Bifrost would change a value. */
type Test = (value: unknown) => boolean;

const neverChanged: Test = () => false;

/**
 * Makes a test for an object, or a list of them, whose only surviving fields are `kept` and those that
 * have a test of their own. It reads no text, and goes no deeper than those tests do.
 */
function keepsOnly(kept: string, inner: Readonly<Record<string, Test>> = {}): Test {
  const tests = new Map(Object.entries(inner));
  for (const name of kept.match(/\S+/g) ?? []) tests.set(name, neverChanged);
  function isChanged(item: unknown): boolean {
    if (typeof item !== "object") return false;
    for (const name in item) {
      const value = (item as Record<string, unknown>)[name];
      const test = tests.get(name);
      if (value !== undefined && (!test || test(value))) return true;
    }
    return false;
  }
  return (value) => (Array.isArray(value) ? value.some(isChanged) : isChanged(value));
}

/** Bifrost raises a smaller output limit to 16. */
const isRaised: Test = (limit) => typeof limit === "number" && limit < 16;

/** It drops a user of over 64 bytes. Text that is not ASCII may be that long. */
const isLongUser: Test = (user) => typeof user === "string" && !/^[ -~]{0,64}$/.test(user);

/** It cuts a signature off the id of a tool call, if the id is over 64 characters. */
const isLongId: Test = (id) => typeof id === "string" && id.length > 64;

/** It renames the choice `any`, and for some models drops any choice that forces a call. */
const isForced: Test = (choice) => choice !== null && choice !== "auto" && choice !== "none";

const CHAT_CONTENT = keepsOnly("type text refusal", {
  image_url: keepsOnly("url detail"),
  input_audio: keepsOnly("data format"),
  file: keepsOnly("file_data file_id filename"),
});

const CHAT_MESSAGES = keepsOnly("role name refusal reasoning_content", {
  content: CHAT_CONTENT,
  tool_call_id: isLongId,
  tool_calls: keepsOnly("type", { id: isLongId, function: keepsOnly("name arguments") }),
});

/** Only the top level of a tool's schema is rebuilt, so what lies under these keywords survives. */
const SCHEMA = keepsOnly(`
  type title description properties required additionalProperties $defs definitions $ref anyOf oneOf allOf`);

const CHAT_TOOLS = keepsOnly("", {
  type: (type) => type !== "function",
  function: keepsOnly("name description strict", { parameters: SCHEMA }),
});

/** In the other two APIs it converts items and blocks in many ways, so only text is known to survive. */
const TEXT_BLOCKS = keepsOnly("type text");

/** For each operation, the fields that Bifrost changes only for some values. */
export const CHANGED_VALUES: Readonly<Record<Operation, ValueTests>> = {
  "/chat/completions": {
    audio: keepsOnly("format voice"),
    max_completion_tokens: isRaised,
    max_tokens: isRaised,
    messages: CHAT_MESSAGES,
    prediction: keepsOnly("type content"),
    stop: (stop) => typeof stop === "string",
    stream_options: keepsOnly("include_obfuscation", { include_usage: (isWanted) => isWanted === false }),
    tool_choice: isForced,
    tools: CHAT_TOOLS,
    user: isLongUser,
  },
  "/responses": {
    input: keepsOnly("role", { type: (type) => type !== "message", content: TEXT_BLOCKS }),
    max_output_tokens: isRaised,
    stream_options: keepsOnly("include_obfuscation"),
    text: keepsOnly("verbosity", { format: keepsOnly("type") }),
    user: isLongUser,
  },
  "/messages": {
    messages: keepsOnly("role", { content: TEXT_BLOCKS }),
    system: TEXT_BLOCKS,
  },
};
