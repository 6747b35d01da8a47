import { createPluginClient, createPluginHandler } from "provider-plugin-kit/wire";

export const metadata = {
  name: "acme-auth",
  version: "1.0.0",
  author: "Acme",
  repository: "https://git.test/acme",
};

/** A plugin for `acme` that claims files of its type, with `auth` laid over it. */
export const acmePlugin = (auth = {}, rest = {}) => ({
  metadata,
  auth: {
    identifier: "acme",
    parse: ({ json }) =>
      json.type === "acme" ? { handled: true, auth: { storage: json } } : { handled: false },
    ...auth,
  },
  ...rest,
});

/** Joins a client to a handler in this process. `traffic` records each call, in either direction. */
export function connect(plugin, options = {}) {
  const traffic = [];
  const recorded = (call) => async (method, payload, rest) => {
    const entry = { method, payload };
    traffic.push(entry);
    entry.reply = await call(method, payload, rest);
    return entry.reply;
  };
  const handle = createPluginHandler(plugin, {
    callHost: recorded((...args) => client.handleHostCall(...args)),
  });
  const client = createPluginClient(recorded(handle), options);
  return { client, traffic };
}

export const behindWire = (plugin) => connect(plugin).client.register();

export const base64 = (value) =>
  Buffer.from(typeof value === "string" ? value : JSON.stringify(value)).toString("base64");
export const unbase64 = (text) => JSON.parse(Buffer.from(text, "base64").toString());

/** Calls a plugin's handler as Go's host does, and returns the envelope. */
export const asGoHost = (plugin, options = {}) => {
  const handle = createPluginHandler(plugin, options);
  return async (method, request = {}) => JSON.parse(await handle(method, JSON.stringify(request)));
};

export const refreshRequest = (storage = {}, rest = {}) => ({
  id: "a.json",
  provider: "acme",
  storage,
  metadata: {},
  attributes: {},
  ...rest,
});

/** A promise with its resolver, for holding a call open. */
export function gate() {
  let open;
  const promise = new Promise((resolve) => {
    open = resolve;
  });
  return Object.assign(promise, { open });
}
