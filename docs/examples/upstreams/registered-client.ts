// Like Kiro: each login first registers a client of its own (RFC 7591), and a stale token gets 403.
import { authError } from "provider-plugin-kit";
import { deviceCodeProvider } from "provider-plugin-kit/providers";

export const provider = deviceCodeProvider<{ client_id: string; client_secret: string }>({
  identifier: "kite",
  deviceAuthorizationUrl: "https://auth.kite.example/device",
  tokenUrl: "https://auth.kite.example/token",
  async initialStorage(host) {
    const grant_types = ["urn:ietf:params:oauth:grant-type:device_code", "refresh_token"];
    const reply = await host.fetch("https://auth.kite.example/register", {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({
        client_name: "My gateway",
        grant_types,
        token_endpoint_auth_method: "client_secret_post",
      }),
      redirect: "manual",
    });
    if (!reply.ok) throw authError("transient", `The client was not registered: HTTP ${reply.status}`);
    const { client_id, client_secret } = Object(await reply.json());
    return { client_id, client_secret };
  },
  clientId: ({ client_id }) => client_id,
  clientSecret: ({ client_secret }) => client_secret,
  // A registration expires, and only a new login makes another.
  isRevoked: ({ error }) => error === "invalid_client",
  classify: ({ status }) => (status === 403 ? { cause: "token" } : undefined),
});
