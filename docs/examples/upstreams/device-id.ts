// Like Kimi: a device id is made at the login, and every later request repeats it.
import { deviceCodeProvider } from "provider-plugin-kit/providers";

export const provider = deviceCodeProvider<{ device_id: string }>({
  identifier: "moon",
  clientId: "your-client-id",
  deviceAuthorizationUrl: "https://auth.moon.example/device",
  tokenUrl: "https://auth.moon.example/token",
  initialStorage: () => ({ device_id: crypto.randomUUID() }),
  headers: ({ storage }) => ({ "x-device-id": storage.device_id }),
  authorize: ({ storage }) => ({
    headers: { authorization: `Bearer ${storage.access_token}`, "x-device-id": storage.device_id },
  }),
  isRevoked: ({ status }) => status === 401 || status === 403,
});
