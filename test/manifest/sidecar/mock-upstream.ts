// An upstream for the three API formats. It calls the first tool that it is offered, and answers once
// it has the result. Its replies have the fields that the SDKs' types give, because clients echo them.
import { json } from "node:stream/consumers";
import { serve } from "../../support/server.js";

const ANSWER = '{"city":"Oslo"}';

function chatCompletion({ model, messages, tools }) {
  const name = messages.at(-1).role !== "tool" && tools?.[0].function.name;
  const message = { role: "assistant", content: name ? null : ANSWER, refusal: null, annotations: [] };
  if (name) message.tool_calls = [{ id: "call_1", type: "function", function: { name, arguments: ANSWER } }];
  const choice = { index: 0, logprobs: null, finish_reason: name ? "tool_calls" : "stop" };
  const head = { id: "chatcmpl-1", created: 1, model };
  const delta = { ...message, tool_calls: message.tool_calls?.map((call, index) => ({ index, ...call })) };
  return {
    reply: { ...head, object: "chat.completion", choices: [{ ...choice, message }] },
    events: [{ ...head, object: "chat.completion.chunk", choices: [{ ...choice, delta }] }],
  };
}

function response({ model, input, tools, reasoning }) {
  const name = input.at(-1).type !== "function_call_output" && tools?.[0].name;
  const content = [{ type: "output_text", text: ANSWER, annotations: [], logprobs: [] }];
  const item = name
    ? { type: "function_call", id: "fc_1", call_id: "call_1", name, arguments: ANSWER }
    : { type: "message", id: "msg_1", role: "assistant", content };
  const output = [{ ...item, status: "completed" }];
  if (reasoning) output.unshift({ type: "reasoning", id: "rs_1", summary: [], encrypted_content: "c2VhbA" });
  const reply = { id: "resp_1", object: "response", status: "completed", model, output };
  return {
    reply,
    events: [
      { type: "response.created", response: { ...reply, status: "in_progress", output: [] } },
      { type: "response.completed", response: reply },
    ],
  };
}

function message({ model, messages, tools, thinking }) {
  const name = messages.at(-1).content[0].type !== "tool_result" && tools?.[0].name;
  const content = [{ type: "text", text: ANSWER, citations: null }];
  if (thinking) content.unshift({ type: "thinking", thinking: "Look it up", signature: "c2VhbA" });
  if (name) {
    const input = JSON.parse(ANSWER);
    content.push({ type: "tool_use", id: "toolu_1", name, input, caller: { type: "direct" } });
  }
  const usage = { input_tokens: 1, output_tokens: 1 };
  const head = { id: "msg_1", type: "message", role: "assistant", model, usage };
  const end = { stop_reason: name ? "tool_use" : "end_turn", stop_sequence: null };
  return {
    reply: { ...head, ...end, content },
    events: [
      { type: "message_start", message: { ...head, content: [] } },
      ...content.flatMap((block, index) => [
        { type: "content_block_start", index, content_block: block },
        { type: "content_block_stop", index },
      ]),
      { type: "message_delta", delta: end, usage },
      { type: "message_stop" },
    ],
  };
}

const OPERATIONS = {
  "/v1/chat/completions": chatCompletion,
  "/v1/responses": response,
  "/v1/messages": message,
};

/** Serves until the test ends. `bodies` fills with the requests that arrive. */
export async function mockUpstream() {
  const bodies = [];
  const origin = await serve(async (request, outgoing) => {
    const body = await json(request);
    bodies.push(body);
    const { reply, events } = OPERATIONS[request.url.split("?")[0]](body);
    outgoing.setHeader("content-type", body.stream ? "text/event-stream" : "application/json");
    if (!body.stream) return outgoing.end(JSON.stringify(reply));
    for (const event of events) {
      if (event.type) outgoing.write(`event: ${event.type}\n`);
      outgoing.write(`data: ${JSON.stringify(event)}\n\n`);
    }
    outgoing.end();
  });
  return { origin, bodies };
}
