import { fakeHost } from "provider-plugin-kit/testing";
import {
  createPluginClient,
  createPluginHandler,
  decodeMessage,
  encodeMessage,
} from "provider-plugin-kit/wire";
import { describe, expect, test } from "vitest";
import { thrown } from "../../support/entries.js";
import { acmePlugin, refreshRequest, unbase64 } from "../../support/plugins.js";
import { hasShared, sharedJson } from "../../support/shared.mjs";

const vectors = sharedJson("wire-vectors.json")?.vectors ?? [];
const sessions = sharedJson("plugin-transcripts.json")?.sessions ?? [];

/** Go's JSON with its empty values dropped and its times floored to milliseconds, so that spellings compare equal. */
function essence(value, key = "") {
  if (/^(?:Metadata|fields|result)$/.test(key))
    return value && Object.keys(value).length > 0 ? JSON.parse(JSON.stringify(value)) : undefined;
  if (/^(?:ExpiresAt|NextRefreshAfter)$/.test(key))
    return Date.parse(value) === Date.parse("0001-01-01T00:00:00Z") ? undefined : Date.parse(value);
  if (Array.isArray(value)) return value.length > 0 ? value.map((item) => essence(item)) : undefined;
  if (typeof value !== "object" || value === null) return value || undefined;
  // Executors and their options are outside the auth contract.
  const entries = Object.entries(value).filter(([name]) => !/^(?:executor|http_client_id)/.test(name));
  const kept = entries
    .map(([name, inner]) => [name, essence(inner, name)])
    .filter(([, inner]) => inner !== undefined);
  return kept.length > 0 ? Object.fromEntries(kept) : undefined;
}

const MAY_REFUSE = /duplicate|comma-fraction|one-digit-hour|offset-24h/;
/** JSON.parse hides how these were spelled. */
const MAY_ACCEPT = /uint-with-|int-with-exponent|\/int-overflow|json-escaped-plus/;

