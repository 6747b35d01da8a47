import { execFileSync, spawnSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const BRIDGE_SOURCE = fileURLToPath(new URL("../../../src/cliproxyapi/bridge/bridge.c", import.meta.url));
export const here = (name) => fileURLToPath(new URL(name, import.meta.url));

export const hasCompiler = process.platform === "linux" && spawnSync("cc", ["--version"]).status === 0;

const WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"];

export function compile(source, output, flags = []) {
  execFileSync("cc", [...WARNINGS, "-O2", "-g", "-pthread", ...flags, "-o", output, source, "-ldl"]);
  return output;
}

export const compileBridge = (output, flags = []) =>
  compile(BRIDGE_SOURCE, output, ["-std=c11", "-Wpedantic", "-shared", "-fPIC", ...flags]);

/** Writes a script that runs one of this folder's, where it can import the built package by name. */
export function writeScript(path, name, settings = {}) {
  const url = new URL(`${name}?${new URLSearchParams(settings)}`, import.meta.url);
  writeFileSync(path, `import ${JSON.stringify(url.href)};`);
}

/** What Linux says of a process, or nothing if it has gone. */
export function statusOf(pid) {
  try {
    return readFileSync(`/proc/${pid}/status`, "utf8");
  } catch {
    return "";
  }
}

/** The ids of a process's children, zombies included. */
export const childrenOf = (parent) =>
  readdirSync("/proc")
    .map(Number)
    .filter((pid) => statusOf(pid).includes(`\nPPid:\t${parent}\n`));

export function frame(id, method, body) {
  const parts = [Buffer.alloc(12), Buffer.from(method), Buffer.from(body)];
  parts[0].writeUInt32BE(id, 0);
  parts[0].writeUInt32BE(parts[1].length, 4);
  parts[0].writeUInt32BE(parts[2].length, 8);
  return Buffer.concat(parts);
}

/**
 * The bridge's frames, written apart from the library's own reader. `answer` gets the other side's calls and
 * gives their results. The function that is returned makes a call, and gives its envelope.
 */
export function speakFrames(socket, answer) {
  const waiting = new Map();
  let lastId = 0;
  let header;

  async function receive(id, method, body) {
    if (!method) {
      waiting.get(id)?.resolve(body ? JSON.parse(body) : undefined);
      waiting.delete(id);
      return;
    }
    const result = await answer(method, JSON.parse(body));
    socket.write(frame(id, "", JSON.stringify({ ok: true, result })));
  }

  socket.on("readable", () => {
    for (;;) {
      header ??= socket.read(12);
      if (!header) return;
      const methodLength = header.readUInt32BE(4);
      const length = methodLength + header.readUInt32BE(8);
      const rest = length === 0 ? Buffer.alloc(0) : socket.read(length);
      if (!rest) return;
      receive(
        header.readUInt32BE(0),
        rest.toString("utf8", 0, methodLength),
        rest.toString("utf8", methodLength),
      );
      header = undefined;
    }
  });
  socket.on("error", () => {});
  socket.on("close", () => {
    for (const { reject } of waiting.values()) reject(new Error("The other side has gone"));
  });

  return (method, request = {}) =>
    new Promise((resolve, reject) => {
      waiting.set(++lastId, { resolve, reject });
      socket.write(frame(lastId, method, typeof request === "string" ? request : JSON.stringify(request)));
    });
}
