import { buildManifest } from "provider-plugin-kit";
import { chatUrl, createRouter, toBifrostConfig, toCliProxyConfig } from "provider-plugin-kit/sidecar";
import { describe, expect, test } from "vitest";
import { chat, entry } from "../../support/entries.js";

const models = [{ id: "m" }, { id: "claude-opus" }];
const manifest = buildManifest([
  entry({ id: "a", models: [...models, { id: "picky", unsupportedParams: ["temperature"] }] }),
  entry({
    id: "b",
    unsupportedParams: ["tools"],
    models: [{ id: "m" }, { id: "able", unsupportedParams: [] }],
  }),
  entry({ id: "claude", format: "claude", authHeader: "x-api-key", baseUrl: "https://c.test/v1", models }),
  entry({ id: "reply", format: "openai-responses", baseUrl: "https://r.test/v1", models }),
]);

/** Routes are saved as JSON, so they go through it here too. */
const routerOf = ({ routes }, options = {}) =>
  createRouter(manifest, { routes: JSON.parse(JSON.stringify(routes)), mode: "auto", ...options });
const bifrost = toBifrostConfig(manifest);
const cliProxy = toCliProxyConfig(manifest, { apiKey: () => "key" });
const kept = (provider, param) => ({ backend: "ts", reason: "params", provider, param });

describe("Bifrost", () => {
  const { route } = routerOf(bifrost);

  test.each([
    ["max_tokens", 100],
    ["enable_thinking", false],
    ["fallbacks", ["gw-b/m"]],
    ["reasoning", { effort: "low" }],
    ["max_completion_tokens", 5],
    ["user", "u".repeat(65)],
    ["tool_choice", "any"],
    ["tool_choice", { type: "allowed_tools", allowed_tools: { mode: "auto" } }],
    ["web_search_options", {}],
    ["stop", "END"],
    ["stream_options", { include_usage: false }],
    ["stream_options", { continuous_usage_stats: true }],
  ])("%s: %j stays on the gateway", (param, value) => {
    expect(route(chat("a/m", { [param]: value }))).toEqual(kept("a", param));
  });

  test("the fields that it passes on, and one that is undefined, go to the sidecar", () => {
    const fields = {
      stream: true,
      temperature: 0,
      max_completion_tokens: 16,
      stop: ["END"],
      user: "u",
      tools: [],
    };
    expect(route(chat("a/m", { ...fields, max_tokens: undefined })).backend).toBe("sidecar");
  });

  test("a null or an empty list is no reason to stay, whatever the field", () => {
    const messages = [{ role: "assistant", content: "Hi", audio: null, reasoning_details: [] }];
    const body = chat("a/m", { messages, max_tokens: null, tool_choice: null, fallbacks: [] });
    expect(route(body).backend).toBe("sidecar");
  });

  test.each([
    ["a", "tool_choice", "required"],
    ["a", "tool_choice", { type: "function", function: { name: "now" } }],
    ["reply", "tool_choice", { type: "function", name: "now" }],
    ["claude", "tool_choice", { type: "any" }],
    ["claude", "temperature", 0],
    ["claude", "top_k", 5],
    ["claude", "top_p", 0.5],
  ])("for provider %s, %s: %j stays only with a Claude model", (provider, param, value) => {
    expect(route({ model: `${provider}/m`, [param]: value }).backend).toBe("sidecar");
    expect(route({ model: `${provider}/claude-opus`, [param]: value })).toEqual(kept(provider, param));
  });

  test("a name alone is not enough", () => {
    expect(route("a/m")).toEqual({ backend: "ts", reason: "params", provider: "a" });
  });

  test("each format has its own fields and operation", () => {
    expect(route(chat("claude/m", { max_tokens: 100 })).operation).toBe("/messages");
    expect(route(chat("claude/m", { temperature: 1, top_p: 0.5 }))).toEqual(kept("claude", "top_p"));
    expect(route({ model: "reply/m", input: "Hi", max_output_tokens: 100 }).operation).toBe("/responses");
    expect(route(chat("reply/m"))).toEqual(kept("reply", "messages"));
    expect(route({ model: "reply/m", input: "Hi", top_p: 0.5 })).toEqual(kept("reply", "top_p"));
  });

  test("a cleared field goes to that one upstream, and the model's own limits still hold", () => {
    const cleared = routerOf(bifrost, {
      clearedParams: { a: ["max_tokens", "enable_thinking", "temperature"] },
    });
    expect(cleared.route(chat("a/m", { max_tokens: 100, enable_thinking: true })).backend).toBe("sidecar");
    expect(cleared.route(chat("b/m", { max_tokens: 100 }))).toEqual(kept("b", "max_tokens"));
    expect(cleared.route(chat("a/picky", { temperature: 0 }))).toEqual(kept("a", "temperature"));
  });

  test("fields cleared under * go to every upstream, beside its own", () => {
    const cleared = routerOf(bifrost, { clearedParams: { "*": ["max_tokens"], a: ["enable_thinking"] } });
    const fields = { max_tokens: 100, enable_thinking: true };
    expect(cleared.route(chat("a/m", fields)).backend).toBe("sidecar");
    expect(cleared.route(chat("b/m", { max_tokens: 100 })).backend).toBe("sidecar");
    expect(cleared.route(chat("b/m", fields))).toEqual(kept("b", "enable_thinking"));
  });

  test("a cleared max_tokens still stays if Bifrost would raise it", () => {
    const cleared = routerOf(bifrost, { clearedParams: { a: ["max_tokens"] } });
    expect(cleared.route(chat("a/m", { max_tokens: 1 }))).toEqual(kept("a", "max_tokens"));
  });

  test("no mode or share sends an altered field", () => {
    const forced = routerOf(bifrost, { mode: "bifrost", share: () => 1 });
    expect(forced.route(chat("a/m", { max_tokens: 100 })).reason).toBe("params");
  });
});

