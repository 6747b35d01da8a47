// A device login and a refresh, against a stand-in server in this process.
import { createAuthHost, memoryStore } from "provider-plugin-kit/host";
import { deviceCodeProvider } from "provider-plugin-kit/providers";
import { standIn } from "./stand-in.mjs";

const acme = deviceCodeProvider({
  identifier: "acme",
  clientId: "my-gateway",
  deviceAuthorizationUrl: "https://acme.example/device",
  tokenUrl: "https://acme.example/token",
  afterTokens: ({ tokens }) => ({ account: tokens.email }),
});
const host = createAuthHost({
  plugins: [acme],
  store: memoryStore(),
  transport: standIn,
  onEvent: ({ type, id }) => console.log(`event: ${type} ${id}`),
});
await host.load();

const login = await host.startLogin("acme");
console.log(`Open ${login.url} and type ${login.userCode}`);
const outcome = await host.waitForLogin(login.state);
if (outcome.status === "error") throw new Error(outcome.message);

const first = await host.get(outcome.credentials[0].id);
// As if the upstream had answered 401 to it.
const second = await host.refresh(first.id, { rejected: first });
console.log(`The token changed: ${first.storage.access_token !== second.storage.access_token}`);
console.log(second);
await host.close();
