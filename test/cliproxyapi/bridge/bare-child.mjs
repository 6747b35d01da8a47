// Answers each request with as many bytes as the plugin did, or, given a method, with the handler's own reply.
import { Socket } from "node:net";
import { createPluginHandler } from "provider-plugin-kit/wire";
import { plugin } from "./timed-plugin.mjs";

const [lengths, method] = process.argv.slice(2);
const [requestLength, replyLength] = lengths.split(",").map(Number);
const blank = Buffer.alloc(replyLength);
const handle = createPluginHandler(plugin);
const socket = new Socket({ fd: 3 });

let chunks = [];
let received = 0;
socket.on("data", async (chunk) => {
  chunks.push(chunk);
  received += chunk.length;
  if (received < requestLength) return;
  const request = chunks;
  chunks = [];
  received = 0;
  socket.write(method ? await handle(method, request.join("")) : blank);
});
