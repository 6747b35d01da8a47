// A plugin that does what each call's own data tells it to, and reports who did it.
import { appendFileSync, existsSync, readdirSync, readlinkSync, writeFileSync, writeSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { servePlugin } from "provider-plugin-kit/bridge";

async function obey(order, host) {
  if (order.note) appendFileSync(order.note, "called\n");
  if (order.dieOnce && !existsSync(order.dieOnce)) {
    writeFileSync(order.dieOnce, "");
    process.kill(process.pid, "SIGKILL");
  }
  if (order.die) process.kill(process.pid, "SIGKILL");
  if (order.write) writeSync(order.fd ?? 3, Buffer.from(order.write, "hex"));
  if (order.exit) process.exit(order.exit);
  if (order.print) process.stdout.write(order.print);
  for (let line = 0; line < (order.logs ?? 0); line++) host.log.info(`line ${line}`);
  const fetched = order.url && (await (await host.fetch(order.url)).text());
  return { ...order, fetched, pid: process.pid, config: host.configYaml };
}

function sockets() {
  const target = (name) => existsSync(`/proc/self/fd/${name}`) && readlinkSync(`/proc/self/fd/${name}`);
  return readdirSync("/proc/self/fd").filter((name) => name > 2 && /^socket/.test(target(name)));
}

servePlugin({
  metadata: { name: "acme", version: "1", author: "tests", repository: "none" },
  async configure(text) {
    await setTimeout(20);
    if (text.startsWith("/") && existsSync(text)) throw new Error("refused");
  },
  shutdown: () => console.log("shutdown was called"),
  auth: {
    identifier: "acme",
    parse: async ({ json }, host) => ({
      handled: true,
      auth: json.order
        ? { storage: { fetched: json.fetched }, metadata: { order: json.order } }
        : { storage: { ...(await obey(json, host)), sockets: sockets() } },
    }),
    startLogin() {},
    pollLogin: ({ metadata }, host) => obey(metadata, host),
    refresh: async ({ metadata }, host) => ({ storage: await obey(metadata.order, host) }),
    authorize: () => ({ headers: {}, baseUrl: "https://acme.test" }),
  },
  models: {},
});
