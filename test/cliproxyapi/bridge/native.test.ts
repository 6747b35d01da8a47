import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import {
  copyFileSync,
  existsSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { temporaryFolder } from "../../support/folders.js";
import { base64, gate, goFile } from "../../support/plugins.js";
import {
  childrenOf,
  compile,
  compileBridge,
  frame,
  hasCompiler,
  here,
  speakFrames,
  statusOf,
  writeScript,
} from "./support.mjs";
import { heldCall, waitUntil } from "./waiting.js";

const builds = mkdtempSync(join(tmpdir(), "plugin-kit-builds-"));
afterAll(() => rmSync(builds, { recursive: true }));

const FAULTY = `
  #include <pthread.h>
  #include <stdlib.h>
  int shared;
  void *race(void *unused) { shared++; return unused; }
  int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, race, NULL);
    shared++;
    pthread_join(thread, NULL);
    volatile char *freed = malloc(1);
    free((void *)freed);
    return *freed;
  }`;

/** Whether a sanitizer reports a program that has a race and a use after free. On some kernels it cannot start. */
function findsFaults(sanitizer) {
  const program = join(builds, "faulty");
  const flags = [`-fsanitize=${sanitizer}`, "-pthread", "-o", program, "-xc", "-"];
  const isBuilt = hasCompiler && spawnSync("cc", flags, { input: FAULTY }).status === 0;
  return isBuilt && /Sanitizer: (?:data race|heap-use-after-free)/.test(spawnSync(program).stderr.toString());
}

const SANITIZERS = ["address,undefined", "thread"].map((name) => ({ name, works: findsFaults(name) }));

test.runIf(process.env.TEST_REQUIRE_SANITIZERS)("this machine has a compiler and both sanitizers", () => {
  expect(SANITIZERS.filter(({ works }) => !works)).toEqual([]);
});

const exists = (pid) => existsSync(`/proc/${pid}`);
const isRunning = (pid) => /^State:\s[^Z]/m.test(statusOf(pid));

function suite(name, flags) {
  const built = (file) => join(builds, `${name}-${file}`);
  beforeAll(() => {
    compile(here("host.c"), built("host"), flags);
    compileBridge(built("patient.so"), [...flags, "-DBRIDGE_MAX_THREADS=32"]);
    compileBridge(built("hasty.so"), [...flags, "-DBRIDGE_TIMEOUT_SECONDS=1"]);
  });

  /** Loads the bridge into a host. `finish` unloads it, and checks that the host ends with nothing to report. */
  async function load({ library = "patient.so", fileName = "acme.so", env = {}, onHttp = () => "" } = {}) {
    const folder = temporaryFolder();
    const script = join(folder, "acme.mjs");
    copyFileSync(built(library), join(folder, fileName));
    writeScript(script, "unruly-plugin.mjs");
    const host = spawn(built("host"), [`./${fileName}`], {
      cwd: folder,
      env: { ...process.env, ...env },
      stdio: ["ignore", "pipe", "pipe", "pipe"],
    });
    onTestFinished(() => void host.kill("SIGKILL"));
    const exited = once(host, "close");
    let output = "";
    for (const stream of [host.stdout, host.stderr]) stream.on("data", (text) => (output += text));
    const logs = [];
    const closedStreams = [];
    const call = speakFrames(host.stdio[3], async (method, request) => {
      if (method === "host.log") return void logs.push(request.message);
      if (method === "host.stream.close") return void closedStreams.push(request.stream_id);
      return { StatusCode: 200, Body: base64(await onHttp(request.url)) };
    });
    await call("test.load");

    const fileIn = ({ result, error }) => (error ? { error: error.message } : goFile(result.Auth));
    async function end() {
      host.stdio[3].end();
      const [status] = await exited;
      expect(output).not.toMatch(/Sanitizer|runtime error/);
      expect(status, output).toBe(0);
      return output;
    }
    return {
      host,
      folder,
      script,
      logs,
      closedStreams,
      call,
      end,
      parse: (order = {}) => call("auth.parse", { RawJSON: base64(order) }).then(fileIn),
      refresh: (order, AuthID = "a") =>
        call("auth.refresh", { AuthID, StorageJSON: base64({ order }) }).then(fileIn),
      finish: () => call("test.unload").then(end),
    };
  }

  test("16 threads overlap inside the plugin and the host, and each gets its own replies", async () => {
    const allInside = gate();
    let inside = 0;
    async function onHttp(url) {
      if (++inside === 16) allInside.open();
      await allInside;
      return url;
    }
    const { refresh, finish } = await load({ onHttp });
    async function work(_, thread) {
      for (let round = 0; round < 20; round++) {
        const url = `https://acme.test/${thread}/${round}`;
        expect((await refresh({ url }, `account ${thread}`)).fetched).toBe(url);
      }
    }
    await Promise.all(Array.from({ length: 16 }, work));
    await finish();
  });

  test("large frames go both ways, and what the plugin prints or logs breaks none", async () => {
    const large = "é\u2028".repeat(600_000);
    const { parse, call, logs, finish } = await load({ onHttp: () => large, fileName: "acme-v1.2.0.dylib" });
    const replies = await Promise.all([
      parse({ large }),
      parse({ url: "https://acme.test", print: "half a line", logs: 50 }),
    ]);
    expect(replies[0].large === large && replies[1].fetched === large).toBe(true);
    // Each of these replies is more than the socket takes at once, so the next is written behind it.
    const texts = Array.from("abcdefgh", (letter) => letter.repeat(200_000));
    const echoes = await Promise.all(texts.map((text) => parse({ text })));
    expect(echoes.every(({ text }, index) => text === texts[index])).toBe(true);
    expect((await call("auth.identifier", "")).error.message).toContain("it is empty");
    expect((await call("x".repeat(300))).error.message).toContain("too large");
    expect(await finish()).toContain("half a line");
    expect(logs).toEqual(Array.from({ length: 50 }, (_, line) => `line ${line}`));
  });

  test("a killed child is replaced, with the last configuration that it accepted", async () => {
    const { call, parse, folder, finish } = await load();
    await call("plugin.register", { config_yaml: base64("region: eu") });
    expect((await call("plugin.reconfigure", { config_yaml: base64(folder) })).ok).toBe(false);
    const first = await parse();
    const second = await parse({ dieOnce: join(folder, "died") });
    expect(second.config).toBe("region: eu");
    expect(second.pid).not.toBe(first.pid);
    expect(exists(first.pid)).toBe(false);
    await finish();
  });

  test("a killed child is replaced even if the server makes no call", async () => {
    const { host, call, parse, finish } = await load();
    await call("plugin.register", { config_yaml: base64("region: eu") });
    const { pid } = await parse();
    process.kill(pid, "SIGKILL");
    await waitUntil(() => childrenOf(host.pid).some((child) => child !== pid));
    expect((await parse()).config).toBe("region: eu");
    await finish();
  });

  test("the streams that a dead child has left open are ended", async () => {
    const { refresh, closedStreams, finish } = await load();
    const about = (method, stream_id) => frame(999, `host.stream.${method}`, JSON.stringify({ stream_id }));
    const frames = [..."12321"].map((id) => about("emit", id)).concat(about("close", "2"));
    await refresh({ write: Buffer.concat(frames).toString("hex"), fd: 4, exit: 3 });
    await waitUntil(() => closedStreams.length >= 3);
    await finish();
    expect(closedStreams.toSorted()).toEqual(["1", "2", "3"]);
  });

  test("calls beyond the limit on threads wait, and none is dropped", async () => {
    const released = gate();
    let inside = 0;
    async function onHttp() {
      inside++;
      await released;
      return "";
    }
    const { parse, closedStreams, finish } = await load({ onHttp });
    const held = Array.from({ length: 40 }, () => frame(999, "host.http.do", "{}"));
    const close = frame(999, "host.stream.close", '{"stream_id":"1"}');
    await parse({ write: Buffer.concat([...held, close]).toString("hex"), fd: 4 });
    // The watcher has one of the threads.
    await waitUntil(() => inside === 31);
    expect(closedStreams).toEqual([]);
    released.open();
    await waitUntil(() => inside === 40 && closedStreams.length === 1);
    await finish();
  });

  test("no call runs in a child that could not be configured again, and a new configuration mends it", async () => {
    const { host, call, parse, folder, finish } = await load();
    const refusal = join(folder, "refuse");
    await call("plugin.register", { config_yaml: base64(refusal) });
    writeFileSync(refusal, "");
    expect((await parse({ dieOnce: join(folder, "died") })).error).toContain("exited with status 1");
    const mending = call("plugin.reconfigure", { config_yaml: base64("good") });
    await waitUntil(() => childrenOf(host.pid).length > 0);
    expect((await parse()).config).toBe("good");
    expect((await mending).ok).toBe(true);
    expect(await finish()).toContain("could not be configured after a restart: refused");
  });

  test("a lost refresh is an error and a lost poll is pending, and neither is sent twice", async () => {
    const { call, refresh, folder, finish } = await load();
    const note = join(folder, "calls");
    expect((await refresh({ note, die: true })).error).toContain("acme.mjs was killed by signal 9");
    const poll = await call("auth.login.poll", { State: "s", Metadata: { note, die: true } });
    expect(poll.result.Status).toBe("pending");
    expect(readFileSync(note, "utf8")).toBe("called\ncalled\n");
    await finish();
  });

  test("children killed under 16 threads leave no descriptor, thread or zombie behind", async () => {
    const { host, parse, finish } = await load();
    const count = (kind) => readdirSync(`/proc/${host.pid}/${kind}`).length;
    const pids = [(await parse()).pid];
    const descriptors = count("fd");
    let isDone = false;
    async function work(_, thread) {
      while (!isDone) {
        const reply = await parse({ thread, url: "https://acme.test" });
        if (reply.error) expect(reply.error).toContain("killed by signal 9");
        else expect(reply.thread).toBe(thread);
      }
    }
    const working = Promise.all(Array.from({ length: 16 }, work));
    for (let kills = 0; kills < 4; kills++) {
      process.kill(pids.at(-1), "SIGKILL");
      await waitUntil(() => !exists(pids.at(-1)));
      pids.push((await parse()).pid);
    }
    isDone = true;
    await working;
    expect((await parse()).sockets).toEqual(["3", "4"]);
    // What stays is the main thread, the watcher, and perhaps one that belongs to the sanitizer.
    await waitUntil(() => count("fd") === descriptors && count("task") <= 3);
    await finish();
    expect(pids.filter(exists)).toEqual([]);
  });

  test("a broken frame ends only its child, and a reply to no call is dropped", async () => {
    const { parse, refresh, finish } = await load();
    const hex = (bytes) => bytes.toString("hex");
    const noise = { write: hex(Buffer.from("not a frame at all")) };
    const tooLarge = { write: "0000000100000000ffffffff" };
    const cutOff = { write: hex(frame(1, "", "a body").subarray(0, 14)), exit: 3 };
    expect((await refresh(noise)).error).toContain("sent a broken frame");
    expect((await refresh({ ...noise, fd: 4, url: "https://acme.test" })).error).toContain(
      "sent a broken frame",
    );
    expect((await refresh(tooLarge)).error).toContain("sent a broken frame");
    expect((await refresh(cutOff)).error).toContain("exited with status 3");
    expect((await parse({ write: hex(frame(999, "", "{}")) })).pid).toBeTypeOf("number");
    await finish();
  });

  test("a missing node, a missing script and a script that fails each give an error that says so", async () => {
    const withoutNode = await load({ env: { PATH: "/nowhere" } });
    expect((await withoutNode.parse()).error).toMatch(/Cannot start node, .*PATH: No such file/);
    await withoutNode.finish();

    const { parse, script, finish } = await load();
    rmSync(script);
    expect((await parse()).error).toBe(
      `Cannot read the plugin's script ${script}: No such file or directory`,
    );
    writeFileSync(script, 'import "no-such-package";');
    expect((await parse()).error).toContain("exited with status 1");
    writeScript(script, "unruly-plugin.mjs");
    expect((await parse()).pid).toBeTypeOf("number");
    expect(await finish()).toContain("no-such-package");
  });

  test("a child that never reads, or never answers, is killed", async () => {
    const { host, parse, script, finish } = await load({ library: "hasty.so" });
    writeFileSync(script, "setInterval(() => {}, 1000);");
    expect((await parse({ large: "x".repeat(4e6) })).error).toContain("stopped reading, and was killed");
    expect((await parse()).error).toContain("stopped answering, and was killed");
    await waitUntil(() => childrenOf(host.pid).length === 0);
    await finish();
  });

  test("a stop lets running calls finish, refuses new ones, and the library loads again", async () => {
    const { arrived, answered, hold: onHttp } = heldCall();
    const { call, parse, refresh, finish } = await load({ onHttp });
    await call("plugin.register", { config_yaml: base64("first") });
    const running = refresh({ url: "https://acme.test" });
    await arrived;
    const unloading = call("test.unload");
    await waitUntil(async () => (await parse()).error === "The plugin has been stopped");
    answered.open("late");
    const { fetched, pid } = await running;
    await unloading;
    expect(fetched).toBe("late");
    expect(exists(pid)).toBe(false);

    await call("test.load");
    expect((await parse()).config).toBe("");
    expect((await finish()).match(/shutdown was called/g)).toHaveLength(2);
  });

  test("a stop does not wait for a host call that hangs, whose thread then ends safely", async () => {
    const { arrived, answered, hold: onHttp } = heldCall();
    const { host, call, parse, refresh, end } = await load({ onHttp });
    const descriptors = () => readdirSync(`/proc/${host.pid}/fd`).length;
    const withoutChild = descriptors();
    const { pid } = await parse();
    const running = refresh({ url: "https://acme.test" });
    await arrived;
    process.kill(pid, "SIGKILL");
    await running;
    await call("test.unload");
    answered.open("");
    await waitUntil(() => descriptors() === withoutChild);
    await end();
  });

  test("the child exits when the host dies", async () => {
    const { host, parse } = await load();
    const { pid } = await parse();
    expect(childrenOf(host.pid)).toEqual([pid]);
    host.kill("SIGKILL");
    await waitUntil(() => !isRunning(pid));
  });
}

for (const { name, works } of SANITIZERS) {
  describe.skipIf(!works)(`the bridge, with -fsanitize=${name} (needs cc on Linux)`, () =>
    suite(name, [`-fsanitize=${name}`, "-fno-sanitize-recover=all"]),
  );
}

if (hasCompiler && !SANITIZERS.some(({ works }) => works)) describe("the bridge", () => suite("plain", []));

const hasZig = spawnSync("zig", ["version"]).status === 0;

describe.skipIf(!hasZig)("the bridge, against macOS's headers (needs zig)", () => {
  const MACH_O_MAGIC = 0xfeedfacf;
  const MACH_O_DYLIB = 6;

  test.each(["aarch64-macos", "x86_64-macos"])(
    "compiles and links for %s with no warning",
    (target) => {
      const output = join(builds, `${target}.dylib`);
      const warnings = ["-std=c11", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Wpedantic", "-Werror"];
      const source = here("../../../src/cliproxyapi/bridge/bridge.c");
      const documented = ["-O2", "-shared", "-fPIC", "-pthread", "-o", output, source, "-ldl"];
      const { status, stderr } = spawnSync("zig", ["cc", "-target", target, ...warnings, ...documented]);
      expect(stderr.toString()).toBe("");
      expect(status).toBe(0);

      const library = readFileSync(output);
      expect(library.readUInt32LE(0)).toBe(MACH_O_MAGIC);
      expect(library.readUInt32LE(12)).toBe(MACH_O_DYLIB);
      expect(library.includes("_cliproxy_plugin_init")).toBe(true);
    },
    120_000,
  );
});
