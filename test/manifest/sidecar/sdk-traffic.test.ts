// Holds conversations through the real SDKs, and routes each request that they sent.
import Anthropic from "@anthropic-ai/sdk";
import { betaTool } from "@anthropic-ai/sdk/helpers/beta/json-schema";
import { jsonSchemaOutputFormat } from "@anthropic-ai/sdk/helpers/json-schema";
import OpenAI from "openai";
import {
  standardFunction,
  standardResponseFormat,
  standardResponsesFunction,
  standardTextFormat,
} from "openai/helpers/standard-schema";
import { buildManifest } from "provider-plugin-kit";
import { createRouter, toBifrostConfig, toCliProxyConfig } from "provider-plugin-kit/sidecar";
import { describe, expect, test } from "vitest";
import { entry } from "../../support/entries.js";
import { mockUpstream } from "./mock-upstream.js";

const name = "weather";
const description = "Gives the weather";
/** What schema libraries such as Zod write. */
const schema = {
  $schema: "http://json-schema.org/draft-07/schema#",
  type: "object",
  properties: { city: { type: "string" } },
  required: ["city"],
  additionalProperties: false,
};
const validator = {
  "~standard": { version: 1, validate: (value) => ({ value }), jsonSchema: { input: () => schema } },
};
const run = () => "Sunny";
const user = (content) => ({ role: "user", content });
const PNG = "iVBORw0KGgo=";
const PDF = "JVBERi0xLjc=";
const cache_control = { type: "ephemeral" };

/** Sends three requests, each with the replies so far, exactly as `send` returned them. */
const threeTurns =
  (send, answer) =>
  async (client, { start = user("Weather in Oslo?"), ...fields }) => {
    const history = [start];
    for (let turn = 0; turn < 3; turn++) {
      history.push(...(await send(client, fields, history)));
      history.push(answer(history.at(-1)) ?? user("And tomorrow?"));
    }
  };

function chat(method) {
  async function send({ chat: { completions } }, fields, messages) {
    const call = completions[method]({ ...fields, messages });
    const { choices } = await (method === "stream" ? call.finalChatCompletion() : call);
    return [choices[0].message];
  }
  return threeTurns(
    send,
    ({ tool_calls }) => tool_calls && { role: "tool", tool_call_id: tool_calls[0].id, content: run() },
  );
}

function responses(method) {
  async function send(client, fields, input) {
    const call = client.responses[method]({ ...fields, input });
    return (await (method === "stream" ? call.finalResponse() : call)).output;
  }
  return threeTurns(
    send,
    ({ call_id }) => call_id && { type: "function_call_output", call_id, output: run() },
  );
}

function messages(method) {
  async function send(client, fields, history) {
    const call = client.messages[method]({ max_tokens: 2048, ...fields, messages: history });
    const { role, content } = await (method === "stream" ? call.finalMessage() : call);
    return [{ role, content }];
  }
  return threeTurns(send, ({ content }) => {
    const { id } = content.at(-1);
    return id && user([{ type: "tool_result", tool_use_id: id, content: run() }]);
  });
}

const runTools = (client, fields) =>
  client.chat.completions.runTools({ ...fields, messages: [user("Weather in Oslo?")] }).done();

const toolRunner = (client, fields) =>
  client.beta.messages
    .toolRunner({ max_tokens: 2048, ...fields, messages: [user("Weather in Oslo?")] })
    .runUntilDone();

async function chained(client, fields) {
  const { id } = await client.responses.create({ ...fields, input: "Weather in Oslo?" });
  await client.responses.create({ ...fields, input: "And tomorrow?", previous_response_id: id });
}

const chatTools = [{ type: "function", function: { name, description, parameters: schema } }];
const parsingTools = [standardFunction({ name, parameters: validator, function: run })];
const laxTool = { type: "function", name, description, parameters: schema };
const responsesTools = [standardResponsesFunction({ name, parameters: validator })];
const claudeTools = [{ name, description, input_schema: schema }];
const runnableTools = [betaTool({ name, description, inputSchema: schema, run })];

/**
 * By format: a title, the conversation, its fields, and the field for which Bifrost would not pass on
 * the last request, if there is one.
 */
