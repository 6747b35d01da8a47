import { PluginKitError } from "../../core/error.js";
import type { JsonObject } from "../../core/json.js";

// The server translates between its clients' formats and the upstream's. Its translators were written for its own
// executors, so they want a reply in another shape than a client of the upstream's own format does.

/** The format of an upstream's chats. */
export type ChatFormat = "openai" | "claude" | "openai-responses";

/** The most that the bridge holds of a plain reply, or of one event. */
export const MAX_REPLY_BYTES = 67_108_864;

/** A server-sent event. */
export interface ServerEvent {
  readonly name: string | undefined;
  readonly data: string | undefined;
  /** As it came, with the blank line that ends it. */
  readonly text: string;
}

export interface Format {
  /** The server's names for it. Clients of other formats are translated to the first. */
  readonly names: readonly string[];
  /** The server's endpoints for clients of this format. */
  readonly clientPath: RegExp;
  /** What follows the `baseUrl`, for each kind of request that it has. */
  readonly paths: { readonly chat: string; readonly count?: string; readonly compact?: string };
  /** Goes before those paths, unless the `baseUrl` ends with it. */
  readonly version?: string;
  /** Sent unless the client or the credential gives another value. */
  readonly headers?: Readonly<Record<string, string>>;
  /** Added to a translated request for a stream. */
  readonly streamFields?: JsonObject;
  /** Matches an event that ends a stream or says why it stops. Some upstreams send only one of the two. */
  readonly lastEvent: RegExp;
  /** What the server passes to a client of this format. */
  untranslated(event: ServerEvent): string | undefined;
  /** Present if the translators make a plain reply from a stream. */
  joined?(data: readonly string[]): string;
}

/** The last event, which holds the response. Some upstreams leave out the output that they have already sent. */
function joinResponsesEvents(data: readonly string[]): string {
  const events = data.map((text) => JSON.parse(text));
  const last = events.find(({ type }) => type === "response.completed" || type === "response.incomplete");
  const items = events.filter(({ type }) => type === "response.output_item.done").map(({ item }) => item);
  const output = last.response.output?.length > 0 ? last.response.output : items;
  return JSON.stringify({ ...last, response: { ...last.response, output } });
}

export const FORMATS: Readonly<Record<ChatFormat, Format>> = {
  openai: {
    names: ["openai"],
    clientPath: /\/completions$/,
    paths: { chat: "/chat/completions" },
    streamFields: { stream_options: { include_usage: true } },
    lastEvent: /^data:\s*\[DONE\]|"finish_reason"\s*:\s*"\w/m,
    untranslated: ({ data }) => data,
  },
  claude: {
    names: ["claude"],
    clientPath: /\/messages\b/,
    paths: { chat: "/messages", count: "/messages/count_tokens" },
    version: "/v1",
    headers: { "anthropic-version": "2023-06-01" },
    lastEvent: /"type"\s*:\s*"message_stop"|"stop_reason"\s*:\s*"\w/,
    untranslated: ({ text }) => text,
    joined: (data) => data.map((text) => `data: ${text}\n`).join(""),
  },
  "openai-responses": {
    names: ["codex", "openai-response"],
    clientPath: /\/responses\b/,
    paths: { chat: "/responses", compact: "/responses/compact" },
    lastEvent: /"type"\s*:\s*"response\.(?:completed|incomplete)"/,
    untranslated: ({ text }) => text,
    joined: joinResponsesEvents,
  },
};

function eventOf(lines: readonly string[]): ServerEvent {
  const valuesOf = (field: string) =>
    lines.filter((line) => line.startsWith(field)).map((line) => line.slice(field.length).trim());
  const data = valuesOf("data:").join(" ");
  // The server writes OpenAI's last line itself.
  const isEmpty = data === "" || data === "[DONE]";
  return { name: valuesOf("event:")[0], data: isEmpty ? undefined : data, text: `${lines.join("\n")}\n\n` };
}

/**
 * The events of a reply. It reads no further than its caller has asked.
 *
 * @throws `transient` for an event that is too large.
 */
export async function* eventsIn({ body }: Response): AsyncGenerator<ServerEvent> {
  if (!body) return;
  const decoder = new TextDecoder();
  let lines: string[] = [];
  let unfinished = "";
  let size = 0;
  for await (const chunk of body) {
    size += chunk.length;
    if (size > MAX_REPLY_BYTES)
      throw new PluginKitError("transient", `an event is over ${MAX_REPLY_BYTES} bytes`);
    const parts = decoder.decode(chunk, { stream: true }).split("\n");
    parts[0] = unfinished + parts[0];
    unfinished = parts.pop() as string;
    for (const line of parts.map((part) => part.trimEnd())) {
      if (line !== "") lines.push(line);
      else if (lines.length > 0) {
        yield eventOf(lines);
        lines = [];
        size = 0;
      }
    }
  }
  if (unfinished.trim() !== "") lines.push(unfinished);
  if (lines.length > 0) yield eventOf(lines);
}
