// Like Entra: an application's own credentials (RFC 6749, section 4.4), or a login. Both must send the scope.
import { deviceCodeProvider, oauthProvider } from "provider-plugin-kit/providers";

const tokenUrl = "https://auth.portal.example/your-tenant/token";
const scope = "https://api.portal.example/.default";

export const application = oauthProvider<{ client_id: string; client_secret: string }>({
  identifier: "portal-app",
  tokenUrl,
  tokenRequest: ({ client_id, client_secret }) => ({
    grant_type: "client_credentials",
    client_id,
    client_secret,
    scope,
  }),
  isRevoked: ({ error }) => error === "invalid_client",
});

export const provider = deviceCodeProvider({
  identifier: "portal",
  clientId: "your-client-id",
  deviceAuthorizationUrl: "https://auth.portal.example/your-tenant/device",
  tokenUrl,
  params: { scope: `${scope} offline_access` },
});