describe("inside a field, Bifrost", () => {
  const { route } = routerOf(bifrost);
  const cached = { type: "text", text: "Hi", cache_control: { type: "ephemeral" } };
  const call = { id: "call_1", type: "function", function: { name: "now", arguments: "{}" } };
  const schema = { type: "object", properties: { zone: { type: "string", "x-anything": 1 } } };
  const tool = { type: "function", function: { name: "now", strict: true, parameters: schema } };
  const conversation = [
    { role: "system", content: "Be brief", name: "rules", cache_control: undefined },
    { role: "user", content: [{ type: "image_url", image_url: { url: "data:,", detail: "low" } }] },
    { role: "assistant", content: null, reasoning_content: "Ask", tool_calls: [call] },
    { role: "tool", tool_call_id: "call_1", content: [{ type: "text", text: "Noon" }] },
  ];

  test("passes on images, tools and their calls", () => {
    const body = { model: "a/m", messages: conversation, tools: [tool], tool_choice: "auto" };
    expect(route(body).backend).toBe("sidecar");
  });

  test.each([
    ["cache_control on a part", { role: "user", content: [cached] }],
    ["cache_control on a message", { role: "user", content: "Hi", cache_control: {} }],
    ["a prefill switch", { role: "assistant", content: "{", prefix: true }],
    ["reasoning_details", { role: "assistant", content: "", reasoning_details: [{ data: "x" }] }],
    ["a video", { role: "user", content: [{ type: "video_url", video_url: { url: "data:," } }] }],
    ["an image's own option", { role: "user", content: [{ image_url: { url: "data:,", max_pixels: 9 } }] }],
    ["a tool call's signature", { role: "assistant", tool_calls: [{ ...call, extra_content: {} }] }],
    ["a long call id", { role: "tool", tool_call_id: `call_ts_${"x".repeat(64)}`, content: "" }],
  ])("would lose %s, in any message", (_, message) => {
    const messages = [...conversation, message, ...conversation];
    expect(route({ model: "a/m", messages })).toEqual(kept("a", "messages"));
  });

  test.each([
    ["cache_control", { ...tool, cache_control: {} }],
    ["an upstream's own tool", { type: "web_search" }],
    ["a schema's keyword", { ...tool, function: { name: "now", parameters: { ...schema, not: {} } } }],
  ])("would lose %s, among the tools", (_, other) => {
    expect(route(chat("a/m", { tools: [tool, other] }))).toEqual(kept("a", "tools"));
  });

  const block = (fields) => [{ role: "user", content: [fields] }];
  const result = { type: "tool_result", tool_use_id: "toolu_1" };

  test.each([
    ["claude", "messages", [{ role: "system", content: "Be brief" }]],
    ["claude", "messages", block(result)],
    ["claude", "messages", block({ ...result, content: [{ type: "document", source: { url: "data:," } }] })],
    ["claude", "messages", block({ type: "thinking", thinking: "Hm", signature: "x" })],
    ["claude", "messages", block({ type: "image", source: { type: "file", file_id: "file_1" } })],
    ["claude", "messages", block({ type: "tool_use", name: "computer", input: {} })],
    ["claude", "messages", block({ type: "tool_use", name: "now", caller: { type: "code_execution" } })],
    ["claude", "tools", [{ type: "bash_20250124", name: "bash" }]],
    ["claude", "tool_choice", { type: "auto", disable_parallel_tool_use: true }],
    ["reply", "input", block({ type: "input_text", text: "Hi", cache_control: {} })],
    ["reply", "input", [{ type: "item_reference", id: "msg_1" }]],
    ["reply", "reasoning", { effort: "xhigh" }],
  ])("would change this for provider %s, in %s: %j", (provider, param, value) => {
    expect(route({ model: `${provider}/m`, [param]: value })).toEqual(kept(provider, param));
  });

  test("gets the extensions of a provider whose messages are cleared, as CLIProxyAPI always does", () => {
    const body = { model: "a/m", messages: [{ role: "user", content: [cached] }] };
    expect(routerOf(bifrost, { clearedParams: { a: ["messages"] } }).route(body).backend).toBe("sidecar");
    expect(routerOf(cliProxy).route(body).backend).toBe("sidecar");
  });

  test("gets no list that is nested without end", () => {
    const messages = [null];
    messages.push(messages);
    expect(route({ model: "a/m", messages })).toEqual(kept("a", "messages"));
  });
});