const CONVERSATIONS = {
  openai: [
    ["text", chat("create"), { temperature: 0.2, max_completion_tokens: 500 }],
    ["a stream", chat("stream"), { stream_options: { include_usage: true } }],
    ["tools", chat("create"), { tools: chatTools, parallel_tool_calls: false }],
    ["streamed tools", chat("stream"), { tools: parsingTools }],
    ["a forced tool", chat("parse"), { tools: parsingTools, tool_choice: "required" }],
    ["runTools", runTools, { tools: parsingTools }],
    ["runTools, streamed", runTools, { tools: parsingTools, stream: true }],
    ["structured output", chat("parse"), { response_format: standardResponseFormat(validator, "place") }],
    ["reasoning", chat("create"), { reasoning_effort: "high" }],
    [
      "an image and a file",
      chat("create"),
      {
        start: user([
          { type: "image_url", image_url: { url: `data:image/png;base64,${PNG}` } },
          { type: "file", file: { filename: "a.pdf", file_data: `data:application/pdf;base64,${PDF}` } },
        ]),
      },
    ],
    ["the older output limit", chat("create"), { max_tokens: 500 }, "max_tokens"],
    ["an upstream's own field", chat("create"), { enable_thinking: false }, "enable_thinking"],
  ],
  "openai-responses": [
    ["text", responses("create"), { instructions: "Be brief", max_output_tokens: 500 }],
    ["a stream", responses("stream"), {}],
    ["tools", responses("create"), { tools: responsesTools }],
    ["streamed tools", responses("stream"), { tools: responsesTools, tool_choice: "auto" }],
    ["structured output", responses("parse"), { text: { format: standardTextFormat(validator, "place") } }],
    ["reasoning that the upstream stores", chained, { reasoning: { effort: "low", summary: "auto" } }],
    [
      "an image",
      responses("create"),
      { start: user([{ type: "input_image", image_url: `data:image/png;base64,${PNG}`, detail: "auto" }]) },
    ],
    ["echoed reasoning", responses("create"), { reasoning: { effort: "low" }, store: false }, "input"],
    ["a tool without strict", responses("create"), { tools: [laxTool] }, "tools"],
    ["a hosted tool", responses("create"), { tools: [{ type: "web_search" }] }, "tools"],
  ],
  claude: [
    ["text", messages("create"), { system: "Be brief", metadata: { user_id: "u1" } }],
    ["a stream", messages("stream"), {}],
    ["tools", messages("create"), { tools: claudeTools }],
    ["streamed tools", messages("stream"), { tools: claudeTools, tool_choice: { type: "auto" } }],
    ["prompt caching", messages("create"), { system: [{ type: "text", text: "Be brief", cache_control }] }],
    [
      "an image",
      messages("create"),
      { start: user([{ type: "image", source: { type: "base64", media_type: "image/png", data: PNG } }]) },
    ],
    ["toolRunner", toolRunner, { tools: runnableTools }, "thread"],
    ["sampling", messages("create"), { temperature: 0.2 }, "temperature"],
    ["thinking", messages("stream"), { thinking: { type: "enabled", budget_tokens: 1024 } }, "thinking"],
    [
      "structured output",
      messages("parse"),
      { output_config: { format: jsonSchemaOutputFormat(schema) } },
      "output_config",
    ],
  ],
};

const MODELS = { openai: "gpt-large", "openai-responses": "gpt-large", claude: "claude-large" };

/** The bodies that an SDK sends in one conversation. */
async function record(format, converse, fields) {
  const { origin, bodies } = await mockUpstream();
  const client =
    format === "claude"
      ? new Anthropic({ apiKey: "key", baseURL: origin })
      : new OpenAI({ apiKey: "key", baseURL: `${origin}/v1` });
  await converse(client, { model: `${format}/${MODELS[format]}`, ...fields });
  return bodies;
}

const manifest = buildManifest(
  Object.entries(MODELS).map(([format, id]) => {
    const authHeader = format === "claude" ? "x-api-key" : "bearer";
    return entry({ id: format, format, authHeader, baseUrl: "https://a.test/v1", models: [{ id }] });
  }),
);
const routerOf = ({ routes }) => createRouter(manifest, { routes, mode: "auto" });
const bifrost = routerOf(toBifrostConfig(manifest));
const cliProxy = routerOf(toCliProxyConfig(manifest, { apiKey: () => "key" }));

describe.each(Object.entries(CONVERSATIONS))("%s", (format, conversations) => {
  test.for(conversations)("%s", async ([, converse, fields, param]) => {
    const bodies = await record(format, converse, fields);
    expect(bodies.length).toBeGreaterThan(1);
    if (param) expect(bifrost.route(bodies.at(-1))).toMatchObject({ reason: "params", param });
    for (const body of bodies) {
      if (!param) expect(bifrost.route(body)).toMatchObject({ backend: "sidecar" });
      const expected = format === "openai" ? { backend: "sidecar" } : { reason: "not-exported" };
      expect(cliProxy.route(body)).toMatchObject(expected);
    }
  });
});

test("the shares are those that the manual gives", async () => {
  const shares = {};
  for (const [format, conversations] of Object.entries(CONVERSATIONS)) {
    const bodies = [];
    for (const [, converse, fields] of conversations)
      bodies.push(...(await record(format, converse, fields)));
    const sentBy = ({ route }) => bodies.filter((body) => route(body).backend === "sidecar").length;
    shares[format] = { requests: bodies.length, bifrost: sentBy(bifrost), cliProxy: sentBy(cliProxy) };
  }
  expect(shares).toEqual({
    openai: { requests: 34, bifrost: 28, cliProxy: 34 },
    "openai-responses": { requests: 29, bifrost: 21, cliProxy: 0 },
    claude: { requests: 29, bifrost: 18, cliProxy: 0 },
  });
});
