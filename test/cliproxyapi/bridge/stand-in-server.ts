import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { temporaryFolder } from "../../support/folders.js";
import { base64, goFile, goRequest } from "../../support/plugins.js";
import { speakFrames, writeScript } from "./support.mjs";
import { upstream } from "./upstream.js";
import { waitUntil } from "./waiting.js";

/** Starts a plugin's process as the bridge does, and treats it and its folder as CLIProxyAPI does. */
export async function start(settings = {}, given = {}) {
  const { api = await upstream(), folder = temporaryFolder(), Host = {}, env = {} } = given;
  const script = join(temporaryFolder(), "acme.mjs");
  writeScript(script, "served-plugin.mjs", { origin: api.origin, ...settings });
  const child = spawn(process.execPath, [script], {
    env,
    stdio: ["ignore", "pipe", "inherit", "pipe", "pipe"],
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  const exited = once(child, "close");
  let output = "";
  child.stdout.on("data", (text) => (output += text));
  const logs = [];
  const requests = [];
  const streamed = [];
  const call = speakFrames(child.stdio[3]);
  speakFrames(child.stdio[4], async (method, request) => {
    if (method === "host.log") return void logs.push(request);
    if (method === "host.auth.list") return { files: given.listed };
    if (method.startsWith("host.stream.")) return void streamed.push({ method, ...request });
    requests.push(request);
    if (given.onHttp) return given.onHttp(request);
    const body = request.body && Buffer.from(request.body, "base64");
    const response = await fetch(request.url, { method: request.method, body });
    return { StatusCode: response.status, Body: base64(await response.text()) };
  });
  await waitUntil(async () => (await call("plugin.register", { config_yaml: base64("enabled: true") })).ok);

  const path = (name = "a.json") => join(folder, name);
  const read = (name) => JSON.parse(readFileSync(path(name), "utf8"));
  const write = (json, name) => writeFileSync(path(name), JSON.stringify(json));
  async function parse(name = "a.json") {
    const { result, error } = await call("auth.parse", {
      Path: path(name),
      FileName: name,
      RawJSON: base64(read(name)),
      Host,
    });
    if (error) throw new Error(error.message);
    return result.Auth;
  }
  const ask = (method, record) => call(method, { ...goRequest(record, path(record.FileName)), Host });
  const poll = async ({ State, Metadata }) =>
    (await call("auth.login.poll", { State, Metadata, Host: { ...Host, AuthDir: folder } })).result;
  return {
    ...{ api, folder, child, exited, logs, requests, streamed, call, path, read, write, parse, ask, poll },
    output: () => output,
    /** For a plugin with the `skips` switch. */
    skip50Seconds: () => child.kill("SIGUSR2"),
    add(json, name) {
      write(json, name);
      return parse(name);
    },
    refresh: async (record) => (await ask("auth.refresh", record)).result.Auth,
    /** Logs in with a device code. Go adds the keys of an older file that the metadata lacks. */
    async logIn(account) {
      const { result: started } = await call("auth.login.start");
      api.approve(started.URL, account);
      const Auth = await waitUntil(async () => {
        const reply = await poll(started);
        return reply.Status === "success" && reply.Auth;
      });
      const older = existsSync(path(Auth.FileName)) ? read(Auth.FileName) : {};
      write(goFile({ ...Auth, Metadata: { ...older, ...Auth.Metadata } }), Auth.FileName);
      return Auth;
    },
  };
}
