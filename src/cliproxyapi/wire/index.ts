export { createPluginClient, type PluginClient } from "./client.js";
export { createPluginHandler } from "./handler.js";
export {
  type Call,
  decodeMessage,
  encodeMessage,
  type Message,
  type MessageType,
  type WireMessage,
} from "./rpc.js";
