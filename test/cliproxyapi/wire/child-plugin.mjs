// A plugin whose refresh makes the request that its storage describes, and returns what came back.
import { createPluginHandler } from "provider-plugin-kit/wire";
import { lineTransport } from "../../../docs/examples/stdio-transport.mjs";

async function refresh({ storage: { url, method, bytes, redirect, print } }, host) {
  if (print) {
    process.stdout.write(print);
    return { metadata: { printed: print } };
  }
  const headers = [
    ["x-many", "a"],
    ["x-many", "b"],
  ];
  const response = await host.fetch(url, {
    method,
    headers,
    redirect,
    body: bytes && Uint8Array.from(bytes),
  });
  host.log.info("fetched", { status: response.status });
  const received = [...new Uint8Array(await response.arrayBuffer())];
  return {
    storage: { status: response.status, received, set: response.headers.getSetCookie(), pid: process.pid },
  };
}

const metadata = { name: "child", version: "1", author: "tests", repository: "none" };
const callHost = lineTransport(process.stdin, process.stdout, (method, payload) => handle(method, payload));
const handle = createPluginHandler(
  { metadata, auth: { identifier: "acme", parse() {}, refresh } },
  { callHost },
);
