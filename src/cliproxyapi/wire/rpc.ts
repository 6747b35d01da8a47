import { checked, mismatch, quote, report } from "../../core/checks.js";
import { untilAborted } from "../../core/deadline.js";
import { PluginKitError } from "../../core/error.js";
import { parseShallowJson } from "../../core/json-text.js";
import { own } from "../../core/json-values.js";
import { asError, failureCode } from "../../core/network.js";
import { MAX_LINE } from "../../core/redaction/scrub.js";
import type { Codec, ValueOf, WireOf } from "./codec.js";
import { MESSAGES, METHODS } from "./messages.js";

/** One call over any transport: a method and its JSON request in, a JSON envelope out. */
export type Call = (
  method: string,
  payload: string,
  options?: { readonly signal?: AbortSignal | undefined },
) => Promise<string>;

/** The name of one of CLIProxyAPI's message types. */
export type MessageType = keyof typeof MESSAGES;

/** A message as it is on the wire: Go's field names, base64 and RFC 3339 text. */
export type WireMessage<T extends MessageType> = WireOf<(typeof MESSAGES)[T]>;

/** A decoded message: camelCase, `Date`, and bytes as a string when they are UTF-8. */
export type Message<T extends MessageType> = ValueOf<(typeof MESSAGES)[T]>;

export type Method = keyof typeof METHODS;
export type RequestOf<M extends Method> = Message<(typeof METHODS)[M][0]>;
export type ResultOf<M extends Method> = Message<(typeof METHODS)[M][1]>;

const MAX_PAYLOAD_LENGTH = 33_554_432;
/** A chat may hold images, and its message has it twice, in base64. */
const MAX_CHAT_LENGTH = 4 * MAX_PAYLOAD_LENGTH;

/** @throws `invalid-argument` for a name that is not a message type's. */
function codecOf<T extends MessageType>(type: T): Codec<Message<T>, unknown> {
  if (typeof type === "string" && Object.hasOwn(MESSAGES, type))
    return MESSAGES[type] as unknown as Codec<Message<T>, unknown>;
  const given = typeof type === "string" ? quote(type.slice(0, 40)) : "The first argument";
  const known = Object.keys(MESSAGES).join(", ");
  throw new PluginKitError("invalid-argument", `${given} is not a message type; use one of ${known}`);
}

/**
 * Reads a message as Go does: names in any letter case, and `null` as absent.
 *
 * @throws `invalid-message`, which names the field and never quotes the payload, or `invalid-argument` for
 * an unknown type.
 * @example
 * ```ts
 * import { decodeMessage } from "provider-plugin-kit/wire";
 *
 * const { fileName, json } = decodeMessage("AuthParseRequest", '{"FileName":"a.json","RawJSON":"e30="}');
 * console.log(fileName, json); // a.json {}
 * ```
 */
export function decodeMessage<T extends MessageType>(type: T, payload: string): Message<T> {
  const codec = codecOf(type);
  return checked("invalid-message", type, (at) => {
    if (typeof payload !== "string") return mismatch(payload, at, undefined, "JSON text");
    if (payload.charCodeAt(0) === 0xfeff)
      return report(at, undefined, "invalid-json", "starts with a byte-order mark");
    const maxLength = type === "ExecutorRequest" ? MAX_CHAT_LENGTH : MAX_PAYLOAD_LENGTH;
    const value = parseShallowJson(payload, maxLength, at);
    return value === undefined ? undefined : codec.read(value ?? {}, at);
  });
}

/**
 * Writes a message that Go accepts.
 *
 * @throws `invalid-message` for a field of the wrong type, or `invalid-argument` for an unknown type.
 * @example
 * ```ts
 * import { encodeMessage } from "provider-plugin-kit/wire";
 *
 * console.log(encodeMessage("AuthParseRequest", { fileName: "a.json", json: "{}" }));
 * // {"FileName":"a.json","RawJSON":"e30="}
 * ```
 */
export function encodeMessage<T extends MessageType>(type: T, message: Message<T>): string {
  return checked("invalid-message", type, (at) => codecOf(type).write(message, at));
}

/** The implementation of some methods. */
export type Service = {
  readonly [M in Method]?: (
    request: RequestOf<M>,
    signal: AbortSignal | undefined,
  ) => ResultOf<M> | Promise<ResultOf<M>>;
};

/** A chat's failure, with the HTTP status that Go's host acts on. Its message must be safe to send. */
export class StatusError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

const errorEnvelope = (error: Message<"Envelope">["error"]) =>
  encodeMessage("Envelope", { ok: false, error });

/** The envelope for an error. Only our own error's message is passed on. */
export function failure(thrown: unknown): string {
  if (thrown instanceof StatusError)
    return errorEnvelope({ code: "upstream", message: thrown.message, httpStatus: thrown.status });
  const error = asError(thrown);
  const { code, retryAfterMs } = error;
  if (code === "revoked") return errorEnvelope({ code, message: error.message, httpStatus: 401 });
  // Go's host takes "status 401" or "401 unauthorized" in any message to mean that the grant is dead.
  const message = error.message.slice(0, MAX_LINE).replace(/(?<=status )401|401(?= unauthorized)/gi, "(401)");
  return errorEnvelope({ code, message, retryable: code === "transient", retryAfterMs });
}

/** Answers any method and payload with an envelope. Whatever `service` throws must already be safe to send. */
export function serve(service: Service): Call {
  return async (method, payload, options) => {
    try {
      const handle = own(service, method) as ((request: unknown, signal: unknown) => never) | undefined;
      if (!handle)
        return errorEnvelope({ code: "unknown_method", message: `unknown method: ${quote(String(method))}` });
      const [requestType, resultType] = METHODS[method as Method];
      const result = await handle(decodeMessage(requestType, payload), options?.signal);
      return `{"ok":true,"result":${encodeMessage(resultType, result)}}`;
    } catch (error) {
      return failure(error);
    }
  };
}

/** The codes that keep their meaning across the wire. Any other becomes `transient`. */
const PASSED_ON = [
  "unsupported",
  "invalid-argument",
  "invalid-credential",
  "invalid-message",
  "proxy-unavailable",
] as const;

function errorIn({ error = {} }: Message<"Envelope">): PluginKitError {
  const { code, httpStatus, retryAfterMs } = error;
  const message = error.message?.trim() || "plugin call failed";
  const known = code === "unknown_method" ? "unsupported" : PASSED_ON.find((candidate) => candidate === code);
  return new PluginKitError(httpStatus === 401 ? "revoked" : (known ?? "transient"), message, {
    retryAfterMs,
  });
}

/** Makes one call. A transport that fails, or that returns no envelope, is a `transient` error. */
export async function invoke<M extends Method>(
  call: Call,
  method: M,
  request: RequestOf<M>,
  signal?: AbortSignal,
): Promise<ResultOf<M>> {
  const [requestType, resultType] = METHODS[method];
  const payload = encodeMessage(requestType, request as never);
  let envelope: Message<"Envelope">;
  try {
    const reply = await untilAborted(Promise.resolve(call(method, payload, { signal })), signal);
    envelope = decodeMessage("Envelope", reply);
  } catch (error) {
    signal?.throwIfAborted();
    throw new PluginKitError("transient", `The transport failed during ${method}: ${failureCode(error)}`);
  }
  if (!envelope.ok) throw errorIn(envelope);
  const { read } = codecOf(resultType);
  return checked("invalid-message", resultType, (at) => read(envelope.result ?? {}, at)) as ResultOf<M>;
}
