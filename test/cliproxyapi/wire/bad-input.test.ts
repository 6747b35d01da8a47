import fc from "fast-check";
import { isPluginKitError } from "provider-plugin-kit";
import { fakeHost } from "provider-plugin-kit/testing";
import {
  createPluginClient,
  createPluginHandler,
  decodeMessage,
  encodeMessage,
} from "provider-plugin-kit/wire";
import { expect, test } from "vitest";
import { thrown } from "../../support/entries.js";
import { acmePlugin, base64, refreshRequest } from "../../support/plugins.js";

const METHODS = [
  "plugin.register",
  "auth.identifier",
  "auth.parse",
  "auth.login.start",
  "auth.login.poll",
  "auth.refresh",
  "model.static",
  "model.for_auth",
  "host.log",
  "host.http.do",
];
const KEYS = [
  "StorageJSON",
  "RawJSON",
  "Metadata",
  "Attributes",
  "Host",
  "State",
  "Auth",
  "Auths",
  "Handled",
  "Status",
  "Models",
  "URL",
  "plugin_kit",
  "callback",
  "config_yaml",
  "__proto__",
];
const { message } = fc.letrec((tie) => ({
  message: fc.dictionary(
    fc.constantFrom(...KEYS),
    fc.oneof(
      { maxDepth: 3 },
      fc.jsonValue({ maxDepth: 2 }),
      fc.json({ maxDepth: 2 }).map(base64),
      fc.constant("success"),
      tie("message"),
    ),
    { maxKeys: 3 },
  ),
}));
const payload = fc.oneof(
  fc.string(),
  message.map((value) => JSON.stringify(value)),
  message.map((value) => JSON.stringify(value)),
  fc.anything(),
);
const answering = (result) =>
  acmePlugin(
    { parse: result, startLogin: result, pollLogin: result, refresh: result },
    { models: { staticModels: result } },
  );

test("both ends answer any method and payload with an envelope, whatever the plugin returns", async () => {
  const result = fc.oneof(
    fc.anything({ withBigInt: true, withDate: true }),
    fc.anything().map((storage) => ({ handled: true, status: "success", auth: { storage }, storage })),
  );
  await fc.assert(
    fc.asyncProperty(
      fc.oneof(fc.constantFrom(...METHODS, "constructor"), fc.string()),
      payload,
      result,
      async (method, text, value) => {
        for (const call of [
          createPluginHandler(answering(() => value)),
          createPluginClient(async () => "").handleHostCall,
        ]) {
          const { ok, result, error } = decodeMessage("Envelope", await call(method, text));
          expect(ok ? result : error.message).toBeTruthy();
        }
      },
    ),
    { numRuns: 1500 },
  );
});

test("the client gives a result or our error for any reply", async () => {
  const handle = createPluginHandler(answering(() => ({})));
  let reply;
  const { auth, models } = await createPluginClient(
    async (method, text) => reply ?? handle(method, text),
  ).register();
  const request = refreshRequest({}, { json: {}, state: "s" });
  await fc.assert(
    fc.asyncProperty(
      fc.oneof(
        payload,
        message.map((result) => JSON.stringify({ ok: true, result })),
      ),
      async (given) => {
        reply = given ?? "";
        for (const call of [
          auth.parse,
          auth.startLogin,
          auth.pollLogin,
          auth.refresh,
          models.modelsForAuth,
        ]) {
          await call(request, fakeHost()).then(
            (result) => expect(result).toBeTypeOf("object"),
            (error) => expect(error).toSatisfy(isPluginKitError),
          );
        }
      },
    ),
  );
});

test("encoding and then decoding is the identity", () => {
  const text = fc.string({ unit: "binary" });
  const json = fc.dictionary(text, fc.jsonValue()).map((value) => JSON.parse(JSON.stringify(value)));
  const bytes = fc.oneof(
    text,
    fc.uint8Array().map((rest) => Uint8Array.of(0xff, ...rest)),
  );
  const time = fc.date({ min: new Date("0002-01-01"), max: new Date("9999-12-31"), noInvalidDate: true });
  const some = (fields) => fc.record(fields, { requiredKeys: [] });
  const auth = some({
    id: text,
    disabled: fc.boolean(),
    storage: bytes,
    metadata: json,
    attributes: fc.dictionary(text, text),
    nextRefreshAfter: time,
  });
  const messages = {
    AuthLoginPollResponse: some({ status: text, auth, auths: fc.array(auth, { maxLength: 2 }) }),
    ModelResponse: some({
      models: fc.array(
        some({ id: text, created: fc.maxSafeInteger(), thinking: some({ levels: fc.array(text) }) }),
      ),
    }),
    HostHTTPRequest: some({ url: text, headers: fc.dictionary(text, fc.array(text)), body: bytes }),
  };
  for (const [type, arbitrary] of Object.entries(messages)) {
    fc.assert(
      fc.property(
        arbitrary,
        (value) => void expect(decodeMessage(type, encodeMessage(type, value))).toEqual(value),
      ),
    );
  }
});

test.each([
  { cause: "is over 33554432 characters", text: `"${"x".repeat(2 ** 25)}"` },
  { cause: "nests deeper than 64 levels", text: "[".repeat(2 ** 24) },
  { cause: "StorageJSON: nests deeper", text: JSON.stringify({ StorageJSON: base64("[".repeat(100)) }) },
  {
    cause: "StorageJSON: is not valid JSON: it is cut off",
    text: JSON.stringify({ StorageJSON: base64('{"token":"secret') }),
  },
  { cause: "Host.ProxyURL: expected a string", text: '{"host":{"proxyurl":["secret"]}}' },
])("a refusal says: $cause", async ({ cause, text }) => {
  const reply = await createPluginHandler(acmePlugin())("auth.refresh", text);
  expect(reply).toContain(cause);
  expect(reply).not.toContain("secret");
});

test.each(["Nope", "constructor", undefined])("%s is refused as a message type", (type) => {
  expect(thrown(() => decodeMessage(type, "{}")).code).toBe("invalid-argument");
  expect(thrown(() => encodeMessage(type, {})).message).toContain("is not a message type");
});

test("an unknown option is refused on either side", async () => {
  const handle = createPluginHandler(acmePlugin());
  expect(() => createPluginHandler(acmePlugin(), { host: handle })).toThrow("host: is not known");
  expect(() => createPluginClient(handle, { timeout: 5 })).toThrow("timeout: is not known");
  await expect(createPluginClient(handle).register({ config: "" })).rejects.toThrow("config: is not known");
});
