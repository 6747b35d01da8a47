// The three formats of chats, from both ends. A reply's text comes in `parts`, one to an event.

const named = (data) => `event: ${data.type}\ndata: ${JSON.stringify(data)}\n\n`;
const unnamed = (data) => `data: ${JSON.stringify(data)}\n\n`;
const usage = { input_tokens: 1, output_tokens: 1 };
const messages = [{ role: "user", content: "Hi" }];

const completion = (choice) => ({ id: "c1", model: "m", created: 1, choices: [{ index: 0, ...choice }] });
const message = (content) => ({ id: "m1", type: "message", role: "assistant", model: "m", content, usage });
const item = (text) => ({
  id: "m1",
  type: "message",
  role: "assistant",
  content: [{ type: "output_text", text }],
});
const response = (output) => ({
  id: "r1",
  object: "response",
  model: "m",
  status: "completed",
  output,
  usage,
});

export const FORMATS = {
  openai: {
    path: "/v1/chat/completions",
    request: (model) => ({ model, messages }),
    reply: (content) => completion({ message: { role: "assistant", content }, finish_reason: "stop" }),
    events: (parts) => [
      ...parts.map((content) => unnamed(completion({ delta: { role: "assistant", content } }))),
      unnamed(completion({ delta: {}, finish_reason: "stop" })),
      "data: [DONE]\n\n",
    ],
    textOf: ({ choices }) => choices[0].message.content,
    partOf: ({ choices }) => choices?.[0]?.delta.content,
    last: "data: [DONE]",
  },
  claude: {
    path: "/v1/messages",
    request: (model) => ({ model, messages, max_tokens: 100 }),
    reply: (text) => ({ ...message([{ type: "text", text }]), stop_reason: "end_turn" }),
    events: (parts) =>
      [
        { type: "message_start", message: message([]) },
        { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
        ...parts.map((text) => ({
          type: "content_block_delta",
          index: 0,
          delta: { type: "text_delta", text },
        })),
        { type: "content_block_stop", index: 0 },
        { type: "message_delta", delta: { stop_reason: "end_turn" }, usage },
        { type: "message_stop" },
      ].map(named),
    textOf: ({ content }) => content[0].text,
    partOf: ({ delta }) => delta?.text,
    last: "event: message_stop",
  },
  "openai-responses": {
    path: "/v1/responses",
    request: (model) => ({ model, input: messages }),
    reply: (text) => response([item(text)]),
    events: (parts) =>
      [
        { type: "response.created", response: { ...response([]), status: "in_progress" } },
        { type: "response.output_item.added", output_index: 0, item: { ...item(""), content: [] } },
        { type: "response.content_part.added", output_index: 0, part: { type: "output_text", text: "" } },
        ...parts.map((delta) => ({ type: "response.output_text.delta", output_index: 0, delta })),
        { type: "response.content_part.done", output_index: 0 },
        { type: "response.output_item.done", output_index: 0, item: item(parts.join("")) },
        // As some real upstreams do, it does not repeat the output.
        { type: "response.completed", response: response([]) },
      ].map(named),
    textOf: ({ output }) => output.find(({ type }) => type === "message").content[0].text,
    partOf: ({ type, delta }) => (type === "response.output_text.delta" ? delta : undefined),
    last: "event: response.completed",
  },
};

export const formatAt = (path) => Object.values(FORMATS).find((format) => format.path === path);

/** Answers a chat as its upstream would, with a letter of `text` to an event. */
export function answerChat(response, format, isStream, text) {
  response.writeHead(200, { "content-type": isStream ? "text/event-stream" : "application/json" });
  response.end(isStream ? format.events([...text]).join("") : JSON.stringify(format.reply(text)));
}

/** The text of a whole stream, as a client reads it, or nothing if it lacks its last event. */
export function streamedText(format, body) {
  if (!body.includes(format.last)) return undefined;
  const events = body.match(/(?<=^data: )\{.*/gm).map((data) => JSON.parse(data));
  return events.map((event) => format.partOf(event) ?? "").join("");
}