describe.skipIf(!hasShared)("agreement with Go (needs ../shared)", () => {
  test("every message that Go accepts gives Go's value, or for an odd spelling an error", () => {
    expect(vectors).toHaveLength(234);
    for (const { name, type, wire, outcome, reencoded = wire } of vectors) {
      const read = () => decodeMessage(type, wire);
      if (MAY_REFUSE.test(name) || (outcome === "reject" && !MAY_ACCEPT.test(name))) {
        expect(read, name).toThrow();
        expect(thrown(read).code).toBe("invalid-message");
      } else if (outcome === "accept") {
        expect(essence(JSON.parse(encodeMessage(type, read()))), name).toEqual(
          essence(JSON.parse(reencoded)),
        );
      }
    }
  });

  test("bytes and times are the ones that Go decoded", () => {
    const leaves = (value) =>
      typeof value !== "object" || value instanceof Date || value instanceof Uint8Array
        ? [value]
        : Object.values(value ?? {}).flatMap(leaves);
    let compared = 0;
    for (const { name, type, wire, bytesHex = {}, epochMs = {} } of vectors.filter(
      (v) => v.outcome === "accept" && !MAY_REFUSE.test(v.name),
    )) {
      const found = leaves(decodeMessage(type, wire)).map((leaf) =>
        leaf instanceof Date ? +leaf : leaf.length ? Buffer.from(leaf).toString("hex") : leaf,
      );
      for (const expected of [...Object.values(bytesHex), ...Object.values(epochMs)]) {
        expect(found, name).toContain(expected);
        compared++;
      }
    }
    expect(compared).toBeGreaterThan(40);
  });

  test("the client gives each envelope the verdict of Go's host", async () => {
    const registration = sessions[0].calls[0].response;
    const envelopes = vectors.filter((vector) => vector.type === "Envelope" && vector.host);
    expect(envelopes.length).toBeGreaterThan(10);
    for (const { name, wire, host } of envelopes) {
      const answers = {
        "plugin.register": registration,
        "auth.identifier": '{"ok":true,"result":{"identifier":"a"}}',
      };
      const { auth } = await createPluginClient(async (method) => answers[method] ?? wire).register();
      const error = await auth.parse({ json: {} }, fakeHost()).then(
        () => undefined,
        (thrown) => thrown,
      );
      expect(error === undefined, name).toBe(host.ok);
      if (error && !name.includes("wrong-type")) {
        expect(error.message, name).toBe(host.message);
        expect(error.code === "revoked", `${name} is revoked`).toBe(host.httpStatus === 401);
      }
    }
  });

  test("the client reads every reply of the example plugins", async () => {
    const host = fakeHost();
    const drive = {
      "auth.parse": ({ auth }) => auth.parse({ provider: "p", path: "", fileName: "a.json", json: {} }, host),
      "auth.login.start": ({ auth }) => auth.startLogin({ provider: "p", metadata: {} }, host),
      "auth.login.poll": ({ auth }) => auth.pollLogin({ provider: "p", state: "s", metadata: {} }, host),
      "auth.refresh": ({ auth }) => auth.refresh(refreshRequest(), host),
      "model.static": ({ models }) => models?.staticModels(host),
      "model.for_auth": ({ models }) => models?.modelsForAuth(refreshRequest(), host),
    };
    for (const { calls } of sessions.filter(({ plugin }) => !plugin.startsWith("host-callback"))) {
      const replies = Object.fromEntries(
        calls.toReversed().map(({ method, response }) => [method, response]),
      );
      const client = createPluginClient(async (method) => replies[method]);
      await client.register();
      const plugin = await client.reconfigure();
      if (replies["plugin.shutdown"]) await client.shutdown();
      for (const { method, request, response } of calls.filter((call) => call.method in drive)) {
        replies[method] = response;
        const { result } = JSON.parse(response);
        const ours = drive[method](plugin);
        // These plugins store whatever they were sent, and "not json" is no credential.
        if (request === "not json" && result.Auth.StorageJSON === btoa(request))
          await expect(ours).rejects.toThrow("StorageJSON");
        else if (!result) expect(method.startsWith("model.") && plugin.models).toBeUndefined();
        else if (result.Models)
          expect(JSON.stringify(await ours)).toContain(
            `{"id":"${result.Models[0].ID}","object":"model","ownedBy"`,
          );
        else if (result.URL)
          expect(await ours).toEqual({
            url: result.URL,
            state: result.State,
            expiresAt: new Date(result.ExpiresAt),
          });
        else if (result.Status === "error")
          expect(await ours).toEqual({ status: "error", message: result.Message });
        else
          expect(((await ours).auth ?? (await ours)).storage).toEqual(
            result.Auth.StorageJSON ? unbase64(result.Auth.StorageJSON) : {},
          );
      }
    }
  });

  test("a plugin with neither capability is refused, and its callbacks get envelopes", async () => {
    const callers = sessions.filter(({ plugin }) => plugin.startsWith("host-callback"));
    expect(callers).not.toEqual([]);
    for (const { calls } of callers) {
      const client = createPluginClient(async () => calls[0].response);
      await expect(client.register()).rejects.toThrow("needs auth, models or both");
      for (const { method, request } of calls[1].callbacks) {
        expect(JSON.parse(await client.handleHostCall(method, request)).ok).toBe(method === "host.log");
      }
    }
  });

  test("the handler answers every request that the real Go host sent", async () => {
    const auth = {
      parse: ({ json }) => ({ handled: true, auth: { storage: json } }),
      startLogin: () => ({ url: "https://acme.test", state: "s" }),
      pollLogin: () => ({ status: "success", auth: { storage: { token: "t" } } }),
      refresh: () => ({ storage: { token: "u" } }),
      authorize: ({ storage }) => ({
        headers: { authorization: `Bearer ${storage.token}` },
        baseUrl: "https://acme.test",
      }),
    };
    const registration = { metadata: { Name: "acme-auth" }, capabilities: { auth_provider: true } };
    const modelList = { Provider: "acme", Models: [{ ID: "m" }] };
    const expected = {
      "plugin.register": registration,
      "plugin.reconfigure": registration,
      "auth.identifier": { identifier: "acme" },
      "auth.parse": { Handled: true, Auth: { Provider: "acme" } },
      "auth.login.start": { URL: "https://acme.test", State: "s" },
      "auth.login.poll": { Status: "success", Auth: { Attributes: { api_key: "t" } } },
      "auth.refresh": { Auth: { Attributes: { api_key: "u" } } },
      "model.static": modelList,
      "model.for_auth": modelList,
    };
    const handle = createPluginHandler(acmePlugin(auth, { models: { staticModels: () => [{ id: "m" }] } }));
    const calls = sessions
      .filter(({ caller }) => caller === "real-go-host")
      .flatMap((session) => session.calls);
    expect(calls).toHaveLength(25);
    for (const { method, request, response } of calls) {
      const { ok, result } = JSON.parse(await handle(method, request));
      expect(ok, method).toBe(true);
      expect(result, method).toMatchObject(expected[method]);
      const theirKeys = Object.keys(JSON.parse(response).result);
      expect(theirKeys).toEqual(expect.arrayContaining(Object.keys(result)));
    }
  });
});
