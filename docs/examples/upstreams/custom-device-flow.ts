// Like Codex's device login, which is not RFC 8628: approval gives an authorization code and its verifier.
import { authError, defineAuthProvider, type HostContext } from "provider-plugin-kit";
import { oauthProvider } from "provider-plugin-kit/providers";
import { client } from "./account-header.ts";

const SERVER = "https://auth.coder.example";
const { redeem, ...base } = oauthProvider(client);

function post(path: string, fields: object, host: HostContext) {
  const headers = { "content-type": "application/json" };
  return host.fetch(SERVER + path, {
    method: "POST",
    headers,
    body: JSON.stringify(fields),
    redirect: "manual",
  });
}

export const provider = defineAuthProvider({
  ...base,

  async startLogin(_, host) {
    const reply = await post("/deviceauth/usercode", { client_id: client.clientId }, host);
    if (!reply.ok) throw authError("transient", `The server answered HTTP ${reply.status}`);
    const { device_auth_id, user_code, interval } = Object(await reply.json());
    const intervalMs = (Number(interval) || 5) * 1000;
    const metadata = { device: { device_auth_id, user_code } };
    return { url: `${SERVER}/device`, state: crypto.randomUUID(), userCode: user_code, intervalMs, metadata };
  },

  async pollLogin(poll, host) {
    const reply = await post("/deviceauth/token", Object(poll.metadata.device), host);
    if ([403, 404, 429].includes(reply.status) || reply.status >= 500) return { status: "pending" };
    if (!reply.ok) return { status: "error", message: `The server answered HTTP ${reply.status}` };
    const { authorization_code: code, code_verifier } = Object(await reply.json());
    const redirect_uri = `${SERVER}/deviceauth/callback`;
    return redeem({ grant_type: "authorization_code", code, code_verifier, redirect_uri }, poll, host);
  },
});
