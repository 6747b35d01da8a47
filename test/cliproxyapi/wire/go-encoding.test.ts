// The rules of Go's encoding/json that matter on this wire, as cases that need no recorded data.
import { fakeHost } from "provider-plugin-kit/testing";
import {
  createPluginClient,
  createPluginHandler,
  decodeMessage,
  encodeMessage,
} from "provider-plugin-kit/wire";
import { expect, test } from "vitest";
import { thrown } from "../../support/entries.js";
import { acmePlugin, refreshRequest } from "../../support/plugins.js";

test.each([
  ["names match in any case", '{"filename":"a","PROXYURL":"b"}', { fileName: "a", proxyUrl: "b" }],
  ["a long s matches s", '{"Di\u017fabled":true}', { disabled: true }],
  ["an underscore makes another name", '{"file_name":"a"}', {}],
  ["a map's keys keep their case", '{"Attributes":{"a":"1","A":"2"}}', { attributes: { a: "1", A: "2" } }],
  ["a repeated key takes its last value", '{"ID":"a","ID":"b"}', { id: "b" }],
  ["null is absent", '{"ID":null,"Metadata":null,"StorageJSON":null}', {}],
  ["a null message is empty", "null", {}],
  ["null in a map of strings is blank", '{"Attributes":{"a":null}}', { attributes: { a: "" } }],
  ["half a surrogate pair is replaced", '{"Label":"\\ud800"}', { label: "\ufffd" }],
  ["HTML escapes are undone", '{"Label":"\\u003c\\u0026\\u2028"}', { label: "<&\u2028" }],
  ["the zero time is absent", '{"NextRefreshAfter":"0001-01-01T00:00:00Z"}', {}],
  [
    "a time has an offset and nine digits",
    '{"NextRefreshAfter":"2030-01-01T02:00:00.123456789+02:00"}',
    { nextRefreshAfter: new Date("2030-01-01T00:00:00.123Z") },
  ],
  ["base64 has line breaks", '{"StorageJSON":"e3\\r\\n0="}', { storage: "{}" }],
  ["bytes are a list", '{"StorageJSON":[123,125]}', { storage: "{}" }],
  ["bytes are not UTF-8", '{"StorageJSON":"/wA="}', { storage: Uint8Array.of(255, 0) }],
])("a record is read when %s", (_, wire, expected) => {
  expect(decodeMessage("AuthData", wire)).toEqual(expected);
});

test.each([
  ["AuthData", '{"StorageJSON":"e30"}', "StorageJSON"],
  ["AuthData", '{"StorageJSON":"_wA="}', "StorageJSON"],
  ["AuthData", '{"StorageJSON":"e3 0="}', "StorageJSON"],
  ["AuthData", '{"StorageJSON":{}}', "StorageJSON"],
  ["AuthData", '{"StorageJSON":[256]}', "StorageJSON"],
  ["AuthData", '{"NextRefreshAfter":""}', "NextRefreshAfter"],
  ["AuthData", '{"NextRefreshAfter":1893456000}', "NextRefreshAfter"],
  ["AuthData", '{"NextRefreshAfter":"2030-01-01T00:00:00"}', "NextRefreshAfter"],
  ["AuthData", '{"NextRefreshAfter":"2030-01-01t00:00:00z"}', "NextRefreshAfter"],
  ["AuthData", '{"NextRefreshAfter":"2030-02-30T00:00:00Z"}', "NextRefreshAfter"],
  ["AuthData", '{"Attributes":{"priority":1}}', 'Attributes["*"]'],
  ["AuthData", '{"Disabled":"true"}', "Disabled"],
  ["AuthData", '{"Metadata":{"n":1e999}}', "Metadata"],
  ["AuthData", '{"ID":"a","id":"b"}', "ID"],
  ["AuthData", "\ufeff{}", ""],
  ["HTTPResponse", '{"Headers":{"Accept":"text"}}', 'Headers["*"]'],
  ["HTTPResponse", '{"StatusCode":200.5}', "StatusCode"],
  ["LifecycleRequest", '{"schema_version":-1}', "schema_version"],
])("%s %s is refused at %j", (type, wire, path) => {
  expect(thrown(() => decodeMessage(type, wire))).toMatchObject({
    code: "invalid-message",
    issues: [{ path }],
  });
});

test.each([
  ["AuthData", { storage: "é", proxyUrl: "p", label: undefined }, '{"StorageJSON":"w6k=","ProxyURL":"p"}'],
  ["AuthData", { nextRefreshAfter: new Date(8e15) }, '{"NextRefreshAfter":"9999-12-31T23:59:59.999Z"}'],
  ["ModelResponse", { models: [{ created: 2 ** 63 }] }, '{"Models":[{"Created":9223372036854775807}]}'],
  [
    "HostHTTPRequest",
    { callbackId: "1", headers: { A: ["b"] } },
    '{"host_callback_id":"1","headers":{"A":["b"]}}',
  ],
])("%s is written as Go reads it: %j", (type, message, wire) => {
  expect(encodeMessage(type, message)).toBe(wire);
});

test.each([
  ['{"ok":true}', undefined],
  ['{"ok":true,"result":null,"error":{"message":"ignored"}}', undefined],
  ['{"result":{}}', { code: "transient", message: "plugin call failed" }],
  ['{"ok":false,"error":{"code":"unauthorized","message":" no "}}', { code: "transient", message: "no" }],
  ['{"ok":false,"error":{"message":"gone","http_status":401}}', { code: "revoked", message: "gone" }],
  ['{"ok":false,"error":{"code":"unknown_method"}}', { code: "unsupported", message: "plugin call failed" }],
])("the envelope %s gets Go's verdict", async (envelope, expected) => {
  const handle = createPluginHandler(acmePlugin({ refresh() {} }));
  const call = async (method, payload) => (method === "auth.refresh" ? envelope : handle(method, payload));
  const { auth } = await createPluginClient(call).register();
  const verdict = await auth.refresh(refreshRequest(), fakeHost()).then(
    () => undefined,
    ({ code, message }) => ({ code, message }),
  );
  expect(verdict).toEqual(expected);
});
