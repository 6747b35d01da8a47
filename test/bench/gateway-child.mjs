// One of the processes of the gateway's benchmark. It prints its origin, and ends with its parent.
import { createServer } from "node:http";
import { memoryStore } from "provider-plugin-kit/host";
import { apiKeyProvider } from "provider-plugin-kit/providers";
import { startGateway } from "../../docs/examples/gateway.mjs";

const choice = (key) => ({ index: 0, [key]: { role: "assistant", content: "Hello there" } });
const WHOLE = JSON.stringify({
  id: "c",
  object: "chat.completion",
  model: "m",
  choices: [choice("message")],
});
const EVENT = `data: ${JSON.stringify({ id: "c", object: "chat.completion.chunk", model: "m", choices: [choice("delta")] })}\n\n`;

function answer(request, response) {
  let isStream = false;
  request.on("data", (chunk) => {
    isStream ||= chunk.includes('"stream":true');
  });
  request.on("end", () => {
    response.setHeader("content-type", isStream ? "text/event-stream" : "application/json");
    if (isStream) for (let n = 0; n < 10; n++) response.write(EVENT);
    response.end(isStream ? "data: [DONE]\n\n" : WHOLE);
  });
}

const [role, upstream, accounts] = process.argv.slice(2);
if (role === "upstream") {
  const server = createServer({ keepAliveTimeout: 0 }, answer).listen(0, "127.0.0.1", () =>
    console.log(`http://127.0.0.1:${server.address().port}`),
  );
} else {
  const file = (n) => [`${n}.json`, JSON.stringify({ type: "acme", api_key: `key-${n}` })];
  const baseUrl = `${upstream}/v1/chat/completions`;
  const entry = {
    id: "acme",
    format: "openai",
    executor: "default",
    authType: "apikey",
    authHeader: "bearer",
  };
  const { origin } = await startGateway({
    registry: [{ ...entry, baseUrl, models: [{ id: "m" }] }],
    key: "client",
    plugins: [apiKeyProvider({ identifier: "acme" })],
    store: memoryStore(Object.fromEntries(Array.from({ length: Number(accounts) }, (_, n) => file(n)))),
  });
  console.log(origin);
}
process.stdin.resume().on("end", () => process.exit());