describe("CLIProxyAPI", () => {
  const { route } = routerOf(cliProxy);

  test("other fields go to the sidecar, and so does a name alone", () => {
    const fields = { max_tokens: 5, enable_thinking: true, reasoning_effort: "xhigh" };
    expect(route(chat("a/m", fields)).backend).toBe("sidecar");
    expect(route("a/m").backend).toBe("sidecar");
  });

  test.each([
    ["reasoning_effort", "default"],
    ["reasoning_effort", null],
    ["reasoning", { exclude: true, summary: "auto" }],
    ["stream_options", { include_usage: false }],
  ])("but %s: %j stays on the gateway", (param, value) => {
    expect(route(chat("a/m", { [param]: value }))).toEqual(kept("a", param));
  });

  test("one switch for showing the reasoning arrives, but of two it overwrites one", () => {
    const reasoning = { effort: "low", exclude: true };
    expect(route(chat("a/m", { reasoning })).backend).toBe("sidecar");
    expect(route(chat("a/m", { include_reasoning: true })).backend).toBe("sidecar");
    expect(route(chat("a/m", { reasoning, include_reasoning: true }))).toEqual(kept("a", "reasoning"));
  });

  test("a body in the Responses format, which it would translate, stays on the gateway", () => {
    expect(route({ model: "a/m", input: "Hi" })).toEqual(kept("a", "input"));
  });

  test("a model's unsupportedParams, or else its provider's, keep a request on the gateway", () => {
    expect(route(chat("a/picky", { temperature: 0 }))).toEqual(kept("a", "temperature"));
    expect(route(chat("b/m", { tools: [] }))).toEqual(kept("b", "tools"));
    expect(route("a/picky").reason).toBe("params");
    expect(route(chat("a/picky")).backend).toBe("sidecar");
    expect(route(chat("b/able", { tools: [] })).backend).toBe("sidecar");
  });
});

test("a route of the host's own alters only what it says, and takes unlisted models", () => {
  const own = { name: "mine", url: chatUrl(manifest.providers[0]), alters: ["seed"] };
  const { route } = routerOf({ routes: { a: own } });
  expect(route(chat("a/new", { max_tokens: 1 })).model).toBe("mine/new");
  expect(route(chat("a/m", { seed: 1 }))).toEqual(kept("a", "seed"));
});

test.each([undefined, null, 7, [], {}, { model: 7 }])("%j names no provider", (body) => {
  expect(routerOf(bifrost).route(body)).toEqual({ backend: "ts", reason: "provider-unknown" });
});
