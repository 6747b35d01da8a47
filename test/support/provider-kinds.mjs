import {
  apiKeyProvider,
  authorizationCodeProvider,
  deviceCodeProvider,
  oauthProvider,
} from "provider-plugin-kit/providers";

/** An auth provider of one `kind`, for the upstream of `upstream.ts` at `origin`. */
export function providerOf({ origin, kind = "device", identifier = "acme", anonymous }) {
  const baseUrl = `${origin}/v1`;
  const oauth = {
    identifier,
    baseUrl,
    clientId: "gateway",
    tokenUrl: `${origin}/token`,
    identify: ({ account }) => ({ account: anonymous ? undefined : account }),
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
    // It trades a key for each token, as a client secret or a signed assertion is traded.
    trade: () =>
      oauthProvider({ ...oauth, tokenRequest: ({ api_key, secret }) => ({ key: api_key ?? secret }) }),
    // Its login gives a token that requests cannot use until a refresh has traded it.
    traded: () =>
      deviceCodeProvider({
        ...oauth,
        deviceAuthorizationUrl: `${origin}/device`,
        afterTokens: ({ step }) => (step === "login" ? { access_token: "" } : {}),
      }),
    // Each request's body names the account's project.
    prepared: () => ({
      ...providers.device(),
      async prepare(request, { storage }) {
        const body = { ...(await request.json()), project: `project of ${storage.account}` };
        return new Request(request, { body: JSON.stringify(body) });
      },
    }),
    // Each file asks for its own scope.
    scoped: () => oauthProvider({ ...oauth, params: ({ storage }) => ({ scope: storage.scope }) }),
    // Each of a file's `accounts` is a record.
    several: () => ({
      ...providers.device(),
      parse: ({ json }) => ({ handled: true, auth: json.accounts.map((storage) => ({ storage })) }),
    }),
    declared: () => ({ ...providers.whole(), grant: ({ ticket }) => ticket }),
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

  return providers[kind]();
}

// Each turns a file of `upstream.ts` into another shape.
export const nested = ({ type, account, ...tokens }) => ({ type, account, tokens });
export const odd = ({ type, access_token, refresh_token }) => ({
  type,
  pass: access_token,
  ticket: refresh_token,
});
const half = ({ type, access_token, refresh_token }) => ({ type, pass: access_token, refresh_token });

/** The shapes of file, each with the kind of provider that reads it and the place of its grant. */
export const SHAPES = [
  { shape: "a flat file", kind: "device", reshape: (json) => json, grant: (json) => json.refresh_token },
  { shape: "nested tokens", kind: "device", reshape: nested, grant: (json) => json.tokens.refresh_token },
  { shape: "one token under another name", kind: "half", reshape: half, grant: (json) => json.refresh_token },
  { shape: "tokens under other names", kind: "odd", reshape: odd, grant: (json) => json.ticket },
  { shape: "a declared grant", kind: "declared", reshape: odd, grant: (json) => json.ticket },
  { shape: "a file that is all storage", kind: "whole", reshape: odd, grant: (json) => json.ticket },
];
