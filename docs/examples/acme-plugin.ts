import { authError, defineAuthProvider, definePlugin } from "provider-plugin-kit";

interface AcmeStorage {
  session_token: string;
  refresh_token: string;
  expired: string;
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

  async refresh({ storage }, host) {
    const body = JSON.stringify({ refresh_token: storage.refresh_token });
    const response = await host.fetch("https://auth.acme.example/renew", {
      method: "POST",
      body,
      redirect: "manual",
    });
    if (response.status === 410) throw authError("revoked", "Acme has ended this session");
    if (!response.ok) throw authError("transient", `Acme answered HTTP ${response.status}`);

    const { session_token, refresh_token, ttl } = await response.json();
    // The old token is spent by now, so nothing from here on may throw.
    const expiresAt = new Date(host.now() + (Number(ttl) || 3600) * 1000);
    return { storage: { session_token, refresh_token, expired: expiresAt.toISOString() }, expiresAt };
  },
});

export const plugin = definePlugin({
  metadata: { name: "acme", version: "1.0.0", author: "Acme", repository: "https://git.acme.example/plugin" },
  auth,
  models: { staticModels: () => [{ id: "acme-large", contextLength: 200_000 }] },
});
