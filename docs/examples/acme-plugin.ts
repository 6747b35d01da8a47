import { authError, defineAuthProvider, definePlugin, type HostContext } from "provider-plugin-kit";

interface AcmeStorage {
  session_token: string;
  refresh_token: string;
  expired: string;
}

/** Trades a login's code, or a refresh token, for a new session. */
async function newSession(proof: object, host: HostContext, refreshToken = "") {
  const request = { method: "POST", body: JSON.stringify(proof), redirect: "manual" } as const;
  const response = await host.fetch("https://auth.acme.example/renew", request);
  if (response.status === 410) throw authError("revoked", "Acme has ended this session");
  if (!response.ok) throw authError("transient", `Acme answered HTTP ${response.status}`);

  const reply = (await response.json()) as { session_token?: string; refresh_token?: string; ttl?: number };
  if (!reply.session_token) throw authError("transient", "Acme's reply has no session");

  // The proof is spent by now, so nothing from here on may throw.
  const expiresAt = new Date(host.now() + (Number(reply.ttl) || 3600) * 1000);
  const { session_token, refresh_token = refreshToken } = reply;
  return { storage: { session_token, refresh_token, expired: expiresAt.toISOString() }, expiresAt };
}

export const auth = defineAuthProvider<AcmeStorage>({
  identifier: "acme",

  parse({ json }) {
    if (json.type !== "acme") return { handled: false };
    const { session_token, refresh_token, expired } = json;
    if (
      typeof session_token !== "string" ||
      typeof refresh_token !== "string" ||
      typeof expired !== "string"
    ) {
      throw new Error("An acme file needs session_token, refresh_token and expired");
    }
    return {
      handled: true,
      auth: { storage: { session_token, refresh_token, expired }, expiresAt: new Date(expired) },
    };
  },

  startLogin({ redirectUrl = "" }) {
    const state = crypto.randomUUID();
    const query = new URLSearchParams({ state, return_to: redirectUrl });
    return { url: `https://auth.acme.example/login?${query}`, state, metadata: { redirectUrl } };
  },

  async pollLogin({ metadata, callback }, host) {
    if (!callback) return { status: "pending" };
    if (!callback.code) return { status: "error", message: "The login was refused" };
    return {
      status: "success",
      auth: await newSession({ code: callback.code, return_to: metadata.redirectUrl }, host),
    };
  },

  refresh: ({ storage: { refresh_token } }, host) => newSession({ refresh_token }, host, refresh_token),

  authorize: ({ storage }) => ({
    headers: { authorization: `Bearer ${storage.session_token}` },
    baseUrl: "https://api.acme.example/v1",
  }),
});

export const plugin = definePlugin({
  metadata: { name: "acme", version: "1.0.0", author: "Acme", repository: "https://git.acme.example/plugin" },
  auth,
  models: { staticModels: () => [{ id: "acme-large", contextLength: 200_000 }] },
});
