// Like Qwen: a device login with PKCE, whose reply names the account's own API host.
import { deviceCodeProvider } from "provider-plugin-kit/providers";

export const provider = deviceCodeProvider<{ resource_url?: string }>({
  identifier: "wren",
  clientId: "your-client-id",
  deviceAuthorizationUrl: "https://auth.wren.example/device",
  tokenUrl: "https://auth.wren.example/token",
  pkce: true,
  afterTokens: ({ tokens }) => ({ resource_url: tokens.resource_url }),
  baseUrl: ({ resource_url }) => resource_url && `https://${resource_url.replace(/^https:\/\//, "")}/v1`,
});
