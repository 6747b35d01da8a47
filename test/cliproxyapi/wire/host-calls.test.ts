import { spawn } from "node:child_process";
import { buffer } from "node:stream/consumers";
import { fakeHost } from "provider-plugin-kit/testing";
import { createPluginClient } from "provider-plugin-kit/wire";
import { expect, onTestFinished, test, vi } from "vitest";
import { lineTransport } from "../../../docs/examples/stdio-transport.mjs";
import { acmePlugin, connect, gate, refreshRequest } from "../../support/plugins.js";
import { serve } from "../../support/server.js";

async function childPlugin() {
  const child = spawn(process.execPath, ["test/cliproxyapi/wire/child-plugin.mjs"], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  onTestFinished(() => child.kill());
  const client = createPluginClient(
    lineTransport(child.stdout, child.stdin, (...call) => client.handleHostCall(...call)),
  );
  const { auth } = await client.register();
  return {
    child,
    auth,
    ask: async (storage, host) => (await auth.refresh(refreshRequest(storage), host)).storage,
  };
}

test("a child process makes overlapping requests, each through its own caller's fetch", async () => {
  const held = gate();
  const origin = await serve(async (request, response) => {
    if (request.url === "/slow") await held;
    const status = Number(request.url.slice(1)) || 200;
    response
      .writeHead(status, { "set-cookie": ["a=1", `b=${request.headers["x-many"]}`], location: "/200" })
      .end(await buffer(request));
  });
  const { ask, child } = await childPlugin();
  const slowHost = fakeHost({ fetch });
  const host = fakeHost({ fetch });
  const bytes = Array.from({ length: 256 }, (_, byte) => byte);
  const slow = ask({ url: `${origin}/slow`, method: "POST", bytes }, slowHost);

  expect(await ask({ url: `${origin}/429`, method: "PUT", bytes: [] }, host)).toMatchObject({
    status: 429,
    received: [],
    set: ["a=1", "b=a, b"],
  });
  expect(await ask({ url: `${origin}/204` }, host)).toMatchObject({ status: 204, pid: child.pid });
  expect((await ask({ url: `${origin}/307`, redirect: "manual" }, host)).status).toBe(307);
  expect((await ask({ url: `${origin}/307` }, host)).status).toBe(200);
  held.open();
  expect((await slow).received).toEqual(bytes);
  expect(slowHost.requests).toHaveLength(1);
  expect(host.requests).toHaveLength(4);
  expect(slowHost.logs).toEqual([{ level: "info", message: "fetched", fields: { status: 200 } }]);
});

test.each(["half a line", '{"id":3}\n', "a\u2028b"])(
  "a child that prints %j loses no reply",
  async (print) => {
    const { auth } = await childPlugin();
    expect((await auth.refresh(refreshRequest({ print }), fakeHost())).metadata).toEqual({ printed: print });
  },
);

test("a child that is killed in the middle of a call gives a transient error", async () => {
  const { ask, child } = await childPlugin();
  const host = fakeHost({ fetch: () => new Promise(() => child.kill("SIGKILL")) });
  for (let call = 0; call < 2; call++) {
    await expect(ask({ url: "https://acme.test" }, host)).rejects.toMatchObject({ code: "transient" });
  }
});

test("a callback id works only during its own call, and only for its own plugin", async () => {
  const held = gate();
  const { client, traffic } = connect(acmePlugin({ refresh: () => held }));
  const host = fakeHost({ fetch: () => new Response("hello") });
  const running = (await client.register()).auth.refresh(refreshRequest(), host);
  await vi.waitUntil(() => traffic.at(-1).method === "auth.refresh");
  const { host_callback_id } = JSON.parse(traffic.at(-1).payload);
  const works = async (to, id) =>
    JSON.parse(
      await to.handleHostCall(
        "host.http.do",
        JSON.stringify({ host_callback_id: id, url: "ignored", request: { url: "https://acme.test" } }),
      ),
    ).ok;
  expect(await works(client, host_callback_id)).toBe(true);
  expect(await works(client)).toBe(false);
  expect(await works(connect(acmePlugin()).client, host_callback_id)).toBe(false);
  held.open({});
  await running;
  expect(await works(client, host_callback_id)).toBe(false);
  expect(host.requests).toMatchObject([{ method: "GET", url: "https://acme.test/" }]);
});
