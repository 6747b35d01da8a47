// A plugin for CLIProxyAPI. Save it as plugins/acme.mjs, and compile plugins/acme.so as cliproxyapi.md shows.
import { servePlugin } from "provider-plugin-kit/bridge";
import { deviceCodeProvider } from "provider-plugin-kit/providers";

servePlugin({
  metadata: { name: "acme", version: "1.0.0", author: "Acme", repository: "https://git.acme.example/plugin" },
  auth: deviceCodeProvider({
    identifier: "acme",
    clientId: "my-gateway",
    deviceAuthorizationUrl: "https://auth.acme.example/device",
    tokenUrl: "https://auth.acme.example/token",
    baseUrl: "https://api.acme.example/v1",
    // With an account's name, a second login replaces its file instead of adding one.
    afterTokens: ({ claims }) => ({ account: claims.sub, email: claims.email }),
  }),
  models: { staticModels: () => [{ id: "acme-large", contextLength: 200_000 }] },
});
