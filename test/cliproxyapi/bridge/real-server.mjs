// Runs the real server on loopback. Set TEST_CLIPROXYAPI to the path of its binary, built with cgo.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { dirname, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { FORMATS, streamedText } from "./chat-formats.mjs";
import { childrenOf, compileBridge, writeScript } from "./support.mjs";

export const BINARY = process.env.TEST_CLIPROXYAPI;
/** The server checks for updates whatever its configuration says. This proxy is a closed port, so nothing leaves. */
export const CLOSED_PORT = "http://127.0.0.1:1";

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/**
 * Fills `folder` for the server, with a plugin for each entry of `plugins`, whose values are its settings.
 * `upstream` is the origin of their API.
 */
export async function installServer({ folder, upstream, plugins, config = {}, flags = [] }) {
  const auths = join(folder, "auths");
  mkdirSync(auths);
  mkdirSync(join(folder, "plugins"));
  const library = compileBridge(join(folder, "bridge.so"), flags);
  for (const [identifier, settings] of Object.entries(plugins)) {
    copyFileSync(library, join(folder, "plugins", `${identifier}.so`));
    const script = join(folder, "plugins", `${identifier}.mjs`);
    writeScript(script, "served-plugin.mjs", { origin: upstream, identifier, ...settings });
  }
  const port = await freePort();
  const configs = Object.fromEntries(Object.keys(plugins).map((id) => [id, { enabled: true }]));
  const management = {
    "secret-key": "operator",
    "disable-control-panel": true,
    "disable-auto-update-panel": true,
  };
  const yaml = JSON.stringify({
    "request-retry": 0,
    ...config,
    host: "127.0.0.1",
    port,
    "auth-dir": "./auths",
    "api-keys": ["client"],
    "remote-management": management,
    plugins: { enabled: true, dir: "./plugins", configs },
  });

  const origin = `http://127.0.0.1:${port}`;
  const send = (path, key, init = {}) =>
    fetch(origin + path, {
      ...init,
      headers: { authorization: `Bearer ${key}`, "content-type": "application/json", ...init.headers },
    });
  const manage = async (path, init) => (await send(`/v0/management/${path}`, "operator", init)).json();
  const models = async () =>
    (await (await send("/v1/models", "client")).json()).data?.map(({ id }) => id) ?? [];
  const post = (body, { path = FORMATS.openai.path, ...init } = {}) =>
    send(path, "client", { method: "POST", body: JSON.stringify(body), ...init });
  let output = "";
  let server;
  let exited;

  return {
    origin,
    auths,
    manage,
    models,
    post,
    output: () => output,
    add: (name, json) => writeFileSync(join(auths, name), JSON.stringify(json)),
    read: (name) => JSON.parse(readFileSync(join(auths, name), "utf8")),
    /** Starts it, and waits until it lists the `wanted` models. */
    async start(...wanted) {
      writeFileSync(join(folder, "config.yaml"), yaml);
      const PATH = `${dirname(process.execPath)}:/usr/bin:/bin`;
      server = spawn(resolve(BINARY), ["-config", join(folder, "config.yaml"), "-local-model"], {
        cwd: folder,
        env: { HOME: folder, PATH, HTTPS_PROXY: CLOSED_PORT, HTTP_PROXY: CLOSED_PORT },
      });
      // The plugins share the server's output, so it closes only when they have exited too.
      exited = once(server, "close");
      const earlier = output.length;
      for (const stream of [server.stdout, server.stderr]) stream.on("data", (part) => (output += part));
      for (const end = Date.now() + 30_000; Date.now() < end; await sleep(20)) {
        const listed = output.includes("file watcher started", earlier) && (await models().catch(() => {}));
        if (listed && wanted.every((model) => listed.includes(model))) return;
      }
      throw new Error(`The server did not start:\n${output.slice(-2000)}`);
    },
    stop(signal = "SIGTERM") {
      server?.kill(signal);
      return exited;
    },
    /** The account that answered, or else the status. `client` is the format that the client speaks. */
    async chat(model = "acme-large", { client = "openai", stream = false, signal } = {}) {
      const format = FORMATS[client];
      const response = await post({ ...format.request(model), stream }, { path: format.path, signal });
      const body = await response.text();
      if (!response.ok) return response.status;
      return stream ? streamedText(format, body) : format.textOf(JSON.parse(body));
    },
    childPids: () => childrenOf(server.pid),
  };
}
