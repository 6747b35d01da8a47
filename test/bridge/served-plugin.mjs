// A plugin made of the shipped providers. The query of this module's URL says which one, and for what upstream.
import { servePlugin } from "provider-plugin-kit/bridge";
import { apiKeyProvider, authorizationCodeProvider, deviceCodeProvider } from "provider-plugin-kit/providers";

const {
  origin,
  kind = "device",
  identifier = "acme",
  ...switches
} = Object.fromEntries(new URL(import.meta.url).searchParams);
const baseUrl = `${origin}/v1`;
const oauth = {
  identifier,
  baseUrl,
  clientId: "gateway",
  tokenUrl: `${origin}/token`,
  identify: ({ account }) => ({ account: switches.anonymous ? undefined : account }),
};

/** Its access token is `pass`, its refresh token is under `grantKey`, and its files say nothing of time. */
const withOwnNames = (grantKey) => ({
  identifier,
  parse: ({ json }) => ({
    handled: true,
    auth: { storage: { pass: json.pass, [grantKey]: json[grantKey] } },
  }),
  startLogin: () => ({ url: "https://acme.test", state: "s" }),
  pollLogin: ({ metadata }) => ({ status: "success", auth: { storage: metadata, fileName: "a.json" } }),
  async refresh({ storage }, host) {
    const body = new URLSearchParams({ refresh_token: storage[grantKey] });
    const reply = await (await host.fetch(oauth.tokenUrl, { method: "POST", body })).json();
    const expiresAt = new Date(host.now() + reply.expires_in * 1000);
    return { storage: { pass: reply.access_token, [grantKey]: reply.refresh_token }, expiresAt };
  },
  authorize: ({ storage }) => ({ headers: { authorization: `Bearer ${storage.pass}` }, baseUrl }),
});

const providers = {
  device: () => deviceCodeProvider({ ...oauth, deviceAuthorizationUrl: `${origin}/device` }),
  code: () => authorizationCodeProvider({ ...oauth, authorizationUrl: `${origin}/authorize` }),
  key: () => apiKeyProvider({ identifier, baseUrl, auth: { header: "x-api-key" } }),
  // One file gives a record for each of two regions.
  regions() {
    const provider = providers.device();
    function parse(request, host) {
      const { auth } = provider.parse(request, host);
      return { handled: true, auth: ["eu", "us"].map((region) => ({ ...auth, attributes: { region } })) };
    }
    return { ...provider, parse };
  },
  odd: () => withOwnNames("ticket"),
  // Only its access token has a name of its own.
  half: () => withOwnNames("refresh_token"),
  // Its storage is the whole file, with the keys that the server adds.
  whole: () => ({ ...providers.odd(), parse: ({ json }) => ({ handled: true, auth: { storage: json } }) }),
  // It cannot parse a file that has a note.
  fussy() {
    const provider = providers.device();
    function parse(request, host) {
      if (request.json.note) throw new Error("No notes");
      return provider.parse(request, host);
    }
    return { ...provider, parse };
  },
};

async function modelsForAuth({ storage }, host) {
  await host.fetch(`${baseUrl}/models`);
  return [{ id: `${identifier}-large` }, { id: `only-${storage.account}` }];
}

function transport(request, { proxyUrl = "no proxy" }) {
  console.log(`sending through ${proxyUrl}`);
  return fetch(request);
}

if (switches.hurried) {
  // The 30 seconds that a call may take pass in a fifth of a second.
  const { setTimeout } = globalThis;
  globalThis.setTimeout = (work, ms, ...rest) => setTimeout(work, ms === 30_000 ? 200 : ms, ...rest);
}

servePlugin(
  {
    metadata: { name: identifier, version: "1", author: "tests", repository: "none" },
    configure: () => console.log(`configured ${identifier}`),
    auth: providers[kind](),
    models: switches.discovers ? { modelsForAuth } : { staticModels: () => [{ id: `${identifier}-large` }] },
  },
  { transport: switches.transport ? transport : undefined },
);
