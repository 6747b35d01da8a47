// Like Copilot: the login's token never expires, and is traded for short-lived ones that requests use.
import { deviceCodeProvider } from "provider-plugin-kit/providers";

export const provider = deviceCodeProvider({
  identifier: "pilot",
  clientId: "your-client-id",
  deviceAuthorizationUrl: "https://auth.pilot.example/device",
  tokenUrl: "https://auth.pilot.example/token",
  // The login is saved before any trade, with its token as the refresh token. The first use then trades it.
  afterTokens: ({ step, tokens }) =>
    step === "login" ? { refresh_token: tokens.access_token, access_token: "" } : {},
  tokenRequest: ({ refresh_token }) =>
    new Request("https://api.pilot.example/internal/token", {
      headers: { authorization: `token ${refresh_token}` },
    }),
  isRevoked: ({ status }) => status === 401,
});
