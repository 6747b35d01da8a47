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

function sortedKeys(value) {
  if (Array.isArray(value)) return value.map(sortedKeys);
  if (typeof value !== "object" || value === null) return value;
  const keys = Object.keys(value).sort();
  return Object.fromEntries(keys.map((key) => [key, sortedKeys(value[key])]));
}

/** The file that Go's host writes for a record: the storage, with the metadata laid over it. */
export const goFile = ({ StorageJSON, Metadata, Provider, Disabled = false }) =>
  sortedKeys({ ...unbase64(StorageJSON), ...Metadata, type: Provider, disabled: Disabled });

/** What Go's host sends to refresh a record, or to ask for its models. */
export const goRequest = (record, path = undefined) => ({
  AuthID: record.ID ?? record.FileName,
  AuthProvider: record.Provider,
  StorageJSON: base64(goFile(record)),
  Metadata: record.Metadata,
  Attributes: { ...record.Attributes, path },
  host_callback_id: "7",
});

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
